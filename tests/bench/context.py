"""What `context = yes` costs, alone in its daemon, among many cgroups."""
import os
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench.measure import scratch
from bench.recorders import Perftape
from bench.table import print_table
from support.client import dump
from support.quota import cpu_cgroup
from support.shipped import own_cgroup

CGROUPS = 500
SETTLE = 3
DAY = 86400


def cpu_nanoseconds(pid):
    return sum(int(path.read_text().split()[0])
               for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))


@contextmanager
def waking_in(directories, phase):
    """A process in these cgroups, which wakes once a second."""
    if not (pid := os.fork()):
        for directory in directories:
            (directory / "cgroup.procs").write_text("0")
        while True:
            time.sleep(1 - (time.monotonic() + phase) % 1)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def make_crowd(stack):
    """Each has a quota and runs. One more is throttled all the time, and its name is returned."""
    for i in range(CGROUPS):
        cgroup = stack.enter_context(cpu_cgroup(f"{i}.service"))
        cgroup.limit(50)
        unified = [] if cgroup.is_v2 else [stack.enter_context(own_cgroup()).path]
        stack.enter_context(waking_in([cgroup.directory, *unified], i / CGROUPS))
    held = stack.enter_context(cpu_cgroup("held.service"))
    held.limit(10)
    spinner = subprocess.Popen([*held.prefix, "sh", "-c", "while :; do :; done"])
    stack.enter_context(spinner)
    stack.callback(spinner.kill)
    return held.subject


def measure(home, seconds, held):
    recorder = Perftape("[recorder bench]\ncontext = yes\nflush-every = 5s\n")
    with scratch(home) as place:
        pid = recorder.start(place)
        try:
            time.sleep(SETTLE)
            before = cpu_nanoseconds(pid)
            time.sleep(seconds)
            used = cpu_nanoseconds(pid) - before
        finally:
            recorder.stop()
        lengths = [(reading["until"] - reading["from"]) / 1e9
                   for reading in dump(recorder.path, "--event", "cpu.throttled")
                   if held and reading.get("cgroup") == held]
        return (used / seconds / 1e7, recorder.stored().size / (seconds + SETTLE) * DAY / (1 << 20),
                max(lengths, default=None))


def cost(home, options):
    seconds = 2 * options.seconds
    runs = min(options.runs, 3)
    quiet = [measure(home, seconds, None) for _ in range(runs)]
    with ExitStack() as stack:
        held = make_crowd(stack)
        crowded = [measure(home, seconds, held) for _ in range(runs)]
    names = ("daemon CPU, % of one", "MiB a day", "longest reading of the throttled cgroup, s")
    print_table(["", "quiet", f"{CGROUPS} active cgroups"],
                [[name, [run[i] for run in quiet], [run[i] for run in crowded]]
                 for i, name in enumerate(names)])
