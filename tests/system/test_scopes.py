"""A recorder takes the events of its scope and its CPUs, and no others."""
import os
import re
import secrets
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.client import dump, perftape
from support.daemon import perftaped, record_command, wait_for
from support.faults import gaps_in, make_quickly
from support.marks import NAME, Marks, marks_in
from support.paths import PERFTAPE
from support.programs import program

# CI's build for ThreadSanitizer has the newer libperf, and these open events in every way.
pytestmark = pytest.mark.threads

# Each line of input makes one call: from a thread that was there before, a new thread, or a child.
THREADED = """
import os, sys, threading
def call(number):
    try: os.lseek(int(sys.argv[1]), number, 0)
    except OSError: pass
go = threading.Event()
old = threading.Thread(target=lambda: go.wait() and call(1))
old.start()
print(flush=True)
input()
call(0)
go.set(); old.join()
new = threading.Thread(target=call, args=(2,)); new.start(); new.join()
if os.fork() == 0: call(3); os._exit(0)
os.wait()
"""


@pytest.fixture
def slice_directory(kernel):
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    roots = [Path(mount[1]) for mount in mounts if mount[2] == "cgroup2" and "rw" in mount[3]]
    if not roots:
        pytest.skip("no cgroup v2 hierarchy can be written")
    path = roots[0] / f"perftape{secrets.token_hex(4)}.slice"
    path.mkdir()
    yield path
    for directory, _, _ in os.walk(path, topdown=False):
        os.rmdir(directory)


def make_in(cgroup, marks, count):
    numbers = list(range(marks.count, marks.count + count))
    subprocess.run(["sh", "-c", f"echo $$ >{cgroup}/cgroup.procs && exec {program('numbered')} "
                    f"{marks.descriptor} {marks.count} {count}"], check=True)
    marks.count += count
    return numbers


@pytest.mark.parametrize("spelling", ["{0}", "{0}/", "/{0.name}", "{0.name}"])
def test_a_cgroup_includes_later_descendants(slice_directory, start_daemon, spelling):
    marks = Marks()
    daemon = start_daemon(marks.recorder(keys=f"scope = cgroup:{spelling.format(slice_directory)}"))
    (slice_directory / "later/deeper").mkdir(parents=True)
    inside = make_in(slice_directory, marks, 10)
    inside += make_in(slice_directory / "later/deeper", marks, 10)
    make_quickly(marks, 10)
    daemon.stop()
    assert marks_in(daemon.directory) == inside
    assert {sample["comm"] for sample in dump(daemon.directory, "--event", NAME)} == {"numbered"}


def test_a_unit_is_followed_from_its_start_and_across_restarts(slice_directory, start_daemon):
    marks, inside = Marks(), []
    unit = slice_directory / f"{slice_directory.stem}.service"
    daemon = start_daemon(marks.recorder(keys=f"scope = unit:{unit.stem}\ncounter = page-faults"))
    assert "is not running" in daemon.log()
    for run in range(1, 4):
        unit.mkdir()
        wait_for(lambda: daemon.log().count("follows the new cgroup") == run, "the new cgroup")
        inside += make_in(unit, marks, 10)
        make_in(slice_directory, marks, 10)
        unit.rmdir()
    daemon.stop()
    assert marks_in(daemon.directory) == inside
    assert {gap["cause"] for gap in gaps_in(daemon.directory)} == {"scope-restarted"}


