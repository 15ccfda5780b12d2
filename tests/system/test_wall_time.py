"""--off-cpu and --wall from `waits`, and their exports, against a program's own clock readings."""
import re
import shutil
import subprocess
from collections import Counter

import pytest
from pytest import approx

from support.client import perftape, perftape_json
from support.late_answer import record_requests
from support.reports import at, by, flame_total, report, wall_of


@pytest.fixture(scope="module")
def recorded(kernel, module_home):
    directory, truth = record_requests(module_home)
    return (directory, "--pid", truth["client"]), truth


def off_cpu(times):
    return times["wall"] - times["cpu"]


def test_each_function_has_its_time_on_and_off_the_cpu(recorded):
    client, truth = recorded
    waits = by("symbol", report(*client, "--off-cpu", "--sort", "symbol")["rows"])
    wall = report(*client, "--wall", "--sort", "symbol")
    assert waits["ask"]["total"] == approx(off_cpu(truth["ask"]), rel=0.1)
    assert waits["rest"]["total"] == approx(off_cpu(truth["rest"]), rel=0.25)
    for name, error in (("prepare", 0.25), ("ask", 0.1), ("rest", 0.25)):
        assert by("symbol", wall["rows"])[name]["total"] == approx(truth[name]["wall"], rel=error)
    running, = report(*client, "--wall", "--where", "state=running", "--sort", "state")["rows"]
    assert running["self"] == report(*client, "--event", "cpu-clock")["total"]
    assert wall["off_cpu"] == wall["total"] - running["self"]
    assert wall["off_cpu"] == report(*client, "--off-cpu")["total"]


def test_sampled_waits_are_counted_and_marked(recorded):
    client, truth = recorded
    naps = (*client, "--off-cpu", "--where", "waker=[timer]")
    row, = report(*naps)["rows"]
    assert row["waits"] == approx(truth["rounds"], rel=0.3) and row["samples"] < row["waits"] / 2
    assert 2e6 <= row["longest"] and "waker_pid" not in row
    assert f" ~{row['waits']} " in perftape("report", *naps).stdout


@pytest.mark.parametrize("source", ["waits", "sched"])
def test_the_longest_wait_has_its_time_and_its_waker(recorded, source):
    client, truth = recorded
    asked = (*client, "--off-cpu", "--recorder", source, "--where", "waker=server")
    began, ended = truth["late"]
    row = report(*asked)["rows"][0]
    assert row["waker_pid"] == truth["server"] and not row["other_wakers"]
    assert began <= wall_of(row["longest_from"]) <= ended - row["longest"]
    assert row["longest"] == approx(ended - began, rel=0.15) and row["longest"] > 595e6
    assert source == "sched" or "ask" in by("symbol", row["stack"])
    time = row["longest_from"][11:23]
    assert re.search(rf"{time} +client +sleeping +server\[{truth['server']}\]",
                     perftape("report", "--utc", *asked).stdout)

    inside = ("--since", at(ended - 300 * 10**6), "--until", at(ended - 200 * 10**6))
    assert report(*client, "--wall", "--recorder", f"cpu,{source}", *inside)["total"] == 10**8


def test_waits_are_left_out_unless_asked_for(recorded):
    client, _ = recorded
    assert "waits" not in by("name", perftape_json("report", *client)["events"])
    assert "waits;" not in perftape("export", "--format", "folded", *client).stdout
    assert "--off-cpu" in perftape("report", *client, "--recorder", "waits").stdout
    assert report(*client, "--event", "waits")["unit"] == "nanoseconds"
    refused = perftape("report", *client, "--wall", "--recorder", "waits", status=1)
    assert "cpu-clock" in refused.stderr
    perftape("report", *client, "--wall", "--off-cpu", status=2)
    perftape("export", "--format", "perf", "--wall", *client, status=2)


@pytest.mark.parametrize("option", ["--off-cpu", "--wall"])
def test_exports_and_the_page_weigh_what_report_does(recorded, option, tmp_path):
    client, _ = recorded
    event = report(*client, option, "--sort", "state")
    states = {row["state"]: row["self"] for row in event["rows"]}
    page = perftape_json("flame", *client, option)
    assert sum(map(flame_total, page["events"])) == event["total"]

    folded = Counter()
    for line in perftape("export", "--format", "folded", option, *client).stdout.splitlines():
        state = re.search(r";\[(sleeping|runnable|uninterruptible)\]", line)
        folded[state[1] if state else "running"] += int(line.split()[-1])
    assert folded == states

    if not shutil.which("go"):
        pytest.skip("pprof needs go")
    perftape("export", "--format", "pprof", option, *client, "-o", tmp_path / "pprof")
    for state, weight in states.items():
        top = subprocess.run(["go", "tool", "pprof", "-top", "-unit=ns", "-nodefraction=0",
                              f"-tagfocus=state={state}", tmp_path / "pprof"],
                             capture_output=True, text=True, check=True).stdout
        assert f"Type: {option[2:]}" in top and f"accounting for {weight}ns" in top
