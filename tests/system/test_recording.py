"""Every hit is stored once or is counted as lost, and the kernel is asked for the least."""
import os
import re
import shutil
import signal
import subprocess

import pytest

from support.cgroups import unified_hierarchy
from support.client import dump, info
from support.daemon import perftaped, record_command, wait_for
from support.faults import gaps_in, make_quickly, recorder_status, recordings
from support.marks import NAME, Marks, marks_in
from support.programs import program


def event_info(directory, name=NAME):
    return next(event for event in info(directory)["events"] if event["name"] == name)


def old_kernel():
    return {**os.environ, "LD_PRELOAD": str(program("old_kernel", ("-O1", "-shared", "-fPIC")))}


def flood_while_stopped(daemon, marks, count):
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        make_quickly(marks, count)
    finally:
        daemon.process.send_signal(signal.SIGCONT)


@pytest.mark.threads
def test_each_call_is_stored_once_across_rotations(start_daemon):
    marks = Marks()
    daemon = start_daemon(marks.recorder(keys="rotate-every = 20ms\nflush-every = 10ms",
                                         terms="time=0"))
    with marks.flowing():
        wait_for(lambda: len(recordings(daemon.directory)) > 30, "rotations")
    make_quickly(marks, 10000)
    daemon.stop()
    samples = dump(daemon.directory, "--event", NAME)
    assert marks_in(daemon.directory) == marks.made()
    assert {(sample["fields"]["fd"], sample["fields"]["whence"]) for sample in samples} == \
        {(marks.descriptor, os.SEEK_SET)}
    assert gaps_in(daemon.directory) == []


@pytest.mark.threads
def test_with_a_tiny_ring_stored_and_lost_add_up(start_daemon):
    marks = Marks()
    daemon = start_daemon(marks.recorder(keys="ring-size = 4K\nrotate-every = 50ms",
                                         terms="time=0"))
    make_quickly(marks, 100000)
    flood_while_stopped(daemon, marks, 1000)
    daemon.client("rotate")
    live = next(event for event in recorder_status(daemon)["events"] if event["name"] == NAME)
    daemon.stop()

    stored, lost = marks_in(daemon.directory), event_info(daemon.directory)["lost"]
    assert len(set(stored)) == len(stored)
    assert lost > 0 and len(stored) + lost == marks.count
    assert (live["samples"], live["lost"]) == (len(stored), lost)
    assert sum(gap["lost"] for gap in gaps_in(daemon.directory, cause="ring-full")
               if gap["event"] == NAME) == lost


def test_loss_that_no_later_record_reports_is_counted(kernel, home):
    marks = Marks()
    script = f"kill -STOP $PPID; {program('numbered')} {marks.descriptor} 0 5000; kill -CONT $PPID"
    data, done = record_command(home, marks.recorder(keys="ring-size = 8K\nscope = command"),
                                "sh", "-c", script)
    event = event_info(data)
    assert event["lost"] > 4000 and event["samples"] + event["lost"] == 5000
    assert " 0 lost" not in done.stderr


def test_a_clock_that_fires_late_is_not_blamed_on_the_ring(kernel, home):
    config = ("[recorder r]\nreference = cpu-clock/period=10000/\nscope = command\n"
              "ring-size = 16M\nrotate-every = 50ms\n")
    data, _ = record_command(home, config, program("clocked"), 99999, 0, 100, 4000)
    lost = event_info(data, "cpu-clock")["lost"]
    if lost == 0:
        pytest.skip("this kernel counted no late periods")
    assert sum(gap["lost"] for gap in gaps_in(data, cause="missed")) == lost


@pytest.mark.unsanitized
def test_a_kernel_that_counts_no_loss_gives_an_upper_bound(start_daemon):
    marks = Marks()
    daemon = start_daemon(marks.recorder(keys="ring-size = 16K"), env=old_kernel())
    flood_while_stopped(daemon, marks, 5000)
    daemon.client("rotate")
    allowed = os.sched_getaffinity(0)
    for cpu in allowed:
        os.sched_setaffinity(0, [cpu])
        marks.make()
    os.sched_setaffinity(0, allowed)
    daemon.stop()
    gaps = gaps_in(daemon.directory, cause="ring-full")
    stored = len(marks_in(daemon.directory))
    assert {gap["certainty"] for gap in gaps} == {"at-most"}
    assert stored < marks.count <= stored + sum(gap["lost"] for gap in gaps)


@pytest.mark.unsanitized
def test_a_group_read_that_cannot_be_inherited_says_so(kernel, home):
    done = perftaped("-d", home / "data", "-e", "{cpu-clock/period=100000/,page-faults}:S", "--",
                     program("counted"), 2000, 0, 0, env=old_kernel())
    assert "leaves out threads and children" in done.stderr
    assert event_info(home / "data", "cpu-clock")["samples"] > 0


