"""Under a flood a recorder keeps to max-rate, says so, and still gives the right totals."""
import os
import re
import subprocess
import time

import pytest

from support.client import dump, info
from support.daemon import perftaped, wait_for
from support.faults import gaps_in, make_quickly, recorder_status, recordings
from support.marks import NAME, Marks, marks_in
from support.paths import PERFTAPED
from support.programs import program

CEILING = "max-rate = 5k\nring-size = 16M\nflush-every = 10ms"


def thinning(daemon, name=NAME):
    return next(event["thinning"] for event in recorder_status(daemon)["events"]
                if event["name"] == name)


def flood_until(marks, condition):
    wait_for(lambda: make_quickly(marks, 30000) or condition(), "the flood to be shed")


def test_a_burst_within_the_ceiling_is_kept_whole(start_daemon):
    marks = Marks()
    daemon = start_daemon(marks.recorder(keys=CEILING))
    make_quickly(marks, 4000)
    daemon.client("rotate")
    assert thinning(daemon) == 1
    daemon.stop()
    assert marks_in(daemon.directory) == marks.made()
    assert gaps_in(daemon.directory) == []


@pytest.mark.threads
def test_the_noisiest_event_is_thinned_and_then_restored(start_daemon):
    noisy, quiet = Marks(), Marks()
    daemon = start_daemon(noisy.recorder(keys=f"{CEILING}\nevent = {quiet.event('name=quiet')}",
                                         terms="time=0"))
    flood_until(noisy, lambda: thinning(daemon) > 1)
    first = noisy.count
    quiet.make(20)
    make_quickly(noisy, 2000000)
    assert thinning(daemon, "quiet") == thinning(daemon, "cpu-clock") == 1
    wait_for(lambda: thinning(daemon) == 1, "the event to be restored")
    afterwards = noisy.make(100)
    daemon.stop()

    samples = dump(daemon.directory, "--event", NAME)
    flood = [sample for sample in samples if first <= sample["fields"]["offset"] < afterwards[0]]
    assert len(flood) < 2000000 / 15
    assert sum(sample["period"] for sample in flood) == pytest.approx(2000000, rel=0.02)
    assert [(sample["fields"]["offset"], sample["period"]) for sample in samples[-100:]] == \
        [(number, 1) for number in afterwards]
    assert len(dump(daemon.directory, "--event", "quiet")) == 20
    assert [event["name"] for event in info(daemon.directory)["events"]] == \
        ["cpu-clock", NAME, "quiet"]

    gaps = gaps_in(daemon.directory, cause="shed")
    assert {gap["event"] for gap in gaps} == {NAME}
    assert all(any(gap["from"] <= sample["time_max"] and sample["time_min"] <= gap["until"]
                   for gap in gaps) for sample in samples if sample["period"] > 1)


def test_thinning_reaches_a_commands_children(kernel, home):
    marks = Marks()
    numbered, log = f"{program('numbered')} {marks.descriptor}", home / "log"
    call = f"{numbered} 30000 1000000"
    (home / "perftape.conf").write_text(marks.recorder(keys=f"{CEILING}\nscope = command"))
    script = f"until grep -q 'to keep to max-rate' {log}; do {numbered} 0 30000; done"
    with open(log, "w") as stderr:
        subprocess.run([PERFTAPED, "-c", home / "perftape.conf", "-d", home / "data", "--", "sh",
                        "-c", f"{script}; {call} & {call}; wait"], stderr=stderr, check=True,
                       timeout=120)
    samples = [sample for sample in dump(home / "data", "--event", NAME)
               if sample["fields"]["offset"] >= 30000]
    assert len({sample["tid"] for sample in samples if sample["period"] > 1}) == 2
    assert sum(sample["period"] for sample in samples) == pytest.approx(2000000, rel=0.02)


def test_what_cannot_be_thinned_is_paused_and_the_reference_is_spared(start_daemon):
    marks = Marks()
    daemon = start_daemon(f"[recorder r]\nreference = {marks.event('name=spared,period=1000')}\n"
                          f"event = {{{marks.event()},alignment-faults}}\n{CEILING}\n")
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        flood_until(marks, lambda: thinning(daemon) == 0)
        first = marks.count
        make_quickly(marks, 10000)
    finally:
        os.sched_setaffinity(0, allowed)
    daemon.stop()
    assert max(marks_in(daemon.directory)) < first
    assert len(dump(daemon.directory, "--event", "spared")) == marks.count // 1000
    assert {gap["event"] for gap in gaps_in(daemon.directory, cause="shed")} == {NAME}


EXIT = "syscalls:sys_exit_lseek"
SCHEDULER = ["sched:sched_switch", "sched:sched_waking", "sched:sched_wakeup_new"]


def paired(marks, keys=CEILING):
    """Only a call on a bad descriptor returns -EBADF."""
    return marks.recorder(keys=f'{keys}\nevent = {EXIT}/time=1,filter="ret == -9"/')


