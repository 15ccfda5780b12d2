"""Intel PT from capture to calls. The truth is a program that was single-stepped with ptrace."""
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.calls import OPTIMIZED, fib_shape, flow, shape
from support.client import info, perftape, perftape_json
from support.daemon import perftaped, record_command
from support.paths import SHARED
from support.programs import program

pytestmark = pytest.mark.skipif(os.uname().machine != "x86_64", reason="libipt is for x86 only")

DEVICES = Path("/sys/bus/event_source/devices")
PMU_FILES = {"type": "4242", "caps/mtc": "1", "caps/mtc_periods": "249", "tsc_art_ratio": "100:2",
             "max_nonturbo_ratio": "12", "format/noretcomp": "config:11"}
REAL_TRACE = SHARED / "perf-data/quipper/perf.data.intel_pt-4.14"


@pytest.fixture
def simulated(kernel, home):
    """Options for a daemon that sees tests/programs/pt_pmu.c as its hardware."""
    for name, text in PMU_FILES.items():
        (home / "devices/intel_pt" / name).parent.mkdir(parents=True, exist_ok=True)
        (home / "devices/intel_pt" / name).write_text(text + "\n")
    (home / "rings").mkdir()
    return {"prefix": ["unshare", "--mount", "sh", "-ec", f'mount --bind "$0" {DEVICES}; exec "$@"',
                       home / "devices", "env", f"PT_RINGS={home}/rings",
                       f"LD_PRELOAD={program('pt_pmu', ('-shared', '-fPIC'))}"]}


@pytest.fixture
def player(home):
    return Path(shutil.copy(program("pt_player", (*OPTIMIZED, "-lipt")), home))


def play(simulated, player, *words, aux_size="64K"):
    """The recording and the steps. The program is then deleted: the recording must suffice."""
    config = f"[recorder pt]\nevent = intel_pt//u\nscope = command\naux-size = {aux_size}\n"
    data, done = record_command(player.parent, config, player, *words, **simulated)
    player.unlink()
    return data, [tuple(line.split()) for line in done.stdout.splitlines()]


def as_steps(decoded):
    """Each instruction, and whether a real call or a return was made of it."""
    steps = []
    for step in decoded:
        if step["event"] == "instruction":
            steps.append((step["ip"], None))
        elif steps and step["event"] in ("call", "return") and "tail" not in step:
            steps[-1] = (steps[-1][0], steps[-1][1] or step["event"])
    return steps


def expected(truth):
    return [(ip, kind if kind in ("call", "return") else None) for ip, kind in truth]


def fib_calls(steps):
    calls = [step for step in shape(steps) if step[1] == "fib" and step[0] != "instruction"]
    return [(event, name, depth - calls[0][2]) for event, name, depth in calls]


@pytest.mark.parametrize("words", [(), ("compress",), ("compress", "migrate", "threads")], ids=str)
def test_decoding_equals_the_steps(simulated, player, words):
    data, truth = play(simulated, player, *words)
    detailed, plain, branched = flow(data, "--instructions"), flow(data), flow(data, "--branches")
    assert len(truth) > 3000 and len(detailed) == (2 if "threads" in words else 1)
    for tid, steps in detailed.items():
        assert as_steps(steps) == expected(truth)
        assert plain[tid] == [step for step in steps if step["event"] != "instruction"]
        assert fib_calls(steps) == fib_shape(10)
        calls = shape(plain[tid])
        assert calls[0] == ("call", "workload", 0) and calls[-1] == ("return", "workload", 0)
        assert calls[calls.index(("call", "jumper", 1)) + 1] == ("call", "fib", 2)
        assert "compare" in {name for _, name, _ in calls}
        assert not any(step["event"] in ("gap", "missing-return") or "missing_call" in step
                       for step in steps)
        jumps = [step for step in branched[tid] if step["event"] == "branch" or "tail" in step]
        taken = [ip for ip, kind in truth if kind in ("jump", "syscall")]
        assert [step.get("ip", ip) for step, ip in zip(jumps, taken, strict=True)] == taken
        if "migrate" in words and len(os.sched_getaffinity(0)) > 1:
            assert len({step["cpu"] for step in steps}) == 2

    perftape("export", "--format", "trace-json", "-o", data.parent / "trace.json", data)
    events = json.loads((data.parent / "trace.json").read_text())["traceEvents"]
    assert sum(event.get("name") == "fib" for event in events) == 177 * len(detailed)


@pytest.mark.parametrize("words", [(), ("compress",)], ids=str)
def test_decoding_resumes_after_an_overflow(simulated, player, words):
    data, truth = play(simulated, player, "overflow", *words)
    steps, = flow(data, "--instructions").values()
    gap, = (step for step in steps if step["event"] == "gap")
    lost = [index for index, (_, kind) in enumerate(truth) if kind == "lost"]
    assert gap["cause"] == "trace-overflow"
    assert as_steps(steps[:steps.index(gap)]) == expected(truth[:lost[0]])
    assert as_steps(steps[steps.index(gap):]) == expected(truth[lost[-1] + 1:])
    assert shape(steps)[-1] == ("return", "workload", 0) and steps[-1]["missing_call"]


