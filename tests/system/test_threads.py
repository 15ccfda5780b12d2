"""The model of what each thread was doing: at the edges of windows, at gaps, and without times."""
import json
import subprocess
import time
from datetime import datetime

import pytest

from support.client import dump, perftape, perftape_json
from support.daemon import record_command, wait_for
from support.paths import SOURCE
from support.perf_data import LOST
from support.programs import program
from support.reports import FIRST_IN_LINE, at, by, report
from support.scheduler import (CONFIG, DEAD, PREEMPTED, RUNNING, SLEEPING, UNINTERRUPTIBLE, Trace,
                               json_lines, timeline)

SECOND = 10**9
THINNED = SOURCE / "tests/fixtures/v1-x86_64-thinned"


def window(recording, since, until):
    """Two monotonic times as options."""
    first = dump(recording)[0]
    seconds, nanoseconds = first["wall"].rstrip("Z").split(".")
    wall = int(datetime.fromisoformat(seconds + "+00:00").timestamp()) * SECOND + int(nanoseconds)
    return "--since", at(wall - first["time"] + since), "--until", at(wall - first["time"] + until)


def tasks_of(*arguments):
    return by("tid", perftape_json("sched", *arguments)["tasks"])


def waits_of(*arguments):
    rows = report("--off-cpu", "--sort", "tid,state", *arguments)["rows"]
    return {(row["tid"], row["state"]): row["self"] for row in rows}


def test_a_window_inside_a_long_wait_shows_the_victim_and_the_hog(tmp_path):
    trace = Trace()
    trace.switch(1 * SECOND, 0, RUNNING, 7)
    trace.switch(2 * SECOND, 7, UNINTERRUPTIBLE, 5)
    trace.switch(3 * SECOND, 5, PREEMPTED, 6)
    trace.switch(9 * SECOND, 6, SLEEPING, 5)
    recording = trace.recording(tmp_path)
    inside = (*window(recording, 5 * SECOND, 6 * SECOND), recording)
    tasks = tasks_of(*inside)
    assert tasks[6]["run"] == tasks[5]["wait"]["total"] == tasks[7]["uninterruptible"] == SECOND
    assert tasks[5]["run"] == tasks[6]["switches"] == 0
    assert waits_of(*inside) == {(5, "runnable"): SECOND, (7, "uninterruptible"): SECOND}
    assert list(tasks_of("--comm", "task6", *inside)) == [6]
    assert [(row["tid"], row["cut"]) for row in timeline(*inside)] == [(6, True)]
    events = json.loads(perftape("export", "-f", "trace-json", *inside).stdout)["traceEvents"]
    assert [(event["name"], event["dur"]) for event in events if "dur" in event] == [("task6", 1e6)]


def test_a_sleep_of_seven_minutes_that_ends_in_the_window(tmp_path):
    trace = Trace()
    trace.switch(1 * SECOND, 0, RUNNING, 5)
    trace.switch(2 * SECOND, 5, SLEEPING, 0)
    trace.wake(422 * SECOND, 0, 5)
    trace.switch(423 * SECOND, 0, RUNNING, 5)
    trace.switch(424 * SECOND, 5, DEAD, 0)
    trace.switch(430 * SECOND, 0, RUNNING, 6)
    recording = trace.recording(tmp_path)
    last = (*window(recording, 420 * SECOND, 429 * SECOND), recording)
    assert tasks_of(*last)[5]["sleep"] == 2 * SECOND
    assert waits_of(*last) == {(5, "sleeping"): 2 * SECOND, (5, "runnable"): SECOND}
    assert waits_of("--where", "state=sleeping", *last) == {(5, "sleeping"): 2 * SECOND}
    assert waits_of("--where", "waker!=[interrupt]", *last) == {(5, "runnable"): SECOND}
    assert timeline(*last)[0]["sleep"] == 420 * SECOND


def test_a_wait_counts_until_a_gap_and_never_after_it(tmp_path):
    trace = Trace()
    trace.switch(1 * SECOND, 5, SLEEPING, 6)
    trace.switch(2 * SECOND, 6, PREEMPTED, 0)
    trace.side(LOST, trace.pack("QQ", 1, 40), 4 * SECOND)
    trace.switch(5 * SECOND, 0, RUNNING, 7)
    trace.switch(9 * SECOND, 7, DEAD, 0)
    recording = trace.recording(tmp_path)
    assert waits_of(recording) == {(5, "sleeping"): SECOND}
    assert waits_of(*window(recording, 6 * SECOND, 8 * SECOND), recording) == {}


