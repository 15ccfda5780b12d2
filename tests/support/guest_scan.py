"""Takes the daemon of support/failing_daemon.py through its cases in guests, a batch for each boot.

A scan keeps a journal on the host, and goes on where the last one of the same build stopped:

    running                 the case that a guest is on, synced before the case begins
    FINGERPRINT/plan        all cases
    FINGERPRINT/verdicts    a line for each case that has run
    FINGERPRINT/CASE/       what a case with a fault left behind
"""
import contextlib
import hashlib
import json
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from support.failing_calls import (LOG, Case, calls_by_site, cases_of, describe, leak_sanitizer,
                                   was_reached)
from support.failing_daemon import EARLIER_RUN, SCENARIOS, judge_daemon
from support.faults import fault_library, fault_variables
from support.guest import run_guest
from support.locks import locked
from support.marks import Marks
from support.paths import PERFTAPED
from support.programs import program

# Allocations follow each other so closely that failing for good from each would repeat itself.
FOR_GOOD_EVERY = {"allocation": 4, "io": 1}
SITE_DEPTH = 3
BATCH_SIZE = 400
# By the guest's clock. The cases that have not begun in time wait for the next batch.
BATCH_SECONDS = 300
HUNG_AFTER_SECONDS = 45
SECTOR = 512
CONVERSATION = "/usr/local/bin/conversation"
GUEST = {
    "cpus": 1,
    "memory": "512M",
    "timeout": 1200,
    "limits": (f"--as={3 << 30}", "--cpu=900", f"--fsize={1 << 30}"),
    # With the same addresses in every run, QEMU keeps the code that it has translated.
    "append": "norandmaps mitigations=off init_on_alloc=0 transparent_hugepage=never",
}
# The guest's clock counts instructions, so that the host's load causes no timeout.
CLOCK = ("-icount", "shift=2")

HOLDER = """[recorder holder]
scope = command
event = syscalls:sys_enter_lseek
event = syscalls:sys_enter_getppid
event = sched:sched_switch
symbols = off
flush-every = 1h
"""

# LeakSanitizer doubles the cost of a run. So a case runs again under it only if the heap, at the
# exit, has a size that it has not yet had in a run without leaks.
SET_UP = """
until [ -b /dev/vdb ]; do sleep 0.1; done
# Reading all of the kernel's symbols would be most of a run's work.
head -n 1000 /proc/kallsyms >/tmp/kallsyms
mount --bind /tmp/kallsyms /proc/kallsyms
# Turning a kind of event on or off patches the kernel's code, which QEMU must then translate again.
cd /tmp
perftaped -c /holder.conf -d holder -s holder.socket -- sh -c 'touch holds; exec sleep 1d' &
until [ -e holds ]; do sleep 0.1; done
cd /scenarios/base
{earlier_run} >/dev/null
last=$(ls data/disk/* | tail -n 1)
mv $last $last.open
rm transfer
mv data /tmp/data
for scenario in /scenarios/*; do cp -r /tmp/data $scenario; done
export GLIBC_TUNABLES=glibc.malloc.tcache_count=0:glibc.malloc.arena_max=1

run() {{
    place=$1 libraries="/usr/local/bin/faults $2"
    shift 2
    cp -r /scenarios/$scenario $place
    cd $place
    status=0
    timeout -s KILL {hung} env LD_PRELOAD="$libraries" "$@" >stdout 2>stderr || status=$?
    echo $status >status
}}
try() {{
    scenario=$1 case=$2 number=$3
    shift 3
    read -r uptime rest </proc/uptime
    [ ${{uptime%.*}} -lt {seconds} ] || exit 0
    printf '%-{width}s\\n' "$scenario $case" >/tmp/running
    dd if=/tmp/running of=/dev/vdb conv=fsync status=none
    run /out/$number "" "$@"
    held=/tmp/$(grep ^held {log} || true)
    [ ! -e "$held" ] || return 0
    run /out/$number.leaks /usr/local/bin/liblsan.so "$@"
    grep -q Sanitizer stderr || touch "$held"
}}
"""


def script_for(marks, cases):
    earlier_run = shlex.join(EARLIER_RUN.command("perftaped", CONVERSATION, marks))
    lines = [SET_UP.format(earlier_run=earlier_run, seconds=BATCH_SECONDS, width=SECTOR - 1,
                           hung=HUNG_AFTER_SECONDS, log=LOG)]
    for number, (scenario, case) in enumerate(cases):
        variables = fault_variables(log=LOG, depth=SITE_DEPTH, **case._asdict())
        command = SCENARIOS[scenario].command("perftaped", CONVERSATION, marks, case.for_good)
        lines.append(shlex.join(["try", scenario, str(case), str(number),
                                 *map("=".join, variables.items()), *command]))
    return "\n".join(lines)


