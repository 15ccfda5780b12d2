"""Triggers of every kind, pins, and flight mode, through the commands."""
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.daemon import perftaped, wait_for
from support.marks import Marks, marks_in
from support.varlink import Connection


def pins(daemon):
    return daemon.json("list")["pins"]


def counts(daemon, name):
    return next(each for each in daemon.json("status")["triggers"] if each["name"] == name)


@pytest.mark.parametrize("mode", ["continuous", "flight"])
@pytest.mark.parametrize("terms", ["time=0", "time=1"])
def test_after_0_holds_what_was_made_just_before(start_daemon, home, mode, terms):
    marks = Marks()
    daemon = start_daemon(marks.recorder(keys=f"mode = {mode}\nflush-every = 1h", terms=terms))
    with Connection(daemon.socket) as control:
        for _ in range(5):
            marks.make(200)
            reply = control.call("Trigger", {"name": "now", "after": 0})["parameters"]
            assert marks_in(daemon.directory / reply["path"]) == marks.made()
    marks.make()
    assert daemon.json("trigger", "now", "--after", "0", "-o", home / "pin")["state"] == "saved"
    assert marks_in(home / "pin") == marks.made()


def test_flight_mode_writes_nothing_until_triggered(start_daemon, home):
    flying, written = Marks(), Marks()
    written.count = 1000
    daemon = start_daemon(flying.recorder("air", "mode = flight\nflush-every = 10ms") +
                          written.recorder("ground"))
    both = flying.make(50) + written.make(50)
    daemon.client("fetch", "--recorder", "air", "-o", home / "fetched")
    assert marks_in(home / "fetched") == flying.made()
    assert "(in memory)" in daemon.client("list").stdout
    reply = daemon.json("trigger", "both", "--after", "0")
    daemon.stop()
    assert marks_in(daemon.directory / reply["path"]) == both
    assert not list(daemon.directory.glob("air/*"))


def test_waits_for_the_end_of_the_window_and_tells_what_was_saved(start_daemon, home):
    marks = Marks()
    began = time.monotonic_ns()
    daemon = start_daemon(marks.recorder())
    with marks.flowing():
        fired = time.monotonic_ns()
        reply = daemon.json("trigger", "slow", "--before", "1h", "--after", "300ms", "--id", "i-1",
                            "--note", "p99 \x1b[2J", "-o", home / "pin")
    assert began - 10**6 < reply["window"]["from"] < fired
    assert reply["window"]["until"] > fired + 290e6 and reply["state"] == "saved"
    found = marks_in(home / "pin")
    assert found and found == list(range(len(found)))

    (pin,) = pins(daemon)
    assert (pin["id"], pin["name"], pin["note"]) == ("i-1", "slow", "p99 \x1b[2J")
    assert "p99 \\x1b[2J" in daemon.client("list").stdout
    daemon.client("fetch", "--pin", "i-1", "-o", home / "again")
    assert (home / "again").read_bytes() == (daemon.directory / pin["path"]).read_bytes()
    assert pin["path"] in daemon.client("unpin", "i-1").stdout
    assert pins(daemon) == [] and not (daemon.directory / pin["path"]).exists()
    assert "i-1" in daemon.client("unpin", "i-1", status=1).stderr


def test_a_pending_pin_is_saved_when_the_daemon_stops(start_daemon):
    marks = Marks()
    began = time.monotonic_ns()
    daemon = start_daemon(marks.recorder(keys="mode = flight"))
    reply = daemon.json("trigger", "long", "--after", "1h")
    assert reply["state"] == "pending" and reply["window"]["from"] > began - 10**6
    marks.make(5)
    daemon.stop()
    assert marks_in(daemon.directory / "pinned") == marks.made()


def test_pins_a_window_after_the_fact_under_any_name(start_daemon):
    marks = Marks()
    daemon = start_daemon(marks.recorder())
    times = []
    for _ in range(3):
        marks.make(2)
        time.sleep(0.01)
        times.append(f"@{time.time():.6f}")
        time.sleep(0.01)
    name = "../a b\n" + "é" * 120
    reply = daemon.json("trigger", name, "--id", "../../x", "--since", times[0],
                        "--until", times[1])
    path = daemon.directory / reply["path"]
    assert path.resolve().parent == daemon.directory.resolve() / "pinned"
    assert marks_in(path) == [2, 3] and pins(daemon)[0]["name"] == name
    daemon.client("fetch", "--pin", reply["path"], "-o", "/dev/null")
    daemon.client("trigger", "old", "--since", "-2h", "--until", "-1h", status=1)
    assert "has main" in daemon.client("trigger", "x", "--recorder", "y", status=1).stderr


