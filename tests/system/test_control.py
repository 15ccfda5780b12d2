"""status, events, list, rotate, fetch, start, stop and record, against a real daemon."""
import os
import pty
import signal
import subprocess
import time

import pytest

from support.client import dump, info, perftape
from support.daemon import wait_for
from support.marks import NAME, Marks, marks_in
from support.paths import PERFTAPE
from support.programs import program


def recorder_status(daemon, name="main"):
    return next(each for each in daemon.json("status")["recorders"] if each["name"] == name)


def test_status_counts_what_was_made(start_daemon):
    marks = Marks()
    daemon = start_daemon("[daemon]\nlabel.role = web\x1b[31m\n" + marks.recorder())
    began = time.monotonic()
    marks.make(1234)
    daemon.client("rotate")
    status = recorder_status(daemon)
    assert any({"name": NAME, "samples": 1234, "lost": 0, "thinning": 1}.items() <= event.items()
               for event in status["events"])
    assert status["sample_rate"] > 0 and status["lost"] == 0
    assert status["held_seconds"] >= time.monotonic() - began - 1
    finished = sum(file.stat().st_size for file in daemon.directory.glob("main/*.ptape"))
    assert 0 < finished <= status["bytes_held"] < status["quota"]

    text = daemon.client("status", "--utc").stdout
    for part in f"{NAME}: 1,234 samples, 0 lost", "oldest", "UTC", "lasts", "role = web\\x1b[31m":
        assert part in text


def test_status_shows_loss_by_cause(start_daemon):
    marks = Marks()
    daemon = start_daemon(marks.recorder(keys="ring-size = 4K"))
    daemon.process.send_signal(signal.SIGSTOP)
    marks.make(5000)
    daemon.process.send_signal(signal.SIGCONT)
    daemon.client("stop", "main")
    status = recorder_status(daemon)
    event = next(each for each in status["events"] if each["name"] == NAME)
    assert event["lost"] > 0 and event["lost"] + event["samples"] == 5000
    assert {"cause": "ring-full", "lost": status["lost"]} in status["losses"]
    assert "(ring-full)" in daemon.client("status").stdout


def test_events_are_those_of_tracefs(start_daemon):
    daemon = start_daemon(Marks().recorder())
    sched = "/sys/kernel/tracing/events/sched"
    expected = {f"sched:{name}" for name in os.listdir(sched) if os.path.isdir(f"{sched}/{name}")}
    assert {each["name"] for each in daemon.json("events", "sched:*")["events"]} == expected
    assert "software  cpu-clock" in daemon.client("events", "CPU-CLO").stdout
    assert daemon.client("events", "no such thing").stdout == "no event matches\n"


def test_rotate_list_and_fetch_across_files(start_daemon, home):
    marks = Marks()
    daemon = start_daemon(marks.recorder(keys="flush-every = 1h") + Marks().recorder("other"))
    paths = []
    for _ in range(3):
        made = marks.make(10)
        (file,) = daemon.json("rotate", "main")["files"]
        assert marks_in(daemon.directory / file["path"]) == made
        paths.append(file["path"])
    listed = daemon.json("list", "--recorder", "main")["files"]
    assert [file["path"] for file in listed if file["state"] == "finished"] == paths
    assert paths[0] in daemon.client("list").stdout

    marks.make(10)
    reply = daemon.json("fetch", "-o", home / "all.ptape")
    assert reply["bytes"] == (home / "all.ptape").stat().st_size
    assert (home / "all.ptape").stat().st_mode & 0o007 == 0
    assert marks_in(home / "all.ptape") == marks.made()
    assert marks_in("-s", daemon.socket) == marks.made()
    perftape("verify", home / "all.ptape")


def test_fetch_takes_only_its_window(start_daemon, home):
    marks = Marks()
    daemon = start_daemon(marks.recorder())
    marks.make(5)
    time.sleep(0.01)
    since = time.time()
    time.sleep(0.01)
    wanted = marks.make(5)
    time.sleep(0.01)
    until = time.time()
    time.sleep(0.01)
    marks.make(5)
    daemon.client("fetch", "--since", f"@{since:.6f}", "--until", f"@{until:.6f}", "-o", home / "a")
    assert marks_in(home / "a") == wanted


