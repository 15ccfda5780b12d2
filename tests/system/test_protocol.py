"""The control socket: its description, who may do what, and clients that misbehave."""
import contextlib
import grp
import json
import random
import resource
import shutil
import socket
import subprocess
import time

import pytest

from support.client import info
from support.daemon import wait_for
from support.marks import Marks, marks_in
from support.paths import PERFTAPE
from support.varlink import Connection, Interface

READERS, ADMINS, APPLICATIONS = (grp.getgrnam(name).gr_gid for name in ("daemon", "bin", "sys"))
USER = 54321


def test_every_reply_matches_the_description_that_is_served(start_daemon):
    daemon = start_daemon(Marks().recorder(keys="counter = page-faults") + "[daemon]\nlabel.a = b")
    with Connection(daemon.socket) as control:
        name = control.call("org.varlink.service.GetInfo")["parameters"]["interfaces"][1]
        reply = control.call("org.varlink.service.GetInterfaceDescription", {"interface": name})
    interface = Interface(reply["parameters"]["description"])
    assert interface.name == name == "io.perftape"
    calls = [("Trigger", {"name": "t", "id": "i", "after": 0}), ("Trigger", {"name": "t"}),
             ("Status", {}), ("Events", {"pattern": "clock"}), ("Rotate", {}), ("List", {}),
             ("Fetch", {}), ("Unpin", {"id": "i"}), ("Stop", {"name": "main"}), ("Status", {}),
             ("Start", {"name": "main"}), ("Reload", {}),
             ("Record", {"events": ["cpu-clock"], "duration": 10**7})]
    assert {method for method, _ in calls} == set(interface.results)
    for method, parameters in calls:
        with Connection(daemon.socket) as control:
            reply = control.call(method, parameters, upgrade=method in ("Fetch", "Record"))
            assert "error" not in reply, reply
            interface.check(reply["parameters"], interface.results[method])


def test_wrong_calls_get_varlinks_errors_and_the_connection_lasts(start_daemon):
    daemon = start_daemon(Marks().recorder())
    calls = [("Nothing", {}, "MethodNotFound"), ("org.example.A", {}, "InterfaceNotFound"),
             ("Stop", {}, "InvalidParameter"), ("Stop", {"name": 1}, "InvalidParameter"),
             ("Status", {"extra": 1}, "InvalidParameter"), ("Fetch", {}, "Failed"),
             ("Trigger", {"name": "t", "after": -1}, "InvalidParameter"),
             ("List", {"since": {"wall": 2**63 - 1}, "until": {"from_now": -2**63}}, "Failed"),
             ("Trigger", {"name": "t", "before": 2**63 - 1, "after": 2**63 - 1}, "LimitReached")]
    with Connection(daemon.socket) as control:
        control.send("Stop", {"name": "main"}, oneway=True)
        for method, parameters, _ in calls:
            control.send(method, parameters)
        assert [control.receive()["error"].split(".")[-1] for _ in calls] == \
            [error for _, _, error in calls]
        assert control.call("Status")["parameters"]["recorders"][0]["state"] == "stopped"


@pytest.fixture
def guarded(start_daemon, home):
    """A daemon with a group for each role, and a way to run the client as a member of some."""
    daemon = start_daemon(
        f"[daemon]\ngroup = daemon\nadmin-group = bin\ntrigger-group = sys\n"
        f"trigger-socket = {home}/trigger\n{Marks().recorder()}[trigger slow]\nafter = 0\n")
    client = shutil.copy(PERFTAPE, home)

    def run_as(groups, path, *arguments):
        return subprocess.run([client, "-s", path, *arguments], user=USER, group=USER, timeout=60,
                              extra_groups=groups, capture_output=True, text=True)

    return daemon, run_as


FETCH = ["fetch", "-o", "/dev/null"]
READING = [["status"], ["list"], ["events", "clock"], FETCH,
           ["trigger", "a", "--id", "i", "--after=0"]]
CHANGING = [["stop", "main"], ["start", "main"], ["reload"], ["unpin", "i"],
            ["record", "-e", "cpu-clock", "--for", "10ms", "-o", "/dev/null"]]


def test_the_group_reads_and_only_admins_change(guarded):
    daemon, run_as = guarded
    assert daemon.socket.stat().st_mode & 0o777 == 0o660
    assert "join the socket's group" in run_as([], daemon.socket, "status").stderr
    for command in READING:
        assert run_as([READERS], daemon.socket, *command).stderr == ""
    for command in CHANGING:
        refused = run_as([READERS], daemon.socket, *command)
        assert refused.returncode == 1 and "member of bin" in refused.stderr
    status = daemon.json("status")
    assert status["recorders"][0]["state"] == "running" and status["pins"]["count"] == 1
    for command in CHANGING:
        assert run_as([READERS, ADMINS], daemon.socket, *command).stderr == ""

    audit = [line.split(" ", 5)[5] for line in daemon.log().splitlines()
             if f"uid {USER} pid " in line and "warning" not in line]
    assert [line.split()[1] for line in audit] == \
        ["fetch", "trigger", "stop", "start", "reload", "unpin", "record"]
    assert daemon.log().count("is refused") == len(CHANGING)


