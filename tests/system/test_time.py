"""A sample's time is exact, rounded or estimated, and its bounds hold the truth."""
import os
import signal
import statistics
import subprocess
import time
from datetime import datetime

import pytest

from support.client import dump
from support.daemon import record_command
from support.faults import gaps_in, recordings
from support.marks import NAME, Marks
from support.paths import PERFTAPE
from support.programs import program

MILLISECOND = 1000000
KILOHERTZ = f"cpu-clock/period={MILLISECOND}/"
SILENT = "alignment-faults"


def recorder(marks, reference, time=0, keys=""):
    return (f"[recorder r]\nreference = {reference}\nevent = {marks.event(f'time={time}')}\n"
            f"symbols = off\n{keys}\n")


def make_clocked(marks, count, pause, prefix=()):
    """The clock before and after each call, by its number."""
    command = [*prefix, program("clocked"), marks.descriptor, marks.count, count, pause]
    lines = subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout
    marks.count += count
    return {number: (before, after)
            for number, before, after in (map(int, line.split()) for line in lines.splitlines())}


def bounded(truth, *paths):
    """The calls in the recordings, each of which must be within its bounds."""
    samples = [sample for sample in dump(*paths) if sample["event"] == NAME]
    for sample in samples:
        before, after = truth[sample["fields"]["offset"]]
        assert sample["time_min"] <= sample["time"] <= sample["time_max"]
        assert sample["time_min"] <= after and before <= sample["time_max"], (before, after, sample)
    return samples


def widths(samples):
    return [sample["time_max"] - sample["time_min"] for sample in samples]


def test_a_kilohertz_reference_gives_bounds_of_a_millisecond(start_daemon):
    marks = Marks()
    daemon = start_daemon(recorder(marks, KILOHERTZ))
    truth = make_clocked(marks, 5000, 100)
    daemon.stop()
    samples = bounded(truth, daemon.directory)
    assert len(samples) == 5000 and not any(sample["exact"] for sample in samples)
    assert 0.9 * MILLISECOND < statistics.median(widths(samples)) < 1.2 * MILLISECOND


@pytest.mark.parametrize("reference", [KILOHERTZ, SILENT])
def test_bounds_hold_at_the_edges_of_files_read_alone(start_daemon, reference):
    marks = Marks()
    daemon = start_daemon(recorder(marks, reference,
                                   keys="rotate-every = 20ms\nflush-every = 10ms"))
    truth = {}
    while len(recordings(daemon.directory)) < 20:
        truth |= make_clocked(marks, 2000, 100)
    daemon.stop()
    alone = [sample for path in recordings(daemon.directory) for sample in bounded(truth, path)]
    assert len(alone) == len(truth) == len(bounded(truth, daemon.directory))


def test_drains_bound_samples_on_a_cpu_without_a_reference(start_daemon):
    marks = Marks()
    daemon = start_daemon(recorder(marks, SILENT, keys="flush-every = 10ms"))
    truth = make_clocked(marks, 1000, 1000)
    daemon.stop()
    assert dump(daemon.directory, "--event", SILENT, status=None) == []
    samples = bounded(truth, daemon.directory)
    whole_run = truth[999][1] - truth[0][0]
    assert len(samples) == 1000 and statistics.median(widths(samples)) < whole_run / 4


@pytest.mark.parametrize("reference", [KILOHERTZ, SILENT])
def test_bounds_hold_where_one_drain_fills_several_blocks(start_daemon, reference):
    marks = Marks()
    daemon = start_daemon(recorder(marks, reference, keys="ring-size = 32M"))
    truth = make_clocked(marks, 70000, 0, ("taskset", "-c", min(os.sched_getaffinity(0))))
    daemon.stop()
    assert [sample["fields"]["offset"] for sample in bounded(truth, daemon.directory)] == \
        marks.made()


