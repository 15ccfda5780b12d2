"""Python's functions in stacks: Debian's python3 here, and other versions in `server` tests."""
import json
import re
import shutil
import subprocess
from bisect import bisect
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.client import dump, perftape, perftape_json
from support.conda import conda_prefix
from support.daemon import record_command, wait_for
from support.programs import program
from support.python import (DEBIANS, LINES, SCRIPT, chain, environment, function_at, own_frames,
                            require_chains)
from support.reports import FIRST_IN_LINE, by, report
from support.shipped import own_cgroup, shipped_config
from support.unwinding import needs_unwinder

pytestmark = needs_unwinder

ACTS = ("shares", "shares", "shares", "callback", "generators", "coroutines", "threads", "forked",
        "alphabets", "deep", "generated", "abyss")
SHARES = {"sixty": 0.6, "thirty": 0.3, "ten": 0.1}
CLOCK = "[recorder r]\nscope = command\nreference = cpu-clock/freq=1999,call-graph=auto/\n"
OTHERS = [pytest.param(f"3.{minor}", marks=[pytest.mark.server,
                                            *[pytest.mark.extra] * (9 < minor < 14)])
          for minor in (9, 10, 12, 13, 14)]


@dataclass
class Recorded:
    python: Path
    directory: Path
    samples: list
    told: dict


def faster(scope):
    """The shipped configuration, at a rate that gives enough samples in a short time."""
    text = shipped_config(scope)
    assert "freq=99," in text
    return text.replace("freq=99,", "freq=1999,")


def clock_samples(directory):
    return dump(directory, "--event", "cpu-clock")


@pytest.fixture(scope="module", params=["debian", *OTHERS])
def python(request):
    return Path(DEBIANS) if request.param == "debian" else \
        conda_prefix(f"python={request.param}") / "bin/python3"


@pytest.fixture(scope="module")
def recorded(python, kernel, tmp_path_factory):
    directory, done = record_command(tmp_path_factory.mktemp("python"), faster("command"), python,
                                     SCRIPT, 0.12, *ACTS, env=environment())
    assert "Python" not in done.stderr
    return Recorded(python, directory, clock_samples(directory), json.loads(done.stdout))


def test_time_is_split_as_the_program_splits_it(recorded):
    require_chains(recorded.samples, "shares", *(f"<module> shares {name} burn" for name in SHARES))
    rows = by("symbol", report(recorded.directory, "--event", "cpu-clock", "--top", 0)["rows"])
    whole = sum(rows[name]["total"] for name in SHARES)
    assert {name: rows[name]["total"] / whole for name in SHARES} == pytest.approx(SHARES, abs=0.06)


@pytest.mark.parametrize("function, expected", [
    ("called_back", "<module> callback c_outer c_inner called_back burn"),
    ("generators", "<module> generators relay produce burn"),
    ("serve", "<module> coroutines serve handle burn"),
    ("with_gil", "with_gil burn"),
    ("without_gil", "without_gil c_without_gil"),
    ("worker", "<module> forked worker burn"),
    ("alphabets", "<module> alphabets 計算 größe burn"),
    ("deep", "<module> deep" + " descend" * 151 + " burn")], ids=lambda text: text.split()[-1])
def test_callers_are_right(recorded, function, expected):
    require_chains(recorded.samples, function, expected)


def test_a_stack_too_deep_to_hold_is_marked(recorded):
    deepest = [sample for sample in recorded.samples if chain(sample).startswith("descend")]
    assert len(deepest) > 100 and all(sample["stack_truncated"] for sample in deepest)


def test_lines_are_those_of_the_source(recorded):
    frames = [frame for sample in recorded.samples for frame in own_frames(sample)
              if "runtime" in frame and not frame["symbol"].endswith(">")]
    known = Counter((frame["symbol"], frame["line"]) for frame in frames if frame.get("line"))
    assert known.total() > 0.98 * len(frames) and {frame["file"] for frame in frames} == {
        str(SCRIPT)}
    assert [(name, line) for name, line in known if function_at(line) != name] == []
    for name in SHARES:
        lines = Counter(own_frames(sample)[1]["line"] for sample in recorded.samples
                        if name in chain(sample).split())
        assert [LINES[line].strip() for line in lines] == [f"{name}()"]


