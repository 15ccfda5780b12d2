"""Each remedy that the client offers works when it is followed."""
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from pytest import approx

from support.blocks import as_host
from support.calls import OPTIMIZED
from support.cgroups import unified_hierarchy
from support.client import dump, info, perftape, perftape_json
from support.counted import stat_totals
from support.daemon import perftaped, record_command, wait_for
from support.paths import PERFTAPE
from support.perf import perf_record
from support.programs import FRAME_POINTERS, bpf_program, program
from support.reports import record_shares, report


def advice(pattern, *arguments, status=0):
    """The part of a command's output that the pattern's group matches."""
    done = perftape(*arguments, status=status)
    found = re.search(pattern, done.stdout + done.stderr)
    assert found, done.stdout + done.stderr
    return found.group(found.lastindex or 0)


@pytest.fixture
def server(kernel, home):
    return record_shares(home, 5, binary=shutil.copy(program("shares"), home / "redis-server"))[0]


@pytest.mark.parametrize("command", [("report",), ("dump",), ("info",), ("flame",),
                                     ("export", "--format", "folded")])
@pytest.mark.parametrize("option, prefix, typed", [
    ("--comm", "", "redis"), ("--comm", "", "redis-sever"), ("--comm", "", "redis-server-of-mine"),
    ("--where", "exe=", "redis")])
def test_a_filter_that_matches_nothing_names_the_nearest(server, command, option, prefix, typed):
    nearest = advice(r"nearest names are: ([^,\n]+)", *command, option, prefix + typed, server)
    assert nearest == "redis-server"
    assert "nearest names" not in perftape(*command, option, prefix + nearest, server).stderr


def test_a_wrong_pid_or_cpu_says_where_the_right_ones_are(server):
    for key in ("pid", "cpu"):
        keys = advice(r"'report --sort (\S+)'", "report", f"--{key}", "99999999", server)
        assert dump(server, f"--{key}", report(server, "--sort", keys)["rows"][0][key])


def test_stat_and_report_agree_on_a_clock(start_daemon):
    daemon = start_daemon("[recorder r]\nreference = cpu-clock/freq=999/\nsymbols = off\n")
    time.sleep(0.5)
    daemon.stop()
    for idle in ((), ("--idle",)):
        counts = stat_totals(daemon.directory, "--event", "cpu-clock", *idle)["counts"]
        assert counts["cpu-clock"] / 1e9 == approx(report(daemon.directory, *idle)["cpu_seconds"])
        shown = advice(r"(\S+) s +cpu-clock", "stat", daemon.directory, *idle)
        assert float(shown) == approx(counts["cpu-clock"] / 1e9, abs=0.001)


def test_a_thread_given_as_a_pid_is_told_apart(kernel, home):
    data = record(home, "call-graph=fp", program("nested"), 100, "thread")
    sample = next(each for each in dump(data) if each["tid"] != each["pid"])
    assert advice(r"use --pid (\d+)", "report", "--pid", sample["tid"], data) == str(sample["pid"])


def test_a_unit_is_named_as_systemd_does(kernel, home):
    if not (root := unified_hierarchy()):
        pytest.skip("samples do not carry cgroups of the unified hierarchy here")
    unit = root / f"{home.name}.slice/web-front.service"
    unit.mkdir(parents=True)
    try:
        data = record(home, "call-graph=fp", "sh", "-c",
                      f"echo 0 >{unit}/cgroup.procs; exec {program('deep')} 1 50")
    finally:
        unit.rmdir()
        unit.parent.rmdir()
    inside = dump(data, "--where", f"unit={unit.name}")
    assert 0 < len(inside) <= len(dump(data))
    for name in ("web-front", unit.name, "web*", "other,web-front", unit.parent.name):
        assert dump(data, "--unit", name) == inside
    assert report(data, "-u", "web-front")["samples"] == len(inside)
    assert advice(r"names are: ([^,\n]+)", "report", "--unit", "web", data) == unit.name


def record(home, terms, *command, keys=""):
    config = f"[recorder r]\nscope = command\nreference = cpu-clock/freq=999,{terms}/\n{keys}\n"
    return record_command(home / str(len(os.listdir(home))), config, *command)[0]


def remedy(flaw, data, *arguments):
    """What `report` advises about a flaw of the stacks."""
    return advice(rf"{flaw}: [\d.]+%(.*)", "report", data, *arguments)


