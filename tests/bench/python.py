"""What Python's functions cost. Only the benchmark's own programs are recorded."""
import subprocess

from bench import usage
from bench.measure import scratch
from bench.recorders import Perftape
from bench.table import print_table
from support.paths import SOURCE
from support.python import DEBIANS, SCRIPT
from support.reports import FIRST_IN_LINE
from support.shipped import own_cgroup, shipped_config

RATE = 999
DEPTHS = (10, 50)
PARTS, PART_SECONDS = 6, 20


def interrupted(depth, seconds):
    return subprocess.Popen([*FIRST_IN_LINE, DEBIANS, SOURCE / "tests/programs/interrupted.py",
                             str(depth), str(seconds)],
                            stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def run_half(work):
    """The samples that it is due, and the microseconds that it lost for each."""
    work.stdin.write(b"\n")
    work.stdin.flush()
    ran, lost = map(int, work.stdout.readline().split())
    return ran / 1e9 * RATE, lost / ran * 1e6 / RATE


def measure_one(home, depth, seconds, runtimes, unrecorded):
    """Microseconds for each sample: in the kernel, in the recorder, and in both; and its bytes."""
    with interrupted(depth, seconds) as work:
        recorder = Perftape(f"[recorder bench]\nscope = pid:{work.pid}\nruntimes = {runtimes}\n"
                            f"reference = cpu-clock/freq={RATE},call-graph=auto/\n")
        pid = recorder.start(home)
        try:
            run_half(work)  # files and the kernel's symbols are read once
            recorder.drain()
            before = usage.cpu_nanoseconds(pid)
            samples, lost = run_half(work)
            recorder.drain()
            used = usage.cpu_nanoseconds(pid) - before
        finally:
            recorder.stop()
    stored = recorder.stored()
    kernel, own = lost - unrecorded, used / 1e3 / samples
    return kernel, own, kernel + own, stored.size / stored.samples


def cost(home, options):
    seconds = options.seconds / 2
    runs = {(depth, runtimes): [] for depth in DEPTHS for runtimes in ("off", "on")}
    for _ in range(options.runs):
        with interrupted(0, seconds) as work:
            run_half(work)
            unrecorded = run_half(work)[1]
        for (depth, runtimes), measured in runs.items():
            with scratch(home) as place:
                measured.append(measure_one(place, depth, seconds, runtimes, unrecorded))
    rows = []
    for depth in DEPTHS:
        off, on = runs[depth, "off"], runs[depth, "on"]
        added = [[a - b for a, b in zip(*pair)] for pair in zip(on, off)]
        rows += [[f"{depth} frames: {name}", *map(list, zip(*measured))]
                 for name, measured in (("runtimes = off", off), ("on", on), ("added", added))]
    print_table(["Debian's python3", "kernel, µs a sample", "recorder", "both", "bytes"], rows)


def churn(home, options):
    """One worker after another is forked, and each makes and runs a hundred new functions."""
    sizes = []
    with own_cgroup() as cgroup:
        recorder = Perftape(shipped_config(cgroup.scope).replace("freq=99,", f"freq={RATE},"))
        pid = recorder.start(home)
        try:
            with subprocess.Popen([*cgroup.prefix, DEBIANS, SCRIPT, str(PART_SECONDS), "endless"],
                                  stdout=subprocess.PIPE) as work:
                for _ in range(2 * PARTS):
                    work.stdout.readline()
                    recorder.drain()
                    sizes.append(usage.memory_mib(pid, "RssAnon"))
                work.kill()
        finally:
            recorder.stop()
    print_table(["After", *(f"{2 * PART_SECONDS * (i + 1)} s" for i in range(PARTS))],
                [["anonymous memory, MiB", *([size] for size in sizes[1::2])]])
