"""Each place that allocates or does I/O fails in turn, once and for good.

The short forms take a seeded few. The daemon's long form is guest/test_failing_daemon.py.
"""
import shutil
import subprocess

import pytest

from support.calls import OPTIMIZED
from support.client import info, perftape
from support.daemon import record_command
from support.failing_calls import Subject, daemon_subject
from support.faults import seeded
from support.paths import PERFTAPE, PERFTAPED, SOURCE
from support.programs import program

pytestmark = pytest.mark.unsanitized

TO_READ = """[recorder r]
reference = cpu-clock/freq=997,call-graph=fp/
event = page-faults
event = sched:sched_switch/time=1/
event = sched:sched_wakeup/time=1/
formulas = cpu
"""
FAULTS = 300
COUNTED = "[recorder r]\nscope = command\nreference = page-faults:u/period=1/\nflush-every = 10ms\n"
READING_COMMANDS = ("info", "dump --json", "verify", "report", "flame -o out", "stat", "sched",
                    "dump --ref-stacks", "report --off-cpu", "report --base-where comm=counted",
                    "export --format pprof -o out", "export --format trace-json -o out")
TALKING_COMMANDS = ("status", "list", "fetch -o out", "trigger t --after 0 -o out", "info")


def forms(short):
    return pytest.mark.parametrize("limit", [short, pytest.param(None, marks=pytest.mark.long)])


KINDS = pytest.mark.parametrize("kind", ["allocation", "io"])


def output(done, place):
    return done.stdout, (place / "out").exists() and (place / "out").read_bytes()


def imported(done, place):
    return perftape("dump", "--json", place / "out").stdout


def is_stored_or_in_the_ledger(done, place):
    found = info(place / "data")
    return bool(found["gaps"]) or sum(event["samples"] for event in found["events"]) >= FAULTS


def reader_subject(home, kind, command):
    directory = home / "recorded/data"
    if not directory.exists():
        record_command(directory.parent, TO_READ, program("counted"), 300, 300, 20)
    return Subject(home, kind, [PERFTAPE, *command.split(), directory], output)


@KINDS
def test_the_daemon(kernel, home, kind):
    daemon_subject(home, kind).fail_in_turn(5)


@KINDS
@forms(10)
def test_the_daemon_counts_what_it_loses(kernel, home, kind, limit):
    (home / "perftape.conf").write_text(COUNTED)
    command = [PERFTAPED, "-c", home / "perftape.conf", "-d", "data", "--", program("counted"),
               str(FAULTS), "0", "30"]
    subject = Subject(home, kind, command, is_stored_or_in_the_ledger)
    subject.fail_in_turn(limit)
    assert subject.usual_result and not subject.usual_messages.count("warning")


@KINDS
@forms(3)
def test_commands_that_read(kernel, home, kind, limit):
    for command in READING_COMMANDS if limit is None else seeded(kind).sample(READING_COMMANDS, 2):
        reader_subject(home, kind, command).fail_in_turn(limit)


@KINDS
@forms(1)
def test_other_formats_and_replay(home, kind, limit):
    seeds, fixtures = SOURCE / "tests/fuzz/seeds/import", SOURCE / "tests/fixtures"
    scheduler, work = (fixtures / f"v1-x86_64-{name}.ptape" for name in ("scheduler", "work"))
    for command in (["import", seeds / "compressed", "-o", "out"],
                    ["import", seeds / "trace", "-o", "out"],
                    ["export", "--format", "perf", "-o", "out", work],
                    ["export", "--format", "folded", "-o", "out", work],
                    ["replay", "--comm", "relay-sink", scheduler]):
        result = {"import": imported, "export": output}.get(command[0])
        Subject(home, kind, [PERFTAPE, *command], result).fail_in_turn(limit)


@KINDS
@forms(2)
def test_calls(kernel, home, kind, limit):
    binary = shutil.copy(program("call_flows", OPTIMIZED), home)
    record = [PERFTAPED, "--calls", f"{binary}:fib", "-d", "data", "--", binary, "family"]
    subprocess.run(record, cwd=home, check=True, capture_output=True)
    for command in (record, [PERFTAPE, "calls", home / "data"],
                    [PERFTAPE, "calls", "--summary", home / "data"]):
        Subject(home, kind, command, None if command is record else output).fail_in_turn(limit)


@KINDS
@forms(2)
def test_commands_that_talk_to_a_daemon(start_daemon, home, kind, limit):
    daemon = start_daemon("[recorder r]\nreference = cpu-clock/freq=19/\nsymbols = off\n")
    for command in TALKING_COMMANDS:
        Subject(home, kind, [PERFTAPE, "-s", daemon.socket, *command.split()]).fail_in_turn(limit)
    assert daemon.answers()
