"""perftape against perf record and ftrace: size, CPU, cost to the work, loss and memory."""
import os
from collections import deque
from dataclasses import dataclass
from statistics import geometric_mean, median

from bench import workloads
from bench.measure import measure, scratch
from bench.recorders import Ftrace, Perf, Perftape, with_term
from bench.table import number, print_table

REFERENCE = "cpu-clock/period=1000000,call-graph=fp/"
SYSCALLS = ("raw_syscalls:sys_enter", "raw_syscalls:sys_exit")
PEER, OURS, TIMED = "perf record -z1", "perftape", "perftape, time=1"
FTRACE, UNPACKED = "ftrace", "perftape, pack = no"


@dataclass
class Case:
    work: object
    events: tuple
    reference: str = REFERENCE
    slowdown: float = 1  # the least that any recorder stretches the work by


CASES = {
    "faults": Case(workloads.compile_sources, ("page-faults/period=1/",)),
    "sched": Case(workloads.messaging, ("sched:sched_switch", "sched:sched_waking")),
    "syscalls": Case(workloads.archive, SYSCALLS, slowdown=1.2),
    "stacks": Case(workloads.compile_sources, (), "cpu-clock/period=250000,call-graph=fp/"),
    "flood": Case(workloads.flood, SYSCALLS, slowdown=3),
}

medians = {}


def contenders(name, case):
    reference, events = case.reference, case.events
    yield PEER, Perf(reference, events)
    if name == "faults":
        yield f"{PEER}, time=0", Perf(reference, [with_term(event, "time=0") for event in events])
    if name == "flood":
        yield "perf record", Perf(reference, events, compression=())
    if name in ("sched", "syscalls", "flood"):
        yield FTRACE, Ftrace(events)
        yield UNPACKED, Perftape.recording(reference, events, pack="no")
    yield OURS, Perftape.recording(reference, events)
    if events:
        yield TIMED, Perftape.recording(reference, [with_term(event, "time=1") for event in events])
    if name == "flood":
        yield "perftape, default ring", Perftape.recording(reference, events, ring_size=None)
    else:
        yield "perftape, symbols on", Perftape.recording(reference, events, symbols="on")


def figures(runs, alone):
    return {
        "samples": [run.stored.samples for run in runs],
        "bytes a sample": [run.stored.size / run.stored.samples for run in runs],
        "recorder CPU, ns a sample": [run.cpu_nanoseconds / run.stored.samples for run in runs],
        "cost to the work, ns a sample":
            [(run.seconds - median(alone)) * 1e9 / run.stored.samples for run in runs],
        "lost": [run.stored.lost for run in runs],
        "peak RSS, MiB": [run.peak_mib for run in runs],
        "anonymous, MiB": [run.anonymous_mib for run in runs],
    }


def section(name):
    def compare(home, options):
        command = workloads.lasting(CASES[name].work, options.seconds / CASES[name].slowdown)
        prefix = ("taskset", "-c", str(os.cpu_count() - 1)) if name == "flood" else ()
        recorders = dict(contenders(name, CASES[name]))
        alone, runs = [], {label: [] for label in recorders}
        turns = deque(recorders)
        for _ in range(options.runs):
            alone.append(workloads.run(command))
            for label in turns:
                with scratch(home) as place:
                    runs[label].append(measure(recorders[label], command, place, prefix))
            turns.rotate()  # so that none always has the same place in a round

        table = {label: figures(measured, alone) for label, measured in runs.items()}
        print(f"The work alone takes {number(median(alone))} s "
              f"({number(min(alone))} to {number(max(alone))}).\n")
        for row in table.values():
            row["samples"] = [median(row["samples"])]
        print_table(["", *table[OURS]], [[label, *row.values()] for label, row in table.items()])
        medians[name] = {label: {figure: median(values) for figure, values in row.items()}
                         for label, row in table.items()}
    return compare


def ratio(name, label, figure):
    rows = medians[name]
    return rows[label][figure] / rows[PEER][figure] if label in rows else None


def print_ratios():
    if not medians:
        return
    columns = {
        "times smaller": {name: 1 / ratio(name, OURS, "bytes a sample") for name in medians},
        "with time=1": {name: 1 / ratio(name, TIMED, "bytes a sample")
                        for name in medians if TIMED in medians[name]},
        "share of its CPU":
            {name: ratio(name, OURS, "recorder CPU, ns a sample") for name in medians},
        "share of its cost to the work":
            {name: ratio(name, OURS, "cost to the work, ns a sample")
             for name in medians if name in ("syscalls", "flood")},
    }
    rows = [[name, *([column.get(name)] for column in columns.values())] for name in medians]
    headline = ("faults", "sched", "syscalls")
    if all(name in medians for name in headline):
        means = [[geometric_mean(column[name] for name in headline)]
                 for column in list(columns.values())[:3]]
        rows.append(["geometric mean of the first three", *means, ""])
    print(f"\n### Against {PEER}\n")
    print_table(["", *columns], rows)
