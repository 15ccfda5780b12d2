"""Reports of real programs, against what those measured of themselves."""
import shutil
from collections import Counter

import pytest
from pytest import approx

from support.blocks import as_host
from support.client import dump, perftape, perftape_json
from support.daemon import record_command
from support.programs import FRAME_POINTERS, program
from support.reports import at, by, clock_config, flame_total, record_shares, report

FUNCTIONS = ("largest", "middle", "smallest")


@pytest.fixture
def shares(kernel, home):
    return record_shares(home, 30)


def test_time_is_split_60_30_10(kernel, home):
    binary = shutil.copy(program("shares"), home)
    directory, truth = record_shares(home, 100, binary=binary)
    (home / "shares").unlink()
    event = report(directory)
    rows = by("symbol", event["rows"])
    assert tuple(rows)[:3] == FUNCTIONS
    for name, share in zip(FUNCTIONS, (0.6, 0.3, 0.1)):
        assert rows[name]["total"] / event["total"] == approx(share, abs=0.03)
        assert rows[name]["self"] > 0.75 * rows[name]["total"]
        assert rows[name]["total"] == approx(truth[name], rel=0.12)
    assert rows["lesser_two"]["total"] == approx(truth["middle"] + truth["smallest"], rel=0.1)
    assert rows["main"]["total"] / event["total"] > 0.95
    assert sum(row["self"] for row in event["rows"]) == event["total"]

    seconds = sum(truth[name] for name in FUNCTIONS) / 1e9
    assert event["cpu_seconds"] == approx(seconds, rel=0.1)
    assert event["mean_cores"] == approx(event["total"] / event["recorded"])
    middle = ("--since", at(truth["began"] + 10**8), "--until", at(truth["ended"] - 10**8))
    assert report(directory, *middle)["mean_cores"] == approx(
        seconds * 1e9 / (truth["ended"] - truth["began"]), rel=0.15)

    # A virtual machine's timer can be late, and the periods that it misses are a gap.
    lines = [line for line in perftape("report", directory, "--top", 2).stdout.splitlines()
             if not line.startswith("Gap: ")]
    assert "CPU-seconds" in lines[2] and "cores" in lines[2]
    assert [line.split()[-1] for line in lines[4:7]] == ["SYMBOL", "largest", "middle"]
    assert report(directory, "--total")["rows"][0]["total"] >= rows["main"]["total"]


def test_callers_and_callees(shares):
    directory, truth = shares
    event = report(directory, "--callers", "middle", "--callees", "lesser_*")
    assert event["callers"][0]["symbol"] == "lesser_two"
    middle = by("symbol", event["rows"])["middle"]
    assert sum(row["total"] for row in event["callers"]) == middle["total"]
    assert [row["symbol"] for row in event["callees"][:2]] == ["middle", "smallest"]
    assert event["callees"][0]["total"] == approx(truth["middle"], rel=0.2)
    assert "Callers of middle" in perftape("report", directory, "--callers", "middle").stdout
    assert "'*absent*'" in perftape("report", directory, "--callers", "absent", status=1).stderr


def test_every_key_sorts_and_selects_as_dump_has_it(shares):
    directory, _ = shares
    samples = dump(directory)
    for key in ("host", "recorder", "comm", "pid", "tid", "cpu", "dso", "symbol", "cgroup"):
        expected, found = Counter(), Counter()
        for sample in samples:
            expected[sample.get(key)] += sample["period"]
        for row in report(directory, "--no-inline", "--sort", key)["rows"]:
            found[row.get(key)] += row["self"]
        assert +found == expected, key
        value, weight = expected.most_common(1)[0]
        value = "" if value is None else value
        assert report(directory, "--no-inline", "--where", f"{key}={value}")["total"] == weight
        if key != "host":
            rest = report(directory, "--no-inline", "--where", f"{key}!={value}")
            assert rest["total"] == expected.total() - weight
    row = report(directory, "--sort", "Comm, exe", "--sort", "stack")["rows"][0]
    assert (row["comm"], row["exe"]) == ("shares", str(program("shares")))
    assert [frame["symbol"] for frame in row["stack"][:2]] == ["largest", "main"]
    assert "label.NAME" in perftape("report", directory, "--sort", "colour", status=2).stderr


