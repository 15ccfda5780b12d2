"""Records the relay workload with the shipped scheduler configuration."""
import json
from collections import Counter

from support.client import dump, perftape
from support.daemon import record_command
from support.faults import gaps_in
from support.paths import SOURCE
from support.perf_data import PerfData
from support.programs import program

CONFIG = (SOURCE / "conf/examples/scheduler.conf").read_text()
STAGES = ("relay-source", "relay-middle", "relay-sink")
LONGEST_RUN = 3_500_000
RELAY_TASKS = ("--comm", ",".join(STAGES))
RUNNING, SLEEPING, UNINTERRUPTIBLE, DEAD, PREEMPTED = 0, 1, 2, 0x10, 0x100
IN_INTERRUPT = 0x08


def by_comm(rows):
    return {row["comm"]: row for row in rows}


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def timeline(*arguments):
    return json_lines(perftape("sched", "--timeline", "--json", *arguments).stdout)


def record_relay(home, config=CONFIG, rounds=20):
    """Returns the recording, and by name what the kernel told each thread of itself."""
    # Another test's flood of switches can fill the rings, and nothing is measured across a gap.
    for attempt in range(5):
        recording, done = record_command(home / str(attempt), config, program("relay"), rounds)
        if not gaps_in(recording, cause="ring-full"):
            break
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


class Trace(PerfData):
    """Scheduler events as a 32-bit big-endian machine numbers and lays them out."""

    def __init__(self):
        super().__init__(">", 4, arch="ppc")
        self.switch_event = self.add_tracepoint("sched:sched_switch", 9001, [
            ("char prev_comm[16]", 16, 0), ("pid_t prev_pid", 4, 1), ("long prev_state", 4, 1),
            ("char next_comm[16]", 16, 0), ("pid_t next_pid", 4, 1)])
        self.wake_event = self.add_tracepoint("sched:sched_waking", 9002, [("char comm[16]", 16, 0),
                                                                           ("pid_t pid", 4, 1)])

    def switch(self, time, previous, state, following, cpu=0):
        self.sample(self.switch_event, time, previous, cpu=cpu, payload=self.pack(
            "16sii16si", b"task%d" % previous, previous, state, b"task%d" % following, following))

    def wake(self, time, waker, woken, cpu=0, flags=0):
        self.sample(self.wake_event, time, waker, cpu=cpu, flags=flags,
                    payload=self.pack("16si", b"task%d" % woken, woken))

    def recording(self, directory):
        (directory / "perf.data").write_bytes(self.as_file())
        perftape("import", directory / "perf.data", "-o", directory / "trace.ptape")
        return directory / "trace.ptape"
