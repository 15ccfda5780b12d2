"""Incidents to stage. Each is a generator, which starts its programs and yields. When resumed, it
makes them stall, and yields the truth as the programs or the kernel's own counters tell it.
"""
import os
import re
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.programs import program
from support.servers import require
from support.stage import cue, read_line

PING = "PING\r\n"
GET = "GET / HTTP/1.1\r\nHost: x\r\n\r\n"
ON_ONE_CPU = ("taskset", "-c", min(os.sched_getaffinity(0)))
INCIDENTS = {}


@dataclass
class Truth:
    cause: str
    victims: set  # the ids of processes or threads, of which it must be one
    culprits: set = None
    seconds: float = None
    chain: list = None
    words: str = ""  # that its summary must hold
    open_since: float = None  # the wall time, for what never ends


def incident(function):
    INCIDENTS[function.__name__] = function
    return function


def shows(finding, truth, recording_end=None, within=0.1):
    """Whether a finding has the right cause, victim and culprit, and about its duration."""
    def is_among(actor, ids):
        return ids is None or bool({actor.get("pid"), actor.get("tid")} & ids)

    seconds = recording_end - truth.open_since if truth.open_since else truth.seconds
    return (finding["cause"] == truth.cause and is_among(finding["victim"], truth.victims)
            and is_among(finding.get("culprit", {}), truth.culprits)
            and (seconds is None or abs(finding["duration"] / 1e9 - seconds) <= seconds * within)
            and truth.chain in (None, [link["pid"] for link in finding.get("chain", [])])
            and truth.words in finding["summary"])


def slow_step(actor):
    return float(read_line(actor))


def cpu_delay(process):
    return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[1]) / 1e9


@incident
def row_lock_in_postgresql(stage):
    tools, connection = stage.postgresql()
    holder, waiter = (stage.start(tools / "psql", "-qAt", *connection) for _ in range(2))

    def query(session, text):
        session.stdin.write(text.encode() + b"\n")
        return read_line(session)

    pids = [int(query(session, "select pg_backend_pid();")) for session in (holder, waiter)]
    query(holder, "create table stock as select 1 as n; select 1;")
    yield
    query(holder, "begin; update stock set n = 2; select 1;")
    holder.stdin.write(b"select pg_sleep(1.3); commit;\n")
    timing = query(waiter, "\\timing on\nupdate stock set n = 3;")
    yield Truth("blocked", {pids[1]}, {pids[0]}, float(timing.split()[1]) / 1000, [pids[0]],
                "slept in pg_sleep")


@incident
def sleep_in_redis(stage):
    server, path = stage.redis()
    yield
    stage.run("redis-cli", "-s", path, "debug", "sleep", 0.7)
    yield Truth("sleep", {server.pid}, {server.pid}, 0.7)


@incident
def script_in_redis(stage):
    server, path = stage.redis()
    time.sleep(0.1)
    stage.actor("client", path, PING)
    yield
    stage.run("redis-cli", "-s", path, "eval",
              "local function now() local t = redis.call('time') return t[1] + t[2] / 1e6 end "
              "local stop = now() + 0.8 while now() < stop do for i = 1, 1e5 do end end", 0)
    microseconds = stage.run("redis-cli", "-s", path, "slowlog", "get", 1).split()[2]
    yield Truth("busy", {server.pid}, {server.pid}, int(microseconds) / 1e6)


@incident
def stopped_nginx(stage):
    worker, port = stage.nginx()
    client = stage.actor("client", port, GET)
    yield
    cue(client)
    shell = stage.start("sh", "-c", f"kill -STOP {worker}; sleep 0.7; kill -CONT {worker}")
    yield Truth("stopped", {worker}, {shell.pid}, slow_step(client), words="SIGSTOP")


@incident
def frozen_cgroup(stage):
    cgroup = stage.make_cgroup(stage.cgroup.path / "frozen")
    worker = stage.actor("worker", cgroups=[cgroup])
    yield
    before = time.monotonic()
    (cgroup / "cgroup.freeze").write_text("1")
    time.sleep(0.7)
    (cgroup / "cgroup.freeze").write_text("0")
    yield Truth("stopped", {worker.pid}, None, time.monotonic() - before, words="frozen")


@incident
def file_lock_in_shells(stage):
    yield
    holder = stage.start("flock", "lock", "sh", "-c", "echo $$; exec sleep 0.8")
    sleeper = int(read_line(holder))
    waiter = stage.start("bash", "-c", "exec 9<lock; a=$EPOCHREALTIME; flock 9 & wait; "
                                       "echo $! $a $EPOCHREALTIME")
    pid, before, after = read_line(waiter).split()
    yield Truth("blocked", {int(pid)}, {sleeper}, float(after) - float(before),
                [holder.pid, sleeper])


@incident
def chain_of_three(stage):
    backend = stage.actor("backend", "backend")
    relay = stage.actor("relay", "relay", "backend")
    client = stage.actor("client", "relay", PING)
    yield
    cue(client)
    cue(backend)
    yield Truth("blocked", {client.pid}, {backend.pid}, slow_step(client), [relay.pid, backend.pid])


@incident
def lock_in_python(stage):
    locker = stage.actor("locker")
    holders = {int(tid) for tid in os.listdir(f"/proc/{locker.pid}/task")} - {locker.pid}
    yield
    cue(locker)
    yield Truth("blocked", {locker.pid}, holders, slow_step(locker))


@incident
def busy_database_in_sqlite(stage):
    require("sqlite3")
    writer = stage.actor("writer", "log.db")
    yield
    cue(writer)
    stage.run("sqlite3", "log.db", ".timeout 5000", "begin exclusive", ".system sleep 0.9")
    yield Truth("sleep", {writer.pid}, None, slow_step(writer))