def test_fields_are_keys_and_periods_are_summed(kernel, home):
    config = """[recorder r]
scope = command
event = syscalls:sys_enter_write
event = raw_syscalls:sys_enter/period=10,name=thinned/
event = raw_syscalls:sys_enter/name=each/
"""
    directory, _ = record_command(home, config, "sh", "-c",
                                  "dd if=/dev/zero of=/dev/null bs=3 count=700 status=none;"
                                  "dd if=/dev/zero of=/dev/null bs=5 count=200 status=none")
    rows = report(directory, "--sort", "count,comm")["rows"]
    assert [(row["fields"], row["comm"], row["self"]) for row in rows] == [
        ({"count": 3}, "dd", 700), ({"count": 5}, "dd", 200)]
    assert report(directory, "--event", "each", "--where", "args[2]=5")["total"] >= 400
    thinned, each = (report(directory, "--event", name) for name in ("thinned", "each"))
    assert thinned["total"] == 10 * thinned["samples"] == approx(each["total"], abs=80)


def test_idle_is_left_out_unless_asked_for(kernel, home):
    config = "[recorder r]\nreference = cpu-clock/freq=997/\n"
    directory, _ = record_command(home, config, "sleep", 0.3)
    idle = sum(sample.get("tid") == 0 for sample in dump(directory))
    if not idle:
        pytest.skip("no CPU was idle")
    without, with_idle = (report(directory, "--sort", "pid", *more) for more in ((), ("--idle",)))
    assert without["idle_samples"] == idle == by("pid", with_idle["rows"])[0]["samples"]
    assert 0 not in by("pid", without["rows"])


def test_recorders_are_never_summed(kernel, home):
    second = clock_config(997).replace("[recorder r]", "[recorder other]")
    directory, _ = record_shares(home, 20, config=clock_config(more=second))
    events = by("recorder", perftape_json("report", directory)["events"])
    assert events["r"]["total"] == approx(events["other"]["total"], rel=0.15)
    assert "other/cpu-clock" in perftape("report", directory).stdout
    assert report(directory, "--recorder", "other") == events["other"]


def assert_middle_is_slower(event):
    first = event["rows"][0]
    assert first["symbol"] == "middle"
    assert first["change"] / first["base"]["rate"] == approx(0.3, abs=0.13)
    assert first["change"] == approx(0.3 * 0.15, abs=0.018)
    assert first["noise"] < first["change"]


def test_a_slower_function_ranks_first_across_unequal_windows_and_frequencies(kernel, home):
    before, base = record_shares(home / "a", 150, config=clock_config(3001))
    after, now = record_shares(home / "b", 70, 130, config=clock_config(7001))
    windows = (before, after, "--base-since", at(base["began"]), "--base-until", at(base["ended"]),
               "--since", at(now["began"]), "--until", at(now["ended"]))
    assert_middle_is_slower(report(*windows))
    text = perftape("report", *windows, "--top", 1).stdout
    assert text.startswith("Base: ") and "in cores" in text and " middle\n" in text
    assert_middle_is_slower(report(before, after, "--base-until", at(base["ended"]),
                                   "--since", at(now["began"])))
    assert "the base: nothing was recorded" in perftape(
        "report", after, "--base-until", "2001-01-01", status=1).stderr