def finished_in(place):
    status, stdout, stderr = ((place / name).read_text(errors="replace")
                              for name in ("status", "stdout", "stderr"))
    return subprocess.CompletedProcess([], int(status), stdout, stderr)


def first_fault(scenario, case, place):
    """Of the case's run, and then of the one under LeakSanitizer: its description and directory."""
    for run in filter(Path.exists, (place, place.with_suffix(".leaks"))):
        done = finished_in(run)
        if fault := judge_daemon(SCENARIOS[scenario], case, done, run):
            return f"{scenario} {describe(case, fault, done, run)}", run
    return None, None


def write_durably(path, text, mode="w"):
    with open(path, mode) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    folder = os.open(path.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


class Scan:
    def __init__(self, journal):
        self.running = journal / "running"
        sources = (PERFTAPED, fault_library(), program("conversation"), Path(__file__),
                   *Path(__file__).parent.glob("failing_*.py"))
        fingerprint = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources)))
        self.folder = journal / fingerprint.hexdigest()[:12]
        self.folder.mkdir(parents=True, exist_ok=True)

    @contextlib.contextmanager
    def noting(self):
        """Gives QEMU's options for a disk whose writes reach the host's before they return."""
        with locked(self.running):
            assert not self.running.exists(), (
                f"a scan was killed, or its machine went down, during the case "
                f"'{self.running.read_text().strip()}'; to go on, delete {self.running}")
            write_durably(self.running, "none yet".ljust(SECTOR))
            try:
                yield ("-drive", f"file={self.running},format=raw,if=none,id=running,"
                       "cache=writethrough", "-device", "virtio-blk-pci,drive=running")
            finally:
                print(f"the last case was {self.running.read_text().strip()}")
                self.running.unlink()

    def run(self, cases):
        """Boots once. Yields each scenario and case that ran, and its directory."""
        marks = Marks()
        files = {f"/scenarios/{name}/{file}": text for name, scenario in SCENARIOS.items()
                 for file, text in scenario.files(marks, CONVERSATION).items()}
        files["/holder.conf"] = HOLDER
        programs = [fault_library(), leak_sanitizer(), program("conversation")]
        with tempfile.TemporaryDirectory() as scratch:
            with self.noting() as disk:
                guest = run_guest("x86_64", script_for(marks, cases), scratch, ours=["perftaped"],
                                  programs=programs, files=files, qemu=(*disk, *CLOCK), **GUEST)
            assert "Call Trace" not in guest.console, guest.console
            for number, (scenario, case) in enumerate(cases):
                if (place := guest.files / str(number)).exists():
                    yield scenario, case, place

    def survey(self, scenarios):
        """Runs them without a failure. A site belongs to the first scenario that reaches it."""
        known = set()
        for scenario, case, place in self.run([(scenario, Case(kind)) for scenario in scenarios
                                               for kind in FOR_GOOD_EVERY]):
            fault, _ = first_fault(scenario, case, place)
            assert not fault, fault
            calls = {site: count for site, count in calls_by_site(place).items()
                     if site not in known}
            known |= calls.keys()
            for found in cases_of(case.kind, calls, FOR_GOOD_EVERY[case.kind]):
                yield scenario, found

    def plan(self):
        """Each scenario and case."""
        path = self.folder / "plan"
        if not path.exists():
            write_durably(path, json.dumps(list(self.survey(SCENARIOS))))
        return [(scenario, Case(*case)) for scenario, case in json.loads(path.read_text())]

    def verdicts(self):
        path = self.folder / "verdicts"
        return [*map(json.loads, path.read_text().splitlines())] if path.exists() else []

    def left_of(self, cases):
        finished = {verdict["case"] for verdict in self.verdicts()}
        return [(scenario, case) for scenario, case in cases if str(case) not in finished]

    def run_batch(self, cases):
        """Takes the first of the cases. Returns whether it found a fault."""
        verdicts = []
        for scenario, case, place in self.run(cases[:BATCH_SIZE]):
            fault, evidence = first_fault(scenario, case, place)
            if fault:
                shutil.copytree(evidence, self.folder / str(case), dirs_exist_ok=True)
            verdicts.append({"case": str(case), "reached": was_reached(place), "fault": fault})
        assert verdicts, "the guest ran no case"
        write_durably(self.folder / "verdicts",
                      "".join(json.dumps(verdict) + "\n" for verdict in verdicts), "a")
        return any(verdict["fault"] for verdict in verdicts)
