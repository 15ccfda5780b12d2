"""Under a flood a recorder keeps to max-rate, says so, and still gives the right totals."""
import os
import subprocess

import pytest

from support.client import dump, info
from support.daemon import wait_for
from support.faults import gaps_in, make_quickly, recorder_status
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
    assert len({sample["pid"] for sample in samples if sample["period"] > 1}) == 2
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
