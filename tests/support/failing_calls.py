"""Runs a command again and again, each time with another of its calls failing, and judges it.

A site is a call with its callers, so one in a shared helper fails once for each way to reach it.
LeakSanitizer watches every run.
"""
import functools
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from support.client import perftape
from support.faults import logged, recordings, seeded, with_faults

ENOUGH_FAULTS = 3
LOG = "faults"
HUNG_AFTER_SECONDS = 150


class Case(NamedTuple):
    """The settings of tests/programs/faults.c. Without a site, nothing fails."""

    kind: str
    site: str = ""
    skip: int = 0
    for_good: int = 0

    def __str__(self):
        return f"{self.kind}-{self.site}-{self.skip + 1}-{'for-good' if self.for_good else 'once'}"


def calls_by_site(place):
    """In the order of their first calls."""
    return Counter(site for site, in logged(place / LOG, "site"))


def cases_of(kind, calls, for_good_every=1):
    """Each site's first and middle call fail once, and every so many sites' first call for good."""
    once = [Case(kind, site, skip) for site, count in calls.items() for skip in {0, count // 2}]
    return sorted(once + [Case(kind, site, for_good=1) for site in list(calls)[::for_good_every]])


def was_reached(place):
    return bool(logged(place / LOG, "failed"))


@functools.cache
def leak_sanitizer():
    return Path(subprocess.check_output(["gcc", "-print-file-name=liblsan.so"], text=True).strip())


def misbehaviour(done, place):
    """What no program may do, whichever call fails; or None."""
    if not done:
        return "it hung"
    if done.returncode not in (0, 1, 3) or "Sanitizer" in done.stderr:
        return f"status {done.returncode}"
    if done.returncode != 0 and len(done.stderr.split()) < 3:
        return "it failed without a message"
    if files := [file for file in recordings(place / "data") if file.suffix != ".partial"]:
        checked = perftape("verify", *files, status=None)
        if checked.returncode != 0:
            return f"damage: {checked.stdout}{checked.stderr}"
    return None


def describe(case, fault, done, place):
    failed = (place / LOG).read_text().partition("failed\n")[2]
    return f"{case}: {fault}\n{done.stderr[-3000:] if done else ''}{failed}"


class Subject:
    """One command line, which is run again and again in a fresh directory.

    If it succeeds without a warning, its `result` must be what it is when nothing fails.
    """

    def __init__(self, home, kind, command, result=None):
        self.home, self.kind, self.command = home, kind, command
        self.result = result or (lambda *_: None)

    def run(self, case, place):
        """The finished process, or None if it hung."""
        environment = with_faults(leak_sanitizer(), log=place / LOG, **case._asdict())
        try:
            return subprocess.run(self.command, cwd=place, env=environment, capture_output=True,
                                  text=True, errors="replace", timeout=HUNG_AFTER_SECONDS)
        except subprocess.TimeoutExpired:
            return None

    def judge(self, case, done, place):
        """What went wrong, or None."""
        if fault := misbehaviour(done, place):
            return fault
        if not case.site:
            self.usual_messages, self.usual_result = done.stderr, self.result(done, place)
        is_silent = done.returncode == 0 and done.stderr == self.usual_messages
        if is_silent and self.result(done, place) != self.usual_result:
            return "it silently gave another result"
        return None

    def cases(self):
        with tempfile.TemporaryDirectory(dir=self.home) as scratch:
            done = self.run(Case(self.kind), place := Path(scratch))
            fault = self.judge(Case(self.kind), done, place)
            assert not fault and done.returncode == 0, (fault, done)
            return cases_of(self.kind, calls_by_site(place))

    def fail_in_turn(self, limit):
        """Tries a seeded `limit` of the cases, or all if that is None."""
        cases, faults, reached = self.cases(), [], 0
        for case in seeded(self.kind).sample(cases, min(limit or len(cases), len(cases))):
            with tempfile.TemporaryDirectory(dir=self.home) as scratch:
                done = self.run(case, place := Path(scratch))
                if fault := self.judge(case, done, place):
                    faults.append(describe(case, fault, done, place))
                reached += was_reached(place)
            if len(faults) >= ENOUGH_FAULTS:
                break
        print(f"{reached} failures were injected, of {len(cases)} possible")
        assert reached > 0 and not faults, "\n".join(faults)
