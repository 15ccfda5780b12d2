"""Shared by the tests of reading, reports and flame graphs."""
import json
from datetime import datetime

from support.client import perftape_json
from support.daemon import record_command
from support.programs import program

FIRST_IN_LINE = ("chrt", "--fifo", "1")  # so that a busy machine does not slow a paced workload


def clock_config(frequency=4001, more=""):
    return ("[recorder r]\nscope = command\n"
            f"reference = cpu-clock/freq={frequency},call-graph=fp/\n{more}")


def record_shares(home, rounds, *arguments, config=clock_config(), binary=None):
    """The directory of the recording, and what the program says that it did."""
    directory, done = record_command(home, config, *FIRST_IN_LINE, binary or program("shares"),
                                     rounds, *arguments, errors="replace")
    return directory, json.loads(done.stdout)


def report(*arguments, **options):
    """What `report` says of the one event that it shows."""
    event, = perftape_json("report", *arguments, **options)["events"]
    return event


def by(key, rows):
    return {row.get(key): row for row in rows}


def at(wall):
    """Nanoseconds since 1970, as --since takes them."""
    return f"@{wall // 10**9}.{wall % 10**9:09}"


def flame_total(event):
    """The weight of an event of `flame --json`."""
    grid = event["grid"]
    return grid["weightStep"] * (sum(grid["weights"]) or len(grid["slices"]))


def wall_of(text):
    """The nanoseconds since 1970 of a time in JSON."""
    return int(datetime.fromisoformat(text[:19] + "Z").timestamp()) * 10**9 + int(text[20:29])
