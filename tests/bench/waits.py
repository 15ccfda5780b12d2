"""The `waits` event: what it adds to a switch, and what it stores."""
import shlex
import subprocess
import time
from contextlib import contextmanager

from bench import usage, workloads
from bench.always_on import DAY
from bench.cost import RECORDER, SHARE_OF_SECONDS, pair_by_speed, run_batches
from bench.measure import scratch
from bench.recorders import Perftape
from bench.table import print_table
from support.paths import BUILD
from support.programs import program
from support.shipped import own_cgroup
from support.waits import recorder

SWITCHES_A_BATCH = 200
IDLE_THREADS = 5000
BUDGET_OF_16_CPUS = 800
GIB = 1 << 30


@contextmanager
def recording(home, cgroup, options, terms="", prefix=()):
    scope = "system" if options.whole_system else cgroup.scope
    made = Perftape(recorder(scope, terms, "flush-every = 5s"))
    made.pid = made.start(home, prefix)
    try:
        yield made
    finally:
        made.stop()


def cost(home, options):
    """Each switch follows a wakeup, so this is the cost of both."""
    seconds = options.seconds * SHARE_OF_SECONDS
    alone, recorded = [], []
    with own_cgroup() as cgroup:
        for _ in range(options.runs * 2):
            alone.append(run_batches("sched", seconds / 2, cgroup.prefix))
            with scratch(home) as place, recording(place, cgroup, options, prefix=RECORDER):
                recorded.append(run_batches("sched", seconds, cgroup.prefix))
            alone.append(run_batches("sched", seconds / 2, cgroup.prefix))
    pairs = list(pair_by_speed(recorded, alone))
    print_table(["", "ns"], [
        ["a wakeup and a switch, alone", [other / SWITCHES_A_BATCH for _, other in pairs]],
        ["`waits` adds", [(one - other) / SWITCHES_A_BATCH for one, other in pairs]]])


def stored_while(command, home, options, terms=""):
    """What was stored, the seconds of the work, and the recorder's share of a CPU."""
    with own_cgroup() as cgroup, scratch(home) as place:
        with recording(place, cgroup, options, terms) as made:
            cpu, began = usage.cpu_nanoseconds(made.pid), time.monotonic()
            subprocess.run([*cgroup.prefix, "sh", "-c", command], check=True, cwd=BUILD,
                           stdout=subprocess.DEVNULL)
            seconds = time.monotonic() - began
            cpu = usage.cpu_nanoseconds(made.pid) - cpu
        return made.stored(), seconds, cpu / seconds / 1e9


def idle_bytes_a_segment(home, options):
    with own_cgroup() as cgroup, scratch(home) as place, subprocess.Popen(
            [*cgroup.prefix, program("waiter"), "idle", str(IDLE_THREADS)], stdin=subprocess.PIPE,
            stdout=subprocess.PIPE) as idle:
        idle.stdout.readline()
        with recording(place, cgroup, options) as made:
            time.sleep(1)
            made.drain()
            cpu = usage.cpu_nanoseconds(made.pid)
            for _ in range(3):
                made.drain()
            cpu = usage.cpu_nanoseconds(made.pid) - cpu
        stored = made.stored()
        assert stored.lost == 0
        return stored.size / 5, cpu / 3


def size(home, options):
    """The budget is that of 16 CPUs, and the work has more waits than it allows."""
    pool = f"{program('waiter')} pool 500 {int(20 * options.seconds)}"
    parts = [f"timeout {6 * options.seconds} sh -c {shlex.quote(work)}"
             for work in (workloads.compile_sources(1000), pool)]
    stored, took, share = stored_while(f"{parts[0]} & {parts[1]}; wait", home, options,
                                       f"budget={BUDGET_OF_16_CPUS}")
    each = stored.size / stored.samples
    idle_bytes, idle_cpu = idle_bytes_a_segment(home, options)
    print_table(["", "`waits`"], [
        [f"samples a second, with a budget of {BUDGET_OF_16_CPUS}", [stored.samples / took]],
        ["bytes a sample, with all notes", [each]],
        ["GiB a week at that rate", [stored.size / took * 7 * DAY / GIB]],
        ["GiB a week at the whole budget", [each * BUDGET_OF_16_CPUS * 7 * DAY / GIB]],
        ["recorder CPU, % of one", [100 * share]],
        ["lost or cut", [stored.lost]],
        ["bytes for each idle thread in each segment", [idle_bytes / IDLE_THREADS]],
        ["recorder CPU for that, µs", [idle_cpu / IDLE_THREADS / 1000]]])
