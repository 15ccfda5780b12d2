"""Waits are named with their length, their caller and their waker."""
import json
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from pytest import approx

from support.client import perftape, perftape_json
from support.daemon import record_command, wait_for
from support.paths import BUILD, SOURCE
from support.programs import program
from support.reports import FIRST_IN_LINE, at, by, clock_config, flame_total, report
from support.shipped import own_cgroup

LATENCY = (SOURCE / "conf/examples/latency.conf").read_text()
UNWOUND = """[recorder r]
event = sched:sched_switch/time=1,call-graph=dwarf,name=out,filter="prev_comm == stalls"/
event = sched:sched_switch/time=1,name=in,filter="next_comm == stalls"/
event = sched:sched_waking/time=1/
""".replace("== stalls", '== \\"stalls\\"')


def record_stalls(home, config):
    with tempfile.NamedTemporaryFile(dir=BUILD) as on_disk:
        directory, done = record_command(home, config, *FIRST_IN_LINE, program("stalls"),
                                         on_disk.name)
    return directory, json.loads(done.stdout)


def through(function, rows):
    return [row for row in rows if function in (frame.get("symbol") for frame in row["stack"])]


def assert_stalls_are_named(rows, truth, locker, syncer):
    mutex = through(locker, rows)[0]
    assert mutex is rows[0]
    assert (mutex["comm"], mutex["state"], mutex["waker"]) == ("stalls", "sleeping", "holder")
    assert mutex["longest"] == approx(truth["mutex"], rel=0.05) and mutex["samples"] == 1
    assert mutex["longest"] > 700e6 and "futex" in str(mutex["stack"])
    if truth["fsync"] < 500e3:
        pytest.skip("fsync does not wait on this file system")
    syncs = through(syncer, rows)
    assert sum(row["self"] for row in syncs) == approx(truth["fsync"], rel=0.25, abs=2e6)
    assert any(row["state"] == "uninterruptible" and row["waker"] for row in syncs)
    assert all("fsync" in str(row["stack"]) for row in syncs)


def test_the_shipped_configuration_names_a_mutex_and_an_fsync(kernel, home):
    directory, truth = record_stalls(home, LATENCY)
    waits = (directory, "--off-cpu", "--where", f"tid={truth['pid']}")
    text = perftape("report", *waits).stdout
    line = text.partition(" STACK\n")[2].splitlines()[0]
    assert all(word in line for word in ("sleeping", "holder", "futex", "post_entry < main")), text
    assert report(*waits, "--sort", "waker")["rows"][0]["waker"] == "holder"

    since = truth["began"] + 200 * 10**6
    inside = ("--since", at(since), "--until", at(since + 300 * 10**6))
    row, = report(*waits, *inside)["rows"]
    assert row["self"] == 300 * 10**6 and through("post_entry", [row])
    event, = perftape_json("flame", *waits, *inside)["events"]
    assert flame_total(event) == 300 * 10**6

    # Debian's libc has no frame pointers, which hides the function that called it.
    assert_stalls_are_named(report(*waits)["rows"], truth, "post_entry", "commit")


def test_unwinding_gives_the_direct_callers(kernel, home):
    directory, truth = record_stalls(home, UNWOUND)
    rows = report(directory, "--off-cpu", "--where", f"tid={truth['pid']}")["rows"]
    assert_stalls_are_named(rows, truth, "lock_ledger", "flush_journal")


def test_what_a_recording_lacks_is_named(kernel, home):
    without, _ = record_command(home / "a", clock_config(), "true")
    assert "latency.conf" in perftape("report", "--off-cpu", without, status=1).stderr
    config = "[recorder r]\nscope = command\nevent = sched:sched_switch\n"
    poor, _ = record_command(home / "b", config, "sh", "-c", "sleep 0.01; sleep 0.01")
    text = perftape("report", "--off-cpu", poor).stdout
    for remedy in ("latency.conf", "time=1", "sched_waking", "scope = system"):
        assert remedy in text


def test_a_wait_reaches_into_a_window_but_not_across_a_stop(start_daemon):
    daemon = start_daemon(LATENCY)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as cat:
        def wake():
            cat.stdin.write(b"x")
            cat.stdout.read(1)
            # Unlike its state, this shows only once it has left the CPU.
            wait_for(lambda: "running" not in Path(f"/proc/{cat.pid}/syscall").read_text(),
                     "cat to sleep")

        wake()
        since = time.time_ns() + 10**7
        time.sleep(0.06)
        window = ("--since", at(since), "--until", at(since + 4 * 10**7))
        assert report("-s", daemon.socket, "--off-cpu", "--pid", cat.pid, *window)["total"] == 4e7
        daemon.client("stop", "latency")
        time.sleep(0.5)
        daemon.client("start", "latency")
        wake()
        daemon.stop()
    event = report(daemon.directory, "--off-cpu", "--pid", cat.pid, "--sort", "waker")
    assert by("waker", event["rows"])["[still waiting]"]["samples"] == 2
    assert event["total"] <= event["recorded"]


def test_an_unwound_stack_outlasts_the_segment_of_its_switch(start_daemon):
    with own_cgroup() as cgroup:
        daemon = start_daemon(f"[recorder r]\nscope = {cgroup.scope}\n"
                              "event = sched:sched_switch/time=1,call-graph=dwarf/\n")
        with subprocess.Popen([*cgroup.prefix, "taskset", "1", *FIRST_IN_LINE, "sh", "-c",
                               "sh -c 'read line; exit 0'; exit 0"],
                              stdin=subprocess.PIPE) as outer:
            wait_for(lambda: "do_wait" in Path(f"/proc/{outer.pid}/wchan").read_text(), "its wait")
            daemon.client("rotate")
            daemon.client("rotate")
            since = time.time_ns()
        rows = report("-s", daemon.socket, "--off-cpu", "--since", at(since), "--pid",
                      outer.pid)["rows"]
    assert any("wait4" in str(row["stack"]) and "__libc_start" in str(row["stack"]) for row in rows)
