"""A disk that is full, gone or stalled: draining goes on, loss is counted, recording resumes."""
import contextlib
import os
import shutil
import subprocess
import time

import pytest

from support.client import info, perftape
from support.daemon import Daemon, perftaped, wait_for
from support.faults import (fetch, gaps_in, make_quickly, process_status, recorder_status,
                            recordings, with_faults)
from support.marks import NAME, Marks, marks_in

ROUNDS = pytest.mark.parametrize("rounds", [1, pytest.param(30, marks=pytest.mark.long)])


@pytest.fixture
def start_on_small_disk(kernel, home):
    """Starts a daemon whose directory is a file system of 1 MiB."""
    daemon = Daemon(home, "")
    daemon.directory.mkdir()
    if subprocess.call(["mount", "-t", "tmpfs", "-o", "size=1M", "none", daemon.directory]):
        pytest.skip("mounting is not allowed here")

    def start(config):
        daemon.config.write_text(config)
        return daemon.start()

    yield start
    if daemon.process:
        daemon.kill()
    subprocess.run(["umount", "--lazy", daemon.directory], check=True)


def only_marks(marks):
    """So that every sample stored or lost is one that the test made."""
    return f"[recorder main]\nreference = {marks.event()}\nflush-every = 20ms\nsymbols = off\n"


def fill(path):
    with open(path, "ab", buffering=0) as filler, contextlib.suppress(OSError):
        while True:
            filler.write(bytes(4096))


def stored_and_lost(path):
    summary = info(path)
    return (sum(event["samples"] for event in summary["events"] if event["name"] == NAME),
            sum(gap.get("lost", 0) for gap in summary["gaps"]))


def wait_until_drained(daemon, marks):
    def is_drained():
        status = recorder_status(daemon)
        return status["samples"] + status["lost"] >= marks.count

    wait_for(is_drained, "the rings to be drained")


@ROUNDS
def test_a_full_disk_and_then_space_again(start_on_small_disk, rounds):
    marks = Marks()
    daemon = start_on_small_disk("[daemon]\nkeep-free = 0\n" + only_marks(marks))
    filler, kept = daemon.directory / "filler", []
    for _ in range(rounds):
        kept += marks.make(100)
        fetch(daemon)
        fill(filler)
        make_quickly(marks, 20_000)
        wait_for(lambda: "No space" in recorder_status(daemon).get("write_error", ""), "failure")
        make_quickly(marks, 20_000)
        assert sum(stored_and_lost(fetch(daemon))) == marks.count, "a fetch tells of the loss"
        assert filler.exists()
        filler.unlink()
        wait_for(lambda: not recorder_status(daemon).get("write_error"), "writing to resume")
    kept += marks.make(100)
    daemon.stop()

    perftape("verify", daemon.directory)
    assert set(kept) <= set(marks_in(daemon.directory))
    stored, lost = stored_and_lost(daemon.directory)
    assert lost > 0 and stored + lost == marks.count
    assert {gap["cause"] for gap in gaps_in(daemon.directory)} == {"disk-full"}


def test_ending_on_a_full_disk_logs_the_loss(start_on_small_disk, home):
    marks = Marks()
    fill(home / "data/filler")
    daemon = start_on_small_disk(only_marks(marks))
    make_quickly(marks, 20_000)
    daemon.stop()
    assert "20,000 samples were lost (disk-full)" in daemon.log()


def test_keep_free_deletes_the_oldest_and_only_its_own(start_on_small_disk):
    marks = Marks()
    daemon = start_on_small_disk("[daemon]\nkeep-free = 600K\n" + only_marks(marks))
    stranger = daemon.directory / "stranger.ptape"
    stranger.write_bytes(bytes(100_000))
    for _ in range(12):
        make_quickly(marks, 5000, "noisy")
        daemon.client("rotate")
    wait_for(lambda: shutil.disk_usage(daemon.directory).free >= 600 * 1024, "space to be freed")
    numbers = [int(file.name[:10]) for file in recordings(daemon.directory)]
    assert len(numbers) > 1 and numbers[0] > 1
    assert numbers == list(range(numbers[0], numbers[-1] + 1))
    assert stranger.exists() and recorder_status(daemon)["lost"] == 0


def leave_free(path, size):
    """Makes `path` as large as leaves that much of its file system free."""
    path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        path.write_bytes(bytes(shutil.disk_usage(path.parent).free - size))