def share(data, part, whole, *arguments):
    event = report(data, *arguments)
    return event[part] / event[whole]


def truncated(data):
    return share(data, "truncated_stacks", "stacks")


def test_stacks_without_frame_pointers(kernel, home):
    bare = program("deep", ("-O1", "-fomit-frame-pointer"))
    data = record(home, "call-graph=fp", bare, 5, 200)
    assert "frame pointers, or record with call-graph=dwarf" in remedy("Truncated stacks", data)
    assert "frame pointers" in perftape("flame", "--json", data).stdout
    assert truncated(record(home, "call-graph=fp", program("deep"), 5, 200)) < 0.1
    assert truncated(record(home, "call-graph=dwarf", bare, 5, 200)) < 0.1


def test_stacks_that_are_too_deep_are_not_blamed_on_frame_pointers(kernel, home):
    limit = int(Path("/proc/sys/kernel/perf_event_max_stack").read_text())
    data = record(home, "call-graph=fp", program("deep"), limit + 10, 200)
    for text in (remedy("Truncated stacks", data), perftape("flame", "--json", data).stdout):
        assert "raise kernel.perf_event_max_stack" in text and "frame pointers" not in text
    data = record(home, "call-graph=fp,max-stack=20", program("deep"), 30, 200)
    assert "the event's max-stack" in remedy("Truncated stacks", data)
    assert truncated(record(home, "call-graph=fp,max-stack=60", program("deep"), 30, 200)) < 0.1


def test_stacks_that_are_larger_than_their_copy(kernel, home):
    data = record(home, "call-graph=dwarf,stack-size=1024", program("deep"), 100, 200)
    assert "Raise stack-size" in remedy("Truncated stacks", data)
    assert truncated(record(home, "call-graph=dwarf,stack-size=16384", program("deep"), 100,
                            200)) < 0.1


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_symbols_is_advised_only_where_it_can_work(kernel, home, build_id):
    full = program("deep", (*FRAME_POINTERS, f"-Wl,--build-id={build_id}"))
    subprocess.run(["strip", "-o", home / "stripped", full], check=True)
    data = record(home, "call-graph=fp", home / "stripped", 30, 100)
    text = remedy("Unnamed frames", data)
    assert "most in stripped" in text and ("--symbols" in text) == (build_id != "none")
    if build_id == "none":
        data = record(home, "call-graph=fp", full, 30, 100)
    assert share(data, "unnamed_frames", "frames", "--symbols", full.parent) < 0.1


IN_KERNEL = ("dd", "if=/dev/urandom", "of=/dev/null", "bs=1M", "count=40")


def test_unnamed_frames_in_the_kernel(kernel, home):
    text = remedy("Unnamed frames", record(home, "call-graph=fp", *IN_KERNEL, keys="symbols = off"))
    assert "symbols = on" in text and "--symbols" not in text
    named = record(home, "call-graph=fp", *IN_KERNEL)
    assert "in the kernel" not in remedy("Unnamed frames", named)


def test_a_daemon_that_may_not_see_the_kernels_addresses(kernel, home):
    config = "[recorder r]\nscope = command\nreference = cpu-clock/freq=999/\n"
    data, done = record_command(home / "a", config, *IN_KERNEL,
                                prefix=("setpriv", "--bounding-set=-syslog"))
    if "in the kernel" not in (text := remedy("Unnamed frames", data)):
        pytest.skip("this kernel shows its addresses to everyone")
    assert "CAP_SYSLOG" in text and "grant CAP_SYSLOG" in done.stderr
    data, done = record_command(home / "b", config, *IN_KERNEL)
    assert "in the kernel" not in remedy("Unnamed frames", data) + done.stderr


def test_unnamed_frames_in_a_bpf_program(kernel, home):
    with bpf_program("trial"):  # which skips the test where none can be loaded
        spin = ("sh", "-c", f"{program('bpf_spin')} mine </dev/null")
    data = record(home, "call-graph=no", *spin, keys="symbols = off")
    assert "symbols = on, and load the BPF program after" in remedy("Unnamed frames", data)
    named = record(home, "call-graph=no", *spin)
    assert report(named, "--sort", "symbol")["rows"][0]["symbol"].endswith("_mine")


