"""The daemon's command line, its command mode, and what it tells a service manager."""
import ctypes
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from support.client import info, perftape
from support.daemon import perftaped, wait_for
from support.marks import Marks, marks_in
from support.paths import PERFTAPED

QUIET = "[recorder main]\nreference = cpu-clock/freq=19/\nsymbols = off\n"
RECORD = ("-e", "page-faults")
PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT, WAIT_ALL = 17, 0x4206, 0x4207, 0x40000000


@pytest.mark.parametrize("arguments, message", [
    (["--bogus"], "unknown option --bogus"),
    (["-c"], "-c needs a value"),
    (["-d", ""], "is empty"),
    (["perftape.conf"], "a configuration after -c"),
    (["--"], "no command after --"),
    (["-e", "page-faults"], "need a command"),
    (["-c", "x", "-a", "--", "true"], "leave out -c"),
])
def test_wrong_usage(arguments, message):
    done = perftaped(*arguments, status=2)
    assert message in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.parametrize("command, status", [
    (["sh", "-c", "exit 7"], 7),
    (["sh", "-c", "kill -USR1 $$"], 128 + signal.SIGUSR1),
    (["no-such-program"], 127),
    (["/dev/null"], 126),
])
def test_exits_with_the_status_of_the_command(kernel, home, command, status):
    perftaped(*RECORD, "--", *command, status=status, cwd=home)
    assert not list(home.glob("perftape.data/*/*.open"))


def test_command_needs_no_configuration_and_inherits_nothing(kernel, home):
    script = "ls /proc/self/fd; grep -E '^Sig(Blk|Ign)' /proc/self/status; ulimit -n"
    done = perftaped(*RECORD, "--", "sh", "-c", script, cwd=home)
    assert done.stdout == subprocess.check_output(["sh", "-c", script], text=True)
    samples = info(home / "perftape.data")["events"][0]["samples"]
    assert f"recorded {samples:,} samples, 0 lost" in done.stderr


@pytest.mark.parametrize("trap, signals, status", [("exit 9", 1, 9), ("echo", 2, 143)])
def test_sigterm_goes_to_the_command_and_a_second_ends_the_daemon(kernel, home, trap, signals,
                                                                  status):
    script = f"trap '{trap}' TERM; echo; while [ ! -e end ] && sleep 0.02; do :; done"
    with subprocess.Popen([PERFTAPED, *RECORD, "--", "sh", "-c", script], cwd=home,
                          stdout=subprocess.PIPE) as daemon:
        try:
            for _ in range(signals):
                daemon.stdout.readline()
                daemon.terminate()
            assert daemon.wait(60) == status
        finally:
            (home / "end").touch()
            daemon.stdout.read()
    assert list(home.glob("perftape.data/*/*.ptape"))


def test_check_opens_the_events_and_writes_nothing(kernel, home):
    config = home / "perftape.conf"
    config.write_text(QUIET)
    assert "[recorder main]" in perftaped("-c", config, "-d", home / "data", "--check").stdout
    config.write_text(QUIET + 'event = sched:sched_switch/filter="no_field == 1"/\n')
    assert "filter" in perftaped("-c", config, "-d", home / "data", "--check", status=1).stderr
    assert os.listdir(home) == ["perftape.conf"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_finishes_the_files(start_daemon, number):
    marks = Marks()
    daemon = start_daemon(marks.recorder(keys="flush-every = 1h"))
    marks.make(100)
    daemon.process.send_signal(number)
    assert daemon.process.wait(60) == 0
    assert marks_in(daemon.directory) == marks.made()
    assert not daemon.socket.exists() and not list(daemon.directory.glob("*/*.open"))


def test_only_a_stale_socket_is_replaced(start_daemon, home):
    daemon = start_daemon(QUIET)
    other = ("-c", daemon.config, "-d", home / "other", "-s")
    assert "another daemon listens" in perftaped(*other, daemon.socket, status=1).stderr
    assert "is no socket" in perftaped(*other, daemon.config, status=1).stderr
    assert daemon.config.read_text() == QUIET and daemon.answers()
    daemon.kill()
    assert "start perftaped" in daemon.client("status", status=1).stderr
    daemon.start()


def test_socket_activation(kernel, home):
    (home / "conf").write_text(QUIET + "[trigger slow]\nafter = 0\n")
    with socket.socket(socket.AF_UNIX) as trigger, socket.socket(socket.AF_UNIX) as control:
        for listener, name in (trigger, "trigger"), (control, "control"):
            listener.bind(str(home / name))
            listener.listen()
        script = 'LISTEN_PID=$$ LISTEN_FDS=2 LISTEN_FDNAMES=trigger:control exec "$@" 3<&0 4<&1'
        with subprocess.Popen(["sh", "-c", script, "sh", PERFTAPED, "-c", home / "conf", "-d",
                               home / "data", "-s", home / "unused"],
                              stdin=trigger, stdout=control) as daemon:
            try:
                perftape("-s", home / "control", "status")
                perftape("-s", home / "trigger", "trigger", "slow")
                perftape("-s", home / "trigger", "status", status=1)
                assert not (home / "unused").exists()
            finally:
                daemon.terminate()
    assert daemon.returncode == 0 and (home / "control").is_socket()


@pytest.fixture
def supervised(start_daemon, home):
    """A daemon, and the socket on which it notifies its manager."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(home / "notify"))
        manager.settimeout(60)
        environment = {**os.environ, "NOTIFY_SOCKET": str(home / "notify"),
                       "WATCHDOG_USEC": "400000"}
        yield start_daemon(QUIET + "flush-every = 20ms\n", env=environment), manager


def await_notice(manager, text):
    while text not in manager.recv(4096).decode():
        pass


def test_readiness_status_and_reloading(supervised):
    daemon, manager = supervised
    for notice in "STATUS=1 of 1 recorders running, 0 samples lost", "READY=1", "WATCHDOG=1":
        await_notice(manager, notice)
    daemon.config.write_text(QUIET + "autostart = no\n")
    daemon.process.send_signal(signal.SIGHUP)
    for notice in "RELOADING=1", "STATUS=0 of 1", "READY=1":
        await_notice(manager, notice)
    daemon.process.terminate()
    await_notice(manager, "STOPPING=1")


def test_watchdog_is_fed_only_while_the_rings_are_drained(supervised):
    daemon, manager = supervised
    lane = next(int(task.name) for task in Path(f"/proc/{daemon.process.pid}/task").iterdir()
                if "lane" in (task / "comm").read_text())
    ptrace = ctypes.CDLL(None).ptrace
    if ptrace(PTRACE_SEIZE, lane, None, None) != 0:
        pytest.skip("stopping one thread needs ptrace")
    ptrace(PTRACE_INTERRUPT, lane, None, None)
    os.waitpid(lane, WAIT_ALL)

    def take_notices():
        try:
            return manager.recv(4096) + take_notices()
        except BlockingIOError:
            return b""

    def complaints():
        return daemon.log().count("is not being drained")

    manager.setblocking(False)
    try:
        wait_for(lambda: not take_notices() and complaints(), "the stall to be noticed")
        take_notices()
        seen = complaints()
        wait_for(lambda: complaints() > seen + 1, "two more feeding times")
        assert b"WATCHDOG" not in take_notices()
    finally:
        ptrace(PTRACE_DETACH, lane, None, None)
    wait_for(lambda: b"WATCHDOG=1" in take_notices(), "the watchdog to be fed again")
