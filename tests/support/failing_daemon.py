"""A daemon in full use while its calls fail, and the audit of what it stored.

Its command, tests/programs/conversation.c, makes numbered system calls between its requests, and
prints when it made each. That is the truth. Two recorders take nothing else, so in each the calls
that are missing must be just those that its gaps count.
"""
import json
import re
import shutil
from dataclasses import dataclass

from support.client import dump, info
from support.commands import run
from support.failing_calls import Subject, misbehaviour
from support.marks import NAME, Marks
from support.paths import PERFTAPED
from support.programs import program

PATIENCE_SECONDS = 30
PATIENCE_FOR_GOOD_SECONDS = 1
# These say nothing of missing samples.
HARMLESS_GAPS = ("process-records-lost", "stacks-cut", "overlap")
UNTOLD_LOSS = r"\bdisk: ([\d,]+) samples were lost .* no recording could be told"


def call(method, upgrade=False, **parameters):
    return json.dumps({"method": f"io.perftape.{method}", "parameters": parameters,
                       **({"upgrade": True} if upgrade else {})})


# Every scenario has this, with a burst of calls that overflows the ring.
BASE = """[recorder disk]
scope = command
reference = {mark}
ring-size = 4K
symbols = off
"""
FIRST_STEPS = ("3", "100", call("Rotate"), "3")
LAST_STEPS = (call("Fetch", upgrade=True, since={"from_now": -3600 * 10**9}), "3")


@dataclass
class Scenario:
    """What is added to the base: configuration, and steps of the conversation."""

    config: str = ""
    steps: tuple = ()

    def __add__(self, other):
        return Scenario(self.config + other.config, self.steps + other.steps)

    def all_steps(self):
        return (*FIRST_STEPS, *self.steps, *LAST_STEPS)

    def files(self, marks, conversation):
        mark = marks.event("call-graph=fp")
        config = (BASE + self.config).format(mark=mark, program=conversation)
        return {"perftape.conf": config, "next.conf": config + "[recorder disk]\nring-size = 8K\n"}

    def command(self, daemon, conversation, marks, for_good=False):
        patience = PATIENCE_FOR_GOOD_SECONDS if for_good else PATIENCE_SECONDS
        return [*map(str, (daemon, "-c", "perftape.conf", "-d", "data", "-s", "socket", "--",
                           conversation, marks.descriptor, patience)), *self.all_steps()]


# Its pin and files, the last of them left open, are there when the others begin.
EARLIER_RUN = Scenario(steps=(call("Trigger", name="earlier", id="old", after=0),))
# The cheapest come first. Only `disk` and `memory` are audited: the other recorders have what would
# blur a count, such as more events and retention.
SCENARIOS = {
    "base": Scenario(),
    "requests": Scenario("""[daemon]
label.role = test
[recorder memory]
scope = command
mode = flight
reference = {mark}
ring-size = 64K
symbols = off
[trigger incident]
after = 0
""", (call("Status"), call("Trigger", name="incident", id="x"), "3", call("List"),
      call("Unpin", id="old"))),
    "system": Scenario("[recorder disk]\nscope = system\nmax-rate = 10M\n",
                       ("next.conf>perftape.conf", call("Reload"), "3")),
    "counters": Scenario("""[recorder counters]
scope = command
formulas = cpu
calls = {program}:make_calls
ring-size = 64K
symbols = off
""", (call("Status"),)),
    "names": Scenario("""[recorder names]
scope = command
reference = syscalls:sys_enter_getppid/call-graph=dwarf,stack-size=1K/
event = cpu-clock/freq=999,call-graph=fp/
event = sched:sched_switch/time=1/
ring-size = 64K
rotate-size = 2K
keep-size = 4K
"""),
}


@dataclass
class Truth:
    times: list  # before and after each call
    made_before: dict  # for each method that succeeded, the calls made by then


def methods_of(scenario):
    return [json.loads(step)["method"].split(".")[-1] for step in scenario.all_steps()
            if step[0] == "{"]


def read_truth(scenario, output):
    truth, methods = Truth([], {}), iter(methods_of(scenario))
    for word, _, rest in (line.partition(" ") for line in output.splitlines()):
        if word == "made":
            truth.times.append(tuple(map(int, rest.split())))
        elif (method := next(methods)) and word == "answer" and "error" not in json.loads(rest):
            truth.made_before[method] = len(truth.times)
    return truth


