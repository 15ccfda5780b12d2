"""Java's methods in stacks: Debian's JDK here, and other releases in `server` tests."""
import os
import re
import shlex
import shutil
import subprocess
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.client import dump, perftape, perftape_json
from support.conda import conda_prefix
from support.daemon import Daemon, record_command
from support.java import (LINES, OWN, calls, chain, debians_home, is_whole, java_calls, jstack,
                          native_library, of_act, require_callers, workload)
from support.paths import PERFTAPED, SOURCE
from support.programs import program
from support.reports import by, report
from support.servers import require
from support.shipped import own_cgroup, shipped_config
from support.unwinding import needs_unwinder

pytestmark = needs_unwinder

SHARES = {"sixty": 0.6, "thirty": 0.3, "ten": 0.1}
ACTS = ("shares", "shares", "calls", "jni", "stubs", "monitor", "trained", "untaken", "nested",
        "generated", "generated", "stay")
CLOCK = "[recorder r]\nscope = command\nreference = cpu-clock/freq=99,call-graph=auto/\n"
OTHERS = [pytest.param(release, marks=[pytest.mark.server,
                                       *[pytest.mark.extra] * (11 < release < 25)])
          for release in (11, 21, 23, 25)]


@dataclass
class Recorded:
    file: Path
    samples: list
    lives: dict  # when each generated class ran
    jstack: list
    window: tuple  # of the trimmed copy beside the file


def jdk(release):
    return debians_home() if release == "debian" else conda_prefix(f"openjdk={release}") / "lib/jvm"


def read_until(process, word):
    lines = []
    while (line := process.stdout.readline()) != word + "\n":
        assert line, "the JVM ended"
        lines.append(line.split())
    return lines


@pytest.fixture(scope="module", params=["debian", *OTHERS])
def recorded(request, kernel, tmp_path_factory):
    """The shipped configuration at a higher rate, and a JVM with no flag but its heap's size."""
    home, java = tmp_path_factory.mktemp("java"), jdk(request.param)
    command = workload(java, 0.45, *ACTS)
    with own_cgroup() as cgroup:
        config = shipped_config(cgroup.scope).replace("freq=99,", "freq=1999,")
        daemon = Daemon(home, config).start()
        try:
            with subprocess.Popen([*cgroup.prefix, *command], stdin=subprocess.PIPE,
                                  stdout=subprocess.PIPE, text=True) as jvm:
                read_until(jvm, "waiting")
                seen = jstack(java, jvm.pid, "nested")
                # However busy the host, all so far is unwound before classes come and go.
                daemon.client("fetch", "--since", "-1s", "-o", home / "first.ptape")
                print(file=jvm.stdin, flush=True)
                lives = read_until(jvm, "staying")
                daemon.client("fetch", "--since", "-10min", "-o", home / "all.ptape")
            samples = dump(home / "all.ptape", "--event", "cpu-clock")
            part = of_act(samples, "jni")
            window = ("--since", part[5]["wall"], "--until", part[-5]["wall"])
            daemon.client("fetch", *window, "-o", home / "part.ptape")
        finally:
            daemon.stop()
    assert "process " not in daemon.log()
    return Recorded(home / "all.ptape", samples,
                    {name: (int(start), int(end)) for name, start, end in lives}, seen, window)


def test_time_is_split_as_the_program_splits_it(recorded):
    require_callers(recorded.samples, "shares", *(f"shares {name} burn" for name in SHARES))
    rows = by("symbol", report(recorded.file, "--event", "cpu-clock", "--comm", "shares", "--top",
                               0, "--sort", "dso,symbol")["rows"])
    whole = sum(rows[OWN + name]["total"] for name in SHARES)
    assert {name: rows[OWN + name]["total"] / whole for name in SHARES} == \
        pytest.approx(SHARES, abs=0.08)
    assert rows[OWN + "burn"]["dso"] == "[java]"


def test_inlined_methods_have_their_lines(recorded):
    samples = of_act(recorded.samples, "shares")
    assert any(frame.get("inlined") for sample in samples for frame in sample["stack"]
               if frame.get("runtime") == "java")
    for sample in samples:
        own = [call for call in java_calls(sample) if call["symbol"].startswith(OWN)]
        for callee, caller in zip(own, own[1:]):
            assert caller["file"] == "Workload.java"
            assert callee["symbol"].removeprefix(OWN) + "(" in LINES[caller["line"]], sample


def test_an_inlined_loop_of_a_fixed_length_is_named(kernel, home):
    directory, _ = record_command(home, CLOCK.replace("99", "999"), *workload(
        debians_home(), 0.8, "counted", "sleep", flags=["-XX:+UseG1GC"]))
    samples = require_callers(dump(directory), "counted", "counted count")
    assert sum(chain(sample).endswith(" count") for sample in samples) > 0.9 * len(samples)


