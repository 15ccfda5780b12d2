"""A fetch or a pin answers as the store does, and holds nothing from outside its window."""
import shutil
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import blocks
from support.client import dump, info, perftape, perftape_json
from support.daemon import Daemon, wait_for
from support.marks import Marks, marks_in
from support.programs import program
from support.reports import at, by, report
from support.shipped import own_cgroup

CONFIG = """
[recorder sched]
event = sched:sched_switch/time=1/
event = sched:sched_waking/time=1/
event = sched:sched_wakeup_new/time=1/

[recorder calls]
reference = cpu-clock/freq=19/
event = {marks}
counter = context-switches
read-every = 100ms

[recorder stacks]
scope = {scope}
reference = cpu-clock/freq=999,call-graph=dwarf/
event = page-faults/period=1,addr=1,call-graph=fp/
event = sched:sched_process_exec/time=10us/
"""


def span(since, until):
    return "--since", at(since), "--until", at(until)


def start_sleeper(path):
    """A process that is sure to have left its CPU."""
    sleeper = subprocess.Popen([shutil.copy("/bin/sleep", path), "600"])
    wait_for(lambda: "nanosleep" in Path(f"/proc/{sleeper.pid}/wchan").read_text(), "its sleep")
    return sleeper


@pytest.fixture(scope="module")
def saved(kernel, module_home):
    """One thread blocks two segments before the window, and another just before it."""
    marks, home = Marks(), module_home
    with own_cgroup() as cgroup:
        daemon = Daemon(home, CONFIG.format(marks=marks.event("time=0"), scope=cgroup.scope))
        sleepers = []

        def work(name):
            binary = shutil.copy(program("paced"), home / name)
            with marks.flowing():
                subprocess.run([*cgroup.prefix, binary, "volley", "300", "9"], check=True,
                               capture_output=True)
            return time.time_ns()

        try:
            daemon.start()
            sleepers.append(start_sleeper(home / "sleeps-long"))
            daemon.client("rotate")
            daemon.client("rotate")
            sleepers.append(start_sleeper(home / "sleeps-lately"))
            with marks.flowing():
                time.sleep(0.05)
            work("ran-before")
            # The last switch on a CPU is state, and may name whatever ran just before the window.
            times = [work(name) for name in ("ran-lately", "ran-first", "ran-second", "ran-third",
                                             "ran-after")]
            for name, ends in ("early", times[0:3:2]), ("late", times[1:4:2]):
                daemon.client("fetch", *span(*ends), "-o", home / f"{name}.ptape")
            daemon.client("trigger", "stall", *span(*times[0:3:2]), "-o", home / "pin.ptape")
            daemon.stop()
        finally:
            for process in filter(None, (daemon.process, *sleepers)):
                process.kill()
                process.wait()
    yield SimpleNamespace(
        times=times, window=span(*times[0:3:2]), sleepers=[each.pid for each in sleepers],
        store=[daemon.directory / name for name in ("sched", "calls", "stacks")],
        **{name: home / f"{name}.ptape" for name in ("early", "late", "pin")})


@pytest.mark.parametrize("name", ["early", "pin"])
def test_it_holds_only_the_samples_of_its_window(saved, name):
    path = getattr(saved, name)
    shown = dump(path)
    assert shown == dump(*saved.window, *saved.store)
    data = path.read_bytes()
    assert sum(block.header.samples for block in blocks.blocks(data)) == len(shown)
    everything = b"".join(blocks.payload(data, block) for block in blocks.blocks(data))
    assert b"ran-first" in everything and b"ran-after" not in everything
    assert b"/ran-before" not in everything


@pytest.mark.parametrize("command", [
    ("sched", ), ("report", "--off-cpu", "--sort", "tid,comm,exe,state,waker", "--top", "0"),
    ("report", "--sort", "comm,stack", "--top", "0"), ("stat", )])
def test_it_gives_the_answers_of_the_store(saved, command):
    def answer(*inputs):
        whole = perftape_json(*command, *inputs)
        for event in whole.get("events", ()):
            event["rows"].sort(key=str)
        whole.get("events", []).sort(key=str)
        return whole

    assert answer(saved.early) == answer(*saved.window, *saved.store)


@pytest.mark.parametrize("name", ["early", "pin"])
def test_a_thread_that_blocked_before_the_window_waits_all_through_it(saved, name):
    rows = by("pid", report("--off-cpu", "--comm", "sleeps-*", "--sort", "pid,state",
                            getattr(saved, name))["rows"])
    for pid in saved.sleepers:
        assert rows[pid]["state"] == "sleeping"
        assert rows[pid]["self"] == pytest.approx(saved.times[2] - saved.times[0], abs=1000)


def test_overlapping_files_count_once(saved):
    both = span(saved.times[0], saved.times[3])
    for files in (saved.late, saved.early, saved.pin), (saved.late, *both, *saved.store):
        assert dump(*files) == dump(*both, *saved.store)
        for command in "sched", "stat":
            assert perftape_json(command, *files) == perftape_json(command, *both, *saved.store)
    numbers = marks_in(saved.early, saved.late)
    assert numbers == list(range(numbers[0], numbers[-1] + 1))


def test_damage_in_an_edge_segment_is_a_gap(start_daemon, home):
    marks = Marks()
    daemon = start_daemon(marks.recorder(keys="flush-every = 100ms"))
    since = time.time_ns()
    with marks.flowing():
        time.sleep(0.6)
    daemon.client("rotate")
    path, = (daemon.directory / "main").glob("*.ptape")
    data = bytearray(path.read_bytes())
    with_marks = [block for block in blocks.blocks(data)
                  if block.header.type == blocks.SAMPLES and block.header.samples > 20]
    data[with_marks[-1].end - 1] ^= 1
    path.write_bytes(data)
    daemon.client("fetch", "--since", at(since), "-o", home / "f.ptape", status=None)
    assert "damaged" in by("cause", info(home / "f.ptape", status=None)["gaps"])
    assert 0 < perftape("dump", home / "f.ptape", status=None).stdout.count("lseek") < marks.count