def test_bounds_hold_beside_a_loss_and_the_gap_holds_what_was_lost(start_daemon):
    marks = Marks()
    daemon = start_daemon(recorder(marks, KILOHERTZ, keys="ring-size = 16K"))
    daemon.process.send_signal(signal.SIGSTOP)
    truth = make_clocked(marks, 2000, 50)
    daemon.process.send_signal(signal.SIGCONT)
    truth |= make_clocked(marks, 2000, 50)
    daemon.stop()
    stored = bounded(truth, daemon.directory)
    lost = truth.keys() - {sample["fields"]["offset"] for sample in stored}
    gaps = [gap for gap in gaps_in(daemon.directory, cause="ring-full") if gap["event"] == NAME]
    assert len(lost) > 1000
    assert [number for number in lost if not any(
        gap["from"] <= truth[number][1] and truth[number][0] <= gap["until"] for gap in gaps)] == []


def test_a_gap_begins_at_the_loss_though_smaller_records_still_fitted(kernel, home):
    marks = Marks()
    large = marks.event("name=large,call-graph=dwarf,stack-size=20000")
    config = recorder(marks, SILENT, time=1,
                      keys=f"event = {large}\nscope = command\nring-size = 256K")
    script = (f"sleep 0.2; kill -STOP $PPID; {program('clocked')} {marks.descriptor} 0 50 0;"
              " kill -CONT $PPID")
    data, done = record_command(home, config, "sh", "-c", script)
    first_call = int(done.stdout.split()[1])
    gaps = [gap for gap in gaps_in(data, cause="ring-full") if gap["event"] == "large"]
    assert min(gap["from"] for gap in gaps) > first_call - MILLISECOND
    assert sum(gap["lost"] for gap in gaps) + len(dump(data, "--event", "large")) == 50


def test_exact_times(start_daemon):
    marks = Marks()
    daemon = start_daemon(recorder(marks, SILENT, time=1))
    truth = make_clocked(marks, 1000, 10)
    daemon.stop()
    samples = bounded(truth, daemon.directory)
    assert [sample["exact"] for sample in samples] == [True] * 1000
    assert set(widths(samples)) == {0}


@pytest.mark.parametrize("time, resolution", [("10us", 10000), ("1ms", MILLISECOND)])
def test_rounded_times(start_daemon, time, resolution):
    marks = Marks()
    daemon = start_daemon(recorder(marks, SILENT, time=time))
    truth = make_clocked(marks, 1000, 50)
    daemon.stop()
    samples = bounded(truth, daemon.directory)
    assert [sample["exact"] for sample in samples] == [False] * 1000
    assert 0 < max(widths(samples)) <= resolution


def in_time_namespace(offset):
    """A prefix that keeps the process's id, so that signals reach it."""
    prefix = ["unshare", "--time", f"--monotonic={offset}", f"--boottime={3 * abs(offset)}"]
    seen = subprocess.run([*prefix, "readlink", "/proc/self/ns/time"], capture_output=True)
    if seen.returncode != 0 or seen.stdout.decode().strip() == os.readlink("/proc/self/ns/time"):
        pytest.skip("this kernel does not enter a time namespace at exec")
    return prefix


@pytest.mark.parametrize("offset, client_offset", [(86400, 7), (-20, 86400)])
def test_time_namespaces_do_not_move_samples(start_daemon, home, offset, client_offset):
    marks = Marks()
    daemon = start_daemon(recorder(marks, SILENT, time=1), prefix=in_time_namespace(offset))
    began = time.time()
    truth = make_clocked(marks, 5, 100)
    ended = time.time()
    subprocess.run([*in_time_namespace(client_offset), PERFTAPE, "-s", daemon.socket, "fetch",
                    "--since", "-15s", "-o", home / "fetched"], check=True)
    samples = bounded(truth, home / "fetched")
    assert len(samples) == 5
    for sample in samples:
        assert began - 0.01 < datetime.fromisoformat(sample["wall"]).timestamp() < ended + 0.01
        assert sample["comm"] == "clocked"