def test_frames_are_left_while_they_are_made_and_taken_down(recorded):
    require_callers(recorded.samples, "calls", " ".join(["fibonacci"] * 18))


def test_stacks_lead_through_c_and_back(recorded):
    native = "jni throughC Java_example_Workload_throughC"
    found = Counter(chain(sample).rpartition(" ")[2] for sample in require_callers(
        recorded.samples, "jni", f"{native} c_burn", f"{native} calledBack burn"))
    assert found["c_burn"] and found["burn"]


def test_stacks_lead_through_the_jvms_stubs(recorded):
    samples = of_act(recorded.samples, "stubs")
    assert sum(map(is_whole, samples)) >= 0.95 * len(samples)
    for sample in filter(is_whole, samples):
        assert chain(sample).startswith("lambda$main$0 perform"), calls(sample)


@pytest.mark.parametrize("inlining", ["inline", "dontinline"])
def test_stacks_lead_out_of_code_that_pushes_a_register(kernel, home, inlining):
    """Where it is not inlined, the method takes its frame down just after the pop."""
    flags = ("-XX:CompileCommand=quiet", f"-XX:CompileCommand={inlining},*::compare")
    directory, _ = record_command(home, CLOCK.replace("99", "999"),
                                  *workload(debians_home(), 0.6, "compare", "sleep", flags=flags))
    require_callers(dump(directory), "compare", "compare")


@pytest.mark.server
def test_stacks_are_kept_while_a_large_program_warms_up(kernel, home):
    flags = (f"-Dto={home}", f"-Dsource={SOURCE}/tests/programs/Workload.java")
    directory, _ = record_command(home, CLOCK.replace("99", "499"),
                                  *workload(debians_home(), 4, "javac", "javac", flags=flags))
    samples = of_act(dump(directory), "javac")
    assert sum("perform javac" in chain(sample) for sample in samples) > 0.9 * len(samples)
    for sample in samples:
        assert sample.get("stack_truncated") or sample["stack"][0].get("dso") != "//anon" \
            or java_calls(sample), sample


def test_no_frame_is_skipped_while_an_exception_passes(kernel, home):
    """It goes from interpreted frames, which have a frame pointer, to a compiled one."""
    flags = ("-XX:CompileCommand=quiet", "-XX:CompileCommand=compileonly,*::catcher", "-XX:-Inline")
    directory, _ = record_command(home, CLOCK.replace("99", "1999"),
                                  *workload(debians_home(), 0.4, "throws", "sleep", flags=flags))
    passing = [chain(sample) for sample in filter(is_whole, of_act(dump(directory), "throws"))
               if any("exception_handler" in call.get("symbol", "") for call in calls(sample))]
    assert passing and all("perform catcher" in each for each in passing), Counter(passing)


def test_code_whose_addresses_are_used_again_is_never_named_wrongly(recorded):
    named = Counter()
    for sample in recorded.samples:
        for call in calls(sample):
            name, _, method = call.get("symbol", "").rpartition(".")
            if method == "applyAsLong" and name.startswith("example"):
                start, end = recorded.lives[name]
                assert start <= sample["time"] <= end, sample
                named[name] += 1
    assert len(recorded.lives) > 1 and named


def test_an_inlined_method_that_does_not_run_gets_no_samples(recorded):
    assert any("retired" in chain(sample) for sample in of_act(recorded.samples, "trained"))
    assert not any("retired" in chain(sample) for sample in of_act(recorded.samples, "untaken"))


@pytest.mark.server
def test_a_jvm_that_describes_every_instruction_is_believed(kernel, home):
    """Before Java 21 it loses track of much that it inlined."""
    flags = ("-XX:+UnlockDiagnosticVMOptions", "-XX:+DebugNonSafepoints", "-XX:LoopUnrollLimit=0")
    directory, _ = record_command(home, CLOCK.replace("99", "999"),
                                  *workload(jdk(25), 0.6, "untaken", "sleep", flags=flags))
    leaves = (each["stack"][0] for each in of_act(dump(directory), "untaken"))
    inlined = Counter(leaf["inlined"][0]["symbol"] if "inlined" in leaf else None
                      for leaf in leaves)
    assert inlined[OWN + "mix"] > inlined.total() / 5, inlined


def test_a_waiting_thread_has_the_stack_that_jstack_gives(recorded):
    def plain(name):
        return re.sub(r"\$\$Lambda[^.]*", "$$Lambda", name)

    # It was still waiting at that fetch, as it was when jstack looked.
    waits = [wait for wait in dump(recorded.file.with_name("first.ptape"), "--waits",
                                   "--comm", "nested")
             if any(call["symbol"].endswith(".readBytes") for call in java_calls(wait))]
    ours = [(plain(call["symbol"]), call.get("line")) for call in java_calls(waits[-1])]
    assert len(ours) > 12 and ours == [(plain(name), line) for name, line in recorded.jstack]