def test_a_switch_that_the_kernel_left_out_invents_no_wait(tmp_path):
    trace = Trace()
    trace.switch(1 * SECOND, 5, PREEMPTED, 6)
    trace.wake(3 * SECOND, 5, 7)  # so 5 has its CPU back
    trace.switch(4 * SECOND, 5, DEAD, 7)
    trace.switch(5 * SECOND, 7, DEAD, 0)
    recording = trace.recording(tmp_path)
    assert waits_of(recording) == {(7, "runnable"): SECOND}
    assert {tid: task["run"] for tid, task in tasks_of(recording).items()} == {5: SECOND, 7: SECOND}
    text = perftape("report", "--off-cpu", recording).stdout
    assert "Left out: 1 waits" in text and "scope" not in text


def test_slices_stay_apart_as_doubles_after_a_year_of_uptime(tmp_path):
    trace = Trace()
    for step in range(300):
        trace.switch(365 * 86400 * SECOND + step * 1001, step, SLEEPING, step + 1)
    whole = json.loads(perftape("export", "-f", "trace-json", trace.recording(tmp_path)).stdout)
    slices = [(round(event["ts"] * 1000), round(event["dur"] * 1000))
              for event in whole["traceEvents"] if event["ph"] == "X"]
    first = 365 * 86400 * SECOND - whole["otherData"]["time_origin"]
    assert slices == [(first + step * 1001, 1001) for step in range(299)]


def test_an_untimed_wakeup_is_never_taken_for_the_start_of_a_wait(kernel, home):
    config = CONFIG.replace("sched_waking/time=1/", "sched_waking")
    recording, done = record_command(home, config, *FIRST_IN_LINE, program("paced"), "tick", 10,
                                     500, 50000)
    truth = json.loads(done.stdout)
    task = tasks_of(recording)[truth["tid"]]
    assert task["wait"]["total"] <= 2 * truth["wait"] + 10**7
    assert task["uncertainty"]["wait"] > 0 and task["sleep"] >= 0.45 * SECOND
    waits = waits_of(recording)
    assert waits.get((truth["tid"], "runnable"), 0) <= 2 * truth["wait"] + 10**7
    assert "sched:sched_waking needs time=1" in perftape("report", "--off-cpu", recording).stdout


def test_a_recording_with_thinned_switches_invents_nothing():
    """From a guest: a real-time task ticks, and the ghosts exit while a volley is shed."""
    recording = THINNED.with_suffix(".ptape")
    truth = by("comm", json_lines(THINNED.with_suffix(".truth").read_text()))["paced-tick"]
    result = perftape_json("sched", recording)
    shed = [gap for gap in result["gaps"] if gap["cause"] == "shed"]
    began, ended = min(gap["from"] for gap in shed), max(gap["until"] for gap in shed)
    tick = by("tid", result["tasks"])[truth["tid"]]
    assert 0 < tick["run"] <= truth["run"] * 1.1 and tick["wait"]["total"] <= truth["wait"]
    assert waits_of(recording)[truth["tid"], "runnable"] <= truth["wait"]
    assert all(row["until"] <= gap["from"] or row["from"] >= gap["until"]
               for row in timeline(recording) for gap in shed)

    def ghosts(since, until):
        return report("--off-cpu", "--comm", "ghost", *window(recording, since, until), recording)

    assert ghosts(began - SECOND, began)["total"] > 0
    assert ghosts(ended + 1, ended + SECOND)["total"] == 0


def test_a_shed_window_says_so_and_leaves_no_ghosts(start_daemon):
    daemon = start_daemon("[recorder sched]\nevent = sched:sched_switch/time=1/\n"
                          "event = sched:sched_waking/time=1/\nmax-rate = 30k\n")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as ghost, \
            subprocess.Popen([*FIRST_IN_LINE, "taskset", "1", "timeout", "60", program("paced"),
                              "volley", "1000000000", "200"]) as load:
        try:
            wait_for(lambda: "pauses" in daemon.log(), "shedding")
            since = time.time_ns()
            ghost.communicate()
            inside = ("--since", at(since), "--until", at(time.time_ns()))
        finally:
            load.terminate()
    message = daemon.client("sched", *inside, status=1).stderr
    assert "shed" in message and "max-rate" in message
    wait_for(lambda: "again" in daemon.log(), "the end of shedding")
    after = ("-s", daemon.socket, "--since", at(time.time_ns()))
    assert waits_of("--pid", ghost.pid, *after) == {}


@pytest.mark.parametrize("keys, remedy", [("cpus = 0", "without cpus"), ("", None)])
def test_a_recording_of_some_cpus_says_what_it_cannot_know(kernel, home, keys, remedy):
    recording, _ = record_command(home, f"{CONFIG}\n{keys}\n", "taskset", "1", "sleep", "0.02")
    warnings = perftape("sched", recording).stderr
    assert remedy in warnings if remedy else "CPUs" not in warnings
