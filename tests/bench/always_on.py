"""The shipped default configuration: what it costs an idle host and a busy one."""
import os
import re
import shlex
import time
from contextlib import contextmanager
from math import expm1, log
from statistics import mean, stdev

from bench import workloads
from bench.measure import measure, scratch
from bench.recorders import Perftape
from bench.table import print_table
from support.client import perftape_json
from support.shipped import own_cgroup, shipped_config

QUIET_SECONDS_A_SECOND_OF_WORK = 12
QUIET_PAUSE = 6  # past every recorder's first flush, and too seldom to disturb an idle host
BUSY_ROUNDS_A_RUN = 12
DAY = 86400
TICKS_A_SECOND = 99


@contextmanager
def default_recorder(options):
    """With what must go before a command of the work."""
    with own_cgroup() as cgroup:
        yield (Perftape(shipped_config("system" if options.whole_system else cgroup.scope)),
               f"echo $$ >{cgroup.path}/cgroup.procs; ")


def mib_a_day(recorder, run, name):
    size = sum(file.stat().st_size for file in (recorder.path / name).glob("*.ptape"))
    return size / run.seconds * DAY / os.cpu_count() / (1 << 20)


def measure_default(command, home, options, warm_up=None, **pauses):
    """The run, and the MiB a day for each CPU that each recorder wrote."""
    with default_recorder(options) as (recorder, entering), scratch(home) as place:
        run = measure(recorder, entering + command, place,
                      warm_up=warm_up and entering + warm_up, **pauses)
        names = re.findall(r"^\[recorder (\S+)\]", recorder.config, re.MULTILINE)
        return run, {name: mib_a_day(recorder, run, name) for name in names}


def common_rows(measured):
    runs = [run for run, _ in measured]
    return [
        ["recorder CPU, % of one", [run.cpu_nanoseconds / run.seconds / 1e7 for run in runs]],
        ["anonymous memory, MiB", [run.anonymous_mib for run in runs]],
        ["lost", [run.stored.lost for run in runs]],
        *([f"`{name}`, MiB a day for each CPU", [rates[name] for _, rates in measured]]
          for name in measured[0][1]),
    ]


def quiet(home, options):
    command = f"sleep {options.seconds * QUIET_SECONDS_A_SECOND_OF_WORK}"
    measured = [measure_default(command, home, options, "sleep 0.1", settle=QUIET_PAUSE,
                                look_every=QUIET_PAUSE)
                for _ in range(options.runs)]
    print_table(["", "quiet"], common_rows(measured))


def busy(home, options):
    """The effect is smaller than the noise, so this takes many rounds.

    In each, the work runs alone, twice recorded and alone again, which cancels a steady drift.
    """
    parts = [workloads.lasting(work, options.seconds * 0.55)
             for work in (workloads.compile_sources, workloads.messaging)]
    command = f"{parts[0]} & {parts[1]}; wait"
    alone, measured = [], []
    for _ in range(BUSY_ROUNDS_A_RUN * options.runs):
        before = workloads.run(command)
        measured.append(measure_default(f"{command}; {command}", home, options,
                                        look_every=options.seconds))
        alone.append(before + workloads.run(command))
    # A mean of plain ratios would turn noise into a slowdown.
    logs = [log(run.seconds / seconds) for (run, _), seconds in zip(measured, alone)]
    print_table(["", "busy"], [
        ["the work alone, twice, s", alone],
        ["slowed by, % in a round", [100 * expm1(each) for each in logs]],
        ["its geometric mean, and twice the standard error",
         f"{100 * expm1(mean(logs)):.1f} ± {200 * stdev(logs) / len(logs) ** 0.5:.1f}"],
        *common_rows(measured)])


def daily(home, options):
    """Each CPU is kept busy by a compiler, whose deep and varied stacks are the largest to store.

    Each segment names its functions anew, so a tick costs less the more CPUs are busy.
    """
    work = f"timeout {12 * options.seconds} sh -c {shlex.quote(workloads.compile_sources(1000))}"
    with default_recorder(options) as (recorder, entering):
        run = measure(recorder, f"{entering}{work} || [ $? = 124 ]", home)
    folder = recorder.path / "cpu"
    event, = perftape_json("report", "--idle", "--event", "cpu-clock", folder)["events"]
    each = sum(file.stat().st_size for file in folder.glob("*.ptape")) / event["stacks"]
    print_table(["", "`cpu`, compiling"], [
        ["bytes for each tick of the clock", [each]],
        ["MiB a day for each busy CPU", [each * TICKS_A_SECOND * DAY / (1 << 20)]],
        ["whole stacks, %", [100 - 100 * event["truncated_stacks"] / event["stacks"]]],
        ["samples", [event["stacks"]]],
        ["lost or cut", [run.stored.lost]]])


def trigger(home, options):
    recorder = Perftape(shipped_config("system" if options.whole_system else f"pid:{os.getpid()}"))
    recorder.start(home)
    waits, saved = [], home / "saved.ptape"
    try:
        for i in range(4 * options.runs):
            workloads.run(workloads.messaging(50))
            started = time.perf_counter()
            recorder.daemon.client("trigger", f"bench-{i}", "--after", "0", "-o", saved)
            waits.append((time.perf_counter() - started) * 1000)
            saved.unlink()
    finally:
        recorder.stop()
    print_table(["", "ms"], [["`perftape trigger --after 0 -o FILE`, from start to exit", waits]])