def is_covered(gaps, event, start, end):
    for gap in sorted(gaps, key=lambda gap: gap["from"]):
        if gap["event"] == event and gap["from"] <= start:
            start = max(start, gap["until"])
    return start >= end


def keep_up(marks, rate, is_done):
    """Makes `rate` calls a second by the clock, so that a late turn catches up."""
    began, first = time.monotonic(), marks.count

    def step():
        marks.make(first + int((time.monotonic() - began) * rate) - marks.count)
        return is_done()
    wait_for(step, "the steady load to have its effect")


@pytest.mark.threads
def test_pairs_pause_together_and_stay_paused_until_the_load_falls(start_daemon):
    marks = Marks()
    daemon = start_daemon(paired(marks))
    flood_until(marks, lambda: thinning(daemon) != 1)
    assert thinning(daemon) == thinning(daemon, EXIT) == 0
    paused, first = time.monotonic_ns(), marks.count
    keep_up(marks, 50000, lambda: time.monotonic_ns() > paused + 6e9)
    assert daemon.log().count("pauses") == 2 and "again" not in daemon.log()
    last, calm = marks.count, time.monotonic_ns()

    keep_up(marks, 2000, lambda: "again" in daemon.log())  # 80% of the ceiling
    assert thinning(daemon) == thinning(daemon, EXIT) == 1
    afterwards = marks.make(100)
    status = recorder_status(daemon)
    assert "shed       for " in daemon.client("status").stdout
    metrics = daemon.client("metrics").stdout
    daemon.stop()

    stored = marks_in(daemon.directory)
    assert stored[-100:] == afterwards and not any(first <= mark < last for mark in stored)
    assert {sample["period"] for sample in dump(daemon.directory, "--event", EXIT)} == {1}
    gaps = gaps_in(daemon.directory, cause="shed")
    assert is_covered(gaps, NAME, paused, calm) and is_covered(gaps, EXIT, paused, calm)
    own = [gap for gap in gaps if gap["event"] == NAME]
    assert {gap["certainty"] for gap in own} == {"at-most"}
    assert marks.count <= len(stored) + sum(gap["lost"] for gap in own) < marks.count + 30000
    length = (max(gap["until"] for gap in own) - min(gap["from"] for gap in own)) / 1e9
    assert status["shed_seconds"] == pytest.approx(length)
    assert [event.get("shed_seconds", 0) for event in status["events"]] == \
        pytest.approx([0, length, length])
    assert float(re.search(r'^perftape_shed_seconds_total{recorder="main"} (.*)', metrics,
                           re.MULTILINE)[1]) == pytest.approx(length)


def test_a_pause_that_goes_on_is_in_each_file_and_survives_a_crash(start_daemon):
    marks = Marks()
    daemon = start_daemon(paired(marks, "max-rate = 100\nflush-every = 10ms"))
    with marks.flowing():
        flood_until(marks, lambda: thinning(daemon) == 0)
        for _ in range(3):
            daemon.client("rotate")
        rotated = time.monotonic_ns()
        wait_for(lambda: any(gap["until"] > rotated for gap in gaps_in(daemon.directory,
                                                                       cause="shed")), "a flush")
        daemon.kill()
    files = recordings(daemon.directory)
    assert len(files) == 4 and len(gaps_in(daemon.directory, cause="shed")) == 2
    for file in files[1:]:
        gaps = gaps_in(file, cause="shed")
        (span,) = info(file)["spans"]
        assert is_covered(gaps, NAME, span["from"], span["until"])
        assert is_covered(gaps, EXIT, span["from"], span["until"])


def test_the_schedulers_events_are_one_family(start_daemon):
    events = "".join(f"event = {name}/time=1/\n" for name in SCHEDULER)
    daemon = start_daemon(f"[recorder r]\n{events}max-rate = 10\nflush-every = 10ms\n")
    wait_for(lambda: thinning(daemon, SCHEDULER[0]) != 1, "the scheduler to be shed")
    assert [thinning(daemon, name) for name in SCHEDULER] == [0, 0, 0]
    daemon.stop()
    assert {gap["event"] for gap in gaps_in(daemon.directory, cause="shed")} == set(SCHEDULER)


def test_a_ceiling_for_each_cpu(start_daemon):
    cpu = min(os.sched_getaffinity(0))
    rates = ["50k/cpu", "50k", f"7k / CPU\ncpus = {cpu}"]
    daemon = start_daemon("".join(Marks().recorder(f"r{number}", f"max-rate = {rate}")
                                  for number, rate in enumerate(rates)))
    assert [recorder["max_rate"] for recorder in daemon.json("status")["recorders"]] == \
        [50000 * os.cpu_count(), 50000, 7000]
    assert "max-rate = 7k/cpu\n" in perftaped("-c", daemon.config, "--check").stdout
    daemon.config.write_text(Marks().recorder(keys="max-rate = 5k/core"))
    assert "50k/cpu" in perftaped("-c", daemon.config, "--check", status=None).stderr
