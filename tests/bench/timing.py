"""How good estimated times are, against a program that reads the clock around each call."""
import subprocess
from statistics import quantiles

from bench.measure import scratch
from bench.recorders import Perftape
from bench.table import print_table
from support.client import dump
from support.packing import ENTER, clock_readings, marked_call
from support.programs import program

DESCRIPTOR = 987654
LONGEST_PAUSE_MICROSECONDS = 100
COLUMNS = ("error, median µs", "99th percentile", "width of bounds, median µs", "99th percentile")
# Calls in a burst, the longest spin between them, and the pause after it, in nanoseconds.
PACES = {"100,000 a second": (10**9, 19000, 0), "bursts of 100, 5 ms apart": (100, 4000, 5000000)}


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
    return summary((sample, *truth[sample["fields"]["offset"]]) for sample in samples)


def summary(calls):
    errors, widths, outside = [], [], 0
    for sample, before, after in calls:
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
    print_table(["reference", *COLUMNS, f"outside their bounds, of {calls:,}"],
                [[f"{frequency} Hz", *map(list, zip(*measured))]
                 for frequency, measured in runs.items()])


def packed_errors_of_one_run(home, pack, pace, calls):
    recorder = Perftape.recording(f"cpu-clock/period={10**9 // 99}/", [ENTER], pack=pack)
    recorder.start(home)
    try:
        with subprocess.Popen([program("packable"), "bursts", *map(str, (calls, *pace))],
                              stdout=subprocess.PIPE, text=True) as work:
            truth = clock_readings(work.communicate()[0])
    finally:
        recorder.stop()
    stored = recorder.stored()
    samples = [sample for sample in dump(recorder.path, "--event", ENTER, "--pid", work.pid)
               if marked_call(sample) is not None]
    assert len(samples) == calls
    return (*summary((sample, *truth[marked_call(sample)]) for sample in samples),
            stored.size / stored.samples)


def packed_time_error(home, options):
    calls = int(options.seconds * 10000)
    runs = {(name, pack): [] for name in PACES for pack in ("yes", "no")}
    for _ in range(options.runs):
        for (name, pack), measured in runs.items():
            with scratch(home) as place:
                measured.append(packed_errors_of_one_run(place, pack, PACES[name], calls))
    print_table(["calls", "pack", *COLUMNS, f"outside bounds, of {calls:,}", "bytes a sample"],
                [[*key, *map(list, zip(*measured))] for key, measured in runs.items()])