def test_builds_are_compared_by_the_names_of_their_functions(kernel, home):
    other_build = program("shares", (*FRAME_POINTERS, "-falign-functions=256"))
    before, _ = record_shares(home / "a", 120)
    after, _ = record_shares(home / "b", 70, 130, binary=other_build)
    build = report(before, "--sort", "build-id")["rows"][0]["build-id"]
    assert_middle_is_slower(report(before, after, "--comm", "shares",
                                   "--base-where", f"build-id={build[:8]}*"))
    assert "no samples" in perftape("report", after, "--base-where", "comm=x", status=1).stderr


def test_one_host_is_compared_with_the_average_of_the_rest(shares, home):
    data = next(shares[0].glob("*/*.ptape")).read_bytes()
    (home / "fleet").mkdir()
    for name in ("a", "b", "c", "d"):
        (home / f"fleet/{name}.ptape").write_bytes(as_host(data, name.encode()))
    event = report(home / "fleet", "--base-where", "host!=a")
    assert event["base"]["total"] == 3 * event["total"]
    assert all(row["change"] == approx(0) for row in event["rows"])


def test_an_event_without_stacks_borrows_those_of_the_reference(kernel, home):
    config = clock_config(10007, "event = syscalls:sys_enter_clock_gettime\nevent = page-faults\n")
    directory, _ = record_shares(home, 30, config=config)
    calls = ("--event", "syscalls:*", "--comm", "shares")
    assert not any("stack" in sample for sample in dump(directory, *calls))
    assert all(sample["stack_borrowed"] for sample in dump(directory, *calls, "--ref-stacks")[20:])
    event = report(directory, *calls, "--ref-stacks")
    rows = by("symbol", event["rows"])
    assert event["borrowed_stacks"] > 0.99 * event["samples"]
    assert rows["largest"]["total"] / event["total"] == approx(0.6, abs=0.1)
    assert "borrowed" in perftape("report", directory, *calls, "--ref-stacks").stdout
    faults = dump(directory, "--event", "page-faults", "--ref-stacks")
    assert all(fault["stack"][0]["ip"] == fault["ip"] for fault in faults if "stack" in fault)
    assert any("stack" in fault for fault in faults)


def test_truncated_stacks_and_unnamed_frames_get_their_share_and_remedy(shares, home):
    sound = report(shares[0], "--comm", "shares")
    assert sound["truncated_stacks"] < 0.05 * sound["stacks"]
    bare = program("shares", ("-O1", "-fomit-frame-pointer", "-s"))
    directory, _ = record_shares(home / "bare", 20, binary=bare)
    event = report(directory)
    assert event["truncated_stacks"] > 0.9 * event["stacks"]
    assert event["unnamed_frames"] > 0.5 * event["frames"]
    text = perftape("report", directory).stdout
    assert "call-graph=dwarf" in text and "most in shares" in text and "--symbols DIR" in text


@pytest.mark.parametrize("hosts", [1, pytest.param(150, marks=pytest.mark.long)])
def test_more_stacks_than_memory_or_a_page_should_hold(kernel, home, hosts):
    directory, _ = record_command(home, clock_config(20011), program("maze"))
    expected = Counter()
    for sample in dump(directory, "--no-stacks"):
        expected[sample.get("symbol")] += hosts * sample["period"]
    data = next(directory.glob("*/*.ptape")).read_bytes()
    (home / "fleet").mkdir()
    for number in range(hosts):
        (home / f"fleet/{number}.ptape").write_bytes(as_host(data, b"%d" % number))

    event = report(home / "fleet", "--max-memory", "64M")
    rows = by("symbol", event["rows"])
    assert event["total"] == expected.total() and rows["turn_left"]["self"] == expected["turn_left"]
    assert 0.6 * event["total"] < rows["turn_right"]["total"] <= rows["main"]["total"]
    page = perftape_json("flame", home / "fleet", "--sort", "host")
    assert flame_total(page["events"][0]) == event["total"] and len(page["nodes"]) <= 2 * 100000
    if event["samples"] > 4000 * hosts:
        assert page["leastSamples"] > 1
        assert len(page["events"][0]["grid"]["slices"]) <= 2 * 10**6
