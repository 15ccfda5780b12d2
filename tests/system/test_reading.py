"""What every reading command shares: damage, windows, copies, many hosts and hostile text."""
import os
import re
import resource
import subprocess

import pytest

from support.blocks import HEADER_SIZE, SAMPLES, as_host, blocks
from support.client import dump, info, perftape, perftape_json
from support.faults import seeded
from support.paths import PERFTAPE, SANITIZED
from support.programs import program
from support.reports import at, by, clock_config, record_shares, report

COMMANDS = ("info", "dump", "verify", "report", "flame")
ROTATING = clock_config(997, "event = page-faults\nflush-every = 50ms\n")


@pytest.fixture
def recording(kernel, home):
    directory, _ = record_shares(home, 15, config=ROTATING)
    file, = directory.glob("*/*.ptape")
    return file


def certain(samples):
    """All but what a note that was lost may have added."""
    return {(sample["cpu"], sample["sequence"]):
            [sample[key] for key in ("event", "pid", "tid", "ip", "period", "time_min", "time_max")]
            for sample in samples}


def assert_never_wrong(path, whole):
    samples = dump(path, status=3)
    assert certain(samples).items() <= certain(whole).items()
    truth = {(sample["cpu"], sample["sequence"]): sample for sample in whole}
    for sample in samples:
        for key in () if sample.get("ambiguous") else ("comm", "symbol", "dso"):
            assert sample.get(key) in (None, truth[sample["cpu"], sample["sequence"]].get(key))
    return len(samples)


