"""Runs a command again and again, each time with another of its calls failing, and judges it.

A site is a call with its callers, so one in a shared helper fails once for each way to reach it.
LeakSanitizer watches every run.
"""
import functools
import os
import shlex
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.client import perftape
from support.faults import fault_library, fault_variables, logged, recordings, seeded, with_faults
from support.guest import run_guest
from support.paths import PERFTAPE, PERFTAPED

ENOUGH_FAULTS = 3
LOG = "faults"
HUNG_AFTER_SECONDS = 150

DAEMON_CONFIG = """[daemon]
label.role = test
[recorder disk]
scope = command
reference = cpu-clock/freq={frequency},call-graph=fp/
event = page-faults
formulas = cpu
ring-size = 64K
rotate-size = 2K
keep-size = 8K
[recorder memory]
scope = command
mode = flight
reference = cpu-clock/freq={frequency},call-graph=dwarf/
event = sched:sched_switch/time=1/
ring-size = 256K
[trigger incident]
after = 0
"""
UNANSWERED = "no answer to"
# A daemon whose calls fail for good cannot answer. After one failure it must, if only to refuse.
CONVERSATION = f"""
for command in status rotate 'trigger incident --id x' 'fetch -o fetched' reload list 'unpin x'; do
    timeout $((FAULT_FOR_GOOD ? 2 : 60)) "$0" -s socket $command >/dev/null 2>&1
    [ $? -lt 124 ] || {{ [ $FAULT_FOR_GOOD ] || echo "{UNANSWERED} $command"; break; }}
done; true"""


@functools.cache
def leak_sanitizer():
    return Path(subprocess.check_output(["gcc", "-print-file-name=liblsan.so"], text=True).strip())


class Subject:
    """One command line, which is run again and again in a fresh directory.

    If it succeeds without a warning, its `result` must be what it is when nothing fails.
    """

    batch_size = 1

    def __init__(self, home, kind, command, result=None, template=None):
        self.home, self.kind, self.command, self.template = home, kind, command, template
        self.result = result or (lambda *_: None)

    def run(self, scratch, cases):
        """For each site and `for_good`: the finished process or None, and its directory."""
        for number, (site, for_good) in enumerate(cases):
            place = scratch / str(number)
            place.mkdir()
            if self.template:
                shutil.copytree(self.template, place, dirs_exist_ok=True)
            environment = with_faults(leak_sanitizer(), kind=self.kind, log=place / LOG, site=site,
                                      for_good=for_good)
            try:
                yield subprocess.run(self.command, cwd=place, env=environment, capture_output=True,
                                     text=True, errors="replace", timeout=HUNG_AFTER_SECONDS), place
            except subprocess.TimeoutExpired:
                yield None, place

    def sites(self):
        with tempfile.TemporaryDirectory(dir=self.home) as scratch:
            (done, place), = self.run(Path(scratch), [(None, 0)])
            assert done.returncode == 0, done.stderr
            self.usual_messages, self.usual_result = done.stderr, self.result(done, place)
            return sorted({site for site, in logged(place / LOG, "site")})

    def judge(self, done, place):
        """What went wrong, or None."""
        if not done:
            return "it hung"
        if done.returncode not in (0, 1, 3) or "Sanitizer" in done.stderr:
            return f"status {done.returncode}: {done.stderr}"
        if done.stdout.startswith(UNANSWERED):
            return done.stdout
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
        """Tries a seeded `limit` of the cases, or all if that is None."""
        cases = [(site, for_good) for site in self.sites() for for_good in (0, 1)]
        chosen = seeded(self.kind).sample(cases, min(limit or len(cases), len(cases)))
        faults = []

        def count_reached(start):
            if len(faults) >= ENOUGH_FAULTS:
                return 0
            batch, reached = chosen[start:start + self.batch_size], 0
            with tempfile.TemporaryDirectory(dir=self.home) as scratch:
                for (site, for_good), (done, place) in zip(batch, self.run(Path(scratch), batch)):
                    if fault := self.judge(done, place):
                        faults.append(f"{site}, {'for good' if for_good else 'once'}: "
                                      f"{fault[-1500:]}\n{(place / LOG).read_text()}")
                    reached += bool(logged(place / LOG, "failed"))
            return reached

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            reached = sum(pool.map(count_reached, range(0, len(chosen), self.batch_size)))
        print(f"{reached} failures were injected, of {len(cases)} possible")
        assert reached > 0 and not faults, "\n".join(faults)


class GuestSubject(Subject):
    """The same in guests, one for each batch. Its command is ours, and it needs a template."""

    batch_size = 40

    def script_for(self, number, site, for_good):
        variables = {"LD_PRELOAD": "/usr/local/bin/faults /usr/local/bin/liblsan.so",
                     **fault_variables(kind=self.kind, log=LOG, site=site, for_good=for_good)}
        words = [word.name if word in (PERFTAPE, PERFTAPED) else word for word in self.command]
        command = shlex.join(["env", *map("=".join, variables.items()), *words])
        return (f"cp -r /template /out/{number}; cd /out/{number}; status=0\n"
                f"timeout -s KILL {HUNG_AFTER_SECONDS} {command} >stdout 2>stderr || status=$?\n"
                "echo $status >status; rm -f socket\n")

    def run(self, scratch, cases):
        script = "".join(self.script_for(number, *case) for number, case in enumerate(cases))
        guest = run_guest("x86_64", script, scratch, programs=[fault_library(), leak_sanitizer()],
                          files={"/template": self.template},
                          timeout=HUNG_AFTER_SECONDS * (len(cases) + 1))
        assert "Call Trace" not in guest.console, guest.console
        for place in (guest.files / str(number) for number in range(len(cases))):
            status, stdout, stderr = ((place / name).read_text(errors="replace")
                                      for name in ("status", "stdout", "stderr"))
            yield subprocess.CompletedProcess(self.command, int(status), stdout, stderr), place


def daemon_subject(home, kind, subject=Subject, frequency=997):
    """Its directory holds a finished file, an open one and a pin from an earlier run."""
    template = home / "template"
    template.mkdir()
    (template / "perftape.conf").write_text(DAEMON_CONFIG.format(frequency=frequency))
    daemon = [PERFTAPED, "-c", "perftape.conf", "-d", "data", "-s", "socket", "--"]
    subprocess.run([*daemon, PERFTAPE, "-s", "socket", "trigger", "incident"], cwd=template,
                   check=True, capture_output=True)
    last = max(template.glob("data/disk/*"))
    last.rename(f"{last}.open")
    return subject(home, kind, [*daemon, "sh", "-c", CONVERSATION, PERFTAPE], template=template)
