"""A segment that a reader would misread is a gap, and the others are still read."""
import pytest

from support.blocks import FILE_HEADER_SIZE, HEADER_SIZE, with_features
from support.client import info, perftape
from support.faults import make_quickly
from support.marks import NAME, Marks, marks_in

UNKNOWN = 1 << 31


def samples_in(found):
    return sum(event["samples"] for event in found["events"] if event["name"] == NAME)


@pytest.fixture
def three_files(start_daemon):
    """A stopped daemon, and its files, which hold ten marks each."""
    marks = Marks()
    daemon = start_daemon(marks.recorder())
    for _ in range(3):
        make_quickly(marks, 10)
        daemon.client("rotate")
    daemon.stop()
    return daemon, sorted(daemon.directory.glob("main/*.ptape"))[:3]


def test_an_unknown_compatible_feature_is_ignored(three_files):
    daemon, files = three_files
    files[1].write_bytes(with_features(files[1].read_bytes(), compatible=UNKNOWN))
    assert len(marks_in(daemon.directory)) == 30


def test_a_segment_with_an_unknown_incompatible_feature_is_a_gap(three_files, home):
    _, files = three_files
    first, second, third = (file.read_bytes() for file in files)
    mixed = home / "mixed.ptape"
    mixed.write_bytes(first[:-HEADER_SIZE] + with_features(second, incompatible=UNKNOWN)[
        FILE_HEADER_SIZE:-HEADER_SIZE] + third[FILE_HEADER_SIZE:])
    assert "newer perftape" in perftape("info", mixed, status=3).stderr
    found = info(mixed, status=3)
    gap, = found["gaps"]
    assert samples_in(found) == 20 and gap["cause"] == "newer-format"
    span, = info(files[1])["spans"]
    assert (gap["from"], gap["until"]) == (span["from"], span["until"])


def test_a_fetch_keeps_the_features_of_its_segments(three_files):
    daemon, files = three_files
    files[1].write_bytes(with_features(files[1].read_bytes(), incompatible=UNKNOWN))
    found = daemon.start().json("info", status=3)
    assert samples_in(found) == 20 and "newer-format" in [gap["cause"] for gap in found["gaps"]]


def test_a_window_may_begin_inside_a_newer_segment(three_files):
    daemon, files = three_files
    span, = info(files[1])["spans"]
    middle = (span["from"] + span["until"]) // 2 + span["wall_offset"]
    files[1].write_bytes(with_features(files[1].read_bytes(), incompatible=UNKNOWN))
    found = daemon.start().json("info", "--since", f"@{middle // 10**9}.{middle % 10**9:09}",
                                status=3)
    assert samples_in(found) == 10 and "newer-format" in [gap["cause"] for gap in found["gaps"]]