def audit(times, samples, gaps, untold=0):
    """How one recorder's samples and gaps differ from the calls made at these times; or None.

    `untold` is a loss that the daemon could only log.
    """
    def covers(gap, number):
        return gap["from"] <= times[number][1] and times[number][0] <= gap["until"]

    began = times[0][0]
    stored = [int(str(sample["fields"]["offset"]), 0) for sample in samples
              if sample["event"] == NAME and sample["time"] >= began]
    if len(set(stored)) < len(stored) or max(stored, default=0) >= len(times):
        return f"it holds calls twice, or that were never made: {stored}"
    missing = sorted(set(range(len(times))) - set(stored))
    # What is lost for lack of memory is always counted, so such a gap without a count is of notes.
    gaps = [gap for gap in gaps if gap["until"] >= began and gap["cause"] not in HARMLESS_GAPS
            and (gap["cause"], gap["certainty"]) != ("out-of-memory", "unknown")]
    exact, at_most, unknown = ([gap for gap in gaps if gap["certainty"] == certainty]
                               for certainty in ("exact", "at-most", "unknown"))
    assert len(exact + at_most + unknown) == len(gaps), gaps

    least = sum(gap["lost"] for gap in exact)
    most = least + untold + sum(gap["lost"] for gap in at_most)
    to_count = [number for number in missing if not any(covers(gap, number) for gap in unknown)]
    outside = [number for number in missing if not any(covers(gap, number) for gap in gaps)]
    if least <= len(missing) and len(to_count) <= most and len(outside) <= untold:
        return None
    ledger = [(gap["cause"], gap["certainty"], gap.get("lost"), gap["from"] - began,
               gap["until"] - began) for gap in gaps]
    return (f"{len(times)} calls were made and {len(stored)} stored, but {least} to {most} are "
            f"counted as lost, and no gap covers {outside}; the gaps are {ledger}")


def audit_recording(path, recorders, times, untold=0):
    exists = path.is_file() or any(path.glob("*.ptape*"))
    samples, gaps = (dump(path), info(path)["gaps"]) if exists else ([], [])
    for recorder in recorders:
        own = ([one for one in found if one["recorder"] == recorder] for found in (samples, gaps))
        if fault := audit(times, *own, untold):
            return f"{path.name}, recorder {recorder}: {fault}"
    return None


def judge_daemon(scenario, case, done, place):
    """What went wrong, or None. No message excuses a sample that is neither stored nor counted."""
    if fault := misbehaviour(done, place):
        return fault
    # A daemon whose calls fail for good cannot answer. After one failure it must.
    if "unanswered" in done.stdout.split("\n") and not case.for_good:
        return "a request got no answer"
    truth = read_truth(scenario, done.stdout)
    if not case.site and (done.returncode or truth.made_before.keys() != set(methods_of(scenario))):
        return f"it failed, though no call did: {done.stdout}"
    if not truth.times:
        return "it succeeded without running the command" if done.returncode == 0 else None

    untold = sum(int(count.replace(",", "")) for count in re.findall(UNTOLD_LOSS, done.stderr))
    if untold and (done.returncode == 0 or not case.for_good):
        return "a loss was only logged, though the daemon succeeded or could have stored it"
    faults = [audit_recording(place / "data/disk", ["disk"], truth.times, untold)]
    pins = list(place.glob("data/pinned/*-x.ptape"))
    if "Trigger" in truth.made_before and not pins:
        return "the pin is missing"
    audited = ["disk", "memory"] if "[recorder memory]" in scenario.config else ["disk"]
    for method, paths in (("Trigger", pins), ("Fetch", [place / "transfer"])):
        if method in truth.made_before and is_whole(paths[0], done):
            times = truth.times[:truth.made_before[method]]
            faults.append(audit_recording(paths[0], audited, times))
    return next(filter(None, faults), None)


def is_whole(path, done):
    """A transfer that is shorter than announced has failed, as its client can tell."""
    return path.name != "transfer" or f'"size":{path.stat().st_size},' in done.stdout


class DaemonSubject(Subject):
    """On this machine's kernel. Keep it to a few cases: the full scan belongs in a guest."""

    def __init__(self, home, kind, scenario):
        super().__init__(home, kind, None)
        self.scenario, self.marks, self.template = scenario, Marks(), home / "template"
        self.template.mkdir()
        self.configure(EARLIER_RUN)
        run(*EARLIER_RUN.command(PERFTAPED, program("conversation"), self.marks), cwd=self.template)
        (self.template / "transfer").unlink()
        last = max(self.template.glob("data/disk/*"))
        last.rename(f"{last}.open")
        self.configure(scenario)

    def configure(self, scenario):
        for name, text in scenario.files(self.marks, program("conversation")).items():
            (self.template / name).write_text(text)

    def run(self, case, place):
        shutil.copytree(self.template, place, dirs_exist_ok=True)
        self.command = self.scenario.command(PERFTAPED, program("conversation"), self.marks,
                                             case.for_good)
        return super().run(case, place)

    def judge(self, case, done, place):
        return judge_daemon(self.scenario, case, done, place)