def test_a_failed_fetch_leaves_the_file_as_it_was(start_daemon, home):
    daemon = start_daemon(Marks().recorder())
    daemon.client("rotate")
    (home / "out").mkdir()
    kept = home / "out/kept.ptape"
    kept.write_text("precious")
    for arguments, status, message in [
        (["--since", "-2h", "--until", "-1h"], 1, time.strftime("%Y-")),
        (["--recorder", "mian"], 1, "mian"),
        (["--pin", "nothing"], 1, "nothing"),
        (["--pin", "a", "--since", "-1h"], 2, "fetched whole"),
    ]:
        assert message in daemon.client("fetch", "-o", kept, *arguments, status=status).stderr
    assert os.listdir(home / "out") == ["kept.ptape"] and kept.read_text() == "precious"
    assert "-o FILE" in daemon.client("fetch", status=2).stderr
    assert "No such file" in daemon.client("fetch", "-o", home / "no/such", status=1).stderr
    assert "No space" in daemon.client("fetch", "-o", "/dev/full", status=1).stderr


def test_fetch_to_a_pipe_shows_progress_only_on_a_terminal(start_daemon, home):
    marks = Marks()
    daemon = start_daemon(marks.recorder())
    marks.make(3)
    ours, theirs = pty.openpty()
    piped = subprocess.run([PERFTAPE, "-s", daemon.socket, "fetch", "-o", "-"], stderr=theirs,
                           stdout=subprocess.PIPE, check=True)
    os.write(theirs, b"END")
    shown = b""
    while not shown.endswith(b"END"):
        shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert b"\r[" in shown and b"%" in shown
    (home / "piped").write_bytes(piped.stdout)
    assert marks_in(home / "piped") == marks.made()
    assert daemon.client("fetch", "-o", home / "file").stderr == ""


def test_stop_and_start_leave_a_gap_in_the_ledger(start_daemon):
    marks = Marks()
    daemon = start_daemon(marks.recorder())
    recorded = marks.make(5)
    assert daemon.json("stop", "main")["changed"]
    assert "was not running" in daemon.client("stop", "main").stdout
    marks.make(5)
    assert daemon.json("start", "main")["changed"]
    assert not daemon.json("start", "main", "--for", "1ms")["changed"]
    recorded += marks.make(5)
    assert "the daemon has main" in daemon.client("start", "mian", status=1).stderr
    daemon.client("rotate")
    assert any({"name": NAME, "samples": 10, "lost": 0, "thinning": 1}.items() <= event.items()
               for event in recorder_status(daemon)["events"])
    daemon.stop()
    assert marks_in(daemon.directory) == recorded
    assert "stopped" in [gap["cause"] for gap in info(daemon.directory)["gaps"]]


def test_start_for_a_while(start_daemon):
    marks = Marks()
    daemon = start_daemon(marks.recorder(keys="autostart = no"))
    assert recorder_status(daemon)["state"] == "stopped"
    daemon.client("start", "main", "--for", "1h")
    assert 3500 < recorder_status(daemon)["stops_in_seconds"] <= 3600
    daemon.client("stop", "main")
    began = time.monotonic()
    daemon.client("start", "main", "--for", "200ms")
    wait_for(lambda: recorder_status(daemon)["state"] == "stopped", "the time to be up")
    assert time.monotonic() - began >= 0.19

    daemon.client("start", "main", "--for", "1h")
    daemon.config.write_text(marks.recorder())
    daemon.client("reload")
    assert "stops_in_seconds" not in recorder_status(daemon)


def start_record(daemon, *arguments):
    running = daemon.json("status")["temporary_recorders"]
    client = subprocess.Popen([PERFTAPE, "-s", daemon.socket, "record", *map(str, arguments)],
                              stderr=subprocess.PIPE, text=True)
    wait_for(lambda: daemon.json("status")["temporary_recorders"] > running, "it to record")
    return client


def test_record_for_a_while_leaves_nothing_behind(start_daemon, home):
    daemon = start_daemon(Marks().recorder())
    marks = Marks()
    with marks.flowing():
        window = daemon.json("record", "-e", marks.event(), "--for", "300ms", "-o",
                             home / "r")["window"]
    found = marks_in(home / "r")
    assert found == list(range(found[0], found[-1] + 1))
    assert window["until"] - window["from"] > 290e6
    wait_for(lambda: not list(daemon.directory.glob("record*")), "its files to go")
    assert "no-such" in daemon.client("record", "-e", "no-such", "--for", "1s", "-o", home / "x",
                                      status=1).stderr
    assert not list(home.glob("x*"))


