"""Tracepoints that are packed in the kernel give the samples that perf events give."""
import os
import platform
import signal
import statistics
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from support.cgroups import unified_hierarchy
from support.client import dump, info, perftape
from support.daemon import perftaped, record_command, wait_for
from support.faults import fetch, gaps_in, recorder_status
from support.packing import (CALLS, ENTER, EXIT, MIGRATE, SCHEDULER, SWITCH, WAKING,
                             assert_calls_alternate_with_faults, assert_same_samples,
                             assert_stored_and_lost_are, bounded_calls, clock_readings,
                             marked_call, recorder, side_by_side, with_faults)
from support.programs import program

MICROSECOND = 1000
I386_GETPID = 20


@pytest.fixture(scope="module", autouse=True)
def packing(kernel, module_home):
    (module_home / "conf").write_text(recorder("r", [SWITCH]))
    said = perftaped("--check", "-c", module_home / "conf").stdout.splitlines()[-1]
    if any(reason in said for reason in ("without BPF", "has no BTF", "may not load")):
        pytest.skip(said)


@pytest.fixture
def cgroup(home):
    """Work runs one level below it."""
    if not (root := unified_hierarchy()):
        pytest.skip("it needs cgroup v2")
    path = root / home.name
    (path / "inner").mkdir(parents=True)
    yield path
    wait_for(lambda: "populated 0" in (path / "cgroup.events").read_text(), "the work to end")
    (path / "inner").rmdir()
    path.rmdir()


def inside(cgroup, *arguments):
    return ["sh", "-c", f'echo 0 >{cgroup}/inner/cgroup.procs && exec "$@"', "sh",
            program("packable"), *map(str, arguments)]


def make_calls(cgroup, *arguments):
    return clock_readings(subprocess.run(inside(cgroup, *arguments), capture_output=True,
                                         text=True, check=True).stdout)


@pytest.mark.parametrize("prefix", [(), ("unshare", "--pid", "--fork", "--mount-proc")],
                         ids=["host", "pid-namespace"])
def test_packed_and_unpacked_recorders_store_the_same(home, cgroup, prefix):
    config = (side_by_side(f"cgroup:{cgroup}", CALLS + SCHEDULER, "time=0", "untimed-") +
              side_by_side(f"cgroup:{cgroup}", CALLS + SCHEDULER, "time=1", "timed-"))
    data, _ = record_command(home, config, *inside(cgroup, "mixed", 20), prefix=prefix)
    for name in ("untimed", "timed"):
        samples = assert_same_samples(data / f"{name}-yes", data / f"{name}-no", CALLS + SCHEDULER)
        assert {sample["exact"] for sample in samples} == {name == "timed"}
        calls = [sample for sample in samples if sample["event"] == ENTER]
        assert [call["fields"]["args"][1:] for call in calls if marked_call(call) is not None
                and call["fields"]["args"][1] == 7] == [[7, 2**64 - 3, 4, 5, 6]]
        assert all((call["pid"] < 1000) for call in calls) or not prefix
        if platform.machine() == "x86_64":
            assert [0x32, 7, 3, 4, 5] in [call["fields"]["args"][:5] for call in calls
                                          if call["fields"]["id"] == I386_GETPID]
    assert {call["cgroup"] for call in calls} == {f"/{cgroup.name}/inner"}


def test_a_unit_is_packed_again_when_it_restarts(start_daemon, home, cgroup):
    unit = cgroup.with_suffix(".service")
    daemon = start_daemon(side_by_side(f"unit:{unit.name}", CALLS + SCHEDULER, "time=1"),
                          prefix=("unshare", "--time", "--monotonic", "1000"))
    for count in 1, 2:
        (unit / "inner").mkdir(parents=True)
        try:
            wait_for(lambda: daemon.log().count("follows the new cgroup") == 2 * count, "the unit")
            since = f"@{time.time()}"
            subprocess.run(inside(unit, "mixed", 10), check=True, capture_output=True)
            make_calls(cgroup, "bursts", 100, 100, 0, 0)
            for pack in ("yes", "no"):
                daemon.client("fetch", "--recorder", pack, "--since", since, "-o",
                              home / f"{pack}{count}.ptape")
        finally:
            (unit / "inner").rmdir()
            unit.rmdir()
        samples = assert_same_samples(home / f"yes{count}.ptape", home / f"no{count}.ptape",
                                      CALLS + SCHEDULER)
        assert {call["cgroup"] for call in dump(home / f"yes{count}.ptape", "--event", ENTER)
                if marked_call(call) is not None} == {f"/{unit.name}/inner"}
        assert len(samples) > 100