def test_code_at_a_reused_address_has_its_own_name(recorded):
    found = [(sample["time"], frame) for sample in recorded.samples for frame in sample["stack"]
             if frame.get("symbol", "").startswith("made_")]
    assert len({frame["symbol"] for _, frame in found}) > 10
    for time, frame in found:
        number = bisect(recorded.told["made"], time) - 1
        assert (frame["symbol"], frame["file"]) == (f"made_{number:07}", f"made_{number:07}.py")
        assert frame.get("line", 1) in (1, 2 + number % 50)
    assert sum(frame.get("line", 1) > 1 for _, frame in found) > 0.9 * len(found)


def test_explain_names_the_function_that_held_the_gil(python, kernel, home):
    directory, done = record_command(home, shipped_config("command"), *FIRST_IN_LINE, python,
                                     SCRIPT, 1, "contended")
    told = json.loads(done.stdout)
    waits = [wait for wait in dump(directory, "--event", "waits") if wait["tid"] == told["waiter"]]
    held = [wait for wait in waits if wait["fields"]["holder_tid"] == told["holder"]]
    assert {chain(wait) for wait in held} - {""} == {"tick"}
    assert sum(wait["period"] for wait in held) / 1e9 == pytest.approx(told["held"], rel=0.4)
    found = [finding for finding in perftape_json("explain", directory)["findings"]
             if finding["cause"] == "blocked" and finding["victim"]["tid"] == told["waiter"]]
    assert found and found[0]["culprit"]["tid"] == told["holder"]
    assert "hog" in found[0]["summary"] and "tick" in found[0]["summary"]


def test_a_deadlock_from_before_the_daemon_has_its_functions(python, start_daemon):
    with own_cgroup() as cgroup, subprocess.Popen(
            [*cgroup.prefix, python, SCRIPT, "0", "deadlock"], stdin=subprocess.PIPE,
            stdout=subprocess.PIPE) as stuck:
        stuck.stdout.readline()
        daemon = start_daemon(shipped_config(cgroup.scope))

        def stuck_lines():
            daemon.client("rotate")
            found = {wait["tid"]: LINES[own_frames(wait)[0]["line"]].strip()
                     for wait in dump("--waits", daemon.directory) if chain(wait) == "take_both"}
            return list(found.values())

        wait_for(lambda: stuck_lines() == ["second.acquire()"] * 2, "the open waits")
        stuck.communicate()


