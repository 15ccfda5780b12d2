"""What Java's methods cost. Only the benchmark's own programs are recorded."""
import subprocess
import time

from bench import usage
from bench.measure import scratch
from bench.recorders import Perftape
from bench.table import print_table
from support.java import debians_home, workload
from support.shipped import own_cgroup, shipped_config

RATE = 999
PARTS, PART_SECONDS = 4, 15


def start_jvm(prefix, seconds, *acts):
    return subprocess.Popen([*prefix, *workload(debians_home(), seconds, *acts)], text=True,
                            stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def share_lost(jvm):
    """Lets it time its own interruptions."""
    print(file=jvm.stdin, flush=True)
    ran, lost = map(int, jvm.stdout.readline().split())
    return lost / ran


def measure_one(home, seconds, runtimes):
    """Microseconds for each sample: in the kernel, in the recorder, and in both; and its bytes.

    The JVM runs once unrecorded, and once while files are first read, before the run that counts.
    """
    with start_jvm((), seconds, *["interrupted"] * 3, "stay") as jvm:
        unrecorded = share_lost(jvm)
        recorder = Perftape(f"[recorder bench]\nscope = pid:{jvm.pid}\nruntimes = {runtimes}\n"
                            f"reference = cpu-clock/freq={RATE},call-graph=auto/\n")
        pid = recorder.start(home)
        try:
            share_lost(jvm)
            recorder.drain()
            before = usage.cpu_nanoseconds(pid)
            kernel = (share_lost(jvm) - unrecorded) * 1e6 / RATE
            recorder.drain()
            used = usage.cpu_nanoseconds(pid) - before
        finally:
            recorder.stop()
    stored = recorder.stored()
    own = used / 1e3 / (stored.samples / 2)
    return kernel, own, kernel + own, stored.size / stored.samples


def cost(home, options):
    runs = {"off": [], "on": []}
    for _ in range(options.runs):
        for runtimes, measured in runs.items():
            with scratch(home) as place:
                measured.append(measure_one(place, options.seconds / 2.5, runtimes))
    added = [[a - b for a, b in zip(*pair)] for pair in zip(runs["on"], runs["off"])]
    print_table(["Debian's JVM, 50 frames", "kernel, µs a sample", "recorder", "both", "bytes"],
                [[name, *map(list, zip(*measured))] for name, measured in
                 (("runtimes = off", runs["off"]), ("on", runs["on"]), ("added", added))])


def churn(home, options):
    """One class after another is made, compiled and unloaded."""
    sizes = []
    with own_cgroup() as cgroup:
        recorder = Perftape(shipped_config(cgroup.scope).replace("freq=99,", f"freq={RATE},"))
        pid = recorder.start(home)
        try:
            with start_jvm(cgroup.prefix, 1, *["generated"] * (2 * PARTS * PART_SECONDS)) as jvm:
                for _ in range(PARTS):
                    time.sleep(PART_SECONDS)
                    recorder.drain()
                    sizes.append(usage.memory_mib(pid, "RssAnon"))
                jvm.kill()
        finally:
            recorder.stop()
    print_table(["After", *(f"{PART_SECONDS * (i + 1)} s" for i in range(PARTS))],
                [["anonymous memory, MiB", *([size] for size in sizes)]])
