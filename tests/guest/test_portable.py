"""Recordings of one architecture, read and replayed on the others."""
import json
import os
import tempfile
from pathlib import Path

import pytest

from support.client import dump, info, perftape, perftape_json
from support.daemon import record_command
from support.guest_build import cross_perftape
from support.paths import SOURCE
from support.perf import as_samples, in_order, parse_samples, script
from support.portable import EVERYTHING, record_in_guest
from support.programs import program
from support.scheduler import (RELAY_TASKS, STAGES, assert_replayed, by_comm, json_lines, only,
                               unseen_slices)

pytestmark = [pytest.mark.guest, pytest.mark.unsanitized]
READERS = ("x86_64", "arm64", "s390x", "armhf")


@pytest.fixture(scope="module")
def x86_64():
    """Each of these is a directory with `data` and `truth`."""
    if os.geteuid() != 0 or os.uname().machine != "x86_64":
        pytest.skip("it needs root on x86-64")
    with tempfile.TemporaryDirectory(prefix="perftape-") as home:
        _, done = record_command(home, EVERYTHING, "sh", "-c",
                                 f"{program('relay')} 8 30; cat /missing 2>&-; true")
        (Path(home) / "truth").write_text(done.stdout)
        yield Path(home)


@pytest.fixture(scope="module")
def arm64(x86_64, tmp_path_factory):
    pid = only(perftape_json("sched", x86_64 / "data")["tasks"], truth_of(x86_64))[STAGES[0]]["pid"]
    replay = f"perftape replay --json --pid {pid} {' '.join(RELAY_TASKS)} /x86_64 >replay.json"
    return record_in_guest("arm64", tmp_path_factory.mktemp("arm64"), replay, {
        "/x86_64": x86_64 / "data"
    }).files


@pytest.fixture(scope="module")
def s390x(tmp_path_factory):
    piped = """
perf record -q -z --no-bpf-event $events -o - -- sh -c 'relay 2 >&2' 2>/dev/null >piped.data
perf script -i - --ns -G -F comm,pid,tid,time,ip <piped.data >piped.script
"""
    return record_in_guest("s390x", tmp_path_factory.mktemp("s390x"), piped, perf=True).files


@pytest.fixture(params=["x86_64", "arm64", "s390x"])
def recorded(request):
    return request.getfixturevalue(request.param)


def truth_of(directory):
    return by_comm(json_lines((directory / "truth").read_text()))


def test_the_recording_holds_what_the_workload_did(recorded):
    data, truth = recorded / "data", truth_of(recorded)
    unseen = unseen_slices(data)
    assert set(truth) == set(STAGES)
    for name, task in only(perftape_json("sched", data)["tasks"], truth).items():
        assert truth[name]["sleeps"] - unseen[
            task["tid"]] <= task["wakeups"] <= truth[name]["sleeps"] + 3
    lines = dump("--recorder", "work", data)
    fields = [(line["event"], line["comm"], line["fields"]) for line in lines if "fields" in line]
    written = sum(f["count"] for event, comm, f in fields if "write" in event and f["fd"] == 1)
    assert written == (recorded / "truth").stat().st_size
    assert any(f.get("filename", "").endswith("/relay") for _, _, f in fields)
    assert any(f.get("ret") == -2 for _, _, f in fields)
    assert any(line.get("symbol") == "burn" for line in lines)


def test_every_reader_prints_the_same_bytes(recorded):
    for command in (("dump", "--json"), ("sched", "--json"), ("export", "--format", "trace-json")):
        outputs = {
            arch: cross_perftape(arch, *command, recorded / "data", text=False).stdout
            for arch in READERS
        }
        assert len(outputs["x86_64"]) > 1000
        assert [arch for arch in READERS if outputs[arch] != outputs["x86_64"]] == [], command


@pytest.mark.parametrize("arch", READERS[1:])
def test_every_reader_reads_the_fixtures(arch):
    for recording in sorted((SOURCE / "tests/fixtures").glob("*.ptape")):
        assert cross_perftape(arch, "dump", "--json",
                              recording).stdout == perftape("dump", "--json", recording).stdout
    for name, *command in (("arm64-waits", "dump", "--waits"), ("arm64-waits", "explain"),
                           ("arm64-waits", "report", "--wall"), ("x86_64-context", "stat")):
        arguments = (*command, "--json", SOURCE / f"tests/fixtures/v1-{name}.ptape")
        assert cross_perftape(arch, *arguments).stdout == perftape(*arguments).stdout


def test_an_x86_64_recording_replays_on_arm64(arm64):
    replay = json.loads((arm64 / "replay.json").read_text())
    assert info(arm64 / "data")["host"]["arch"] == "aarch64" and replay["arch"] == "x86_64"
    assert_replayed(replay["tasks"], is_emulated=True)


def test_an_s390x_recording_replays_here(s390x):
    replay = perftape_json("replay", *RELAY_TASKS, s390x / "data")
    assert replay["arch"] == "s390x"
    assert_replayed(replay["tasks"])


def test_perf_reads_the_export_of_a_big_endian_recording(s390x, tmp_path):
    selection = ("--event", "sched:sched_waking", s390x / "data")
    perftape("export", "--format", "perf", "-o", tmp_path / "perf.data", *selection)
    assert script(tmp_path / "perf.data", "trace") == [
        "comm={comm} pid={pid} prio={prio} target_cpu={target_cpu:03}".format(**line["fields"])
        for line in dump(*selection)] != []


@pytest.mark.parametrize("name", ["perf", "piped"])
def test_what_perf_wrote_on_s390x_imports_everywhere(s390x, name, tmp_path):
    theirs = parse_samples(line.strip()
                           for line in (s390x / f"{name}.script").read_text().splitlines())
    outputs = []
    for arch in READERS:
        cross_perftape(arch, "import", "--no-symbols", s390x / f"{name}.data",
                       "-o", tmp_path / arch)
        outputs.append(dump(tmp_path / arch))
    assert all(output == outputs[0] for output in outputs)
    assert in_order(as_samples(outputs[0])) == in_order(theirs) != []
    assert any(
        line.get("fields", {}).get("filename") == "/usr/local/bin/relay" for line in outputs[0])
