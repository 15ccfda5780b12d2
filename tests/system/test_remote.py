"""Several daemons at once, and daemons behind a real sshd on loopback."""
import json
import os
import signal
import socket
import subprocess

import pytest

from support.client import perftape
from support.daemon import wait_for
from support.marks import Marks, marks_in
from support.paths import PERFTAPE
from support.servers import free_ports, require, serving

SSHD = "/usr/sbin/sshd"


def answers(done):
    return {each["daemon"]: each for each in map(json.loads, done.stdout.splitlines())}


@pytest.fixture
def sshd(kernel, home, monkeypatch):
    """Makes web1, web2 and web3 names of an sshd of our own, and gives its port."""
    require(SSHD, "ssh")
    for key in "host_key", "user_key":
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", home / key], check=True)
    (port,) = free_ports(1)
    (home / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {home}/host_key\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {home}/user_key.pub\nAuthenticationMethods publickey\n")
    (home / "known_hosts").write_text("ours " + (home / "host_key.pub").read_text())
    (home / "ssh_config").write_text(
        f"Host web*\n Port {port}\nHost *\n HostName 127.0.0.1\n HostKeyAlias ours\n"
        f" IdentityFile {home}/user_key\n IdentitiesOnly yes\n IdentityAgent none\n"
        f" UserKnownHostsFile {home}/known_hosts\n KexAlgorithms curve25519-sha256\n")
    monkeypatch.setenv("PERFTAPE_SSH", f"ssh -F {home}/ssh_config")
    monkeypatch.setenv("PERFTAPE_REMOTE_PROGRAM", str(PERFTAPE))
    os.makedirs("/run/sshd", exist_ok=True)
    with serving([SSHD, "-Def", home / "sshd_config"], home / "log", "Server listening"):
        yield port


@pytest.mark.server
def test_three_daemons_with_one_down_give_two_files(start_daemon, sshd, home):
    marks = [Marks() for _ in range(3)]
    daemons = [start_daemon(each.recorder()) for each in marks]
    hosts = [f"root@web{number}{daemon.socket}" for number, daemon in enumerate(daemons, 1)]
    daemons[1].stop()
    marks[0].make(3)
    marks[2].make(5)
    (home / "hosts").write_bytes(
        f"\ufeff# the fleet\r\n  {hosts[0]}\r\n\r\n{hosts[1]}  # flaky\r\n{hosts[0]}".encode())

    done = perftape("--hosts", home / "hosts", "-H", hosts[2], "trigger", "outage", "--after",
                    "200ms", "-o", home / "incident.ptape", "--json", status=3)
    assert sorted(path.name for path in home.glob("incident*")) == \
        ["incident.web1.ptape", "incident.web3.ptape"]
    assert marks_in(home / "incident.web1.ptape") == marks[0].made()
    assert marks_in(home / "incident.web3.ptape") == marks[2].made()
    assert f"{hosts[1]}: cannot reach the daemon" in done.stderr
    replies = answers(done)
    assert "error" in replies[hosts[1]]
    assert {daemon.json("list")["pins"][0]["id"] for daemon in daemons[::2]} == \
        {replies[hosts[0]]["id"]}


@pytest.mark.server
def test_every_command_works_through_ssh(start_daemon, sshd, home):
    marks = Marks()
    daemon = start_daemon(marks.recorder())
    odd = home / "it's a $socket"
    odd.symlink_to(daemon.socket)
    host = ("-H", f"[127.0.0.1]:{sshd}{odd}")
    marks.make(4)
    for command in (["status"], ["events"], ["list"], ["rotate"], ["stop", "main"], ["metrics"],
                    ["start", "main"], ["reload"], ["trigger", "t", "--after=0", "--id=i"],
                    ["unpin", "i"], ["fetch", "-o", home / "fetched"]):
        assert perftape(*host, *command).stdout
    assert marks_in(*host) == marks_in(home / "fetched") == marks.made()

    with subprocess.Popen([PERFTAPE, *host, "record", "-e", marks.event(), "--for", "1h", "-o",
                           home / "recorded"], start_new_session=True) as client:
        wait_for(lambda: daemon.json("status")["temporary_recorders"], "it to record")
        made = marks.make(2)
        os.killpg(client.pid, signal.SIGINT)
        assert client.wait(60) == 0
    assert marks_in(home / "recorded") == made


@pytest.mark.server
def test_a_host_that_hangs_or_refuses_delays_no_other(start_daemon, sshd):
    daemon = start_daemon(Marks().recorder())
    with socket.create_server(("127.0.0.1", 0)) as mute, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hanging, refusing = (f"127.0.0.1:{each.getsockname()[1]}" for each in (mute, closed))
        with subprocess.Popen([PERFTAPE, "-H", hanging, "-H", f"web1{daemon.socket}", "status",
                               "--timeout", "1h"], stdout=subprocess.PIPE, text=True) as client:
            assert client.stdout.readline().startswith(f"web1{daemon.socket}: perftaped")
            client.terminate()
        assert "time limit" in perftape("-H", hanging, "status", "--timeout=300ms", status=1).stderr
        assert "Connection refused" in perftape("-H", refusing, "status", status=1).stderr


def test_several_sockets_give_a_file_each(start_daemon, home):
    marks = Marks()
    sockets = [word for _ in range(2) for word in ("-s", start_daemon(marks.recorder()).socket)]
    marks.make(3)
    replies = answers(perftape(*sockets, "fetch", "--json", "-o", f"{home}/new/"))
    files = {reply["file"] for reply in replies.values()}
    assert files == set(map(str, (home / "new").iterdir())) and len(files) == 2
    assert [marks_in(file) for file in files] == [marks.made()] * 2
    assert "absent" in perftape(*sockets, "-s", home / "absent", "info", status=3).stderr
    assert "every daemon failed" in perftape("-s", home / "a", "-s", home / "b", "list",
                                             status=1).stderr


@pytest.mark.parametrize("contents, message", [
    (b"web1\nweb2 web3\n", "hosts:2:"),
    (b"-v\n", "is no host"),
    (b"web1:port\n", "is no host"),
    (b"# none\n", "names no host"),
    ("web1\n".encode("utf-16"), "UTF-8"),
    (b"".join(b"web%d\n" % number for number in range(10001)), "at most 10000"),
], ids=range(6))
def test_a_wrong_list_of_hosts_is_refused_before_any_is_asked(home, monkeypatch, contents, message):
    monkeypatch.setenv("PERFTAPE_SSH", "false")
    (home / "hosts").write_bytes(contents)
    assert message in perftape("--hosts", home / "hosts", "status", status=1).stderr
