"""`perftape sched` and `replay`, against what the kernel tells the workload's own threads."""
import json
from collections import Counter

import pytest

from support.client import dump, perftape, perftape_json
from support.daemon import record_command
from support.paths import PERFTAPE
from support.perf_data import LOST
from support.scheduler import (CONFIG, DEAD, IN_INTERRUPT, LONGEST_RUN, PREEMPTED, RUNNING,
                               SLEEPING, STAGES, UNINTERRUPTIBLE, Trace, assert_replayed, by_comm,
                               only, record_relay, timeline, unseen_slices)


def process_of(recording, truth):
    return only(perftape_json("sched", recording)["tasks"], truth)["relay-sink"]["pid"]


@pytest.mark.parametrize("wakeup", ["sched_waking", "sched_wakeup"])
def test_totals_agree_with_the_kernels(kernel, home, wakeup):
    recording, truth = record_relay(home, CONFIG.replace("sched_waking", wakeup))
    result = perftape_json("sched", recording)
    assert result["needs_time"] == []
    tasks, slices = only(result["tasks"], truth), timeline(recording)
    unseen = unseen_slices(recording)
    for name, told in truth.items():
        task, missing = tasks[name], unseen[told["tid"]]
        # Each thread reads its own figures just before it exits; stolen time is not in them.
        assert told["sleeps"] - missing <= task["wakeups"] <= told["sleeps"] + 3
        assert told["preemptions"] - missing <= task["preemptions"] <= told["preemptions"] + 10
        assert told["run"] * 0.9 - missing * LONGEST_RUN <= task["run"] <= told["run"] * 1.5
        own = [row for row in slices if row["tid"] == told["tid"]]
        assert sum(row["until"] - row["from"] for row in own) == task["run"]
        assert "uncertainty" not in task
        exits = own[-1].get("state") == "exited"  # unless the recording ends first
        assert abs(task["wakeups"] + task["preemptions"] + exits - task["switches"]) <= missing
        # Without a slice after it, a last sleep or wait is in the totals and not in the timeline.
        end = own[-1]["until"] if exits else max(row["until"] for row in slices)
        lifetime = end - own[0]["from"] + own[0].get("wait", 0) + own[0].get("sleep", 0)
        assert task["run"] + task["sleep"] + task["uninterruptible"] + task["wait"][
            "total"] <= lifetime + missing * LONGEST_RUN
    assert tasks["relay-source"]["sleep"] >= (20 - unseen[truth["relay-source"]["tid"]]) * 9_000_000


def test_untimed_events_give_their_uncertainty(kernel, home):
    config = "[recorder loose]\nscope = system\nreference = cpu-clock/period=1000000/\n" \
             "event = sched:sched_switch\nevent = sched:sched_waking\n"
    recording, truth = record_relay(home, config, rounds=10)
    done = perftape("sched", "--json", recording)
    result = json.loads(done.stdout)
    assert result["needs_time"] == ["sched:sched_switch", "sched:sched_waking"]
    assert "sched:sched_switch" in done.stderr and "time=1" in done.stderr
    for name, task in only(result["tasks"], truth).items():
        assert task["uncertainty"]["run"] > 0
        assert task["run"] + task["uncertainty"]["run"] >= truth[name]["run"] * 0.9 - unseen_slices(
            recording)[task["tid"]] * LONGEST_RUN
    assert "±" in perftape("sched", recording).stdout


@pytest.mark.parametrize("events, commands, words", [
    ("scope = system\nreference = cpu-clock", ("sched", "replay"),
     ("sched:sched_switch", "sched:sched_waking")),
    ("scope = system\nreference = sched:sched_switch", ("replay", ),
     ("sched:sched_waking", "sched:sched_wakeup")),
    ("scope = command\nreference = sched:sched_switch\nevent = sched:sched_waking",
     ("sched", "replay"), ("scope", )),
])
def test_a_recording_without_the_events_is_an_error_that_names_them(kernel, home, events, commands,
                                                                    words):
    recording, _ = record_command(home, f"[recorder lacking]\nsymbols = off\n{events}\n", "sleep",
                                  "0.02")
    for command in commands:
        done = perftape(command, recording, status=1)
        assert done.stdout == "" and all(word in done.stderr for word in words)


