"""Rotation, retention and the directory's lock."""
import os
import shutil
import stat

import pytest

from support.client import dump
from support.daemon import perftaped, wait_for
from support.faults import fetch, gaps_in, make_quickly, recorder_status, recordings
from support.marks import Marks, marks_in

STRANGERS = ("notes.txt", "copy.ptape", "0000000000-20200101T000000Z.ptape")


def plant_strangers(daemon):
    """Files that are not the daemon's, one of them a real recording under another name."""
    daemon.client("rotate")
    folder = daemon.directory / "main"
    for name in STRANGERS:
        (folder / name).write_text("not yours to delete, whatever its name")
    shutil.copy(fetch(daemon), folder / "copy.ptape")
    return [folder / name for name in STRANGERS]


def wait_for_rotations(daemon, count):
    wait_for(lambda: recorder_status(daemon)["rotations"] >= count, f"{count} rotations")


@pytest.mark.threads
@pytest.mark.parametrize("keys", ["rotate-size = 1K", "rotate-every = 30ms"])
def test_a_rotated_file_reads_alone_as_it_does_among_the_others(start_daemon, keys):
    marks = Marks()
    daemon = start_daemon(marks.recorder(terms="time=0", keys=f"""{keys}
        flush-every = 10ms
        reference = cpu-clock/freq=997,call-graph=fp/
        scope = pid:{os.getpid()}
        symbols = on"""))
    with marks.flowing():
        wait_for_rotations(daemon, 8)
    daemon.stop()

    def in_order(samples):
        return sorted(samples, key=lambda sample: (sample["cpu"], sample["time"], repr(sample)))

    files = recordings(daemon.directory)
    alone = [dump(file, status=None) for file in files]
    assert len(files) >= 8 and all(file.suffix == ".ptape" for file in files)
    assert in_order(sum(alone, [])) == in_order(dump(daemon.directory))
    assert marks_in(daemon.directory) == marks.made()
    firsts = [samples[0]["time"] for samples in alone if samples]
    assert firsts == sorted(firsts), "names sort by time"


def test_retention_by_size_keeps_the_newest_and_no_stranger_goes(start_daemon):
    marks = Marks()
    daemon = start_daemon(marks.recorder(keys="flush-every = 10ms\nrotate-size = 1K"))
    strangers = plant_strangers(daemon)
    daemon.stop()
    daemon.config.write_text(daemon.config.read_text() + "keep-size = 8K\n")
    daemon.start()
    with marks.flowing():
        wait_for_rotations(daemon, 20)
    fetched = fetch(daemon)
    kept = marks_in(fetched)
    assert 0 < kept[0] and kept == marks.made()[kept[0]:]
    assert gaps_in(fetched, cause="expired")
    daemon.stop()
    own = set(recordings(daemon.directory)) - set(strangers)
    assert 4096 < sum(file.stat().st_size for file in own) <= 8192
    assert all(stranger.exists() for stranger in strangers)


def test_retention_by_age_needs_no_traffic_and_spares_pins(start_daemon):
    marks = Marks()
    daemon = start_daemon(marks.recorder(keys="keep-for = 1h\nflush-every = 1h"))
    make_quickly(marks, 10)
    daemon.client("trigger", "incident", "--after", "0")
    daemon.client("rotate")
    first = min(daemon.directory.glob("main/*.ptape"))
    daemon.config.write_text(daemon.config.read_text() + "keep-for = 500ms\n")
    daemon.client("reload")
    wait_for(lambda: not first.exists(), "the file to expire")
    assert marks_in(daemon.directory / "pinned") == marks.made()


def test_a_second_daemon_on_the_directory_is_refused(start_daemon, home):
    daemon = start_daemon(Marks().recorder())
    done = perftaped("-c", daemon.config, "-d", daemon.directory, "-s", home / "other", status=1)
    assert "another perftaped" in done.stderr and "-d" in done.stderr
    assert len(done.stderr.splitlines()) == 1 and daemon.answers()


@pytest.mark.parametrize("umask", [0, 0o077])
def test_files_are_for_the_owner_and_the_group_alone(start_daemon, umask):
    daemon = start_daemon("[daemon]\ngroup = 4242\n" + Marks().recorder(), umask=umask)
    daemon.client("trigger", "incident", "--after", "0")
    paths = [daemon.directory, *daemon.directory.rglob("*")]
    assert len(paths) == 5
    for path in paths:
        assert stat.S_IMODE(path.stat().st_mode) == (0o750 if path.is_dir() else 0o640)
        assert path.stat().st_gid == 4242