def test_the_trigger_socket_only_fires_declared_triggers(guarded, home):
    daemon, run_as = guarded
    path = home / "trigger"
    assert run_as([READERS], path, "trigger", "slow").returncode == 1
    assert run_as([APPLICATIONS], daemon.socket, "status").returncode == 1
    assert run_as([APPLICATIONS], path, "trigger", "slow", "--note", "n").returncode == 0
    assert [pin["is_automatic"] for pin in daemon.json("list")["pins"]] == [True]

    widened = [["trigger", "slow", *more] for more in (
        ["--before", "1h"], ["--after", "1h"], ["--since", "-1h"], ["--until", "now"], ["--force"],
        ["--recorder", "main"], ["-o", "/dev/null"])]
    for command in READING + CHANGING + widened + [["rotate"], ["trigger", "other"]]:
        refused = subprocess.run([PERFTAPE, "-s", path, *command], capture_output=True, text=True)
        assert refused.returncode == 1 and "permission denied" in refused.stderr, command


def test_the_configuration_can_forbid_record(start_daemon):
    daemon = start_daemon("[daemon]\nallow-record = no\n" + Marks().recorder())
    assert "allow-record = no" in daemon.client(*CHANGING[-1], status=1).stderr


def send_junk(path, junk):
    with Connection(path) as connection:
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            connection.socket.sendall(junk)
            connection.socket.shutdown(socket.SHUT_WR)
        refusal = connection.receive()
        assert connection.receive() is None
        return refusal["parameters"]["message"]


@pytest.mark.threads
def test_junk_and_a_thousand_connections_cost_no_sample(start_daemon):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    marks = Marks()
    daemon = start_daemon(marks.recorder())
    with marks.flowing():
        for junk in b"GET / HTTP/1.0\r\n\r\n", b"\0", b"[" * 60000 + b"\0", b'{"a":"\xff"}\0', \
                random.Random(1).randbytes(5000):
            assert "not Varlink" in send_junk(daemon.socket, junk)
        assert "limit of 65536 bytes" in send_junk(daemon.socket, b" " * 2**22)

        with contextlib.ExitStack() as stack:
            crowd = [stack.enter_context(Connection(daemon.socket)) for _ in range(1000)]
            for connection in crowd[64:]:
                assert "limit of 64 connections" in connection.receive()["parameters"]["message"]
            assert "limit of 64 connections" in daemon.client("status", status=1).stderr
            assert "recorders" in crowd[0].call("Status")["parameters"]
        wait_for(daemon.answers, "room for another client")
    daemon.stop()
    assert marks_in(daemon.directory) == marks.made() and info(daemon.directory)["gaps"] == []
    assert daemon.log().count("refusing clients") <= 3


@pytest.mark.threads
def test_clients_that_stall_cost_no_sample(start_daemon):
    marks, bulk = Marks(), Marks()
    daemon = start_daemon(marks.recorder() + bulk.recorder("bulk", "ring-size = 16M"))
    noise = random.Random(1)
    for _ in range(60000):
        bulk.count = noise.getrandbits(62)
        bulk.make()

    with marks.flowing(), contextlib.ExitStack() as stack:
        halting, deaf, *fetchers = (stack.enter_context(Connection(daemon.socket))
                                    for _ in range(18))
        halting.socket.sendall(b'{"method":')
        deaf.socket.sendall(b'{"method":"io.perftape.Events"}\0' * 8)
        for fetcher in fetchers:
            assert fetcher.call("Fetch", upgrade=True)["parameters"]["transfer"]["size"] > 500000
        assert "limit of 16 fetches" in daemon.client(*FETCH, status=1).stderr
        daemon.client("rotate")
        fetchers[0].socket.close()
        wait_for(lambda: daemon.client(*FETCH, status=None).returncode == 0, "room for a fetch")
        stalled = stack.pop_all()
    with stalled:
        daemon.stop()
    assert marks_in(daemon.directory / "main") == marks.made()


@pytest.mark.long
def test_a_silent_client_is_dropped_at_the_limit(start_daemon):
    daemon = start_daemon(Marks().recorder())
    with Connection(daemon.socket) as silent:
        began = time.monotonic()
        assert "limit of 30 s" in silent.receive()["parameters"]["message"]
        assert time.monotonic() - began > 29 and silent.receive() is None


TRANSFER = json.dumps({"parameters": {"transfer": {"size": 1000}}}).encode() + b"\0"


@pytest.mark.parametrize("answer, message", [
    (b"", "closed the connection"),
    (b"SSH-2.0\0", "not Varlink"),
    (b'{"parameters":{}}\0', "announces no recording"),
    (TRANSFER + b"x" * 10, "broke off with 990 B to go"),
    (b'{"error":"e","parameters":{"message":"\\u001b[2J"}}\0', "\\x1b[2J"),
    (b" " * 17 * 2**20, "over the limit"),
    (None, "time limit"),
], ids=range(7))
def test_the_client_refuses_a_wrong_answer(home, answer, message):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(home / "peer"))
        listener.listen()
        timeout = "100ms" if answer is None else "60s"
        client = subprocess.Popen([PERFTAPE, "-s", home / "peer", "fetch", "-o", home / "out",
                                   "--timeout", timeout], stderr=subprocess.PIPE, text=True)
        if answer is not None:
            with listener.accept()[0] as peer, contextlib.suppress(BrokenPipeError):
                peer.recv(65536)
                peer.sendall(answer)
        assert message in client.communicate(timeout=60)[1] and client.returncode == 1
    assert not list(home.glob("out*"))
