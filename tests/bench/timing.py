"""How good estimated times are, against a program that reads the clock around each call."""
import subprocess
from statistics import quantiles

from bench.measure import scratch
from bench.recorders import Perftape
from bench.table import print_table
from support.client import dump
from support.programs import program

DESCRIPTOR = 987654
LONGEST_PAUSE_MICROSECONDS = 100


def errors_of_one_run(home, frequency, calls):
    recorder = Perftape.recording(f"cpu-clock/period={10**9 // frequency}/", [
        f'syscalls:sys_enter_lseek/filter="fd == {DESCRIPTOR}"/'])
    recorder.start(home)
    try:
        lines = subprocess.run(
            [program("clocked"), *map(str, (DESCRIPTOR, 0, calls, LONGEST_PAUSE_MICROSECONDS))],
            check=True, capture_output=True, text=True).stdout.splitlines()
    finally:
        recorder.stop()
    truth = [tuple(map(int, line.split()[1:])) for line in lines]
    samples = dump(recorder.path, "--event", "syscalls:sys_enter_lseek")
    assert len(samples) == calls
    errors, widths, outside = [], [], 0
    for sample in samples:
        before, after = truth[sample["fields"]["offset"]]
        errors.append(abs(sample["time"] - (before + after) // 2) / 1000)
        widths.append((sample["time_max"] - sample["time_min"]) / 1000)
        outside += sample["time_max"] < before or sample["time_min"] > after
    errors, widths = quantiles(errors, n=100), quantiles(widths, n=100)
    return errors[49], errors[98], widths[49], widths[98], outside


def time_error(home, options):
    calls = int(options.seconds * 2e6 / LONGEST_PAUSE_MICROSECONDS)
    runs = {1000: [], 99: []}
    for _ in range(options.runs):
        for frequency, measured in runs.items():
            with scratch(home) as place:
                measured.append(errors_of_one_run(place, frequency, calls))
    print_table(["reference", "error, median µs", "99th percentile", "width of bounds, median µs",
                 "99th percentile", f"outside their bounds, of {calls:,}"],
                [[f"{frequency} Hz", *map(list, zip(*measured))]
                 for frequency, measured in runs.items()])
