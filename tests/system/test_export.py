"""`perftape export`, judged by the tools that read each format."""
import json
import re
import shutil
import subprocess
from collections import Counter
from decimal import Decimal

import pytest

from support.client import dump, perftape, perftape_json
from support.daemon import record_command
from support.paths import PERFTAPE
from support.perf import as_samples, perf, perf_record, script, script_samples
from support.perf_data import PerfData
from support.programs import program
from support.scheduler import CONFIG, json_lines, only, record_relay, unseen_slices

STACKS = """[recorder stacks]
scope = command
reference = cpu-clock/period=250000,call-graph=fp/
event = page-faults/period=1,addr=1/
event = sched:sched_process_exec
event = raw_syscalls:sys_enter/filter="id != 228"/
"""
ODD_NAME = b'a;"\xff\n\\z'


@pytest.fixture
def stacks(kernel, home):
    return record_command(home, STACKS, "sh", "-c", f"{program('relay')} 8 0; date")[0]


def export(recording, form, tmp_path, *arguments):
    perftape("export", "--format", form, "-o", tmp_path / form, *arguments, recording)
    return tmp_path / form


def report_totals(recording, event):
    """Samples by the function that they hit."""
    rows = perftape_json("report", "--event", event, recording)["events"][0]["rows"]
    totals = Counter()
    for row in rows:
        totals[row.get("symbol")] += row["samples"]
    return totals


def odd_recording(tmp_path, name="odd"):
    data = PerfData(host=name)
    clock = data.add_event()
    data.comm(1, 7, ODD_NAME)
    data.mmap(2, 7, 0x1000, 0x1000, b"/lib/" + ODD_NAME)
    data.sample(clock, 10 + len(name), 7)
    (tmp_path / name).write_bytes(data.as_file())
    perftape("import", tmp_path / name, "-o", tmp_path / f"{name}.ptape")
    return tmp_path / f"{name}.ptape"


def test_perf_script_shows_the_same_samples(stacks, tmp_path):
    exported, lines = export(stacks, "perf", tmp_path), dump(stacks)
    assert not all(line["exact"] for line in lines)
    assert script_samples(exported) == as_samples(lines)
    assert script(exported, "cpu,period,event") == [
        f"[{line['cpu']:03}] {line['period']} {line['event']}:" for line in lines
    ]

    calls = [line["fields"] for line in lines if line["event"] == "raw_syscalls:sys_enter"]
    shown = script(exported, "trace:event,trace", "-F", "sw:event")
    assert [text for text in shown if "sys_enter" in text] == \
        [f"raw_syscalls:sys_enter: NR {call['id']} ({', '.join(f'{a:x}' for a in call['args'])})"
         for call in calls]
    assert [text.split()[1] for text in shown if "process_exec" in text] == \
        [f"filename={line['fields']['filename']}" for line in lines if "exec" in line["event"]]


def test_perf_names_the_same_code(stacks, tmp_path):
    exported = export(stacks, "perf", tmp_path, "--event", "cpu-clock")
    lines = dump("--event", "cpu-clock", stacks)
    frames = [frame for line in lines for frame in line["stack"]]
    shown = [text.split() for text in script(exported, "ip,sym,dso") if text]
    # perf keeps the mappings from before an exec, so it alone names the old program's last frames.
    in_exec = [any("execve" in frame.get("symbol", "") for frame in line["stack"])
               for line in lines for _ in line["stack"]]
    for words, frame, is_in_exec in zip(shown, frames, in_exec, strict=True):
        # perf's kernel ends before the BPF programs that were loaded before the recording.
        is_unnamed_in_kernel = frame.get("dso") == "[kernel.kallsyms]" and "symbol" not in frame
        if ("dso" in frame or not is_in_exec) and not is_unnamed_in_kernel:
            assert words[-1] == f"({frame.get('dso', '[unknown]')})", frame
    for name in ("burn", "run_stage", "do_syscall_64"):
        assert sum(words[1] == name
                   for words in shown) == sum(f.get("symbol") == name for f in frames)
    table = perf("report", "-i", exported, "--stdio", "--no-children", "-g", "none", "-F",
                 "sample,sym").stdout
    assert int(re.search(r"(\d+)\s+\[\.\] burn", table)[1]) == report_totals(
        stacks, "cpu-clock")["burn"] > 50


