"""Changing the configuration while a counted workload runs."""
import os
import signal
from itertools import pairwise

import pytest

from support.client import dump, info
from support.counted import stat_totals
from support.daemon import wait_for
from support.marks import NAME, Marks, marks_in
from support.varlink import Connection


def perf_descriptors(daemon):
    folder = f"/proc/{daemon.process.pid}/fd"
    found = []
    for name in os.listdir(folder):
        try:
            found += [name] if "perf_event" in os.readlink(f"{folder}/{name}") else []
        except FileNotFoundError:
            pass
    return sorted(found)


def reload_often(daemon, marks, configs, change):
    with marks.flowing(), Connection(daemon.socket) as control:
        for config in configs:
            daemon.config.write_text(config)
            assert control.call("Reload")["parameters"][change] == ["main"]
            made = marks.count
            wait_for(lambda: marks.count > made, "the workload to go on")


@pytest.mark.threads
def test_100_changes_of_storage_lose_and_repeat_nothing(start_daemon):
    marks = Marks()
    daemon = start_daemon(marks.recorder(terms="time=0"))
    descriptors = perf_descriptors(daemon)
    keys = (f"rotate-size = {1 + i % 7}K\nrotate-every = {10 + i}ms\nflush-every = {5 + i % 9}ms\n"
            f"keep-size = {100 + i}M\nkeep-for = {1 + i}h" for i in range(100))
    configs = (marks.recorder(keys=each, terms="time=0") for each in keys)
    reload_often(daemon, marks, configs, "kept")
    assert perf_descriptors(daemon) == descriptors
    assert daemon.json("status")["recorders"][0]["quota"] == 199 * 2**20
    daemon.stop()
    assert marks_in(daemon.directory) == marks.made()
    assert len(list(daemon.directory.glob("main/*.ptape"))) > 3
    assert info(daemon.directory)["gaps"] == []


@pytest.mark.threads
def test_100_changes_of_events_lose_nothing(start_daemon):
    marks = Marks()
    daemon = start_daemon(marks.recorder(keys="ring-size = 256K\nevent = major-faults"))
    count = len(perf_descriptors(daemon))
    keys = (f"ring-size = 256K\nevent = major-faults/period={2 + i}/" for i in range(100))
    reload_often(daemon, marks, (marks.recorder(keys=each) for each in keys), "restarted")
    wait_for(lambda: len(perf_descriptors(daemon)) == count, "the old descriptors to be closed")
    daemon.stop()

    assert marks_in(daemon.directory) == marks.made()
    assert [gap["cause"] for gap in info(daemon.directory)["gaps"]] == ["overlap"] * 100


@pytest.mark.parametrize("terms", ["time=0", "time=1", "time=10us"])
def test_a_change_of_labels_counts_each_call_once(start_daemon, terms):
    marks = Marks()
    recorder = marks.recorder(terms=terms, keys="ring-size = 8M")
    daemon = start_daemon(recorder)
    configs = (f"[daemon]\nlabel.round = {i}\n{recorder}" for i in range(10))
    reload_often(daemon, marks, configs, "restarted")
    daemon.client("rotate")
    middle = dump(daemon.directory, "--event", NAME)[marks.count // 2]["wall"]
    saved = [daemon.home / "early.ptape", daemon.home / "late.ptape"]
    daemon.client("fetch", "--until", middle, "--since", "1h", "-o", saved[0])
    daemon.client("fetch", "--since", middle, "-o", saved[1])
    daemon.stop()
    assert marks_in(*saved) == marks_in(*saved, daemon.directory) == marks.made()
    assert marks_in(daemon.directory) == marks.made()
    found = info(daemon.directory)
    assert [each["samples"] for each in found["events"] if each["name"] == NAME] == [marks.count]
    assert all(one["until"] <= other["from"] for one, other in pairwise(found["spans"]))
    assert stat_totals(daemon.directory, "--event", NAME)["counts"] == {NAME: marks.count}


def test_a_reload_counts_what_a_counter_counted_once(start_daemon):
    marks = Marks()
    recorder = f"[recorder main]\ncounter = {marks.event('name=marks')}\n"
    daemon = start_daemon(recorder)
    configs = (f"[daemon]\nlabel.round = {i}\n{recorder}" for i in range(10))
    reload_often(daemon, marks, configs, "restarted")
    daemon.stop()
    # The two runs' counters are read one after the other, and a call can fall in between.
    assert marks.count <= stat_totals(daemon.directory)["counts"]["marks"] <= marks.count + 5


def test_two_daemons_that_record_the_same_count_it_once(start_daemon):
    marks = Marks()
    first = start_daemon(marks.recorder())
    marks.make(100)
    second = start_daemon(marks.recorder())
    marks.make(100)
    first.stop()
    marks.make(100)
    second.stop()
    assert marks_in(first.directory, second.directory) == marks.made()
    assert marks_in(second.directory) == marks.made()[100:]


@pytest.mark.parametrize("addition, message", [
    ("rotate-sise = 1M", "perftape.conf:"),
    ('[recorder new]\nreference = sched:sched_switch/filter="no_field == 1"/', "filter"),
    ('[recorder later]\nautostart = no\nevent = sched:sched_switch/filter="no == 1"/', "filter"),
    ("[trigger t]\nwhen = nothing > 1", "trigger t"),
    ("[daemon]\ntrigger-socket = {home}/elsewhere", "restart it"),
])
def test_a_bad_file_changes_nothing(start_daemon, home, addition, message):
    marks = Marks()
    daemon = start_daemon(marks.recorder(keys="keep-size = 10M"))
    daemon.client("trigger", "evictable", "--automatic", "--after", "0")
    descriptors = perf_descriptors(daemon)
    daemon.config.write_text("[daemon]\npin-size = 1K\n" +
                             marks.recorder(keys="keep-size = 20M\nevent = major-faults") +
                             addition.format(home=home) + "\n")
    with marks.flowing():
        assert message in daemon.client("reload", status=1).stderr
        daemon.process.send_signal(signal.SIGHUP)
        wait_for(lambda: daemon.log().count("the reload changed nothing") == 2, "SIGHUP to fail")
    (status,) = daemon.json("status")["recorders"]
    assert status["quota"] == 10 * 2**20 and len(daemon.json("list")["pins"]) == 1
    wait_for(lambda: perf_descriptors(daemon) == descriptors, "only the old descriptors to be open")
    daemon.stop()
    assert marks_in(daemon.directory) == marks.made()


def test_recorders_come_and_go_and_a_stopped_one_stays_stopped(start_daemon):
    marks = Marks()
    daemon = start_daemon(marks.recorder("old") + marks.recorder("paused"))
    daemon.client("stop", "paused")
    before = marks.make(3)
    daemon.config.write_text(marks.recorder("paused") + marks.recorder("new"))
    assert daemon.client("reload").stdout == \
        "recorder paused kept\nrecorder new started\nrecorder old stopped\n"
    after = marks.make(3)
    assert [(each["name"], each["state"]) for each in daemon.json("status")["recorders"]] == \
        [("paused", "stopped"), ("new", "running")]

    daemon.config.write_text("[daemon]\nlabel.role = db\n" + marks.recorder("new") +
                             marks.recorder("old"))
    reply = daemon.json("reload")
    assert (reply["restarted"], reply["started"]) == (["new"], ["old"])
    again = marks.make(3)
    daemon.stop()
    assert marks_in(daemon.directory / "old") == before + again
    assert marks_in(daemon.directory / "new") == after + again