def test_the_whole_systems_switches_are_the_same(home):
    data, _ = record_command(home, side_by_side("system", SCHEDULER, "time=1"),
                             program("packable"), "mixed", 10)
    samples = assert_same_samples(data / "yes", data / "no", SCHEDULER)
    assert {sample["fields"].get("prev_state") for sample in samples} >= {1, 4}  # asleep, stopped
    if len(os.sched_getaffinity(0)) > 1:
        assert MIGRATE in {sample["event"] for sample in samples}


def test_untimed_calls_alternate_with_untimed_faults(home, cgroup):
    data, done = record_command(home, with_faults(f"cgroup:{cgroup}", "flush-every = 2ms"),
                                *inside(cgroup, "faults", 5000))
    assert_calls_alternate_with_faults(data / "faults", clock_readings(done.stdout))


def test_anchors_follow_the_rate(start_daemon, cgroup):
    daemon = start_daemon(recorder("r", [ENTER], f"scope = cgroup:{cgroup}\npack = yes"))
    truth = make_calls(cgroup, "bursts", 4000, 100, 20 * MICROSECOND, 5000 * MICROSECOND)
    calls = bounded_calls(dump(fetch(daemon)), truth)
    assert calls.keys() == truth.keys()
    errors = {number: max(before - calls[number]["time"], calls[number]["time"] - after, 0)
              for number, (before, after) in truth.items()}
    # The recorder's reference never fires, and each pause is as long as five bursts.
    assert statistics.median(errors.values()) < 20 * MICROSECOND
    for place in (0, 99):
        assert statistics.median(errors[n] for n in range(place, 4000, 100)) < 50 * MICROSECOND


def test_a_flood_wakes_the_lane_and_keeps_its_bounds_across_blocks(start_daemon, cgroup):
    daemon = start_daemon(recorder("r", CALLS, f"scope = cgroup:{cgroup}\npack = yes\n"
                                   "flush-every = 1h\nring-size = 8M\nmode = flight"))
    truth = make_calls(cgroup, "bursts", 40000, 10000, 0, 1000 * MICROSECOND)
    wait_for(lambda: recorder_status(daemon)["samples"] > 30000, "the lane to be woken")
    recording = fetch(daemon)
    assert bounded_calls(dump(recording, "--event", ENTER), truth).keys() == truth.keys()
    assert gaps_in(recording) == []


@pytest.mark.parametrize("ring, stops", [("4K", False), ("64K", True)])
def test_stored_and_lost_are_what_the_kernel_counts(start_daemon, cgroup, ring, stops):
    daemon = start_daemon(
        recorder("r", [ENTER], f"scope = cgroup:{cgroup}\npack = yes\nring-size = {ring}") +
        f"[recorder count]\nscope = cgroup:{cgroup}\ncounter = {ENTER}\n")
    daemon.process.send_signal(signal.SIGSTOP if stops else 0)
    truth = make_calls(cgroup, "bursts", 10000, 2000, 0, 2000 * MICROSECOND)
    daemon.process.send_signal(signal.SIGCONT)
    daemon.client("rotate")
    counted = wait_for(lambda: (total := daemon.json("status")["recorders"][1]["counters"][0]
                                ["total"]) > 10000 and total, "the counter to be read")
    daemon.stop()
    assert assert_stored_and_lost_are(daemon.directory / "r", truth) == counted


def test_another_tool_counts_the_same_with_and_without_us(start_daemon):
    def count():
        done = subprocess.run(
            ["perf", "stat", "-x,", "-e", ",".join(CALLS + ("sched:sched_wakeup_new", )),
             program("packable"), "bursts", "1000", "1000", "0", "0"],
            stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=True)
        return [line.split(",")[0] for line in done.stderr.splitlines()]

    alone = count()
    start_daemon(recorder("r", CALLS + SCHEDULER, "pack = yes\nmax-rate = 10k\nmode = flight"))
    assert count() == alone and int(alone[0]) > 1000


def test_the_daemons_own_calls_are_left_out(start_daemon):
    daemon = start_daemon(recorder("r", CALLS, "pack = yes\nflush-every = 5ms\nmode = flight"))
    with subprocess.Popen([program("packable"), "bursts", "10", "10", "0", "0"],
                          stdout=subprocess.DEVNULL) as other:
        pass
    recording = fetch(daemon)
    assert len(dump("--pid", other.pid, recording)) > 20
    assert dump("--pid", daemon.process.pid, recording, status=None) == []