def test_explain_names_the_method_that_held_a_monitor(recorded):
    findings = perftape_json("explain", recorded.file, "--top", 0)["findings"]
    finding, = [finding for finding in findings
                if finding["victim"]["comm"] == "victim" and finding["cause"] == "blocked"]
    assert finding["culprit"]["comm"] == "monitor"
    assert OWN + "wantMonitor" in finding["summary"]
    assert f"holding a monitor that it took in {OWN}holdMonitor" in finding["summary"]
    assert finding["chain"][-1]["monitor_taken_in"] == OWN + "holdMonitor"


@pytest.mark.parametrize("flags", [("-Xint",), ("-Xcomp", "-XX:CompileOnly=example/Workload")])
def test_a_monitor_is_known_in_interpreted_and_in_compiled_frames(kernel, home, flags):
    directory, _ = record_command(home, shipped_config("command"),
                                  *workload(debians_home(), 0.8, "monitor", "sleep", flags=flags))
    takers = {link.get("monitor_taken_in") for finding in
              perftape_json("explain", directory, "--top", 0)["findings"]
              if finding["victim"]["comm"] == "victim" for link in finding.get("chain", [])}
    assert takers == {OWN + "holdMonitor"}


def test_every_reader_shows_the_methods(recorded):
    cpu = (recorded.file, "--event", "cpu-clock")
    folded = perftape("export", "--format", "folded", *cpu).stdout
    assert f"{OWN}shares;{OWN}sixty;{OWN}burn" in folded
    selected = dump(*cpu, "--where", f"symbol={OWN}fibonacci")
    assert {sample["comm"] for sample in selected} == {"calls"}
    assert report(*cpu, "--comm", "shares", "--sort", "runtime")["rows"][0]["runtime"] == "java"


def test_a_trimmed_copy_keeps_them(recorded):
    kept = dump(recorded.file.with_name("part.ptape"), "--event", "cpu-clock")
    assert kept and kept == dump(recorded.file, "--event", "cpu-clock", *recorded.window)


def test_a_short_jvm_in_a_container_is_read_before_it_ends(kernel, home):
    """The JVM is nowhere on the host, and the first flush would come after it has gone."""
    java, inside = debians_home(), home / "inside"
    inside.mkdir()
    command = shlex.join(workload(inside, 0.6, "shares", "sleep", "sleep", flags=["-Xint"]))
    directory, _ = record_command(home, CLOCK + "flush-every = 1min\n", "unshare", "--pid",
                                  "--fork", "--mount-proc", "sh", "-c",
                                  f"mount --bind {java} {inside} && exec {command}")
    require_callers(dump(directory), "shares", *(f"shares {name} burn" for name in SHARES),
                    fewest=3)


def test_the_key_leaves_the_jvm_unread(kernel, home):
    require("strace")
    (home / "conf").write_text(CLOCK + "runtimes = off\n")
    subprocess.run(["strace", "-f", "--seccomp-bpf", "-e", "trace=openat", "-o", home / "opened",
                    PERFTAPED, "-c", home / "conf", "-d", home / "data", "--",
                    *workload(debians_home(), 0.3, "shares")], check=True,
                   env={**os.environ, "ASAN_OPTIONS": "detect_leaks=0"})
    samples = dump(home / "data")
    assert samples and not any(map(java_calls, samples))
    assert not re.search(r'"/proc/\d+/mem"', (home / "opened").read_text())


def test_a_jvm_that_is_not_hotspot_gets_one_line(kernel, home):
    library = shutil.copy(native_library(), home / "libjvm.so")
    directory, done = record_command(home, CLOCK.replace("99", "999"), "env",
                                     f"LD_PRELOAD={library}", program("shares"), 5)
    for text in (done.stderr, perftape("report", directory).stdout):
        assert text.count("This JVM is not HotSpot") == 1
    assert "not HotSpot" in perftape_json("report", directory)["remarks"][0]["text"]


@pytest.mark.server
def test_java_8_gets_native_frames_and_one_line(kernel, home):
    java = conda_prefix("openjdk=8")
    directory, done = record_command(home, CLOCK, *workload(java, 1, "shares", "sleep"))
    for text in (done.stderr, perftape("report", directory).stdout):
        assert text.count("Java 8 and older are not supported") == 1
    samples = dump(directory)
    assert not any(map(java_calls, samples))
    assert any("libjvm.so" in call.get("dso", "") for each in samples for call in calls(each))
