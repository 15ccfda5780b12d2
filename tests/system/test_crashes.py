"""kill -9 and power cuts."""
import functools
import signal
import subprocess
import time

import pytest

from support.client import dump, perftape
from support.daemon import Daemon, wait_for
from support.faults import gaps_in, logged, recordings, seeded, with_faults
from support.marks import NAME, Marks, marks_in
from support.paths import PERFTAPE, PERFTAPED

PAGE = 512
KILLED_CALLS = {"write": 60, "rename": 12, "unlink": 6, "fdatasync": 12, "ftruncate": 10,
                "fchmod": 12, "fsync": 12}


def readable_marks(path):
    """Unlike marks_in, this takes damage and emptiness."""
    return sorted(sample["fields"]["offset"] for sample in dump(path, status=None)
                  if sample["event"] == NAME)


def wait_for_the_flush(daemon, marks):
    """It reads only what has grown: a run of readers would fill a batch with process records."""
    @functools.cache
    def holds_all(*sizes):
        return readable_marks(daemon.directory) == marks.made()

    wait_for(lambda: holds_all(*(file.stat().st_size for file in recordings(daemon.directory))),
             "the flush", timeout=20)


def test_kill_loses_only_the_last_flush_and_the_next_start_records_the_gap(start_daemon):
    marks = Marks()
    daemon = start_daemon(marks.recorder(keys="flush-every = 50ms", terms="time=0"))
    flushed = marks.make(1000)
    wait_for_the_flush(daemon, marks)
    with marks.flowing():
        wait_for(lambda: marks.count > 1100, "more calls")
        daemon.kill()
        killed = time.monotonic_ns()
    survivors = marks_in(daemon.directory)
    assert survivors[:1000] == flushed
    assert [file.suffix for file in recordings(daemon.directory)] == [".open"]

    restarted = time.monotonic_ns()
    daemon.start()
    later = marks.make(10)
    daemon.stop()
    assert {file.suffix for file in recordings(daemon.directory)} == {".ptape"}
    assert marks_in(daemon.directory) == survivors + later
    gap, = gaps_in(daemon.directory)
    assert gap["cause"] == "daemon-down" and gap["from"] <= killed and restarted <= gap["until"]


def run_until_killed(daemon, moment):
    """Pins all the while, until the daemon is killed in place of one of its own calls."""
    with open(daemon.home / "log", "ab") as log:
        process = subprocess.Popen([PERFTAPED, "-c", daemon.config, "-d", daemon.directory, "-s",
                                    daemon.socket], stderr=log, env=with_faults(kill=moment))
    try:
        def is_killed():
            subprocess.run([PERFTAPE, "-s", daemon.socket, "trigger", "t", "--after", "0",
                            "--before", "50ms", "--automatic"], capture_output=True, timeout=60)
            return process.poll() is not None

        wait_for(is_killed, moment)
        assert process.returncode == -signal.SIGKILL, daemon.log()
    finally:
        process.kill()
        process.wait()


def samples_by_file(directory):
    return {file.name.removesuffix(".open"): readable_marks(file)
            for file in recordings(directory) if file.suffix != ".partial"}


@pytest.mark.unsanitized
@pytest.mark.parametrize("rounds", [7, pytest.param(200, marks=pytest.mark.long)])
def test_kills_during_rotation_retention_and_pinning(kernel, home, rounds):
    random, marks = seeded("kills"), Marks()
    busy = "[daemon]\npin-size = 12K\n" + marks.recorder(
        keys="flush-every = 5ms\nrotate-size = 2K\nkeep-size = 16K")
    daemon = Daemon(home, busy)
    for call in (list(KILLED_CALLS) * rounds)[:rounds]:
        moment = f"{call}:{random.randint(1, KILLED_CALLS[call])}"
        daemon.config.write_text(busy)
        with marks.flowing():
            run_until_killed(daemon, moment)
        killed = time.monotonic_ns()
        before = samples_by_file(daemon.directory)

        daemon.config.write_text(marks.recorder())
        try:
            daemon.start()
            later = marks.make(3)
            daemon.stop()
        finally:
            daemon.kill()
        after = samples_by_file(daemon.directory)
        assert all(after.get(name, []) == held for name, held in before.items()), moment
        assert {file.suffix for file in recordings(daemon.directory)} == {".ptape"}, moment
        perftape("verify", daemon.directory)
        assert marks_in(daemon.directory / "main")[-3:] == later
        if any(before.values()):
            assert any(gap["from"] <= killed <= gap["until"]
                       for gap in gaps_in(daemon.directory / "main", cause="daemon-down")), moment


