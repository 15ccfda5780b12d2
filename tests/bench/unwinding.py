"""What whole stacks cost. Only the benchmark's own programs are recorded: stacks hold secrets."""
import resource
import shutil
import subprocess
import time

from bench import usage
from bench.measure import scratch
from bench.recorders import Perf, Perftape
from bench.table import print_table
from support.client import perftape_json
from support.paths import PERFTAPE
from support.shipped import own_cgroup, shipped_config

EVENT = "cpu-clock/period=1000000,{}/"
PROGRAMS, PROCESSES = 100, 1000
PYTHON_WORK = """
import json, sys, time
sys.stdin.read()
for half in (1, 2):
    while time.process_time() < half * float(sys.argv[1]):
        json.loads(json.dumps([{"number": i, "text": str(i)} for i in range(1000)]))
    print(flush=True)
time.sleep(120)
"""
PERL_WORK = "my %seen; $seen{$_ * $_}++ for 1 .. 10_000; undef %seen; close STDOUT; sleep 120"
CROWD_SECONDS = 100


def perftape_of(pid, method):
    recorder = Perftape.recording(EVENT.format(f"call-graph={method}"), [], "on")
    recorder.config += f"scope = pid:{pid}\n"
    return recorder


CONTENDERS = {
    "perf record -z1 --call-graph dwarf,32768":
        lambda pid: Perf(EVENT.format("call-graph=dwarf,stack-size=32768"), [], pid=pid),
    "perftape, call-graph=auto": lambda pid: perftape_of(pid, "auto"),
    "perftape, call-graph=fp": lambda pid: perftape_of(pid, "fp"),
}


def cpu_seconds_of(*command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure_one(contender, home, seconds):
    """The first half of the work shows what it costs to read a program's files, once."""
    work = subprocess.Popen(["/usr/bin/python3", "-c", PYTHON_WORK, str(seconds)],
                            stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    try:
        recorder = contender(work.pid)
        pid = recorder.start(home)
        try:
            time.sleep(1)  # perftape reads the kernel's symbols once, at the start
            before = usage.cpu_nanoseconds(pid)
            work.stdin.close()
            work.stdout.readline()
            halfway = usage.cpu_nanoseconds(pid)
            work.stdout.readline()
            recorder.drain()
            first, second = halfway - before, usage.cpu_nanoseconds(pid) - halfway
        finally:
            recorder.stop()
    finally:
        work.kill()
        work.wait()
    report = ["perf", "report", "--stdio", "--no-inline", "-i"] if isinstance(recorder, Perf) \
        else [PERFTAPE, "report"]
    stored = recorder.stored()
    half = stored.samples / 2
    return (stored.size / stored.samples, first / 1e3 / half, second / 1e3 / half,
            cpu_seconds_of(*report, recorder.path) / stored.samples * 1e6, stored.lost)


def cost(home, options):
    """perf unwinds in its report, and perftape while it records."""
    runs = {name: [] for name in CONTENDERS}
    for _ in range(options.runs):
        for name, contender in CONTENDERS.items():
            with scratch(home) as place:
                runs[name].append(measure_one(contender, place, options.seconds))
    print_table(["Debian's python3 at 1 kHz", "bytes a sample",
                 "recorder CPU, µs a sample: at first", "after that",
                 "report CPU, µs a sample", "lost or cut"],
                [[name, *map(list, zip(*measured))] for name, measured in runs.items()])


def crowd(home, options):
    """Copies of Debian's perl, each a file of its own, under the shipped `cpu` recorder.

    Each works for a moment and then sleeps, so that the crowd never takes more than one CPU.
    """
    programs = [shutil.copy("/usr/bin/perl", home / f"perl{i}") for i in range(PROGRAMS)]
    deadline, processes, peak = time.monotonic() + CROWD_SECONDS, [], 0
    with own_cgroup() as cgroup:
        recorder = Perftape(shipped_config(cgroup.scope).partition("[recorder sched]")[0])
        pid = recorder.start(home)
        try:
            while len(processes) < PROCESSES and time.monotonic() < deadline:
                processes.append(subprocess.Popen(
                    [*cgroup.prefix, programs[len(processes) % PROGRAMS], "-e", PERL_WORK],
                    stdout=subprocess.PIPE))
                with processes[-1].stdout as output:
                    output.read()
                if len(processes) % 50 == 0:
                    peak = max(peak, usage.resident_mib_without_rings(pid))
            recorder.drain()
            peak = max(peak, usage.resident_mib_without_rings(pid))
        finally:
            recorder.stop()
    for process in processes:
        process.wait()
    event, = perftape_json("report", "--event", "cpu-clock", recorder.path)["events"]
    print_table(["", f"{len(processes):,} processes of {PROGRAMS} programs"], [
        ["resident at the peak, rings aside, MiB", [peak]],
        ["samples", [event["stacks"]]],
        ["whole stacks, %", [100 - 100 * event["truncated_stacks"] / event["stacks"]]],
        ["lost or cut", [recorder.stored().lost]]])
