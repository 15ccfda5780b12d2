"""What answers cost: reports on one host and on a thousand."""
import subprocess
import time

from bench import workloads
from bench.compare import CASES, PEER
from bench.measure import measure, scratch
from bench.recorders import Perf, Perftape
from bench.table import print_table
from support import blocks
from support.client import info
from support.paths import PERFTAPE

HOSTS = (100, 1000)


def time_command(home, *command):
    """Its seconds, and its peak RSS in MiB. A child of this process would inherit its peak."""
    started = time.perf_counter()
    subprocess.run(["/usr/bin/time", "-f", "%M", "-o", home / "peak", *command], check=True,
                   stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return time.perf_counter() - started, int((home / "peak").read_text()) / 1024


def reading_rows(home, options, commands):
    """For each label, with its samples and its command: the samples, their rate, and the memory."""
    runs = {label: [] for label in commands}
    for _ in range(options.runs):
        for label, (_, command) in commands.items():
            runs[label].append(time_command(home, *command))
    return [[label, [samples], [samples / seconds / 1e6 for seconds, _ in runs[label]],
             [mib for _, mib in runs[label]]] for label, (samples, _) in commands.items()]


def record(recorder, command, home):
    home.mkdir()
    return measure(recorder, command, home).stored.samples


def reading(home, options):
    rows = []
    for name in ("faults", "stacks"):
        case = CASES[name]
        work = workloads.lasting(case.work, options.seconds)
        peer = Perf(case.reference, case.events)
        ours, longer = (Perftape.recording(case.reference, case.events, "on") for _ in range(2))
        with scratch(home) as place:
            commands = {
                f"{name}: perf report --stdio, of {PEER}":
                    (record(peer, work, place / "peer"),
                     ["perf", "report", "--stdio", "-i", peer.path]),
                f"{name}: perftape report":
                    (record(ours, work, place / "ours"), [PERFTAPE, "report", ours.path]),
            }
            if name == "stacks":
                commands[f"{name}: perftape report, ten times the work"] = (
                    record(longer, "; ".join([work] * 10), place / "longer"),
                    [PERFTAPE, "report", longer.path])
            rows += reading_rows(home, options, commands)
    print_table(["", "samples", "million samples a second", "peak RSS, MiB"], rows)


def samples_in(path):
    return sum(event["samples"] for event in info(path)["events"])


def fleet(home, options):
    originals = []
    for work in (workloads.compile_sources(8), workloads.messaging(300), workloads.flood(2000)):
        recorder = Perftape.recording(CASES["faults"].reference, CASES["faults"].events, "on")
        with scratch(home) as place:
            measure(recorder, work, place)
            first = min(recorder.path.glob("bench/*.ptape"))
            originals.append((samples_in(first), first.read_bytes()))

    commands = {}
    for count in HOSTS:
        directory = home / str(count)
        directory.mkdir()
        for host in range(count):
            (directory / f"{host}.ptape").write_bytes(
                blocks.as_host(originals[host % len(originals)][1], b"host%d" % host))
        samples = samples_in(directory)
        assert samples == sum(originals[host % len(originals)][0] for host in range(count))
        commands[f"{count:,} hosts"] = samples, [PERFTAPE, "report", "--sort=host,dso", directory]
        commands[f"{count:,} hosts, by function"] = samples, [PERFTAPE, "report", directory]
    print_table(["perftape report", "samples", "million samples a second", "peak RSS, MiB"],
                reading_rows(home, options, commands))