def synced_sizes(log):
    return {int(inode): int(size) for inode, size in logged(log, "synced")}


def cut_power(directory, log, harm, random):
    """Does to everything that was not synced what a power cut may."""
    named, synced = {int(inode) for inode, in logged(log, "named")}, synced_sizes(log)
    for file in recordings(directory):
        if not all(path.stat().st_ino in named for path in (file, file.parent, directory)):
            file.unlink()
            continue
        contents, safe = file.read_bytes(), synced.get(file.stat().st_ino, 0)
        pages = [contents[at:at + PAGE] for at in range(safe, len(contents), PAGE)]
        if harm == "dropped":
            pages = pages[:random.randint(0, len(pages) // 2)]
        elif harm == "zeroed":
            pages = [bytes(len(page)) for page in pages]
        else:  # later pages reached the disk, and some earlier ones did not
            pages = [bytes(len(page)) if index == 0 or random.random() < 0.3 else page
                     for index, page in enumerate(pages)]
        file.write_bytes(contents[:safe] + b"".join(pages))


@pytest.mark.unsanitized
@pytest.mark.parametrize("harm", ["dropped", "zeroed", "reordered"])
@pytest.mark.parametrize("rounds", [1, pytest.param(20, marks=pytest.mark.long)])
def test_a_power_cut_spares_all_that_was_synced(start_daemon, home, harm, rounds):
    random = seeded(harm)
    for number in range(rounds):
        marks, log = Marks(), home / f"syncs{number}"
        config = marks.recorder(keys="flush-every = 10ms\nsync-every = 100ms")
        daemon = start_daemon(config, env=with_faults(log=log))
        pinned = marks.make(100)
        daemon.client("trigger", "incident", "--after", "0")
        daemon.client("rotate")
        marks.make(random.randint(1, 500))
        wait_for_the_flush(daemon, marks)
        safe, written = marks.made(), max(daemon.directory.glob("main/*")).stat()
        # Sooner than the default of sync-every would.
        wait_for(lambda: synced_sizes(log).get(written.st_ino, 0) >= written.st_size, "the sync",
                 timeout=20)

        daemon.config.write_text(config + "sync-every = never\n")
        daemon.client("reload")
        for _ in range(3):
            marks.make(random.randint(200, 900))
            daemon.client("fetch", "-o", home / "cut.ptape")
        daemon.kill()
        cut_power(daemon.directory, log, harm, random)

        assert marks_in(daemon.directory / "pinned") == pinned
        survivors = readable_marks(daemon.directory / "main")
        assert survivors[:len(safe)] == safe and set(survivors) < set(marks.made())
        daemon.start()
        later = marks.make(5)
        daemon.stop()
        assert readable_marks(daemon.directory) == survivors + later
        assert gaps_in(daemon.directory, cause="daemon-down", status=None)


def test_a_last_block_whose_header_alone_reached_the_disk_is_cut_off(start_daemon):
    marks = Marks()
    daemon = start_daemon(marks.recorder(keys="flush-every = 10ms"))
    marks.make(100)
    wait_for_the_flush(daemon, marks)
    daemon.kill()
    file, = recordings(daemon.directory)
    file.write_bytes(file.read_bytes()[:-8] + b"\xa5" * 8)
    perftape("verify", file, status=3)

    survivors = readable_marks(file)
    daemon.start()
    daemon.stop()
    perftape("verify", daemon.directory)
    assert marks_in(daemon.directory) == survivors
    assert gaps_in(daemon.directory, cause="daemon-down")