def test_a_section_sets_defaults_and_a_cooldown(start_daemon):
    marks, other = Marks(), Marks()
    daemon = start_daemon(marks.recorder() + other.recorder("other") +
                          "[trigger slow]\nafter = 0\ncooldown = 1h\nrecorders = main\n")
    marks.make(2)
    other.make(2)
    first = daemon.json("trigger", "slow")
    assert marks_in(daemon.directory / first["path"]) == [0, 1]
    daemon.client("reload")
    second = daemon.json("trigger", "slow")
    assert (second["state"], second["id"]) == ("suppressed", first["id"])
    assert "cools down" in daemon.client("trigger", "slow").stdout
    assert daemon.json("trigger", "slow", "--force")["state"] == "saved"
    assert counts(daemon, "slow") == {"name": "slow", "fired": 2, "suppressed": 2}


def test_a_trigger_runs_a_detailed_recorder_for_the_time_after(start_daemon, home):
    detail = Marks()
    daemon = start_daemon(Marks().recorder() + detail.recorder("detail", "autostart = no") +
                          "[trigger slow]\nafter = 1s\nrecorders = main\nstart = detail\n")
    unseen = detail.make(3)
    with detail.flowing():
        daemon.client("trigger", "slow", "-o", home / "pin")
    found = marks_in(home / "pin")
    assert found and not set(found) & set(unseen)
    wait_for(lambda: daemon.json("status")["recorders"][1]["state"] == "stopped", "it to stop")


def test_a_crash_loop_cannot_push_out_an_incident(start_daemon):
    marks = Marks()
    daemon = start_daemon("[daemon]\npin-size = 64K\n" + marks.recorder())
    marks.make(2000)
    incident = daemon.json("trigger", "incident", "--after", "0")
    crashes = 64 * 1024 // incident["bytes"] + 2
    for _ in range(crashes):
        daemon.client("trigger", "crash", "--automatic", "--after", "0", "--before", "1h")
    held = pins(daemon)
    assert incident["id"] in [pin["id"] for pin in held] and 1 < len(held) <= crashes
    assert sum(pin["bytes"] for pin in held) <= 64 * 1024


def test_waiting_pins_are_limited_and_automatic_ones_leave_room(start_daemon):
    daemon = start_daemon(Marks().recorder())
    with Connection(daemon.socket) as control:
        replies = [control.call("Trigger", {"name": "loop", "after": 10**12, "automatic": True})
                   for _ in range(33)]
    assert [reply.get("error") for reply in replies] == [None] * 32 + ["io.perftape.LimitReached"]
    assert daemon.json("trigger", "incident", "--after", "1h")["state"] == "pending"
    assert "at most 24h" in daemon.client("trigger", "x", "--after", "2d", status=1).stderr


def test_fires_on_a_tracepoint_that_passes_its_filter(start_daemon):
    marks, alarm = Marks(), Marks()
    event = f'syscalls:sys_enter_lseek/filter="fd == {alarm.descriptor}"/'
    daemon = start_daemon(marks.recorder(keys="mode = flight") +
                          f"[trigger alarm]\nevent = {event}\nafter = 0\ncooldown = 1h\n")
    marks.make(20)
    assert counts(daemon, "alarm")["fired"] == 0
    alarm.make()
    (pin,) = wait_for(lambda: pins(daemon), "the pin")
    assert pin["is_automatic"] and "sys_enter_lseek" in pin["note"]
    assert marks_in(daemon.directory / pin["path"]) == marks.made()
    with alarm.flowing():
        wait_for(lambda: counts(daemon, "alarm")["suppressed"], "the cooldown to hold one back")
    assert len(pins(daemon)) == 1


