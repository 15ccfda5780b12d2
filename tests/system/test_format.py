"""Readers that share no code with perftape find what it finds."""
import re
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

from support import plain_reader
from support.client import dump
from support.daemon import record_command
from support.paths import SOURCE

FIXTURES = sorted((SOURCE / "tests/fixtures").rglob("*.ptape"))


def as_dumped(field, value):
    if field.type == 3:
        return value.decode()
    return hex(value[0]) if field.type == 2 and field.place == 0 else \
        value[0] if field.place == 0 else value


def assert_same(ours, theirs):
    assert (ours.event.name, ours.tid, ours.period) == \
        (theirs["event"], theirs.get("tid", -1), theirs["period"])
    assert ours.ip == (int(theirs["ip"], 16) if "ip" in theirs else None)
    if ours.event.resolution:
        assert ours.time <= theirs["time"] < ours.time + ours.event.resolution
    else:
        assert ours.run[0] <= theirs["time_min"] <= theirs["time_max"] <= ours.run[1]
    if ours.kernel or ours.user:
        frames = [int(frame["ip"], 16) for frame in theirs["stack"]]
        assert frames[:len(ours.kernel + ours.user)] == ours.kernel + ours.user
    for field in ours.event.fields:
        value = ours.fields.get(field.name)
        if field.name in theirs.get("fields", ()) and (field.type == 3 or type(value) is list):
            assert as_dumped(field, value) == theirs["fields"][field.name]


def assert_readers_agree(path):
    by_cpu = defaultdict(list)
    for sample in dump(path):
        by_cpu[sample["event"], sample["cpu"]].append(sample)
    found = list(plain_reader.samples(path.read_bytes()))
    assert len(found) == sum(map(len, by_cpu.values())) > 0
    for sample in reversed(found):
        assert_same(sample, by_cpu[sample.event.name, sample.cpu].pop())


def example_event(flags, resolution, **roles):
    fields = [plain_reader.Record(name=name, type=0, place=0, role=role, size=8, element=8)
              for name, role in roles.items()]
    event = plain_reader.Record(flags=flags, resolution=resolution, fields=fields, period=1,
                                counted=0)
    plain_reader.lay_out(event)
    return event


def test_the_worked_example_holds_what_the_documentation_says():
    page = (SOURCE / "docs/format-samples.md").read_text()
    listing = page.split("```hex")[1].split("```")[0]
    data = bytes.fromhex(" ".join(re.findall(r"^ {0,3}((?:[0-9a-f]{2} )+)", listing, re.M)))
    assert f"the {len(data)} bytes" in page
    events = [example_event(plain_reader.HAS_TID, 0, id=plain_reader.KEY, fd=0),
              example_event(plain_reader.HAS_TID | plain_reader.HAS_IP | plain_reader.HAS_STACK, 1)]
    lane = plain_reader.Lane(events)
    *calls, last = found = list(lane.block(data))
    assert [(each.cpu, each.sequence, each.tid, each.run) for each in found] == \
        [(1, number, 42, (1000, 2000)) for number in range(4)]
    assert [call.fields for call in calls] == [{"id": [1], "fd": [5]}] * 3
    assert (last.time, last.ip, last.kernel, last.user) == \
        (1500, 0x401234, [], [0x401234, 0x401100])


def test_a_fresh_recording_reads_by_the_documentation(kernel, home):
    data, _ = record_command(home, """
        [recorder all]
        scope = command
        flush-every = 20ms
        reference = cpu-clock/period=200000,call-graph=fp/
        event = page-faults/period=1,addr/
        event = raw_syscalls:sys_enter/time=1/
        event = raw_syscalls:sys_exit/time=10us/
        event = sched:sched_switch/call-graph=fp/
        event = sched:sched_process_exec
        event = sched:sched_waking
        """, "sh", "-c", "for i in $(seq 10); do ls -l /usr | sort >/dev/null; done")
    recording, = data.glob("all/*.ptape")
    assert_readers_agree(recording)


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_a_fixture_reads_by_the_documentation(fixture):
    assert_readers_agree(fixture)


def test_every_tracepoint_has_the_fields_that_libtraceevent_finds(kernel, tmp_path):
    library = subprocess.check_output(["pkg-config", "--cflags", "--libs", "libtraceevent"])
    subprocess.run(["gcc", "-D_GNU_SOURCE", "-I.", "tests/programs/format_peer.c",
                    "lib/format/field_line.c", *library.split(), "-o", tmp_path / "peer"],
                   cwd=SOURCE, check=True)
    formats = Path("/sys/kernel/tracing/events").glob("*/*/format")
    found = defaultdict(list)
    for line in subprocess.check_output([tmp_path / "peer", *formats], text=True).splitlines():
        found[line.split()[0]].append(line.split()[1:])
    assert len(found["theirs"]) > 1000
    for ours, theirs in zip(found["ours"], found["theirs"], strict=True):
        assert ours[:4] == theirs[:4]
        assert theirs[4] in (ours[4], "0"), "unless the library does not know the element's size"
        is_bytes = ours[4] == "1" and "text" not in ours[5] and "text" in theirs[5]
        assert ours[5] == theirs[5] or is_bytes, "the library takes arrays of u8 for text"
