"""The shipped configuration beside a busy server, against the kernel's own figures."""
import os
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest
from pytest import approx

from support.client import perftape_json
from support.reports import at, by, report
from support.servers import require, serving
from support.shipped import Cgroup, own_cgroup, shipped_config

# The kernel starts a wait when it queues the thread, a little after the wakeup that we record.
WAKEUP_COST = 5000
# Requests that keep the server busy for long, and the cheapest: 150,000 events a second or more.
SLOW = ("-n", "4000", "eval", "for i = 1, 60000 do end", "0")
FAST = ("-n", "150000", "get", "key")
WAITS_THRESHOLD = 4 * 10**7  # as the budget may raise it
UNITS = ("redis.service", "bench.service")


def kernel_figures(pid, units):
    run, wait, _ = map(int, Path(f"/proc/{pid}/schedstat").read_text().split())
    used = {unit.path.name: 1000 * int((unit.path / "cpu.stat").read_text().split()[1])
            for unit in units}
    return Counter(run=run, wait=wait, **used)


@pytest.mark.server
@pytest.mark.alone
@pytest.mark.parametrize("requests", [SLOW, FAST], ids=["slow", "fast"])
def test_run_wait_and_cpu_time_agree_with_the_kernel(start_daemon, home, requests):
    require("redis-server", "redis-benchmark")
    on_one_cpu = ("taskset", "--cpu-list", str(min(os.sched_getaffinity(0))))
    socket = home / "redis"
    with own_cgroup() as own:
        units = server, client = [Cgroup(own.path / name) for name in UNITS]
        for unit in units:
            unit.path.mkdir()
        try:
            daemon = start_daemon(shipped_config(own.scope))
            with serving([*server.prefix, *on_one_cpu, "redis-server", "--port", "0", "--save", "",
                          "--unixsocket", socket], home / "redis.log", "ready to accept") as redis:
                since, before = time.time_ns(), kernel_figures(redis.pid, units)
                subprocess.run([*client.prefix, *on_one_cpu, "redis-benchmark", "-q", "-c", "1",
                                "-s", socket, *requests], check=True, capture_output=True,
                               timeout=120)
                truth, until = kernel_figures(redis.pid, units) - before, time.time_ns()
        finally:
            for unit in units:
                unit.path.rmdir()
    window = ("-s", daemon.socket, "--since", at(since), "--until", at(until))

    rows = by("unit", report("--event", "cpu-clock", "--sort", "unit", *window)["rows"])
    period = 10**9 / 99
    for name in UNITS:
        sampling_error = (truth[name] * period) ** 0.5 + period
        assert rows.get(name, {"self": 0})["self"] == approx(
            truth[name], abs=0.1 * truth[name] + 4 * sampling_error)

    result = perftape_json("sched", "--pid", redis.pid, *window)
    task = by("tid", result["tasks"])[redis.pid]
    runnable = ("--off-cpu", "--where", f"tid={redis.pid}", "--where", "state=runnable", *window)
    assert report(*runnable, "--recorder", "sched")["total"] == task["wait"]["total"]
    # `waits` is sampled, and has no ceiling to go blind at.
    sampled = report(*runnable, "--sort", "state")
    error = 4 * (truth["wait"] * WAITS_THRESHOLD) ** 0.5 + WAITS_THRESHOLD
    assert sampled["total"] == approx(truth["wait"], abs=error + WAKEUP_COST * sampled["waits"])
    slack = 0.1 * truth["wait"] + WAKEUP_COST * task["wait"]["count"]
    assert task["run"] <= truth["run"] * 1.2 and task["wait"]["total"] <= truth["wait"] + slack
    gaps = [gap for gap in result["gaps"] if gap.get("event", "sched:").startswith("sched:")]
    if not gaps:
        assert task["run"] >= truth["run"] * 0.9 and task["wait"]["total"] >= truth["wait"] - slack
    # What is missing lies in the gaps, and they say why.
    hidden = sum(gap["until"] - gap["from"] for gap in gaps
                 if gap.get("event", "sched:sched_switch") == "sched:sched_switch")
    assert task["run"] + hidden >= truth["run"] * 0.9
    assert {gap["cause"] for gap in gaps} <= {"shed", "ring-full"}