@pytest.mark.unsanitized
def test_the_kernel_is_asked_for_the_least(kernel, home):
    if not shutil.which("strace"):
        pytest.skip("it needs strace")
    events = {"cpu-clock/freq=99/": {"IP", "TID", "TIME"},
              "page-faults": {"IP", "TID"},
              "minor-faults/time=10us,addr=1/": {"IP", "TID", "TIME", "ADDR"},
              "context-switches/freq=10,call-graph=fp/": {"IP", "TID", "PERIOD", "CALLCHAIN"},
              NAME: {"RAW"}}
    perftaped("-d", home / "data", *(word for event in events for word in ("-e", event)),
              "--", "true",
              prefix=("strace", "-v", "-e", "trace=perf_event_open", "-o", home / "calls"))
    asked = [set(re.findall(r"PERF_SAMPLE_(\w+)", line))
             for line in (home / "calls").read_text().splitlines() if "SAMPLE_IDENTIFIER" in line]
    cgroup = {"CGROUP"} if unified_hierarchy() else set()
    expected = [parts | {"IDENTIFIER"} | (cgroup if "IP" in parts else set())
                for parts in events.values()]
    assert asked == expected * (len(asked) // len(events)) != []
    assert [set(event["sample_type"]) for event in info(home / "data")["events"]] == expected


def test_a_period_is_each_samples_weight(kernel, home):
    marks = Marks()
    cpu = min(os.sched_getaffinity(0))
    data, _ = record_command(home, marks.recorder(terms="period=10"), "taskset", "-c", cpu,
                             program("numbered"), marks.descriptor, 0, 1000)
    assert [sample["period"] for sample in dump(data, "--event", NAME)] == [10] * 100


def test_a_tracepoint_that_counts_nanoseconds_gives_a_sample_a_hit(kernel, home):
    perftaped("-d", home / "data", "-e", "sched:sched_stat_runtime", "--",
              program("clocked"), 99999, 0, 10, 2000, stdin=subprocess.DEVNULL)
    samples = dump(home / "data")
    assert 0 < len(samples) < 1000
    assert [sample["period"] for sample in samples] == \
        [sample["fields"]["runtime"] for sample in samples]
    assert gaps_in(home / "data") == []


def test_a_breakpoint_sees_each_access(kernel, home):
    binary = program("counted", ("-O1", "-no-pie"))
    symbols = subprocess.run(["nm", binary], capture_output=True, text=True, check=True).stdout
    address = re.search(r"(\w+) T main\n", symbols)[1]
    done = perftaped("-d", home / "data", "-e", f"mem:0x{address}:x", "--",
                     "sh", "-c", f"for i in 1 2 3; do {binary} 0 0 0; done", status=None)
    if "does not support" in done.stderr:
        pytest.skip("this host has no breakpoints")
    assert [sample["symbol"] for sample in dump(home / "data")
            if sample["comm"] == "counted"] == ["main"] * 3


def test_the_daemon_does_not_feed_its_own_tracepoints(start_daemon, home):
    marks = Marks()
    recorder = ("[recorder {}]\nreference = cpu-clock/freq=19/\nflush-every = 10ms\n"
                f"event = {NAME}\nevent = syscalls:sys_enter_epoll_wait\n"
                'event = syscalls:sys_enter_write/filter="count == 8 || count > 50"/\n')
    switches = "[recorder sched]\nreference = sched:sched_switch\n"
    daemon = start_daemon(recorder.format("first") + switches)
    daemon.config.write_text(recorder.format("first") + recorder.format("later") + switches)
    daemon.client("reload")
    for _ in range(3):
        marks.make()
        daemon.client("fetch", "-o", home / "fetched.ptape")
    process = f"/proc/{daemon.process.pid}/task"
    threads = set(map(int, os.listdir(process)))
    children = {int(child) for thread in threads
                for child in open(f"{process}/{thread}/children").read().split()}
    daemon.stop()

    for name in ("first", "later"):
        calls = [sample for sample in dump(daemon.directory / name) if "fields" in sample]
        assert sum(sample["fields"].get("fd") == marks.descriptor for sample in calls) == 3
        assert [sample for sample in calls if sample["tid"] in threads | children] == []
    assert any(sample["fields"]["prev_pid"] in threads
               for sample in dump(daemon.directory / "sched"))


def test_in_a_pid_namespace_samples_carry_its_ids(kernel, home):
    marks = Marks()
    data, done = record_command(
        home, marks.recorder(), "sh", "-c",
        f"echo $$; exec {program('numbered')} {marks.descriptor} 0 5",
        prefix=("unshare", "--pid", "--fork", "--mount-proc"))
    pid = int(done.stdout)
    assert [(sample["pid"], sample["tid"], sample["comm"])
            for sample in dump(data, "--event", NAME)] == [(pid, pid, "numbered")] * 5


@pytest.mark.parametrize("prefix", [(), ("unshare", "--pid", "--fork", "--mount-proc")],
                         ids=["host", "pid-namespace"])
def test_the_daemon_is_known_by_its_ids_and_not_by_its_name(kernel, home, prefix):
    marks = Marks()
    impostor = shutil.copy(program("numbered"), home / "perftaped-lane")
    keys = "scope = system\nflush-every = 10ms\nevent = syscalls:sys_enter_epoll_wait"
    data, done = record_command(
        home, marks.recorder(keys=keys, terms="time=0"), "sh", "-c",
        f"{impostor} {marks.descriptor} 0 500; sleep 0.1; ls /proc/$PPID/task", prefix=prefix)
    assert marks_in(data) == list(range(500))
    waiters = {sample["tid"] for sample in dump(data, "--event", "syscalls:sys_enter_epoll_wait")}
    assert done.stdout and not waiters & set(map(int, done.stdout.split()))
