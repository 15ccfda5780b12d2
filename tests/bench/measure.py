"""One run of one recorder on one piece of work."""
import shutil
import time
from contextlib import contextmanager
from dataclasses import dataclass

from bench import usage, workloads
from bench.recorders import Stored

# For a recorder to finish reading /proc, which is no part of what a sample costs.
SETTLING_SECONDS = 0.3


@dataclass
class Run:
    seconds: float
    cpu_nanoseconds: int
    peak_mib: float
    anonymous_mib: float
    stored: Stored = None


@contextmanager
def scratch(home):
    (home / "run").mkdir()
    yield home / "run"
    shutil.rmtree(home / "run")


def measure(recorder, command, home, prefix=(), settle=SETTLING_SECONDS, look_every=0.3,
            warm_up=None):
    """Each look at its memory takes some CPU from the work.

    `warm_up` runs first, so that reading its programs' files, which is done once, does not count.
    """
    pid = recorder.start(home, prefix)
    try:
        if warm_up:
            workloads.run(warm_up)
            recorder.drain()
        time.sleep(settle)
        with usage.AnonymousPeak(pid, look_every) as anonymous:
            before = usage.cpu_nanoseconds(pid)
            seconds = workloads.run(command)
            recorder.drain()
            cpu = usage.cpu_nanoseconds(pid) - before
        run = Run(seconds, cpu, usage.memory_mib(pid, "VmHWM"), anonymous.mib)
    finally:
        recorder.stop()
    run.stored = recorder.stored()
    return run