@pytest.fixture
def cgroup(kernel):
    """The path of a cgroup that does not exist yet."""
    roots = [path for path in map(Path, ("/sys/fs/cgroup", "/sys/fs/cgroup/unified"))
             if (path / "cpu.pressure").exists() and os.access(path, os.W_OK)]
    if not roots:
        pytest.skip("it needs a writable cgroup v2 with pressure files")
    path = roots[0] / f"perftape-pressure-{os.getpid()}"
    yield path
    if path.exists():
        path.rmdir()


def stall_until(cgroup, condition):
    """Has two processes of the cgroup compete for one CPU."""
    script = f"echo $$ >{cgroup}/cgroup.procs; while :; do :; done"
    cpu = str(min(os.sched_getaffinity(0)))
    rivals = [subprocess.Popen(["taskset", "-c", cpu, "sh", "-c", script]) for _ in range(2)]
    try:
        return wait_for(condition, "the stall to fire the trigger", timeout=20)
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()


def test_fires_on_pressure_also_after_its_cgroup_is_made_anew(start_daemon, cgroup):
    cgroup.mkdir()
    daemon = start_daemon(Marks().recorder() + "[trigger stall]\nafter = 0\ncooldown = 0\n"
                          f"pressure = {cgroup}/cpu.pressure some 20ms per 2s\n")
    assert counts(daemon, "stall")["fired"] == 0
    pin = stall_until(cgroup, lambda: pins(daemon))[0]
    assert pin["is_automatic"] and pin["note"].endswith("cpu.pressure")

    cgroup.rmdir()
    wait_for(lambda: "waiting for its cgroup" in daemon.log(), "the removal to be noticed")
    fired = counts(daemon, "stall")["fired"]
    cgroup.mkdir()
    stall_until(cgroup, lambda: counts(daemon, "stall")["fired"] > fired)


def test_fires_on_a_formula(start_daemon, home):
    (home / "sets").write_text("memory {\n events = page-faults\n"
                               " faults { formula = page-faults / duration_time }\n}\n")
    script = "import mmap\ninput()\nwhile True:\n mmap.mmap(-1, 4096)[0] = 1"
    with subprocess.Popen([sys.executable, "-c", "print(flush=True)\n" + script],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as workload:
        try:
            workload.stdout.readline()
            daemon = start_daemon(
                f"[recorder main]\nformulas = {home}/sets:memory\nread-every = 100ms\n"
                f"scope = pid:{workload.pid}\n"
                "[trigger storm]\nwhen = faults > 1000 for 200ms\nafter = 0\n")
            wait_for(lambda: "faults = 0" in daemon.client("status").stdout, "a quiet reading")
            assert counts(daemon, "storm")["fired"] == 0
            os.write(workload.stdin.fileno(), b"\n")
            (pin,) = wait_for(lambda: pins(daemon), "the pin", timeout=20)
        finally:
            workload.kill()
    assert pin["note"] == "faults > 1000 for 200ms"


@pytest.mark.parametrize("keys, message", [
    ("when = nothing > 1", "nothing"),
    ('event = sched:sched_switch/filter="no_field == 1"/', "filter"),
    ("pressure = {home}/cpu.pressure some 100ms per 2s", "pressure file"),
])
def test_check_finds_a_trigger_that_cannot_fire(kernel, home, keys, message):
    (home / "cpu.pressure").write_text("mine")
    (home / "conf").write_text("[recorder main]\ncounter = page-faults\n[trigger t]\n" +
                               keys.format(home=home) + "\n")
    complaint = perftaped("-c", home / "conf", "--check", status=1).stderr
    assert "conf:" in complaint and message in complaint
    assert (home / "cpu.pressure").read_text() == "mine"


@pytest.mark.long
def test_stalls_from_before_the_start_do_not_fire(start_daemon, cgroup):
    def stall_for(microseconds):
        def total():
            return int((cgroup / "cpu.pressure").read_text().split()[4].split("=")[1])

        goal = total() + microseconds
        stall_until(cgroup, lambda: total() > goal)

    cgroup.mkdir()
    stall_for(1_500_000)
    daemon = start_daemon(Marks().recorder() + "[trigger stall]\nafter = 0\n"
                          f"pressure = {cgroup}/cpu.pressure some 1s per 2s\n")
    stall_for(1000)
    time.sleep(5)
    assert counts(daemon, "stall")["fired"] == 0
