"""Records the relay workload with the shipped scheduler configuration."""
import json
from collections import Counter

from support.client import dump
from support.daemon import record_command
from support.paths import SOURCE
from support.programs import program

CONFIG = (SOURCE / "conf/examples/scheduler.conf").read_text()
STAGES = ("relay-source", "relay-middle", "relay-sink")
LONGEST_RUN = 3_500_000
RELAY_TASKS = ("--comm", ",".join(STAGES))


def by_comm(rows):
    return {row["comm"]: row for row in rows}


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def record_relay(home, config=CONFIG, rounds=20):
    """Returns the recording, and by name what the kernel told each thread of itself."""
    recording, done = record_command(home, config, program("relay"), rounds)
    return recording, by_comm(json_lines(done.stdout))


def only(rows, truth):
    """The rows of this run's threads, by name: other tests may run the workload too."""
    tids = {thread["tid"] for thread in truth.values()}
    return by_comm(row for row in rows if row["tid"] in tids)


def unseen_slices(recording):
    """By tid, the slices whose start is not recorded: some kernels hide some tasks' switches."""
    running, unseen = {}, Counter()
    for line in dump("--event", "sched:sched_switch", recording):
        leaving = line["fields"]["prev_pid"]
        unseen[leaving] += running.get(line["cpu"], leaving) != leaving
        running[line["cpu"]] = line["fields"]["next_pid"]
    return unseen


def assert_replayed(tasks, is_emulated=False):
    """An emulator can be held up at any point, and its guest counts that as CPU time."""
    assert sorted(task["comm"] for task in tasks) == sorted(STAGES)
    for task in tasks:
        recorded, replayed = task["recorded"], task["replayed"]
        # A page fault can put a thread to sleep too.
        assert 0 < recorded["wakeups"] <= replayed["wakeups"] <= recorded["wakeups"] + 2, task
        assert replayed["run"] >= recorded["run"] * 0.9, task
        assert is_emulated or replayed["run"] <= recorded["run"] * 1.1, task