def start_with_history(start_on_small_disk, marks, keep_free):
    daemon = start_on_small_disk(f"[daemon]\nkeep-free = {keep_free}\n" + only_marks(marks))
    for _ in range(12):
        make_quickly(marks, 1000, "noisy")
        daemon.client("rotate")
    return daemon, sorted(daemon.directory.glob("main/*.ptape"))


def test_a_shortage_that_deleting_cannot_end_costs_only_what_is_recorded_meanwhile(
        start_on_small_disk):
    marks = Marks()
    daemon, history = start_with_history(start_on_small_disk, marks, "400K")
    leave_free(daemon.directory / "other.log", 150 << 10)
    daemon.client("rotate")
    wait_for(lambda: "cannot restore" in daemon.log(), "the warning")
    assert all(file.exists() for file in history)
    for _ in range(20):
        make_quickly(marks, 1000, "noisy")
        daemon.client("rotate")
    assert not history[0].exists() and recorder_status(daemon)["lost"] == 0
    assert len(recordings(daemon.directory)) >= 10


def test_a_disk_that_fills_slowly_leaves_the_floor(start_on_small_disk):
    marks = Marks()
    daemon, history = start_with_history(start_on_small_disk, marks, "400K")
    for free in [390 << 10] * 12 + [0] * 3:
        leave_free(daemon.directory / "other.log", free)
        daemon.client("rotate")
    (daemon.directory / "other.log").unlink()
    daemon.stop()
    assert not history[0].exists() and history[-1].exists()
    assert sum(file.stat().st_size for file in recordings(daemon.directory)) >= 100 << 10


def test_a_file_that_reaches_into_the_floor_stays(start_on_small_disk):
    marks = Marks()
    daemon = start_on_small_disk("[daemon]\nkeep-free = 200K\n" + only_marks(marks))
    make_quickly(marks, 12000, "noisy")
    daemon.client("rotate")
    history = recordings(daemon.directory)[0]
    assert history.stat().st_size > 70 << 10  # the floor of 50K, and more than the shortage
    leave_free(daemon.directory / "other.log", 190 << 10)
    for _ in range(2):
        daemon.client("rotate")
    assert shutil.disk_usage(daemon.directory).free < 200 << 10 and history.exists()


@ROUNDS
@pytest.mark.parametrize("removed", [".", "main"])
def test_a_removed_directory_is_made_and_locked_again(start_daemon, home, removed, rounds):
    marks = Marks()
    daemon = start_daemon(only_marks(marks))
    marks.make(100)
    daemon.client("rotate")
    for _ in range(rounds):
        marks.make(100)
        fetch(daemon)
        os.rename(daemon.directory / removed if removed != "." else daemon.directory, home / "gone")
        shutil.rmtree(home / "gone")
        marks.make(100)
        wait_for(lambda: recordings(daemon.directory), "recording to resume")
        later = marks.make(100)
        fetched = fetch(daemon)
        assert marks_in(fetched)[-100:] == later and gaps_in(fetched, cause="removed")
    if rounds == 1:
        assert sum(stored_and_lost(fetched)) == marks.count
    second = perftaped("-c", daemon.config, "-d", daemon.directory, "-s", home / "other", status=1)
    assert "another perftaped" in second.stderr


@pytest.mark.unsanitized
@pytest.mark.parametrize("seconds, calls", [(0, 20_000),
                                            pytest.param(5, 8_000_000, marks=pytest.mark.long)])
def test_a_stalled_disk(start_daemon, home, seconds, calls):
    marks, stall = Marks(), home / "stall"
    daemon = start_daemon(only_marks(marks), env=with_faults(stall=stall))
    marks.make(10)
    fetch(daemon)
    stall.touch()
    ends = time.monotonic() + seconds
    try:
        for _ in range(4):
            make_quickly(marks, calls // 4, "noisy")
            wait_until_drained(daemon, marks)
        time.sleep(max(0, ends - time.monotonic()))
        assert sum(file.stat().st_size for file in recordings(daemon.directory)) < 10_000
        assert process_status(daemon, "RssAnon") < 64 * 1024
    finally:
        stall.unlink()
    daemon.stop()
    stored, lost = stored_and_lost(daemon.directory)
    assert stored + lost == marks.count
    assert bool(gaps_in(daemon.directory, cause="queue-full")) == (seconds > 0)