@incident
def lock_convoy(stage):
    convoy = stage.start(program("lock_trouble"), "convoy", ready="ready")
    yield
    cue(convoy)
    waited, share_of_short = map(float, read_line(convoy).split())
    assert share_of_short > 0.8
    yield Truth("blocked", {convoy.pid}, {convoy.pid}, waited, words="update_totals")


def crowd_out(stage, *command):
    """Yields the rivals and their victim's delay, when they have had its CPU for a while."""
    worker = stage.actor("worker", name=f"victim{len(stage.processes)}",
                         prefix=(*ON_ONE_CPU, "nice", "-n", 19))
    yield
    before = cpu_delay(worker)
    rival = stage.start(*ON_ONE_CPU, *command)
    said = rival.communicate(timeout=60)[0]
    time.sleep(0.05)
    yield worker, rival, said, cpu_delay(worker) - before


@incident
def cpu_hogs(stage):
    steps = crowd_out(stage, "sh", "-c", "sha256sum /dev/zero & a=$!; sha256sum /dev/zero & "
                                         "sleep 1.2; kill $a $!; echo $a $!")
    yield next(steps)
    worker, _, pids, delay = next(steps)
    yield Truth("cpu-contention", {worker.pid}, set(map(int, pids.split())), delay,
                words="1 more like it")


@incident
def storm_of_short_processes(stage):
    script = stage.home / "rotate-logs"
    script.write_text("#!/bin/bash\nend=$((${EPOCHREALTIME/./} + 1300000))\n"
                      "while ((${EPOCHREALTIME/./} < end)); do gzip </bin/sh >/dev/null; done\n")
    script.chmod(0o755)
    # As when systemd starts a unit, the process first runs another program.
    steps = crowd_out(stage, "sh", "-c",
                      f"i=0; while [ $i -lt 30000 ]; do i=$((i+1)); done; exec {script}")
    yield next(steps)
    worker, rival, _, delay = next(steps)
    yield Truth("cpu-contention", {worker.pid}, {rival.pid}, delay,
                words="above all gzip) started by rotate-logs")


@incident
def cpu_quota(stage):
    cgroup = stage.limited("cpu", "quota")
    burster = stage.actor("burster", cgroups=[cgroup])
    yield
    (cgroup / "cpu.cfs_quota_us").write_text("20000")
    cue(burster)
    slow_step(burster)
    throttled = int(re.search(r"throttled_time (\d+)", (cgroup / "cpu.stat").read_text())[1])
    (cgroup / "cpu.cfs_quota_us").write_text("-1")
    yield Truth("throttled", {burster.pid}, None, throttled / 1e9, words=cgroup.name)


def file_on_disk(stage, name, size):
    """Gives a file that is not in memory, and its disk's number."""
    path = stage.home / name
    with open(path, "wb") as file:
        file.write(os.urandom(1 << 20) * (size >> 20))
        os.fdatasync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    number = path.stat().st_dev
    device = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}")
    if not device.exists():
        pytest.skip(f"{stage.home} is not on a disk")
    disk = device.resolve().parent if (device / "partition").exists() else device
    return path, (disk / "dev").read_text().strip()


@incident
def slow_disk(stage):
    cgroup = stage.limited("blkio", "disk")
    path, disk = file_on_disk(stage, "table", 1 << 20)
    reader = stage.actor("reader", path, cgroups=[cgroup])
    yield
    cue(reader)
    (cgroup / "blkio.throttle.read_bps_device").write_text(f"{disk} 16384")
    waited = sum(slow_step(reader) for _ in range(4))
    (cgroup / "blkio.throttle.read_bps_device").write_text(f"{disk} 0")
    yield Truth("disk", {reader.pid}, None, waited)


@incident
def lost_packet(stage):
    dialer = stage.actor("dialer")
    yield
    cue(dialer)
    yield Truth("network", {dialer.pid}, None, slow_step(dialer))


@incident
def unanswered_question(stage):
    resolver = stage.actor("resolver")
    yield
    cue(resolver)
    yield Truth("sleep", {resolver.pid}, None, slow_step(resolver), words="timed out")


@incident
def thrashing(stage):
    cgroup = stage.limited("memory", "small")
    (cgroup / "memory.limit_in_bytes").write_text("24M")
    path, _ = file_on_disk(stage, "index", 96 << 20)
    thrasher = stage.actor("thrasher", path, cgroups=[cgroup])
    yield
    cue(thrasher)
    yield Truth("memory", {thrasher.pid}, None, slow_step(thrasher), words="at its memory limit")


@incident
def out_of_memory(stage):
    cgroup = stage.limited("memory", "doomed")
    (cgroup / "memory.limit_in_bytes").write_text("16M")
    (cgroup / "memory.swappiness").write_text("0")
    yield
    glutton = stage.start("tail", "/dev/zero", cgroups=[cgroup])
    assert glutton.wait(60) == -signal.SIGKILL
    yield Truth("oom-kill", {glutton.pid}, {glutton.pid}, words="limit of 16 MiB")


@incident
def crash(stage):
    yield
    doomed = stage.start("/usr/bin/python3", "-Sc", "import ctypes, resource; "
                         "resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); ctypes.string_at(0)")
    assert doomed.wait(60) == -signal.SIGSEGV
    yield Truth("crash", {doomed.pid}, words="SIGSEGV")


@incident
def deadlock(stage):
    """It is the last, since it goes on through all that follows."""
    stuck = stage.start(program("lock_trouble"), "deadlock", ready="ready")
    yield
    since = time.time()
    cue(stuck)
    threads = set(map(int, read_line(stuck).split()))
    time.sleep(1)
    yield Truth("blocked", threads, threads, words="deadlock", open_since=since)
