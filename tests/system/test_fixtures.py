"""Recordings that earlier versions made on other architectures stay readable."""
import json
import lzma

import pytest

from support.client import dump, perftape, perftape_json
from support.paths import SOURCE
from support.perf import as_samples, in_order, parse_samples
from support.scheduler import RELAY_TASKS, assert_replayed

FIXTURES = SOURCE / "tests/fixtures"
ESTIMATED = {"time", "time_min", "time_max", "wall", "ambiguous"}


def by_cpu(lines):
    return sorted(lines, key=lambda line: line["cpu"])


def unpacked(name):
    return lzma.decompress((FIXTURES / f"{name}.xz").read_bytes())


@pytest.mark.parametrize("recorder", ["scheduler", "work"])
@pytest.mark.parametrize("arch", ["x86_64", "arm64", "s390x"])
def test_a_fixture_reads_as_it_did(arch, recorder):
    recordings = sorted(FIXTURES.glob(f"*-{arch}-{recorder}.ptape"))
    assert recordings
    for recording in recordings:
        perftape("verify", recording)
        expected = [json.loads(line) for line in unpacked(f"{recording.stem}.json").splitlines()]
        # A later reader may say more of a sample, and estimate its time better.
        for old, new in zip(by_cpu(expected), by_cpu(dump(recording)), strict=True):
            assert old["time_min"] <= new["time"] <= old["time_max"]
            keys = old.keys() - (() if old["exact"] else ESTIMATED)
            assert {key: new.get(key) for key in keys} == {key: old[key] for key in keys}


@pytest.mark.parametrize("name", ["v1-arm64-waits", "v1-x86_64-context"])
def test_waits_context_and_pythons_frames_read_as_they_did(name):
    """The guests of test_unwinding_on_arm64 and of test_systemd.py recorded these."""
    for options, expected in json.loads(unpacked(f"{name}.json")).items():
        assert expected
        for old, new in zip(expected, dump(FIXTURES / f"{name}.ptape", *options.split()),
                            strict=True):
            assert {key: new.get(key) for key in old} == old


def test_a_big_endian_fixture_replays():
    replay = perftape_json("replay", *RELAY_TASKS, FIXTURES / "v1-s390x-scheduler.ptape")
    assert_replayed(replay["tasks"])


def test_a_big_endian_perf_data_imports(tmp_path):
    (tmp_path / "perf.data").write_bytes(unpacked("s390x-perf.data"))
    perftape("import", tmp_path / "perf.data", "-o", tmp_path / "out")
    theirs = parse_samples(map(str.strip, unpacked("s390x-perf.script").decode().splitlines()))
    assert in_order(as_samples(dump(tmp_path / "out"))) == in_order(theirs) != []
