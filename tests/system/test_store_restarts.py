"""What a daemon makes of its directory when it starts: damage, removed recorders, earlier runs."""
import json
import os

import pytest

from support.blocks import FILE_HEADER_SIZE, HEADER_SIZE, with_version
from support.client import info, perftape
from support.daemon import perftaped, record_command, wait_for
from support.faults import fetch, gaps_in, make_quickly, seeded
from support.marks import NAME, Marks, marks_in

HARMS = {
    "first sector": lambda data: bytes(512) + data[512:],
    "zeroed": lambda data: bytes(len(data)),
    "overwritten": lambda data: seeded("noise").randbytes(len(data)),
    "emptied": lambda data: b"",
    "cut in its first block": lambda data: data[:100],
    "cut after its header": lambda data: data[:FILE_HEADER_SIZE],
    "cut after its first block": lambda data: data[:data.index(b"\xf7PTB", 100)],
}


def record_files(start_daemon, count, keys=""):
    """A stopped daemon whose files hold ten marks each, and those files."""
    marks = Marks()
    daemon = start_daemon(marks.recorder(keys=keys))
    for index in range(count):
        make_quickly(marks, 10)
        if index + 1 < count:
            daemon.client("rotate")
    daemon.stop()
    return daemon, sorted(daemon.directory.glob("main/*.ptape"))


def times_of_marks(file):
    lines = perftape("dump", "--json", "--event", NAME, file).stdout.splitlines()
    return [json.loads(line)["time"] for line in lines]


def assert_covered(times, summary, cause="damaged"):
    gaps = [gap for gap in summary["gaps"] if gap["cause"] == cause]
    assert times and all(any(gap["from"] <= time <= gap["until"] for gap in gaps) for time in times)


def marks_counted(summary):
    return sum(event["samples"] for event in summary["events"] if event["name"] == NAME)


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("index, count", [(0, 3), (1, 3), (2, 3), (0, 1)],
                         ids=["first", "middle", "last", "only"])
def test_a_file_damaged_while_the_daemon_was_down_is_a_gap(start_daemon, harm, index, count):
    daemon, files = record_files(start_daemon, count)
    lost = times_of_marks(files[index])
    files[index].write_bytes(HARMS[harm](files[index].read_bytes()))

    if count > 1:
        assert_covered(lost, info(daemon.directory, status=3))
    else:
        done = perftape("info", daemon.directory, status=None)
        assert done.returncode and files[0].name in done.stderr and "No gaps" not in done.stdout
    live = daemon.start().json("info", status=3)
    assert marks_counted(live) == 10 * (count - 1)
    assert_covered(lost, live)
    assert_covered(lost, info(fetch(daemon)))
    assert files[index].exists()


def test_a_file_that_cannot_be_opened_is_a_gap_and_is_never_deleted(start_daemon):
    daemon, files = record_files(start_daemon, 3)
    lost = times_of_marks(files[1])
    files[1].unlink()
    files[1].symlink_to(files[1])
    assert_covered(lost, daemon.start().json("info", status=3))
    daemon.config.write_text(daemon.config.read_text() + "keep-for = 10ms\n")
    daemon.client("reload")
    wait_for(lambda: not files[2].exists(), "the files to expire")
    assert files[1].is_symlink()


def test_a_damaged_file_expires(start_daemon):
    daemon, files = record_files(start_daemon, 2)
    files[0].write_bytes(HARMS["zeroed"](files[0].read_bytes()))
    daemon.config.write_text(daemon.config.read_text() + "keep-for = 10ms\n")
    daemon.start()
    wait_for(lambda: not files[0].exists(), "the file to expire")


def test_a_file_cut_between_blocks_while_the_daemon_runs_is_a_gap(start_daemon):
    daemon, files = record_files(start_daemon, 2)
    lost = times_of_marks(files[0])
    daemon.start()
    os.truncate(files[0], FILE_HEADER_SIZE)
    assert_covered(lost, daemon.json("info", status=3))


def test_a_file_deleted_from_the_middle_is_a_gap(start_daemon):
    daemon, files = record_files(start_daemon, 3)
    lost = times_of_marks(files[1])
    files[1].unlink()
    assert_covered(lost, daemon.start().json("info"), "removed")


@pytest.mark.parametrize("was_open", [False, True])
def test_a_newer_file_after_a_rollback_is_a_gap_and_is_not_touched(start_daemon, was_open):
    daemon, files = record_files(start_daemon, 3)
    lost = times_of_marks(files[1])
    newer = with_version(files[1].read_bytes(), 2)[:-HEADER_SIZE if was_open else None]
    file = files[1].rename(f"{files[1]}.open") if was_open else files[1]
    file.write_bytes(newer)
    assert_covered(lost, info(daemon.directory, status=3), "newer-format")
    daemon.start()
    assert len(marks_in(fetch(daemon))) == 20
    assert_covered(lost, daemon.json("info", status=3), "newer-format")
    assert file.read_bytes() == newer


@pytest.mark.parametrize("how", ["reload", "restart"])
def test_a_renamed_recorders_files_are_still_listed_and_read(start_daemon, how):
    daemon, files = record_files(start_daemon, 2)
    if how == "reload":
        daemon.start()
    daemon.config.write_text(Marks().recorder("other", keys="keep-for = 100ms\nkeep-size = 1K"))
    daemon.client("reload") if how == "reload" else daemon.start()
    wait_for(lambda: daemon.json("status")["recorders"][0]["rotations"] > 2, "retention to run")
    listed = daemon.client("list").stdout
    assert all(f"main/{file.name}" in listed for file in files)
    assert marks_counted(daemon.json("info")) == 20
    assert marks_in(fetch(daemon, "--recorder", "main")) == list(range(20))


@pytest.mark.parametrize("how", ["reload", "restart"])
def test_a_removed_recorders_files_expire_by_its_own_keep_for(start_daemon, how):
    daemon, _ = record_files(start_daemon, 1, keys="keep-for = 2s")
    if how == "reload":
        daemon.start()
    daemon.config.write_text(Marks().recorder("other"))
    daemon.client("reload") if how == "reload" else daemon.start()
    wait_for(lambda: not list(daemon.directory.glob("main/*")), "the files to expire")
    assert not gaps_in(fetch(daemon, "--since", "-1s"))


def test_earlier_runs_in_the_default_directory_are_set_aside(kernel, home):
    def contents(name):
        return [file.read_bytes() for file in (home / name).rglob("*.ptape")]

    runs = []
    for number in range(3):
        said = perftaped("-e", "page-faults", "--", "true", cwd=home).stderr
        assert (f"perftape.data.{number}" in said) == (number > 0)
        assert info(home / "perftape.data")["runs"] == 1
        runs.append(contents("perftape.data"))
    assert [contents("perftape.data.1"), contents("perftape.data.2")] == runs[:2]
    assert "runs" not in perftape("report", home / "perftape.data").stdout


@pytest.mark.parametrize("scope", ["command", "system"])
def test_reports_say_how_many_runs_they_add_up(kernel, home, scope):
    config = "".join(f"[recorder {name}]\nscope = {scope}\nreference = page-faults\nsymbols = off\n"
                     for name in "ab")
    for _ in range(3):
        directory, _ = record_command(home, config, "true")
    assert info(directory)["runs"] == 3
    for command in "report", "info":
        assert "3 runs" in perftape(command, directory).stdout