@pytest.mark.parametrize("every", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_file_that_is_cut(recording, home, every):
    data, whole, cut = recording.read_bytes(), dump(recording), home / "cut.ptape"
    edges = [0, 1] + [block.offset + step for block in blocks(data) for step in (0, HEADER_SIZE)]
    for size in range(len(data)) if every else edges[:-1]:
        cut.write_bytes(data[:size])
        stored = sum(block.header.samples for block in blocks(data) if block.end <= size)
        assert assert_never_wrong(cut, whole) == stored


def test_a_bit_flipped_in_every_block(recording, home):
    data, whole, random = recording.read_bytes(), dump(recording), seeded("flips")
    for block in blocks(data):
        flipped = bytearray(data)
        flipped[random.randrange(block.offset, block.end)] ^= 1 << random.randrange(8)
        (home / "flipped.ptape").write_bytes(flipped)
        before = sum(other.header.samples for other in blocks(data) if other.end <= block.offset)
        assert assert_never_wrong(home / "flipped.ptape", whole) >= before


def test_damage_is_named_and_the_other_files_still_read(recording, home):
    data, mixed = recording.read_bytes(), home / "mixed"
    last = [block for block in blocks(data) if block.header.type == SAMPLES][-1]
    mixed.mkdir()
    broken = bytearray(data)
    broken[last.end - 1] ^= 1
    (mixed / "broken.ptape").write_bytes(broken)
    (mixed / "good.ptape").write_bytes(as_host(data, b"good"))
    (mixed / "junk.ptape").write_text("no recording, but long enough to hold a header")
    for command in COMMANDS:
        problems = perftape(command, mixed, status=3).stderr
        assert f"broken.ptape: bytes {last.offset} to" in problems
        assert f"at least {last.header.samples} samples" in problems
        assert "junk.ptape: it is not a perftape recording" in problems
    assert len(dump(mixed, "--where", "host=good", status=3)) == len(dump(recording))
    assert [gap["cause"] for gap in info(mixed, status=3)["gaps"]] == ["damaged"]
    assert "Gap: damaged" in perftape("report", mixed, status=3).stdout
    files = perftape_json("verify", mixed, status=3)["files"]
    assert [file["state"] for file in files] == ["damaged", "ok", "damaged"]


def test_bad_input_gets_one_message(recording, home):
    os.mkfifo(home / "fifo")
    (home / "empty").mkdir()
    (home / "perf.data").write_bytes(b"PERFILE2" + bytes(100))
    for arguments, status, words in [
        ((home / "absent",), 1, "No such file"),
        ((home / "empty",), 1, "holds no recordings"),
        ((home / "fifo",), 1, "not a regular file"),
        ((home / "perf.data",), 1, "perftape import"),
        ((recording, "--event", "cycles"), 1, "hold: cpu-clock, page-faults"),
        ((recording, "--recorder", "x"), 1, "hold: r"),
        ((recording, "--where", "host=x"), 1, "no host matches"),
        ((recording, "--symbols", home / "absent"), 1, "--symbols"),
        ((recording, "--max-memory", "1K"), 1, "raise --max-memory"),
        ((recording, "--cpu", "3-1"), 2, "0,4-7"),
        ((recording, "--where", "comm"), 2, "KEY=GLOB"),
        ((recording, "--since", "noon"), 2, "-5min"),
        ((recording, "--since", "now", "--until", "-1h"), 2, "later than"),
        ((recording, "--colour"), 2, "no option"),
    ]:
        done = perftape("dump", *arguments, status=status)
        assert words in done.stderr and done.stderr.count("perftape: ") == 1 and not done.stdout
    with open("/dev/full", "w") as full:
        done = subprocess.run([PERFTAPE, "dump", recording], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1 and b"cannot write the output" in done.stderr


def test_filters(recording):
    whole = dump(recording)
    one = whole[len(whole) // 2]
    for arguments, wanted in [
        (("--event", "page*,absent"), lambda sample: sample["event"] == "page-faults"),
        (("--cpu", f"{one['cpu']},900-999"), lambda sample: sample["cpu"] == one["cpu"]),
        (("--pid", one["pid"] + 1), lambda sample: False),
        (("--comm", "x", "--comm", "sha?es"), lambda sample: sample["comm"] == "shares"),
        (("--where", "dso=shares"), lambda sample: sample.get("dso", "").endswith("/shares")),
        (("--where", "symbol=middle", "--where", "symbol=smallest", "--where", "comm=s*"),
         lambda sample: sample.get("symbol") in ("middle", "smallest")),
    ]:
        assert dump(recording, *arguments) == list(filter(wanted, whole))


def test_a_window_selects_by_estimated_time_in_any_zone(recording):
    whole = dump(recording)
    first, last = whole[20], whole[-20]
    expected = [sample for sample in whole if first["time"] <= sample["time"] <= last["time"]]
    assert dump(recording, "--since", first["wall"], "--until", last["wall"]) == expected
    assert dump(recording, "--since", "-1h", "--until", "now") == whole

    tokyo = {**os.environ, "TZ": "JST-9"}
    lines = perftape("dump", "--no-stacks", recording, env=tokyo).stdout.splitlines()
    since, until = (" ".join(line[1:].split()[:2]) for line in (lines[20], lines[-20]))
    assert " JST " in lines[0]
    assert dump(recording, "--since", since, "--until", until, env=tokyo) == expected
    assert " UTC " in perftape("dump", "--utc", recording, env=tokyo).stdout
    for line, sample in zip(lines, whole):
        assert (line[0] == "~") == ("±" in line) == (not sample["exact"])


def test_an_empty_window_says_what_exists(recording):
    since = info(recording)["since"][:19].replace("T", " ")
    for command in COMMANDS:
        done = perftape(command, recording, "--utc", "--until", at(10**18), status=1)
        assert f"the recordings run from {since}" in done.stderr and not done.stdout


def test_files_a_pin_and_fetches_that_overlap_count_once(start_daemon, home):
    daemon = start_daemon("[recorder r]\nreference = cpu-clock/freq=499/\n"
                          "event = page-faults/period=20/\n")
    (home / "own-shares").symlink_to(program("shares"))  # other tests run it too
    for number in range(2):
        subprocess.run([home / "own-shares", "10"], check=True, capture_output=True)
        daemon.client("trigger", "t", "--after", 0, "--before", "150ms")
        daemon.client("fetch", "-o", home / f"{number}.ptape")
        daemon.client("rotate")
    ours = ("--event", "cpu-clock", "--comm", "own-shares")
    fetched = report("-s", daemon.socket, *ours)
    daemon.stop()
    assert list(daemon.directory.glob("pinned/*"))
    alone = dump(daemon.directory / "r")
    assert dump(daemon.directory, home / "0.ptape", home / "1.ptape", daemon.directory) == alone
    assert report(daemon.directory, home / "0.ptape", *ours)["total"] == fetched["total"] > 0
    assert len(info(daemon.directory)["triggers"]) == 2


def few_descriptors_and_little_memory():
    resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
    if not SANITIZED:
        resource.setrlimit(resource.RLIMIT_AS, (128 << 20, 128 << 20))


def test_a_thousand_hosts(recording, home):
    data, fleet = recording.read_bytes(), home / "fleet"
    for number in range(1000):
        (fleet / f"web{number}").mkdir(parents=True)
        copy = as_host(data, b"web%d" % number, later_by=number * 10**5)
        (fleet / f"web{number}/a.ptape").write_bytes(copy)
    one = report(recording, "--event", "cpu-clock")
    merged = report(fleet, "--event", "cpu-clock", preexec_fn=few_descriptors_and_little_memory)
    assert [(row.get("symbol"), row["self"]) for row in merged["rows"]] == [
        (row.get("symbol"), 1000 * row["self"]) for row in one["rows"]]
    assert merged["mean_cores"] == pytest.approx(one["mean_cores"])
    hosts = by("host", report(fleet, "--event", "cpu-clock", "--sort", "host")["rows"])
    assert len(hosts) == 1000 and hosts["web999"]["self"] == one["total"]
    assert perftape_json("flame", fleet, "--event", "cpu-clock")["hosts"] == 1000

    samples = dump(fleet, "--no-stacks", "--where", "symbol=smallest")
    assert len(samples) == 1000 * len(dump(recording, "--where", "symbol=smallest"))
    assert [sample["wall"] for sample in samples] == sorted(sample["wall"] for sample in samples)


def test_hostile_text_stays_text(kernel, home):
    binary = home / os.fsdecode(b"a\x1b[2J\n\xff")
    subprocess.run(["objcopy", "--redefine-sym", "largest==cmd|\x1b]0;x\a\u202e",
                    program("shares"), binary], check=True)
    directory, _ = record_shares(home, 5, 100, os.fsdecode(b'\x1b[31m\n"\\\xc3\r'), binary=binary)
    hostile = home / os.fsdecode(b"\x1b[1m\n.ptape")
    data = next(directory.glob("*/*.ptape")).read_bytes()
    hostile.write_bytes(as_host(data, b"h\x1bc\n\x9b")[:-1])
    for command in ("info", "verify", "dump", "report", "report --sort host,comm,exe,stack",
                    "report --callers *cmd*", "flame"):
        for form in ((), ("--json",)):
            done = subprocess.run([PERFTAPE, *command.split(), *form, hostile], capture_output=True)
            lines = done.stderr.count(b"\n") - done.stderr.count(b"Gap: unsampled")
            assert done.returncode == 3 and lines <= 2
            assert not re.search("[\0-\t\v-\x1f\x80-\x9f]", (done.stdout + done.stderr).decode())
            assert form or "\u202e" not in done.stdout.decode()
    sample = dump(hostile, "--where", "symbol=*cmd*", status=3)[0]
    assert (sample["comm"], sample["host"]) == ('\x1b[31m\n"\\\\xc3\r', "h\x1bc\n\\x9b")
    assert sample["symbol"].endswith("cmd|\x1b]0;x\a\u202e")
    assert '\\x1b[31m\\x0a"' in perftape("report", hostile, "--sort", "comm", status=3).stdout