def test_perf_sched_latency_agrees(kernel, home, tmp_path):
    recording, truth = record_relay(home, re.sub(r"# (event =)", r"\1", CONFIG), rounds=10)
    done = perftape("export", "--format", "perf", "-o", tmp_path / "perf", recording)
    assert "perf sched" not in done.stderr
    table = perf("sched", "latency", "-p", "-i", tmp_path / "perf").stdout
    for name, task in only(perftape_json("sched", recording)["tasks"], truth).items():
        run, switches, worst = re.search(
            rf"{name}:{task['tid']}\s*\|\s*(\S+) ms \|\s*(\d+) \|.*?max:\s*(\S+) ms",
            table).groups()
        missing = unseen_slices(recording)[task["tid"]]
        assert float(run) * 1e6 == pytest.approx(truth[name]["run"], rel=0.1)
        assert abs(int(switches) - task["wait"]["count"]) <= 2 + 2 * missing
        # perf's wait begins at sched_wakeup, which follows sched_waking.
        assert float(worst) * 1e6 <= task["wait"]["worst"] + 1000 or missing
    done = perftape("export", "--format", "perf", "-o", tmp_path / "perf", "--event",
                    "sched:sched_switch", recording)
    assert "sched_stat_runtime" in done.stderr


def without_replaced_frames(lines):
    """In mid-exec, user frames are of a program that is gone, and perf alone still names them."""
    is_loading = False
    for line in lines:
        is_loading = bool(line) and (is_loading or " load_elf_binary " in line)
        if not is_loading or "[kernel.kallsyms]" in line:
            yield line


def test_import_and_export_give_perf_its_own_output_back(kernel, tmp_path):
    source = perf_record(
        tmp_path / "perf.data", "-g", "--sample-cpu", "-e",
        "sched:sched_switch,sched:sched_process_exec,"
        "sched:sched_process_fork,syscalls:sys_enter_openat,signal:signal_generate", "--", "sh",
        "-c", "ls / | wc")
    perftape("import", source, "-o", tmp_path / "in.ptape")
    piped = subprocess.run([PERFTAPE, "export", "--format", "perf", tmp_path / "in.ptape"],
                           stdout=subprocess.PIPE, check=True)
    (tmp_path / "out.data").write_bytes(piped.stdout)
    fields = "comm,pid,tid,cpu,time,event,trace,ip,sym,dso"
    ours, theirs = (list(without_replaced_frames(script(path, fields)))
                    for path in (tmp_path / "out.data", source))
    assert ours == theirs != []


def pprof(*arguments):
    if not shutil.which("go"):
        pytest.skip("go is not installed")
    return subprocess.run(["go", "tool", "pprof", *map(str, arguments)], capture_output=True,
                          text=True, check=True).stdout


@pytest.mark.server
def test_pprof_agrees_with_report(stacks, tmp_path):
    exported = export(stacks, "pprof", tmp_path)
    for event in ("cpu-clock", "page-faults"):
        top = pprof("-top", "-nodefraction=0", "-nodecount=100000",
                    f"-sample_index={event}_samples", exported)
        flat = {
            words[5]: int(words[0])
            for line in re.sub(r" \((partial-)?inline\)", "", top).splitlines()
            if len(words := line.split()) == 6 and words[0].isdigit()
        }
        ours = report_totals(stacks, event)
        assert sum(flat.values()) == sum(ours.values())
        assert {name: flat[name] for name in ours if name} == {n: c for n, c in ours.items() if n}
    lines = dump("--event", "cpu-clock", "--comm", "relay-sink", stacks)
    top = pprof("-top", "-unit=ns", "-tagfocus=comm=relay-sink", exported)
    below = sum(line["period"] for line in lines
                if "run_stage" in [f.get("symbol") for f in line["stack"]])
    assert "Type: cpu-clock" in top and re.search(rf" {below}ns +\S+ +run_stage", top)
    assert "\\xff" in pprof("-tags", export(odd_recording(tmp_path), "pprof", tmp_path))