def test_a_pid_includes_its_threads_and_later_children(start_daemon):
    marks = Marks()
    marks.count = 100
    with subprocess.Popen([sys.executable, "-c", THREADED, str(marks.descriptor)],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        daemon = start_daemon(marks.recorder(keys=f"scope = pid:{process.pid}"))
        marks.make(5)
        process.communicate(b"\n")
    wait_for(lambda: daemon.json("status")["recorders"][0]["state"] == "stopped", "it to notice")
    daemon.stop()
    samples = dump(daemon.directory, "--event", NAME)
    assert marks_in(daemon.directory) == [0, 1, 2, 3]
    assert [sample["pid"] == process.pid for sample in samples] == [True, True, True, False]
    assert len({sample["tid"] for sample in samples}) == 4


@pytest.mark.parametrize("scope", ["command", "system"])
def test_a_command_includes_its_children(kernel, home, scope):
    marks = Marks()
    call = f"{program('numbered')} {marks.descriptor}"
    with marks.flowing():
        data, _ = record_command(home, marks.recorder(keys=f"scope = {scope}"), "sh", "-c",
                                 f"{call} 1000000 5; sleep 0.05; ({call} 1000005 5 &  wait)")
    stored = marks_in(data)
    assert stored[-10:] == list(range(1000000, 1000010))
    assert (len(stored) == 10) == (scope == "command")


def test_only_the_chosen_cpus_are_recorded(kernel, home):
    marks, cpus = Marks(), sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("it needs two CPUs")
    script = "; ".join(f"taskset -c {cpu} {program('numbered')} {marks.descriptor} {cpu} 1"
                       for cpu in cpus)
    data, _ = record_command(home, marks.recorder(keys=f"cpus = {cpus[1]},8000"),
                             "sh", "-c", script)
    assert marks_in(data) == [cpus[1]]
    assert {sample["cpu"] for sample in dump(data)} == {cpus[1]}


@pytest.mark.parametrize("keys, words", [
    ("scope = pid:4194303", "there is no process 4194303"),
    ("scope = cgroup:/no/such/group", "there is no cgroup"),
    ("cpus = 8000", "none of the CPUs"),
    (f'event = {NAME}/name=bad,filter="no_such_field == 1"/', "refused the filter"),
])
def test_what_cannot_be_recorded_gets_one_message(kernel, home, keys, words):
    _, done = record_command(home, Marks().recorder(keys=keys), "touch", home / "ran", status=1)
    assert len(done.stderr.splitlines()) == 1 and words in done.stderr
    assert not (home / "ran").exists()


@pytest.mark.parametrize("option", ["--cgroup", "--unit"])
def test_a_temporary_recorder_keeps_to_its_scope(slice_directory, start_daemon, home, option):
    marks = Marks()
    unit = slice_directory / f"{slice_directory.stem}.service"
    unit.mkdir()
    daemon = start_daemon(Marks().recorder())
    with subprocess.Popen([PERFTAPE, "-s", daemon.socket, "record", "-e", marks.event(), option,
                           unit if option == "--cgroup" else unit.name, "--for", "1h",
                           "-o", home / "recorded"]) as client:
        try:
            wait_for(lambda: daemon.json("status")["temporary_recorders"], "it to record")
            inside = make_in(unit, marks, 10)
            make_quickly(marks, 10)
        finally:
            client.send_signal(signal.SIGINT)
    assert marks_in(home / "recorded") == inside


def clock_seconds(data):
    return sum(sample["period"] for sample in dump(data, "--event", "cpu-clock")) / 1e9


def test_threads_that_start_during_the_attach_are_recorded_once(start_daemon):
    marks = Marks()
    with subprocess.Popen([program("spawner"), "threads", str(marks.descriptor), "1500"],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        daemon = start_daemon(marks.recorder(
            keys=f"scope = pid:{process.pid}\nreference = cpu-clock/freq=9999/"))
        used = sum(map(float, process.communicate(b"\n")[0].split()))
    daemon.stop()
    assert marks_in(daemon.directory) == list(range(1500))
    assert 0.7 * used < clock_seconds(daemon.directory) < 1.15 * used


def test_counters_say_that_they_may_miss_such_threads(start_daemon):
    with subprocess.Popen([program("spawner"), "threads", "-1", "1500"], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        daemon = start_daemon(f"[recorder r]\nscope = pid:{process.pid}\ncounter = page-faults\n")
        still_starting = len(os.listdir(f"/proc/{process.pid}/task")) < 1500
        process.communicate(b"\n")
    daemon.stop()
    if not still_starting and "may miss threads" not in daemon.log():
        pytest.skip("the daemon took too long to start")
    assert gaps_in(daemon.directory, cause="threads-missed")


def test_short_processes_are_counted_by_default(kernel, home):
    done = perftaped("-d", home, "--", program("spawner"), "processes", 300, input="\n")
    assert clock_seconds(home) == pytest.approx(sum(map(float, done.stdout.split())), rel=0.15)


def test_short_children_of_a_process_are_counted_by_default(start_daemon, home):
    daemon = start_daemon(Marks().recorder())
    with subprocess.Popen([program("spawner"), "processes", "300"], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as process:
        with subprocess.Popen([PERFTAPE, "-s", daemon.socket, "record", "--pid", str(process.pid),
                               "--for", "1h", "-o", home / "recorded"]):
            wait_for(lambda: daemon.json("status")["temporary_recorders"], "it to record")
            used = sum(map(float, process.communicate(b"\n")[0].split()))
    assert clock_seconds(home / "recorded") == pytest.approx(used, rel=0.15)


def test_what_short_processes_hide_from_a_slow_clock_is_stated(kernel, home):
    done = perftaped("-d", home, "-e", "cpu-clock/freq=99/", "--", program("spawner"), "processes",
                     300, input="\n")
    used = sum(map(float, done.stdout.split()))
    unsampled = sum(gap["lost"] for gap in gaps_in(home, cause="unsampled")) / 99
    assert unsampled > used / 2
    assert clock_seconds(home) + unsampled == pytest.approx(used, rel=0.15)
    stated = re.search(r"about (\S+) s of CPU time.*higher rate", perftape("report", home).stdout)
    assert float(stated[1]) == pytest.approx(unsampled, rel=0.01)