@pytest.mark.threads
def test_a_replay_does_what_was_recorded(kernel, home):
    """The replay is itself recorded, so that the kernel judges it."""
    recording, truth = record_relay(home / "first")
    pid = process_of(recording, truth)
    again, done = record_command(home / "second", CONFIG, PERFTAPE, "replay", "--json", "--pid",
                                 pid, recording)
    tasks = [task for task in json.loads(done.stdout)["tasks"] if task["comm"] in STAGES]
    assert_replayed(tasks)

    def wakers(source, names):
        return Counter((names.get(row.get("waker")), names[row["tid"]]) for row in timeline(source)
                       if row["tid"] in names)

    names = {task["replayed"]["tid"]: task["comm"] for task in tasks}
    before = wakers(recording, {told["tid"]: name for name, told in truth.items()})
    after = Counter((names.get(line["tid"]), names.get(line["fields"]["pid"]))
                    for line in dump("--event", "sched:sched_waking", again)
                    if not line["fields"]["common_flags"] & 0x18)
    seen = by_comm(row for row in perftape_json("sched", again)["tasks"] if row["tid"] in names)
    for task in tasks:
        name, recorded = task["comm"], task["recorded"]
        missing = unseen_slices(again)[task["replayed"]["tid"]]
        assert seen[name]["run"] >= recorded["run"] * 0.9 - missing * LONGEST_RUN
        assert recorded["wakeups"] - missing <= seen[name][
            "wakeups"] <= recorded["wakeups"] + 5  # and its start
    for pair in zip(STAGES, STAGES[1:]):
        early = by_comm(tasks)[pair[1]]["replayed"]["early_wakeups"]
        assert before[pair] - early - 2 <= after[pair] <= before[pair] + 2 and before[pair] > 0
    assert after["relay-source", "relay-sink"] <= 2


def test_every_figure_of_a_trace_worked_out_on_paper(tmp_path):
    trace = Trace()
    trace.switch(1000, 0, RUNNING, 5)
    trace.switch(1100, 5, UNINTERRUPTIBLE, 6)
    trace.wake(1300, 6, 5)
    trace.switch(1350, 6, PREEMPTED, 5)
    trace.switch(1400, 5, SLEEPING, 6)
    trace.wake(2000, 6, 5, flags=IN_INTERRUPT)
    trace.switch(2200, 0, RUNNING, 5, cpu=1)
    trace.wake(2290, 6, 5)  # before it has left its CPU
    trace.switch(2300, 5, SLEEPING, 0, cpu=1)
    trace.switch(2310, 0, RUNNING, 5, cpu=1)
    trace.switch(2400, 5, DEAD, 0, cpu=1)
    trace.switch(2500, 6, SLEEPING, 5)  # another task with the same id
    trace.switch(2507, 5, SLEEPING, 0)
    recording = trace.recording(tmp_path)
    six, five, reborn = perftape_json("sched", recording)["tasks"]
    assert [
        five[key]
        for key in ("run", "switches", "wakeups", "migrations", "sleep", "uninterruptible")
    ] == [340, 4, 3, 1, 600, 200]
    assert [five["wait"][key] for key in ("count", "total", "mean", "worst", "worst_time")
            ] == [3, 260, 86, 200, 2000]
    assert (six["run"], six["preemptions"], six["wait"]["total"]) == (1350, 1, 50)
    assert (reborn["tid"], reborn["run"]) == (5, 7)
    assert [row.get("waker") for row in timeline("--pid", 5, recording)] == [None, 6, None, 6, None]
    assert [(task["tid"], task["run"])
            for task in perftape_json("sched", "--cpu", 1, recording)["tasks"]] == [(5, 190)]
    assert perftape("sched", "--sort", "worst", recording).stdout.split("\n")[1].startswith("task5")
    assert perftape("sched", "--timeline", recording).stdout.count("\n") == 8


def test_the_99th_percentile(tmp_path):
    trace = Trace()
    for number in range(1, 201):
        time = number * 1_000_000
        trace.wake(time, 0, 5)
        trace.switch(time + number * 1000, 0, RUNNING, 5)
        trace.switch(time + 500_000, 5, SLEEPING, 0)
    wait = perftape_json("sched", trace.recording(tmp_path))["tasks"][0]["wait"]
    assert wait["p99"] == pytest.approx(199_000, rel=0.01) and wait["worst"] == 200_000


def test_nothing_is_measured_across_a_loss(tmp_path):
    trace = Trace()
    trace.switch(1000, 0, RUNNING, 5)
    trace.switch(1100, 5, SLEEPING, 6)
    trace.side(LOST, trace.pack("QQ", 1, 40), 9000)
    trace.switch(9100, 6, SLEEPING, 5)
    trace.switch(9200, 5, SLEEPING, 0)
    result = perftape_json("sched", trace.recording(tmp_path))
    assert [(task["tid"], task["run"], task["sleep"]) for task in result["tasks"]
            ] == [(5, 200, 0), (6, 0, 100)]
    assert result["slices_left_out"] == 1 and result["gaps"][0]["cause"] == "ring-full"


def test_too_many_tasks_are_refused_before_any_runs(tmp_path):
    trace = Trace()
    for tid in range(8194):
        trace.switch(1000 + tid, tid, SLEEPING, tid + 1)
    recording = trace.recording(tmp_path)
    assert "--comm" in perftape("replay", recording, status=1).stderr
    assert len(perftape_json("replay", "--pid", "7,8", recording)["tasks"]) == 2
    assert "no task" in perftape("replay", "--comm", "nobody", recording, status=1).stderr