def test_missing_code_is_a_gap_until_the_next_sync_point(simulated, player):
    data, truth = play(simulated, player, "compress", "foreign")
    steps, = flow(data, "--instructions").values()
    gap, = (step for step in steps if step["event"] == "gap")
    before, after = as_steps(steps[:steps.index(gap)]), as_steps(steps[steps.index(gap):])
    assert (gap["cause"], gap["ip"]) == ("code-missing", truth[len(before)][0])
    assert before == expected(truth[:len(before)]) and after == expected(truth[-len(after):])
    packets = perftape("calls", "--packets", data).stdout
    resumed_at = re.findall(r"PSB\n(?:.*\n){2}.* FUP (0x\w+)", packets)[0]
    assert after[0][0] == resumed_at and len(after) > len(truth) / 2


def test_a_ring_that_wrapped_gives_the_newest_trace(simulated, player):
    data, truth = play(simulated, player, "compress", "repeat", aux_size="4K")
    steps, = flow(data, "--instructions").values()
    decoded = as_steps(steps)
    assert len(truth) < len(decoded) < 40 * len(truth)
    assert decoded == expected(truth * 40)[-len(decoded):]
    assert "trace-lost" in [gap["cause"] for gap in info(data)["gaps"]]


def test_each_trigger_stores_what_is_new(simulated, player, start_daemon, home):
    with subprocess.Popen([player, "wait"], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          env={"PT_RINGS": home / "rings"}, text=True, bufsize=1) as playing:
        daemon = start_daemon("[recorder pt]\nevent = intel_pt//u\nmode = flight\n"
                              f"scope = pid:{playing.pid}\n", **simulated)
        for plays in (1, 2):
            print(file=playing.stdin)
            while playing.stdout.readline() not in ("played\n", ""):
                pass
            daemon.client("trigger", "slow", "--before", "10min", "--after", 0, "-o",
                          home / f"{plays}.ptape")
            rows = perftape_json("calls", "--summary", "--function", "fib", "--pid", playing.pid,
                                 home / f"{plays}.ptape")["functions"]
            assert [(row["function"], row["count"]) for row in rows] == [("fib", 177 * plays)]
        playing.communicate()


def test_tracing_the_kernel_is_refused(simulated, home):
    done = perftaped("-e", "intel_pt//", "-d", home / "data", "--", "true", status=None,
                     **simulated)
    assert done.returncode != 0 and "write intel_pt//u" in done.stderr


def perfs_packets(text):
    """(cpu, position, name, value) from `perf script -D`, for the values that we print."""
    for line in text.splitlines():
        if start := re.search(r"PERF_RECORD_AUXTRACE size.* offset: (\w+) .* cpu: (\d+)", line):
            position, cpu = int(start[1], 0), int(start[2])
        elif packet := re.match(r"\.  (\w{8}):  (?:\w\w )+ *([A-Z][\w.]+)(?: CTC)? ?(\w*)", line):
            offset, name, value = packet.groups()
            if name == "PIP":  # perf leaves out the low bits of CR3, which are zero
                value = hex(int(value, 16) << 5)
            if name != "PAD":
                value = "0x0" if value == "no" else value  # "no ip"
                value = None if name.startswith(("MODE", "PSB")) else value
                yield cpu, position + int(offset, 16), name, value


@pytest.mark.skipif(not REAL_TRACE.exists(), reason="the public perf.data files are absent")
def test_a_real_trace_imports_and_its_packets_agree_with_perf(tmp_path):
    perftape("import", REAL_TRACE, "-o", tmp_path / "real.ptape")
    theirs = subprocess.run(["perf", "script", "-D", "-i", REAL_TRACE], capture_output=True,
                            text=True, errors="replace").stdout
    lines = perftape("calls", "--packets", "--json", tmp_path / "real.ptape").stdout.splitlines()
    ours = [(packet["cpu"], packet["position"], packet["packet"], packet.get("value"))
            for packet in map(json.loads, lines)]
    assert len(ours) > 80000 and sorted(ours) == sorted(perfs_packets(theirs))

    # It comes without its binaries.
    steps = flow(tmp_path / "real.ptape")[3174]
    assert {(step["event"], step["cause"]) for step in steps} == {("gap", "code-missing")}


@pytest.mark.skipif(not (DEVICES / "intel_pt").exists(), reason="this machine has no Intel PT")
def test_capture_on_hardware(kernel, home):
    done = perftaped("-e", "intel_pt//u", "-d", home / "data", "--",
                     program("call_flows", OPTIMIZED), "family")
    threads = flow(home / "data", "--function", "fib")
    for line in done.stdout.splitlines():
        steps = [step for step in threads[int(line.split()[0])] if step["event"] != "gap"]
        assert shape(steps) == fib_shape(10)