def test_folded_totals_agree_with_report(stacks, tmp_path):
    def folded(*arguments):
        rows = [
            line.rsplit(" ", 1)
            for line in export(stacks, "folded", tmp_path, *arguments).read_text().splitlines()
        ]
        assert len({stack for stack, _ in rows}) == len(rows)
        return [(stack.split(";"), int(count)) for stack, count in rows]

    rows, ours = folded("--event", "cpu-clock"), report_totals(stacks, "cpu-clock")
    leaves = Counter()
    for stack, count in rows:
        leaves[None if stack[-1].startswith("[") else stack[-1]] += count
    assert leaves == ours
    assert any(stack[0] == "relay-sink" and stack[-2:] == ["run_stage", "burn"]
               for stack, _ in rows)
    assert sum(
        count for _, count in folded("--event", "cpu-clock", "--weight", "period")) == 250000 * sum(
            ours.values())
    roots = Counter()
    for stack, count in folded():
        roots[stack[0]] += count
    assert roots == Counter(line["event"] for line in dump(stacks))


def trace_events(path):
    return json.loads(path.read_text(), parse_float=Decimal)["traceEvents"]


def test_trace_slices_agree_with_the_timeline(kernel, home, tmp_path):
    recording, _ = record_relay(home, rounds=5)
    for selection in ((), ("--comm", "relay-middle")):
        events = trace_events(export(recording, "trace-json", tmp_path, *selection))
        tracks = {
            event["tid"]: event["args"]["name"]
            for event in events if event["name"] == "thread_name"
        }
        slices = [(tracks[e["tid"]], e["ts"] * 1000, (e["ts"] + e["dur"]) * 1000, e["name"],
                   e["args"]["tid"]) for e in events if e.get("cat") == "sched"]
        rows = json_lines(perftape("sched", "--timeline", "--json", *selection, recording).stdout)
        assert slices == [(f"CPU {r['cpu']}", r["from"], r["until"], r["comm"], r["tid"])
                          for r in rows] != []
        slices.sort()
        assert all(a[0] != b[0] or a[2] <= b[1] for a, b in zip(slices, slices[1:]))


def test_trace_instants_have_the_estimated_times(stacks, tmp_path):
    instants = [
        e for e in trace_events(export(stacks, "trace-json", tmp_path)) if e.get("cat") == "sample"
    ]
    assert [(e["name"], e["ts"] * 1000, e["tid"], e["args"].get("fields")) for e in instants] == \
        [(line["event"], line["time"], line["tid"], line.get("fields")) for line in dump(stacks)]


def test_odd_names_stay_text(tmp_path):
    recording = odd_recording(tmp_path)
    line, = export(recording, "folded", tmp_path).read_text().splitlines()
    assert line.count(";") == 1 and line.startswith('a\\x3b"\\xff\\x0a') and line.endswith("] 1")
    names = [
        e["args"]["name"] for e in trace_events(export(recording, "trace-json", tmp_path))
        if e["name"] == "thread_name"
    ]
    assert names == [dump(recording)[0]["comm"]]


def test_mistakes_get_one_error_and_replace_nothing(tmp_path):
    one, other, out = odd_recording(tmp_path), odd_recording(tmp_path, "other"), tmp_path / "out"
    out.write_text("kept")
    assert "trace-json" in perftape("export", "--format", "xml", "-o", out, one, status=2).stderr
    assert "--format" in perftape("export", "-o", out, one, status=2).stderr
    assert "is an input" in perftape("export", "--format", "folded", "-o", one, one,
                                     status=2).stderr
    for form in ("perf", "trace-json"):
        assert "one at a time" in perftape("export", "--format", form, "-o", out, one, other,
                                           status=1).stderr
    for form in ("perf", "pprof", "trace-json", "folded"):
        assert "No space" in perftape("export", "--format", form, "-o", "/dev/full", one,
                                      status=1).stderr
    assert out.read_text() == "kept" and not list(tmp_path.glob("*partial*"))
