"""Whatever waits for a stalled disk, the main loop does not: it answers, and feeds the watchdog."""
import contextlib
import fcntl
import os
import socket
import subprocess
import time

import pytest

from support.client import info
from support.daemon import Daemon, wait_for
from support.faults import fetch, gaps_in, make_quickly, recorder_status, with_faults
from support.marks import NAME, Marks, marks_in
from support.paths import PERFTAPE, PERFTAPED

pytestmark = pytest.mark.unsanitized


def only_marks(marks, name="main", keys=""):
    return (f"[recorder {name}]\nreference = {marks.event()}\nflush-every = 20ms\nsymbols = off\n"
            f"ring-size = 16M\n{keys}\n")


@pytest.fixture
def manager(home):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notified:
        notified.bind(str(home / "notify"))
        yield notified


def assert_is_alive(daemon, manager):
    manager.settimeout(0)
    with contextlib.suppress(BlockingIOError):
        while True:
            manager.recv(4096)
    manager.settimeout(30)
    while manager.recv(4096) != b"WATCHDOG=1":
        pass
    return {recorder["name"]: recorder["state"]
            for recorder in daemon.json("status", "--timeout", "30s")["recorders"]}


@contextlib.contextmanager
def stalled(daemon, marks, home):
    """Until the first recorder's annotator waits for the writer, and its lane has no batch left."""
    (home / "stall").touch()
    try:
        wait_for(lambda: make_quickly(marks, 100_000, "noisy") or any(
            loss["lost"] for loss in recorder_status(daemon)["losses"]
            if loss["cause"] == "queue-full"), "the queues to fill")
        yield
    finally:
        (home / "stall").unlink()


def environment(home):
    return {**with_faults(stall=home / "stall"), "NOTIFY_SOCKET": str(home / "notify"),
            "WATCHDOG_USEC": "20000000"}


def test_every_way_of_stopping_leaves_the_daemon_alive(start_daemon, home, manager):
    marks, other = Marks(), Marks()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as followed:
        kept = only_marks(marks) + only_marks(other, "pid", f"scope = pid:{followed.pid}")
        daemon = start_daemon(
            kept + only_marks(other, "removed") + only_marks(other, "changed") +
            only_marks(other, "timed", "autostart = no"), env=environment(home))
        with stalled(daemon, marks, home):
            daemon.client("stop", "main", "--timeout", "30s")
            stopped, missed = time.monotonic_ns(), marks.make(5)
            starting = time.monotonic_ns()
            daemon.client("start", "main")
            later = marks.make(5)
            daemon.client("start", "timed", "--for", "10ms")
            followed.stdin.close()
            record = subprocess.Popen([PERFTAPE, "-s", daemon.socket, "record", "--for", "10ms",
                                       "-e", other.event(), "-o", home / "recorded.ptape"])
            wait_for(lambda: daemon.log().count("has ended") == 3, "three recorders to end")
            daemon.config.write_text(kept + only_marks(other, "changed", "cpus = 0"))
            assert daemon.json("reload", "--timeout", "30s")["restarted"] == ["changed"]
            assert assert_is_alive(daemon, manager) == {"main": "running", "pid": "stopped",
                                                        "changed": "running"}
    assert record.wait(60) == 0
    fetched = fetch(daemon, "--since", "-1d", "--recorder", "main")
    (pause,) = gaps_in(fetched, cause="stopped")
    assert pause["from"] < stopped and starting < pause["until"]
    assert pause["from"] == min(span["until"] for span in info(fetched)["spans"])
    assert marks_in(fetched, "--since", pause["wall_until"]) == later
    summary = info(fetched)
    assert sum(event["samples"] + event["lost"] for event in summary["events"]
               if event["name"] == NAME) == marks.count - len(missed)


def test_a_shutdown_waits_for_the_disk_and_loses_nothing(start_daemon, home):
    marks, other = Marks(), Marks()
    daemon = start_daemon(only_marks(marks) + only_marks(other, "second"),
                          env=with_faults(stall=home / "stall"))
    with stalled(daemon, marks, home):
        made = other.make(5)
        daemon.process.terminate()
    assert daemon.process.wait(60) == 0
    assert marks_in(daemon.directory / "second") == made
    (event,) = info(daemon.directory / "main")["events"]
    assert event["samples"] + event["lost"] == marks.count


def test_runs_do_not_pile_up_without_limit(start_daemon, home):
    marks = Marks()
    daemon = start_daemon(only_marks(marks, keys="ring-size = 2M"),
                          env=with_faults(stall=home / "stall"))

    def restart():
        daemon.client("stop", "main")
        return daemon.client("start", "main", status=None).stderr
    with stalled(daemon, marks, home):
        assert "wait for the disk" in wait_for(restart, "a start to be refused")
    wait_for(lambda: not restart(), "a start to work again")


def test_a_configuration_that_cannot_be_read_yet(start_daemon, home, manager):
    """A lease makes another process's open wait, as a disk would."""
    marks = Marks()
    daemon = start_daemon(only_marks(marks), env=environment(home))
    with open(daemon.config, "a") as config:
        config.write(only_marks(marks, "added"))
        config.flush()
        fcntl.fcntl(config, fcntl.F_SETSIG, 28)  # SIGWINCH, which is ignored
        fcntl.fcntl(config, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        reloads = [subprocess.Popen([PERFTAPE, "-s", daemon.socket, "reload"]) for _ in range(2)]
        wait_for(lambda: fcntl.fcntl(config, fcntl.F_GETLEASE) != fcntl.F_WRLCK, "the open")
        assert assert_is_alive(daemon, manager) == {"main": "running"}
    assert [reload.wait(60) for reload in reloads] == [0, 0]
    assert len(daemon.json("status")["recorders"]) == 2


def test_a_log_that_takes_nothing(kernel, home):
    daemon = Daemon(home, only_marks(Marks()))
    reading, writing = os.pipe()
    fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)
    with open(reading, errors="replace") as log, subprocess.Popen(
            [PERFTAPED, "-c", daemon.config, "-d", daemon.directory, "-s", daemon.socket],
            stderr=writing) as process:
        os.close(writing)
        try:
            wait_for(lambda: daemon.client("status", status=None).returncode == 0, "the daemon")
            for number in range(40):
                daemon.client("stop", f"{number}-{'x' * 200}", "--timeout", "30s", status=1)
            assert recorder_status(daemon)["state"] == "running"
        finally:
            process.terminate()
            text = log.read()
    assert all(f" {number}-x" in text for number in range(40))
