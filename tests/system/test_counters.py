"""Counters against a workload with known counts, and against perf stat."""
import csv
import io
import json
import os
import re
import shutil
import subprocess
from datetime import datetime
from pathlib import Path

import pytest

from support.client import perftape, perftape_json
from support.counted import GETPPID, PPID_CALLS, stat_rows, stat_totals
from support.daemon import perftaped, record_command, wait_for
from support.paths import PERFTAPE
from support.programs import program

pytestmark = pytest.mark.usefixtures("kernel")


def total(rows, name):
    return sum(row["counts"].get(name, 0) for row in rows)


def test_counts_are_exact_over_intervals_cpus_and_rotations(start_daemon):
    with subprocess.Popen([program("counted"), "5003", "7001", "600", "gated"],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as workload:
        workload.stdout.readline()
        daemon = start_daemon(f"[recorder counts]\nscope = pid:{workload.pid}\nread-every = 10ms\n"
                              f"counter = {{page-faults,{PPID_CALLS}}}\n")
        workload.stdin.write(b"\n")
        for cpu in sorted(os.sched_getaffinity(0))[:2] * 2:
            os.sched_setaffinity(workload.pid, {cpu})
            daemon.client("rotate")
        workload.stdout.readline()
        live = daemon.json("stat")["rows"]
        daemon.stop()

    files = sorted(daemon.directory.glob("counts/*.ptape"))
    assert len(files) >= 3
    series = stat_rows(daemon.directory, "--interval", "50ms")
    middle = series[len(series) // 2]["wall_from"]
    views = {
        "live": live,
        "totals": stat_rows(daemon.directory),
        "series": series,
        "finer than read": stat_rows(daemon.directory, "--interval", "1ms", "--per-cpu"),
        "each file": [row for file in files for row in stat_rows(file)],
        "files given twice": stat_rows(*files, daemon.directory),
        "two windows": (stat_rows(daemon.directory, "--until", middle)
                        + stat_rows(daemon.directory, "--since", middle)),
    }
    for name, rows in views.items():
        assert (total(rows, "page-faults"), total(rows, "ppid")) == (5003, 7001), name
        assert not any(row["scaled"] for row in rows), name
    assert len(series) >= 5
    assert sum(row["seconds"] for row in series) == \
        pytest.approx(views["totals"][0]["seconds"], abs=1e-3)


def test_counts_agree_with_perf_stat(home):
    if not shutil.which("perf"):
        pytest.skip("perf is not installed")
    workload = program("counted")
    # A shell makes fewer calls if it inherits an ignored SIGINT, which perf alone resets.
    command = ["env", "--default-signal", "/bin/sh", "-c",
               f"{workload} 3000 500 0; {workload} 2000 700 0"]
    judged = subprocess.run(
        ["perf", "stat", "-x,", "-e", "page-faults,raw_syscalls:sys_exit", "-e",
         "raw_syscalls:sys_enter", "--filter", f"id == {GETPPID}", *command],
        capture_output=True, text=True, check=True).stderr
    theirs = {line[2]: int(line[0]) for line in csv.reader(io.StringIO(judged))}
    data, _ = record_command(home, "[recorder c]\nscope = command\ncounter = page-faults\n"
                             f"counter = raw_syscalls:sys_exit\ncounter = {PPID_CALLS}\n", *command)
    ours = stat_totals(data)["counts"]
    assert ours["ppid"] == theirs["raw_syscalls:sys_enter"] >= 1200
    assert ours["raw_syscalls:sys_exit"] == theirs["raw_syscalls:sys_exit"]
    # Where three programs are loaded changes their own faults by a few.
    assert ours["page-faults"] == pytest.approx(theirs["page-faults"], abs=40)


def busy_seconds():
    lines = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
    idle = sum(int(line[4]) + int(line[5]) for line in lines if re.match(r"cpu\d", line[0]))
    uptime = float(Path("/proc/uptime").read_text().split()[0])
    return uptime * os.cpu_count() - idle / os.sysconf("SC_CLK_TCK")


def test_utilisation_of_the_system_leaves_out_idle_time(home):
    before = busy_seconds()
    data, _ = record_command(home, "[recorder c]\nscope = system\nformulas = cpu\n"
                             "counter = cpu-clock\nread-every = 100ms\n", "sleep", "0.6")
    busy = busy_seconds() - before
    row = stat_totals(data)
    assert row["cpus"] == os.cpu_count()
    assert row["counts"]["cpu-clock"] / 1e9 == pytest.approx(row["seconds"] * row["cpus"], rel=0.2)
    assert row["counts"]["task-clock"] / 1e9 <= busy + 0.04 * row["cpus"]
    assert row["formulas"]["cpu-utilisation"] == pytest.approx(
        100 * row["counts"]["task-clock"] / 1e9 / row["seconds"] / row["cpus"])


def test_a_command_ends_with_its_totals(home):
    (home / "mine.formulas").write_text(
        f"calls {{\n events {{\n  N = {PPID_CALLS}\n  F = page-faults\n }}\n"
        " doubled { formula = 2 * N\n desc = twice the calls }\n none = F / (N - 1500)\n}\n")
    done = perftaped("-f", "mine.formulas:calls", "-d", "data", "--", program("counted"), 10, 1500,
                     0, cwd=home)
    assert re.search(r" 1,500  ppid\n", done.stderr)
    assert re.search(r" 3,000  doubled +twice the calls\n +-  none\n", done.stderr)

    (home / "mine.formulas").unlink()
    assert stat_totals(home / "data")["formulas"] == {"doubled": 3000, "none": None}
    assert stat_totals(home / "data", "-f", "calls")["formulas"]["doubled"] == 3000
    assert re.search(r"3,000 +doubled +twice the calls", perftape("stat", home / "data").stdout)
    lines = {line["name"]: line for line in
             csv.DictReader(io.StringIO(perftape("stat", "--csv", home / "data").stdout))}
    assert [lines[name]["value"] for name in ("ppid", "doubled", "none")] == ["1500", "3000", ""]


def test_a_missing_hardware_event_is_named(home):
    done = perftaped("-f", "cpi", "-d", home / "data", "--", "true", status=None)
    if done.returncode == 0:
        pytest.skip("this machine has hardware counters")
    assert "cycles" in done.stderr and done.returncode == 1
    perftaped("-f", "faults", "-d", home / "old", "--", "true")
    assert "needs the event cycles" in perftape("stat", "-f", "cpi", home / "old", status=1).stderr


def test_a_new_formula_applies_to_old_samples(home):
    data, _ = record_command(
        home, f"[recorder s]\nscope = command\nreference = cpu-clock\nevent = {PPID_CALLS}\n"
        "event = page-faults/period=10/\n", program("counted"), 4000, 1000, 100)
    (home / "new").write_text("new { events = faults,ppid\n ratio = faults / ppid\n"
                              " rate = ppid / duration_time }")
    row = stat_totals(data, "-f", home / "new:new")
    assert row["counts"]["ppid"] == 1000 and set(row["sampled"]) == {"ppid", "page-faults"}
    assert row["formulas"]["ratio"] == pytest.approx(4.05, abs=0.07)
    assert row["formulas"]["rate"] == pytest.approx(1000 / row["seconds"])
    assert total(stat_rows(data, "--interval", "10ms", "--per-cpu"), "ppid") == 1000
    assert stat_totals(data, "--comm", "counted")["counts"]["ppid"] == 1000


def test_group_reads_give_counts_and_formulas_for_each_function(home):
    workload = shutil.copy(program("counted"), home / f"group{os.getpid()}")
    data, _ = record_command(
        home, "[recorder s]\nscope = system\n"
        "reference = {page-faults/period=1/,minor-faults}:S\n", workload, 3000, 0, 0)
    (home / "f").write_text("f { events = page-faults,minor-faults\n"
                            " share = 100 * minor-faults / page-faults }")
    event, = perftape_json("report", data, "--comm", workload.name, "-f", home / "f")["events"]
    row, = (row for row in event["rows"] if row.get("symbol") == "cause_faults")
    assert row["counts"]["page-faults"] == 3000
    # A minor fault is counted once it has been served, so each sample brings the one before.
    assert row["counts"]["minor-faults"] == pytest.approx(3000, abs=60)
    assert row["formulas"]["share"] == pytest.approx(row["counts"]["minor-faults"] / 30)
    assert re.search(r"minor-faults.*share", perftape("report", data, "-f", home / "f").stdout)


def test_follow_prints_each_interval_once(start_daemon):
    daemon = start_daemon(f"[recorder c]\ncounter = {PPID_CALLS}\ncounter = cpu-clock\n"
                          "read-every = 100ms\n")
    command = [PERFTAPE, "-s", daemon.socket, "stat", "--follow", "--interval", "200ms", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as follower:
        try:
            rows = [json.loads(follower.stdout.readline())]
            subprocess.run([program("counted"), "0", "2500", "300"], check=True)
            ended = datetime.now().astimezone()
            while datetime.fromisoformat(rows[-1]["wall_until"]) < ended:
                rows.append(json.loads(follower.stdout.readline()))
        finally:
            follower.kill()
    assert all(a["wall_until"] == b["wall_from"] for a, b in zip(rows, rows[1:]))
    whole, = daemon.json("stat", "--since", rows[0]["wall_from"], "--until",
                         rows[-1]["wall_until"])["rows"]
    assert total(rows, "ppid") == whole["counts"]["ppid"] >= 2500


def test_a_formula_fires_a_trigger(start_daemon):
    with subprocess.Popen([program("counted"), "20000", "0", "1000", "gated"],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as workload:
        workload.stdout.readline()
        daemon = start_daemon(
            f"[recorder c]\nscope = pid:{workload.pid}\nformulas = faults\nread-every = 100ms\n"
            "[trigger storm]\nwhen = faults-per-second > 100 for 200ms\nafter = 0\n"
            "[trigger never]\nwhen = faults-per-second > 100 for 1h\n")
        wait_for(lambda: daemon.json("status")["recorders"][0]["formulas"][0]["value"] == 0,
                 "a quiet reading")
        assert daemon.json("list")["pins"] == []
        workload.stdin.write(b"\n")
        pin, = wait_for(lambda: daemon.json("list")["pins"], "the trigger")
        daemon.stop()
    assert pin["name"] == "storm"
    assert stat_totals(daemon.directory / pin["path"])["counts"]["page-faults"] > 0


def test_series_reach_traces_and_the_flame_page(home):
    data, _ = record_command(
        home, "[recorder c]\nscope = command\nreference = page-faults/period=1/\n"
        "formulas = faults\nread-every = 20ms\n", program("counted"), 5000, 0, 300)
    rows = stat_rows(data, "--interval", "20ms")
    expected = [row["formulas"]["faults-per-second"] for row in rows]
    perftape("export", "--format", "trace-json", "-o", home / "trace.json", data)
    track = [event for event in json.loads((home / "trace.json").read_text())["traceEvents"]
             if event["ph"] == "C" and event["name"] == "faults-per-second"]
    values = [value for event in track for value in event["args"].values()]
    assert values == pytest.approx(expected, rel=1e-5)

    perftape("flame", "-o", home / "page.html", data)
    page = (home / "page.html").read_text()
    series, _ = json.JSONDecoder().raw_decode(page, page.index('"series":') + len('"series":'))
    curve, = (curve for curve in series if curve["name"] == "faults-per-second")
    assert [point[2] for point in curve["points"]] == pytest.approx(expected)


@pytest.mark.parametrize("arguments", [("--csv", "--json"), ("--interval", "0"), ("--follow", "x")])
def test_wrong_usage_is_refused(arguments):
    perftape("stat", *arguments, status=2)


def test_a_cgroup_is_counted_alone(home):
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    roots = [Path(mount[1]) for mount in mounts if mount[2] == "cgroup2" and "rw" in mount[3]]
    if not roots:
        pytest.skip("there is no cgroup v2 to write to")
    cgroup, workload = roots[0] / home.name, program("counted")
    cgroup.mkdir()
    try:
        data, _ = record_command(
            home, f"[recorder c]\nscope = cgroup:{cgroup}\ncounter = {PPID_CALLS}\n", "sh", "-c",
            f"{workload} 0 500 0; echo $$ >{cgroup}/cgroup.procs; exec {workload} 0 1234 0")
    finally:
        cgroup.rmdir()
    row = stat_totals(data)
    assert (row["counts"], row["scaled"]) == ({"ppid": 1234}, {})
