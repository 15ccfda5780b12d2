"""Calls and returns from real uprobes."""
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support.calls import OPTIMIZED, fib_shape, flow, shape
from support.client import dump, info, perftape, perftape_json
from support.daemon import perftaped, wait_for
from support.programs import program

pytestmark = pytest.mark.usefixtures("kernel")


@pytest.fixture
def binary(home):
    """A copy, since a probe is planted in every process that runs the file."""
    return Path(shutil.copy(program("call_flows", OPTIMIZED), home))


def record(binary, glob, *arguments, probed=None, **options):
    data = binary.parent / "data"
    done = perftaped("-d", data, "--calls", f"{probed or binary}:{glob}", "--", binary, *arguments,
                     **options)
    return data, done


def only_thread(*arguments):
    steps, = flow(*arguments).values()
    return steps


def serving(binary):
    return subprocess.Popen([binary, "serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                            text=True, bufsize=1)


def ask(server, n):
    print(n, file=server.stdin)
    return int(server.stdout.readline())


@pytest.mark.parametrize("kind", ["pie", "no-pie", "library"])
def test_fib_is_exact_in_each_thread_and_in_a_child(home, kind):
    flags = {"pie": ("-pie", "-fPIE"), "no-pie": ("-no-pie",), "library": ("-shared", "-fPIC")}
    binary = probed = Path(shutil.copy(program("call_flows", OPTIMIZED + flags[kind]), home))
    if kind == "library":
        binary = home / "main"
        subprocess.run(["gcc", probed, "-o", binary], check=True)
    data, done = record(binary, "fib", "family", probed=probed)
    answers = dict(map(int, line.split()) for line in done.stdout.splitlines())
    assert list(answers.values()) == [55] * 5
    threads = flow(data)
    assert set(threads) == set(answers)
    assert len({steps[0]["pid"] for steps in threads.values()}) == 2
    assert len(fib_shape(10)) == 2 * 177
    for steps in threads.values():
        assert shape(steps) == fib_shape(10)
        assert all(step["exact"] for step in steps)
    counts = {event["name"]: event["samples"] for event in info(data)["events"]}
    assert counts["call"] == counts["return"] == 5 * 177

    row, = perftape_json("calls", "--summary", data)["functions"]
    outermost = [steps[-1]["duration"] for steps in threads.values()]
    assert (row["count"], row["incomplete"]) == (5 * 177, 0)
    assert row["total"] == row["self"] == sum(outermost)
    durations = sorted(step["duration"] for steps in threads.values() for step in steps
                       if step["event"] == "return")
    assert row["max"] == durations[-1]
    assert row["p50"] == pytest.approx(durations[442], rel=0.01)
    assert row["p99"] == pytest.approx(durations[876], rel=0.01)


def test_returns_past_the_kernels_depth_are_shown_as_missing(binary):
    data, _ = record(binary, "descend", "deep")
    assert shape(only_thread(data)) == (
        [("call", "descend", depth) for depth in range(70)]
        + [("missing-return", "descend", depth) for depth in range(69, 63, -1)]
        + [("return", "descend", depth) for depth in range(63, -1, -1)])
    assert perftape("calls", data).stdout.count("return descend  (missing)") == 6
    row, = perftape_json("calls", "--summary", data)["functions"]
    assert (row["count"], row["incomplete"]) == (70, 6)


def test_longjmp_leaves_a_missing_return(binary):
    data, _ = record(binary, "flow_[ct][ah]*", "longjmp")
    assert shape(only_thread(data)) == [
        ("call", "flow_catcher", 0), ("call", "flow_thrower", 1),
        ("missing-return", "flow_thrower", 1), ("return", "flow_catcher", 0)]


def test_durations_filters_and_slices(binary):
    data, done = record(binary, "flow_*", "timed")
    inside, outside = ([*map(int, line.split())] for line in done.stdout.splitlines())
    steps = only_thread(data)
    calls = [(step["function"], step["depth"], "tail" in step) for step in steps
             if step["event"] == "call"]
    assert calls == [("flow_timed", 0, False), ("flow_leaf", 1, False), ("flow_nap", 1, False),
                     ("flow_head", 1, False), ("flow_middle", 2, True), ("flow_leaf", 3, True)]
    call, back = (step for step in steps if step["function"] == "flow_nap")
    assert outside[0] <= call["time"] <= inside[0] and inside[1] <= back["time"] <= outside[1]
    assert back["duration"] == back["time"] - call["time"]

    def called(*options):
        return [(name, depth) for event, name, depth in shape(only_thread(data, *options))
                if event == "call"]

    assert called("--depth", 1) == [("flow_timed", 0)]
    assert called("--min-duration", f"{back['duration']}ns") == [("flow_timed", 0), ("flow_nap", 1)]
    assert called("--function", "*middle") == [("flow_middle", 0), ("flow_leaf", 1)]

    rows = {row["function"]: row for row in perftape_json("calls", "--summary", data)["functions"]}
    assert sum(row["self"] for row in rows.values()) == rows["flow_timed"]["total"]
    assert rows["flow_nap"]["self"] == back["duration"]

    lines = [line for line in perftape("calls", data).stdout.splitlines() if "flow_nap" in line]
    assert lines[0].index("call") == lines[1].index("return") and "s  " in lines[1]

    # A window that opens during the nap.
    during = perftape_json("calls", "--summary", "--since", back["wall"], data)["functions"]
    assert {row["function"] for row in during if row["incomplete"]} == {"flow_nap", "flow_timed"}
    late = only_thread(data, "--since", back["wall"])
    assert shape(late) == shape(steps[steps.index(back):])
    assert late[0]["missing_call"] and late[-1]["missing_call"] and "duration" not in late[0]

    perftape("export", "--format", "trace-json", "-o", data.parent / "trace.json", data)
    events = json.loads((data.parent / "trace.json").read_text())["traceEvents"]
    slices = {event["name"]: event for event in events if event.get("cat") == "call"}
    outer, inner = slices["flow_timed"], slices["flow_nap"]
    assert inner["dur"] == pytest.approx(back["duration"] / 1000) and inner["tid"] == call["tid"]
    assert outer["ts"] < inner["ts"] and inner["ts"] + inner["dur"] < outer["ts"] + outer["dur"]


def test_untimed_calls_keep_their_nesting(binary):
    data, _ = record(binary, "fib/time=0/", "family")
    threads = flow(data)
    assert [shape(steps) for steps in threads.values()] == [fib_shape(10)] * 5
    assert not any(step["exact"] for steps in threads.values() for step in steps)
    assert {sample["fields"]["function"] for sample in dump(data, "--event", "call")} == {"fib"}


@pytest.mark.parametrize("meanwhile", ["nothing", "rotation", "migration"])
def test_lost_records_are_shown_and_the_flow_goes_on(start_daemon, binary, meanwhile):
    cpus = sorted(os.sched_getaffinity(0))
    with serving(binary) as server, serving(binary) as outsider:
        os.sched_setaffinity(server.pid, cpus[:1])
        assert ask(server, 1) == 1
        daemon = start_daemon(f"[recorder calls]\ncalls = {binary}:fib\nring-size = 64K\n"
                              "flush-every = 50ms\n"
                              f"scope = pid:{server.pid}\n")
        daemon.process.send_signal(signal.SIGSTOP)
        wait_for(lambda: all((task / "stat").read_text().split()[2] == "T"
                             for task in Path(f"/proc/{daemon.process.pid}/task").iterdir()),
                 "the daemon to stop")
        assert ask(server, 18) == 2584
        daemon.process.send_signal(signal.SIGCONT)
        wait_for(lambda: daemon.json("status")["recorders"][0]["lost"], "the loss to be counted")
        if meanwhile == "rotation":
            daemon.client("rotate")
        if meanwhile == "migration":
            os.sched_setaffinity(server.pid, cpus[-1:])
        assert ask(server, 5) == ask(outsider, 5) == 5
        daemon.stop()
    steps = only_thread(daemon.directory)
    assert shape(steps)[:100] == fib_shape(18)[:100]
    assert "gap" in [step["event"] for step in steps]
    last = steps[-len(fib_shape(5)):]
    assert shape(last) == fib_shape(5) and not any("spans_gap" in step for step in last)
    assert "ring-full" in perftape("calls", daemon.directory).stdout


def test_nothing_is_left_behind_by_kill(start_daemon, binary):
    def first_byte():
        symbols = subprocess.check_output(["nm", binary], text=True)
        offset = int(symbols.split(" T fib\n")[0][-16:], 16)
        start = int(Path(f"/proc/{server.pid}/maps").read_text().split("-")[0], 16)
        with open(f"/proc/{server.pid}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), 1, start + offset)

    with serving(binary) as server:
        assert ask(server, 1) == 1
        original = first_byte()
        daemon = start_daemon(f"[recorder calls]\ncalls = {binary}:fib\n")
        assert first_byte() != original
        daemon.kill()
        wait_for(lambda: first_byte() == original, "the probe to go")
        assert str(binary) not in Path("/sys/kernel/tracing/uprobe_events").read_text()
        assert ask(server, 10) == 55


@pytest.mark.parametrize("glob, cause", [
    ("nothing_*", "no function matches"), ("_start", "a return probe would break it"),
    ("", "write BINARY:GLOB"), ("fib/period=5/", "take only time"), ("fib/time=x/", "time")])
def test_bad_requests_are_refused_before_the_command_runs(binary, glob, cause):
    _, done = record(binary, glob, "family", status=None)
    assert done.returncode != 0 and cause in done.stderr and not done.stdout


def functions(count):
    return "".join(f"int f{i}(void) {{ return {i}; }}\n" for i in range(count)) + "int main() {}\n"


def test_too_many_functions_are_refused(home):
    (home / "many.c").write_text(functions(129))
    subprocess.run(["gcc", home / "many.c", "-o", home / "many"], check=True)
    _, done = record(home / "many", "f[0-9]*", status=None)
    assert done.returncode != 0 and "more than 128 functions" in done.stderr


@pytest.mark.server
def test_go_is_refused_by_name(home):
    (home / "main.go").write_text("package main\nfunc main() {}\n")
    subprocess.run(["go", "build", "-o", "server", "main.go"], cwd=home, check=True,
                   env={**os.environ, "GOCACHE": str(home / "cache"), "HOME": str(home)})
    for glob in ("main.main", "*"):
        _, done = record(home / "server", glob, status=None)
        assert done.returncode != 0 and "is a Go program" in done.stderr


def test_cxx_names_and_what_probes_do_to_exceptions(home):
    (home / "throw.cc").write_text("""
        namespace shop { void fail(int n) { if (n > 1) throw n; } }
        int main(int n, char **) { try { shop::fail(n); } catch (int) {} }""")
    subprocess.run(["g++", home / "throw.cc", "-o", home / "throw"], check=True)
    data, done = record(home / "throw", "*4shop4fail*")
    assert "uses exceptions" in done.stderr
    assert shape(only_thread(data)) == [("call", "shop::fail", 0), ("return", "shop::fail", 0)]
    _, done = record(home / "throw", "*4shop4fail*", "now", status=None, cwd=home)
    assert done.returncode != 0 and "terminate called" in done.stderr


def test_a_recording_without_calls_says_how_to_make_one(home):
    perftaped("-d", home / "data", "--", "true")
    assert "--calls BINARY:GLOB" in perftape("calls", home / "data", status=1).stderr
    assert "intel_pt" in perftape("calls", "--instructions", home / "data", status=1).stderr
    perftape("calls", "--summary", "--instructions", home / "data", status=2)


def test_many_probes_are_all_closed_after_a_stop(start_daemon, home):
    (home / "many.c").write_text(functions(1 + 32 // os.cpu_count()))
    subprocess.run(["gcc", home / "many.c", "-o", home / "many"], check=True)
    daemon = start_daemon(f"[recorder calls]\ncalls = {home}/many:f[0-9]*\n")
    daemon.client("stop", "calls")

    def events():
        listing = subprocess.run(["ls", "-l", f"/proc/{daemon.process.pid}/fd"],
                                 capture_output=True)
        return listing.stdout.count(b"perf_event")

    wait_for(lambda: events() == 0, "the probes to be closed")
