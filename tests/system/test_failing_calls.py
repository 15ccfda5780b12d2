"""Each place that allocates or does I/O fails in turn, once and for good.

The short forms take a seeded few. The daemon's long form is guest/test_failing_daemon.py.
"""
import shutil
import subprocess

import pytest

from support.calls import OPTIMIZED
from support.client import perftape
from support.daemon import record_command
from support.failing_calls import Subject
from support.failing_daemon import SCENARIOS, DaemonSubject, audit
from support.faults import seeded
from support.marks import NAME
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


def reader_subject(home, kind, command):
    directory = home / "recorded/data"
    if not directory.exists():
        record_command(directory.parent, TO_READ, program("counted"), 300, 300, 20)
    return Subject(home, kind, [PERFTAPE, *command.split(), directory], output)


@KINDS
def test_the_daemon(kernel, home, kind):
    scenario = SCENARIOS["requests"] + SCENARIOS["system"] + SCENARIOS["names"]
    DaemonSubject(home, kind, scenario).fail_in_turn(4)


def gap(first, last, lost=None, certainty="exact", cause="write-failed"):
    return {"from": 10 * first, "until": 10 * last + 1, "lost": lost, "certainty": certainty,
            "cause": cause}


@pytest.mark.parametrize("stored, gaps, is_right", [
    ([0, 1, 2, 3], [], True),
    ([0, 3], [gap(1, 2, 2)], True),
    ([0, 3], [gap(0, 3, 4, "at-most")], True),
    ([0, 3], [gap(1, 2, certainty="unknown")], True),
    ([0, 3], [], False),
    ([0, 3], [gap(1, 2, 1)], False),
    ([0, 3], [gap(1, 2, 3)], False),
    ([0, 3], [gap(2, 3, 2)], False),
    ([0, 3], [gap(1, 1, certainty="unknown")], False),
    ([0, 3], [gap(1, 2, certainty="unknown", cause="process-records-lost")], False),
    ([0, 1, 1, 2, 3], [], False),
])
def test_the_audit_passes_only_a_true_account(stored, gaps, is_right):
    times = [(10 * number, 10 * number + 1) for number in range(4)]
    samples = [{"event": NAME, "time": 10 * number, "fields": {"offset": number}}
               for number in stored]
    assert (audit(times, samples, gaps) is None) == is_right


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
    for options in ([], ["--summary"]):
        command = [PERFTAPE, "calls", *options, home / "data"]
        Subject(home, kind, command, output).fail_in_turn(limit)


@KINDS
@forms(2)
def test_commands_that_talk_to_a_daemon(start_daemon, home, kind, limit):
    daemon = start_daemon("[recorder r]\nreference = cpu-clock/freq=19/\nsymbols = off\n")
    for command in TALKING_COMMANDS:
        Subject(home, kind, [PERFTAPE, "-s", daemon.socket, *command.split()]).fail_in_turn(limit)
    assert daemon.answers()