def test_record_ends_early_on_ctrl_c(start_daemon, home):
    daemon = start_daemon(Marks().recorder())
    marks = Marks()
    with start_record(daemon, "-e", marks.event(), "--for", "1h", "-o", home / "r") as client:
        marks.make(7)
        client.send_signal(signal.SIGINT)
        assert client.wait(60) == 0
    assert marks_in(home / "r") == marks.made()


def test_record_of_a_pid_ends_with_its_process(start_daemon, home):
    daemon = start_daemon(Marks().recorder())
    with subprocess.Popen(["sh", "-c", "read line; exec true"], stdin=subprocess.PIPE) as target:
        client = start_record(daemon, "-e", "page-faults", "--pid", target.pid, "--for", "1h",
                              "-o", home / "r")
    with client:
        assert client.wait(60) == 0
    assert {sample["pid"] for sample in dump(home / "r")} == {target.pid}


def test_temporary_recorders_are_limited_and_end_with_their_clients(start_daemon, home):
    daemon = start_daemon(Marks().recorder())
    arguments = ("-e", "cpu-clock/freq=9/", "--for", "1h", "-o", home / "r")
    clients = [start_record(daemon, *arguments) for _ in range(4)]
    assert "limit of 4" in daemon.client("record", *arguments, status=1).stderr
    for client in clients[1:]:
        with client:
            client.terminate()
    wait_for(lambda: daemon.json("status")["temporary_recorders"] == 1, "three to end")
    daemon.stop()
    assert "the daemon is stopping" in clients[0].communicate()[1]
    assert not list(home.glob("r*")) and not list(daemon.directory.glob("record*"))


@pytest.mark.parametrize("arguments, message", [
    (["record", "-o", "x"], "--for"),
    (["record", "--for", "1s", "--pid", "1", "--unit", "a", "-o", "x"], "only one of"),
    (["trigger", "x", "--since", "-1h", "--before", "1s"], "either --since or --before"),
    (["trigger", "x" * 257], "1 to 256 bytes"),
    (["trigger", ""], "1 to 256 bytes"),
    (["fetch", "-o", ""], "is empty"),
    (["fetch", "-s", "second", "-o", "-"], "one daemon"),
])
def test_wrong_usage(home, arguments, message):
    assert message in perftape("-s", "absent", *arguments, status=2, cwd=home).stderr


def test_the_causes_in_status_add_up_to_all_that_was_lost(start_daemon):
    with subprocess.Popen(["sh", "-c", f"read go; exec {program('clocked')} 99999 0 100 4000"],
                          stdin=subprocess.PIPE) as late:
        daemon = start_daemon("[recorder main]\nreference = cpu-clock/period=10000/\n"
                              f"scope = pid:{late.pid}\nring-size = 16M\n")
    wait_for(lambda: recorder_status(daemon)["state"] == "stopped", "the recorder to end")
    status = recorder_status(daemon)
    losses = {loss["cause"]: loss["lost"] for loss in status["losses"]}
    assert losses.keys() >= {"missed", "hardware-lost", "damaged", "out-of-memory"}
    assert sum(losses.values()) == status["lost"]
    daemon.stop()
    assert losses["missed"] == sum(gap["lost"] for gap in info(daemon.directory)["gaps"]
                                   if gap["cause"] == "missed")


def test_status_promises_no_more_history_than_keep_for(start_daemon):
    daemon = start_daemon(Marks().recorder("aged", "keep-size = 100G\nkeep-for = 2h") +
                          Marks().recorder("sized", "keep-size = 1M\nkeep-for = 1000d"))
    daemon.client("rotate")
    aged, sized = daemon.json("status")["recorders"]
    assert aged["quota_seconds"] == 7200 and sized["quota_seconds"] < sized["keep_for_seconds"]
    text = daemon.client("status").stdout
    assert text.index("lasts 2 h, the limit of keep-for") < text.index("until the quota is full")