def test_running_containers_and_short_scripts_are_found(start_daemon, home):
    """The container's interpreter is at a path that the host lacks, and its pid is 1."""
    (home / "inside").mkdir()
    container = ("unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-ec",
                 f'mount -t tmpfs none {home}/inside; cp {DEBIANS} {home}/inside/python; exec "$@"',
                 "sh", "env", "PYTHONHOME=/usr", home / "inside/python", "-c",
                 "import runpy, sys; print(flush=True); input(); del sys.argv[0];"
                 "runpy.run_path(sys.argv[0])", SCRIPT, "0.2", "forked")
    with own_cgroup() as cgroup, subprocess.Popen(
            [*cgroup.prefix, *container], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as older:
        older.stdout.readline()
        daemon = start_daemon(faster(cgroup.scope))
        daemon.client("rotate")
        older.communicate(b"\n")
        for _ in range(10):
            subprocess.run([*cgroup.prefix, DEBIANS, SCRIPT, "0.03", "alphabets"], check=True,
                           capture_output=True)
        daemon.stop()
    samples = clock_samples(daemon.directory)
    require_chains(samples, "worker", "<module> forked worker burn")
    assert len({sample["pid"] for sample in samples if "größe" in chain(sample)}) >= 8


@pytest.mark.long
def test_ended_interpreters_are_forgotten_and_an_orphan_is_not(start_daemon):
    orphan = "import os, runpy, sys; os.fork() and os._exit(0); input(); del sys.argv[0];" \
             "runpy.run_path(sys.argv[0])"
    with own_cgroup() as cgroup:
        daemon = start_daemon(CLOCK.replace("command", cgroup.scope).replace("1999", "499"))
        with subprocess.Popen([*cgroup.prefix, DEBIANS, "-c", orphan, SCRIPT, "0.5", "worker"],
                              stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            subprocess.run([*cgroup.prefix, "sh", "-c",
                            f"for i in $(seq 1200); do {DEBIANS} -S -c ''; done"], check=True)
            process.communicate(b"\n")
        maps = [re.search(r"max_entries:\t16384\n.*map_id:\t(\d+)", path.read_text(), re.DOTALL)
                for path in Path(f"/proc/{daemon.process.pid}/fdinfo").iterdir()]
        families, = filter(None, maps)
        listed = subprocess.check_output(["bpftool", "-j", "map", "dump", "id", families[1]])
        assert 0 < len(json.loads(listed)) < 1024
        daemon.stop()
    require_chains(dump(daemon.directory), "worker", "<module> worker burn")


def test_an_embedded_libpython(kernel, home):
    """The program has its own copies of the types, to which the library then refers."""
    flags = subprocess.check_output([f"{DEBIANS}-config", "--includes", "--ldflags", "--embed"],
                                    text=True).split()
    embedding = program("embedding", ("-no-pie", "-fno-pie", *flags))
    directory, _ = record_command(home, CLOCK, embedding, SCRIPT, 0.2, "generators")
    samples = require_chains(dump(directory), "relay", "<module> generators relay produce burn")
    assert "libpython3" in str(samples[0]["stack"])


def test_the_key_turns_it_off(kernel, home):
    directory, _ = record_command(home, CLOCK + "runtimes = off\n", DEBIANS, SCRIPT, 0.1, "shares")
    frames = [frame for sample in dump(directory) for frame in sample["stack"]]
    assert not any("runtime" in frame for frame in frames)
    assert any(frame.get("symbol") == "_PyEval_EvalFrameDefault" for frame in frames)


def require_refusal(home, python, what):
    directory, _ = record_command(home, CLOCK, python, "-c", "sum(range(10 ** 7))")
    assert not any("runtime" in frame for sample in dump(directory) for frame in sample["stack"])
    said = [line for line in perftape("report", directory).stdout.splitlines() if "native" in line]
    assert len(said) == 1 and what in said[0], said


def test_an_unknown_version_has_native_frames_and_says_so(kernel, home):
    """Debian's own, with another number in Py_Version."""
    listing = subprocess.check_output(["objdump", "-TF", "-h", DEBIANS], text=True)
    address = int(re.search(r"(\w+) .* Py_Version$", listing, re.MULTILINE)[1], 16)
    start, offset = (int(number, 16) for number in
                     re.search(r"\.rodata +\w+ +(\w+) +\w+ +(\w+)", listing).groups())
    copy = shutil.copy(DEBIANS, home / "python3")
    with open(copy, "r+b") as file:
        file.seek(address - start + offset + 2)
        file.write(bytes([99]))
    require_refusal(home, copy, "Python 3.99")


@pytest.mark.server
@pytest.mark.parametrize("package, what", [("python=3.8", "older than 3.9"),
                                           ("python-freethreading=3.14", "free-threaded")])
def test_other_builds_have_native_frames_and_say_so(kernel, home, package, what):
    require_refusal(home, conda_prefix(package) / "bin/python3", what)


@pytest.mark.server
@pytest.mark.alone
def test_py_spy_sees_the_same(kernel, home):
    """Both watch one run. py-spy stops the program to look, at random times."""
    spy = conda_prefix("py-spy") / "bin/py-spy"
    # py-spy may fail at its end, when it waits for a child that it has already reaped.
    directory, _ = record_command(home, CLOCK, *FIRST_IN_LINE, spy, "record", "-r", 500,
                                  "-f", "raw", "-o", home / "spied", "--", DEBIANS, SCRIPT, 3,
                                  "shares", status=None)
    theirs = Counter()
    for line in (home / "spied").read_text().splitlines():
        calls = re.findall(r"([^; ]+) \(scripted.py:(\d+)\)", line)
        if len(calls) == 4 and calls[3][0] == "burn":
            theirs[tuple(calls[:3])] += int(line.split()[-1])
    ours = Counter(tuple((frame["symbol"], str(frame["line"])) for frame in own_frames(sample)[:3])
                   for sample in dump(directory) if chain(sample).endswith(" burn"))
    assert theirs.total() > 300 and ours.keys() == theirs.keys()
    for calls in ours:
        assert ours[calls] / ours.total() == pytest.approx(theirs[calls] / theirs.total(), abs=0.07)