def test_unnamed_frames_in_generated_code(kernel, home):
    config = "[recorder r]\nscope = command\nevent = page-faults/period=1/\nreference = cpu-clock\n"
    faults = ("--event", "page-faults")
    data, _ = record_command(home / "a", config, program("puppet"), *["jit"] * 5)
    assert "write /tmp/perf-PID.map" in remedy("Unnamed frames", data, *faults)
    data, done = record_command(home / "b", config, program("puppet"), "map=made", *["jit"] * 5)
    Path(f"/tmp/perf-{done.stdout.split()[0]}.map").unlink()
    assert report(data, *faults, "--sort", "symbol")["rows"][0]["symbol"] == "made"


def test_a_stack_in_text_marks_the_frames_that_it_leaves_out(kernel, home):
    data = record(home, "call-graph=fp", *IN_KERNEL)
    whole = [frame.get("symbol", r"\[\S+\]")
             for frame in report(data, "--sort", "stack")["rows"][0]["stack"]]
    line = advice(r"STACK\n +\S+ +\S+ +\S+ +(.*)", "report", "--sort", "stack", data)
    shown = line.split(" < ")
    assert "..." in shown[:-1]
    pattern = " ".join(".+" if name == "..." else r"\S+" if name[0] == "[" else re.escape(name)
                       for name in shown)
    assert re.fullmatch(pattern, " ".join(whole))


def test_remedies_that_are_options(server, home):
    assert advice("raise --max-memory", "report", server, "--max-memory", "1K", status=1)
    assert report(server, "--max-memory", "64M")
    top = advice(r"--top (\d+) shows all", "report", server, "--top", "1")
    assert "more;" not in perftape("report", server, "--top", top).stdout
    glob = advice(r"such as '(\S+)'", "report", server, "--callers", "larges", status=1)
    assert report(server, "--callers", glob)["callers"]
    event = advice(r"hold: (\S+)", "report", server, "--event", "cycles", status=1)
    recorder = advice(r"hold: (\S+)", "report", server, "--recorder", "x", status=1)
    assert report(server, "--event", event, "--recorder", recorder)
    window = re.split(" to ", advice(r"run from (.*)", "report", server, "--until", "1h", status=1))
    assert report(server, "--since", window[0], "--until", window[1])
    assert dump(server, "--since", next(server.glob("r/*"))) == dump(server, "--since", "5m")
    for key in advice(r"; use (.*), label", "report", server, "--sort", "x", status=2).split(", "):
        assert report(server, "--sort", key)["rows"]


def test_an_export_of_two_hosts_says_how_to_choose_one(server, home):
    (home / "other.ptape").write_bytes(as_host(next(server.glob("r/*")).read_bytes(), b"other"))
    command = ("export", "--format", "perf", "-o", home / "out", server, home / "other.ptape")
    where = advice(r"--where ([^\s,]+)", *command, status=1)
    perftape(*command, "--where", where)


def test_remedies_about_counters(kernel, home):
    counted = (program("counted"), 500, 0, 0)
    data, _ = record_command(home / "a", "[daemon]\nlabel.role = db\n[recorder r]\n"
                             "scope = command\ncounter = page-faults\n", *counted)
    assert advice("see 'perftape stat'", "report", data)
    assert stat_totals(data, "--where", "label.role=db")["counts"]["page-faults"] >= 500
    assert "role=db" in perftape("info", data).stdout and info(data, "--where", "label.role=db")
    key = advice(r"record with '(.*)'", "stat", data, "-f", "switches", status=1)
    data, _ = record_command(home / "b", f"[recorder r]\nscope = command\n{key}\n", *counted)
    assert stat_totals(data, "-f", "switches")["formulas"]


def test_a_field_that_the_selected_events_lack_is_not_blamed_on_counters(kernel, home):
    data = record(home, "call-graph=fp", "true", keys="event = raw_syscalls:sys_enter")
    assert advice("None of these events", "report", data, "--event", "cpu-clock", "--sort", "id")
    element = advice(r"as (args\S+)", "report", data, "--sort", "args", status=2)
    assert report(data, "--sort", element)["rows"]


def test_a_formula_by_function_needs_samples(kernel, home):
    counted = (program("counted"), 500, 0, 0)
    section = "[recorder r]\nscope = command\nreference = cpu-clock\n"
    data, _ = record_command(home / "a", section + "formulas = faults\n", *counted)
    missing = advice(r"needs samples of (\S+),", "report", data, "-f", "faults", status=1)
    assert missing in ("page-faults", "minor-faults", "major-faults", "task-clock")
    events = "".join(f"event = {each['name']}\n" for each in info(data)["events"]
                     if each["counter"])
    data, _ = record_command(home / "b", section + events, *counted)
    assert any(row.get("formulas") for event in
               perftape_json("report", data, "-f", "faults")["events"] for row in event["rows"])


