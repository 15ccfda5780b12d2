"""Each place that allocates or does I/O fails in turn, once and for good.

A place is a call with its callers, so one in a shared helper fails once for each way to reach it.
The short forms take a seeded few; LeakSanitizer watches every run.
"""
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.calls import OPTIMIZED
from support.client import info, perftape
from support.daemon import record_command
from support.faults import logged, recordings, seeded, with_faults
from support.paths import PERFTAPE, PERFTAPED, SOURCE
from support.programs import program

pytestmark = pytest.mark.unsanitized

CONFIG = """[daemon]
label.role = test
[recorder disk]
scope = command
reference = cpu-clock/freq=997,call-graph=fp/
event = page-faults
formulas = cpu
ring-size = 64K
rotate-size = 2K
keep-size = 8K
[recorder memory]
scope = command
mode = flight
reference = cpu-clock/freq=997,call-graph=dwarf/
event = sched:sched_switch/time=1/
ring-size = 256K
[trigger incident]
after = 0
"""
TO_READ = """[recorder r]
reference = cpu-clock/freq=997,call-graph=fp/
event = page-faults
event = sched:sched_switch/time=1/
event = sched:sched_wakeup/time=1/
formulas = cpu
"""
FAULTS = 300
COUNTED = "[recorder r]\nscope = command\nreference = page-faults:u/period=1/\nflush-every = 10ms\n"
CONVERSATION = """for command in status rotate 'trigger incident --id x' 'fetch -o fetched' \
    reload list 'unpin x'; do timeout 15 "$0" -s socket $command >/dev/null 2>&1; done; true"""
READING_COMMANDS = ("info", "dump --json", "verify", "report", "flame -o out", "stat", "sched",
                    "dump --ref-stacks", "report --off-cpu", "report --base-where comm=counted",
                    "export --format pprof -o out", "export --format trace-json -o out")
TALKING_COMMANDS = ("status", "list", "fetch -o out", "trigger t --after 0 -o out", "info")
ENOUGH_FAULTS = 3
LOG = "faults"
RUNS_AT_ONCE = 12  # a daemon's run is mostly waiting, for the kernel to close its events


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


class Subject:
    """One command line, which is run again and again in a fresh directory.

    If it succeeds without a warning, its `result` must be what it is when nothing fails.
    """

    def __init__(self, home, kind, command, result=None, template=None):
        self.home, self.kind, self.command, self.template = home, kind, command, template
        self.result = result or (lambda *_: None)
        self.sanitizer = subprocess.check_output(["gcc", "-print-file-name=liblsan.so"],
                                                 text=True).strip()

    @contextmanager
    def fresh_place(self):
        with tempfile.TemporaryDirectory(dir=self.home) as place:
            if self.template:
                shutil.copytree(self.template, place, dirs_exist_ok=True)
            yield Path(place)

    def run(self, place, **settings):
        environment = with_faults(self.sanitizer, kind=self.kind, log=place / LOG, **settings)
        return subprocess.run(self.command, cwd=place, env=environment, capture_output=True,
                              text=True, errors="replace", timeout=150)

    def sites(self):
        with self.fresh_place() as place:
            done = self.run(place)
            assert done.returncode == 0, done.stderr
            self.usual_messages, self.usual_result = done.stderr, self.result(done, place)
            return sorted({site for site, in logged(place / LOG, "site")})

    def judge(self, place, site, for_good):
        """What went wrong, or None."""
        try:
            done = self.run(place, site=site, for_good=for_good)
        except subprocess.TimeoutExpired:
            return "it hung"
        if done.returncode not in (0, 1, 3) or "Sanitizer" in done.stderr:
            return f"status {done.returncode}: {done.stderr}"
        if done.returncode != 0 and len(done.stderr.split()) < 3:
            return "it failed without a message"
        is_silent = done.returncode == 0 and done.stderr == self.usual_messages
        if is_silent and self.result(done, place) != self.usual_result:
            return "it silently gave another result"
        if files := [file for file in recordings(place / "data") if file.suffix != ".partial"]:
            checked = perftape("verify", *files, status=None)
            if checked.returncode != 0:
                return f"damage: {checked.stdout}{checked.stderr}"
        return None

    def fail_in_turn(self, limit):
        cases = [(site, for_good) for site in self.sites() for for_good in (0, 1)]
        chosen = seeded(self.kind).sample(cases, min(limit or len(cases), len(cases)))
        faults = []

        def is_reached(site, for_good):
            if len(faults) >= ENOUGH_FAULTS:
                return False
            with self.fresh_place() as place:
                if fault := self.judge(place, site, for_good):
                    faults.append(f"{site}, {'for good' if for_good else 'once'}: {fault[-1500:]}\n"
                                  f"{(place / LOG).read_text()}")
                return bool(logged(place / LOG, "failed"))

        with ThreadPoolExecutor(RUNS_AT_ONCE) as pool:
            reached = sum(pool.map(is_reached, *zip(*chosen)))
        print(f"{reached} failures were injected, of {len(cases)} possible")
        assert reached > 0 and not faults, "\n".join(faults)


def daemon_subject(home, kind):
    """Its directory holds a finished file, an open one and a pin from an earlier run."""
    template = home / "template"
    template.mkdir()
    (template / "perftape.conf").write_text(CONFIG)
    daemon = [PERFTAPED, "-c", "perftape.conf", "-d", "data", "-s", "socket", "--"]
    subprocess.run([*daemon, PERFTAPE, "-s", "socket", "trigger", "incident"], cwd=template,
                   check=True, capture_output=True)
    last = max(template.glob("data/disk/*"))
    last.rename(f"{last}.open")
    return Subject(home, kind, [*daemon, "sh", "-c", CONVERSATION, PERFTAPE], template=template)


def reader_subject(home, kind, command):
    directory = home / "recorded/data"
    if not directory.exists():
        record_command(directory.parent, TO_READ, program("counted"), 300, 300, 20)
    return Subject(home, kind, [PERFTAPE, *command.split(), directory], output)


@KINDS
@forms(5)
def test_the_daemon(kernel, home, kind, limit):
    daemon_subject(home, kind).fail_in_turn(limit)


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
