"""What -o may replace, and what it leaves behind."""
import os
import shutil
import signal
import subprocess
from contextlib import suppress

import pytest

from support.client import info, perftape
from support.daemon import wait_for
from support.paths import PERFTAPE, SOURCE

RECORDING = min((SOURCE / "tests/fixtures").rglob("*.ptape"), key=lambda path: path.stat().st_size)
WRITERS = [("flame",), ("export", "--format", "pprof"), ("metrics", "-s", "/nonexistent")]


@pytest.mark.parametrize("command", WRITERS)
def test_no_other_format_replaces_a_recording(tmp_path, command):
    names = ("a.ptape", "b.ptape.open", "unmarked")
    for name in names:
        shutil.copy(RECORDING, tmp_path / name)
    (tmp_path / "link.html").symlink_to("a.ptape")
    os.link(tmp_path / "a.ptape", tmp_path / "hard.html")
    (tmp_path / "damaged.ptape").write_bytes(b"?" + RECORDING.read_bytes()[1:])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    inputs = () if command[0] == "metrics" else (tmp_path / "a.ptape",)
    for path in before:
        assert "give -o another name" in perftape(*command, "-o", path, *inputs, status=2).stderr
    with open(tmp_path / "a.ptape", "ab") as appended:
        assert subprocess.run([PERFTAPE, *command, *inputs], stdout=appended).returncode == 2
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before

    for _ in range(2):
        perftape(*command, "-o", tmp_path / "other", *inputs, status=0 if inputs else 1)
    assert (tmp_path / "other").stat().st_size > 0


def test_a_fetch_replaces_an_earlier_one_but_not_the_daemons_files(start_daemon, home):
    daemon = start_daemon("[recorder r]\nreference = cpu-clock\nsymbols = off\n")
    wait_for(lambda: list(daemon.directory.glob("r/*.open")), "a file")
    daemon.client("rotate")
    wait_for(lambda: list(daemon.directory.glob("r/*.open")), "another file")
    (home / "perf.data").write_bytes(b"PERFILE2" + bytes(96))
    for path in (*daemon.directory.glob("r/*"), home / "perf.data"):
        inode = path.stat().st_ino
        daemon.client("fetch", "-o", path, status=2)
        assert path.stat().st_ino == inode
    for _ in range(2):
        daemon.client("fetch", "-o", home / "mine.ptape")
    assert info(home / "mine.ptape")["segments"] > 0


def opens_file_in(process, folder):
    descriptors = f"/proc/{process.pid}/fd"
    with suppress(FileNotFoundError):  # it closed one meanwhile
        return any(os.readlink(f"{descriptors}/{name}").startswith(f"{folder}/")
                   for name in os.listdir(descriptors))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_leaves_the_old_file_and_nothing_else(start_daemon, tmp_path, number):
    daemon = start_daemon("[recorder r]\nreference = cpu-clock\nsymbols = off\n")
    (tmp_path / "out").write_text("kept")
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        for command in (("export", "--format", "folded"), ("fetch",)):
            with subprocess.Popen([PERFTAPE, "-s", daemon.socket, *command, "-o", tmp_path / "out"],
                                  preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
                                  ) as client:
                wait_for(lambda: opens_file_in(client, tmp_path), "the output to be opened")
                assert os.listdir(tmp_path) == ["out"]
                client.send_signal(number)
            assert client.returncode == -number
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    assert os.listdir(tmp_path) == ["out"] and (tmp_path / "out").read_text() == "kept"