def test_remedies_about_the_daemon(start_daemon, home):
    daemon = start_daemon("[recorder r]\nreference = cpu-clock\nsymbols = off\n")
    lost = {**os.environ, "PERFTAPE_SOCKET": str(home / "none"), "TMPDIR": str(home / "none")}
    assert "name its socket with -s" in perftape("status", env=lost, status=1).stderr
    daemon.client("status", env=lost)
    assert "set TMPDIR" in daemon.client("info", env=lost, status=1).stderr
    daemon.client("info", env={**lost, "TMPDIR": str(home)})


def test_remedies_about_calls(server, home):
    binary = shutil.copy(program("call_flows", OPTIMIZED), home)
    line = advice(r"use 'perftaped (.*?)'", "calls", server, status=1)
    line = line.replace("BINARY:GLOB", f"{binary}:fib").replace("COMMAND", f"{binary} family")
    perftaped("-d", home / "one", *line.split())
    once, = perftape_json("calls", "--summary", home / "one")["functions"]
    assert once["count"] == 5 * 177

    config = "".join(f"[recorder {name}]\nscope = command\ncalls = {binary}:fib\n" for name in "ab")
    data, _ = record_command(home / "two", config, binary, "family")
    option = advice(r"choose one with (\S+)", "calls", "--summary", data, status=1)
    chosen, = perftape_json("calls", "--summary", option, "b", data)["functions"]
    assert chosen["count"] == once["count"]


def test_a_listing_that_is_too_long_says_how_to_get_the_rest(start_daemon):
    daemon = start_daemon("[recorder r]\nreference = cpu-clock\nsymbols = off\n")
    # Each character of this note takes six bytes in a reply, so a few hundred pins fill one.
    ids = {str(number) for number in range(360)}
    for each in ids:
        daemon.client("trigger", "t", "--id", each, "--before", "1ms", "--after", 0,
                      "--note", "\x01" * 4096)
    wait_for(lambda: len(list(daemon.directory.glob("pinned/*.ptape"))) == len(ids), "the pins")
    assert advice("left out: ask for them with --until", "-s", daemon.socket, "list")
    newer = daemon.json("list")["pins"]
    older = daemon.json("list", "--until", newer[0]["window"]["wall_from"])["pins"]
    assert len(newer) < len(ids) and {pin["id"] for pin in older + newer} == ids


@pytest.mark.long
def test_a_series_of_too_many_rows_works_with_a_longer_interval(kernel, home):
    data = record(home, "call-graph=no", "timeout", "--preserve-status", 4, "sh", "-c",
                  "trap exit TERM; while :; do :; done")
    recording = next(data.glob("r/*")).read_bytes()
    (home / "fleet").mkdir()
    for number in range(2500):
        (home / f"fleet/{number}.ptape").write_bytes(as_host(recording, b"host%d" % number))
    assert advice("choose a longer --interval", "stat", "--interval", "1ms", home / "fleet",
                  status=1)
    assert len(perftape_json("stat", "--interval", "1s", home / "fleet")["rows"]) >= 2500


def test_an_import_does_not_advise_symbols_for_the_kernel(kernel, home):
    source = perf_record(home / "perf.data", "-N", "-g", "-e", "cpu-clock", "--", *IN_KERNEL)
    # Without /proc/kallsyms, this host is like one that runs another kernel.
    hidden = ("unshare", "--mount", "sh", "-c", 'mount --bind /dev/null /proc/kallsyms; "$@"', "-")
    remarks = subprocess.run([*hidden, PERFTAPE, "import", source, "-o", home / "bare.ptape"],
                             capture_output=True, text=True, check=True).stderr
    line, = (line for line in remarks.splitlines() if "[kernel.kallsyms]" in line)
    for text in (line, remedy("Unnamed frames", home / "bare.ptape")):
        assert "as root on the host that recorded" in text and "--symbols" not in text
    assert "'perf record -k mono'" in remarks
    source = perf_record(home / "mono.data", "-N", "-k", "mono", "-e", "cpu-clock", *IN_KERNEL)
    assert "wall clock" not in perftape("import", source, "-o", home / "named.ptape").stderr
    assert "in the kernel" not in remedy("Unnamed frames", home / "named.ptape")