def test_a_period_and_thinning_keep_the_sum(start_daemon, cgroup):
    keys = f"scope = cgroup:{cgroup}\npack = yes\n"
    daemon = start_daemon(recorder("tenth", [ENTER], keys, "period=10") +
                          recorder("thinned", [ENTER], keys + "max-rate = 2k\nflush-every = 10ms"))
    make_calls(cgroup, "bursts", 30000, 100, 0, 2000 * MICROSECOND)
    daemon.stop()
    tenth, thinned = dump(daemon.directory / "tenth"), dump(daemon.directory / "thinned")
    numbers = [number for number in map(marked_call, tenth) if number is not None]
    assert numbers == list(range(numbers[0], 30000, 10)) and numbers[0] < 10
    assert len(thinned) < 20000 and max(sample["period"] for sample in thinned) >= 16
    assert sum(sample["period"] for sample in thinned) == pytest.approx(10 * len(tenth), abs=4200)


def bpf_objects(pid):
    """The kinds and ids of those that the process holds."""
    lines = []
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        with suppress(FileNotFoundError):  # it was closed meanwhile
            lines += map(str.split, path.read_text().splitlines())
    return {(line[0][:-4], line[1]) for line in lines if line[0] in ("prog_id:", "map_id:")}


def exists(kind, number):
    return subprocess.run(["/usr/sbin/bpftool", kind, "show", "id", number],
                          capture_output=True).returncode == 0


def test_a_reload_loses_nothing_and_nothing_outlasts_the_daemon(start_daemon, cgroup):
    def configure(pack):
        return recorder("r", [ENTER], f"scope = cgroup:{cgroup}\npack = {pack}", "time=1")

    daemon = start_daemon(configure("auto"))
    first = bpf_objects(daemon.process.pid)
    with subprocess.Popen(inside(cgroup, "bursts", 5000, 1, 0, 200 * MICROSECOND), text=True,
                          stdout=subprocess.PIPE) as work:
        for pack in ("yes", "no", "auto"):
            daemon.config.write_text(configure(pack))
            daemon.client("reload")
        truth = clock_readings(work.communicate()[0])
    numbers = [marked_call(sample) for sample in dump(fetch(daemon))]
    assert [number for number in numbers if number is not None] == list(truth)

    last = bpf_objects(daemon.process.pid)
    assert {kind for kind, _ in last} == {"prog", "map"} and all(exists(*held) for held in last)
    daemon.kill()
    wait_for(lambda: not any(exists(*held) for held in first | last), "the kernel to free them")


WAYS = f"""[recorder r]
event = {SWITCH}/time=1/
event = {SWITCH}/name=again/
event = {WAKING}/call-graph=fp/
event = {EXIT}/filter="ret == -12345"/
event = sched:sched_process_exit
symbols = off
"""
REASONS = {SWITCH: None, "again": "the recorder already packs this tracepoint",
           WAKING: "it has stacks", EXIT: "it has a filter"}


def test_check_status_and_info_say_which_way_each_event_goes(start_daemon, cgroup):
    config = WAYS + f"scope = cgroup:{cgroup}\n"
    daemon = start_daemon(config)
    recording = fetch(daemon)
    checked = perftaped("--check", "-c", daemon.config).stdout
    status, text = daemon.client("status").stdout, perftape("info", recording).stdout
    assert f"# recorder r: {SWITCH} is packed\n" in checked and "pack = auto\n" in checked
    assert f"Packed: {SWITCH}\n" in text and ", packed\n" in status
    for events in (recorder_status(daemon)["events"], info(recording)["events"]):
        ways = {event["name"]: (event["packed"], event.get("unpacked_because")) for event in events}
        assert ways.items() >= {name: (not why, why) for name, why in REASONS.items()}.items()
    for name, reason in list(REASONS.items())[1:]:
        assert f"# recorder r: {name} uses perf events, because {reason}\n" in checked
        assert f"not packed because {reason}\n" in status
        assert f"Not packed: {name}, because {reason}\n" in text
    assert "sched:sched_process_exit uses perf events, because no program packs it" in checked

    daemon.config.write_text(config + "pack = yes\n")
    assert "again cannot be packed, because the recorder already" in \
        daemon.client("reload", status=1).stderr


def test_without_the_capability_it_uses_perf_events(home):
    prefix = ("setpriv", "--bounding-set=-bpf,-sys_admin")
    data, done = record_command(home, recorder("r", [SWITCH], "scope = system"), "sleep", "0.01",
                                prefix=prefix)
    event = info(data)["events"][-1]
    assert event["samples"] > 0 and not event["packed"]
    assert "CAP_BPF" in event["unpacked_because"] and "CAP_BPF" in done.stderr
    config = recorder("r", [SWITCH], "scope = system\npack = yes")
    assert "CAP_BPF" in record_command(home, config, "true", prefix=prefix, status=1)[1].stderr

    # The unit has CAP_BPF, and not CAP_SYS_ADMIN.
    data, _ = record_command(home / "unit", config, "sleep", "0.01",
                             prefix=("setpriv", "--bounding-set=-sys_admin"))
    assert info(data)["events"][-1]["samples"] > 0
