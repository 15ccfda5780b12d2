"""`perftape import`, on files written for the test: other machines' layouts, and damage."""
import random
import signal
import struct
import subprocess

import pytest

from support.client import dump, info, perftape, perftape_json
from support.paths import PERFTAPE, SOURCE
from support.perf_data import (ATTR, CALLCHAIN, EXEC, FINISHED_ROUND, GUEST_KERNEL, GUEST_USER,
                               KERNEL, LOST, THROTTLE, TIME, UNTHROTTLE, USER, USUAL, PerfData)

MILLISECOND = 10 ** 6


def imported(data, tmp_path, name="in", **options):
    (tmp_path / name).write_bytes(data)
    out = tmp_path / f"{name}.ptape"
    return out, perftape_json("import", tmp_path / name, "-o", out, **options)


def clock_samples(count):
    data = PerfData()
    clock = data.add_event()
    for index in range(count):
        data.sample(clock, 1000 + index, 7)
    return data


@pytest.mark.parametrize("mode", ["as_file", "as_pipe"])
@pytest.mark.parametrize("order, word_size, attr_size, arch", [
    ("<", 8, 64, "x86_64"), ("<", 4, 96, "armv7l"), (">", 8, 136, "s390x"), (">", 4, 512, "ppc")])
def test_layouts(mode, order, word_size, attr_size, arch, tmp_path):
    data = PerfData(order, word_size, attr_size, arch)
    clock = data.add_event(sample_type=USUAL | CALLCHAIN)
    point = data.add_tracepoint("demo:point", 700, [("long delta", word_size, 1),
                                                    ("char name[4]", 4, 0), ("u16 pair[2]", 4, 0)])
    data.comm(10, 7, "worker")
    data.mmap(11, 7, 0x1000, 0x1000, "/opt/worker")
    data.sample(clock, 20, 7, 0x1010, cpu=3, stack=(0x1010, 0x1234))
    data.sample(point, 30, 7, payload=data.pack(("q" if word_size == 8 else "i") + "4sHH", -5,
                                                b"abc", 1, 513))
    recording, _ = imported(getattr(data, mode)(), tmp_path)
    first, second = dump(recording)
    assert (first["event"], first["cpu"], first["comm"], first["time"]) == ("cpu-clock", 3,
                                                                            "worker", 20)
    assert first["stack"] == [{"ip": ip, "dso": "/opt/worker"} for ip in ("0x1010", "0x1234")]
    assert second["event"] == "demo:point"
    assert [second["fields"][key] for key in ("delta", "name", "pair")] == [-5, "abc", [1, 513]]
    assert info(recording)["host"]["arch"] == arch


def test_unknown_records_are_skipped_and_named(tmp_path):
    data = clock_samples(2)
    for kind in (40, 40, 99):
        data.records.insert(1, data.frame(kind, b"\xff" * 24))
    _, report = imported(data.as_file(), tmp_path)
    assert report["samples"] == 2
    assert "2 records of the unknown type 40" in report["remarks"][0]
    assert "1 record of the unknown type 99" in report["remarks"][1]


@pytest.mark.parametrize("kind", [66, 32777])
def test_simpleperfs_formats_and_ids(kind, tmp_path):
    data = PerfData()
    data.add_event()
    data.sample(data.add_tracepoint("demo:point", 700, [("int size", 4, 1)]), 10, 7,
                payload=data.pack("i", 9))
    data.records[0] = data.records[0][:8] + data.pack("Q", 55) + data.records[0][16:]
    formats = data.tracing_data()
    data.formats.clear()
    data.records[:0] = [data.frame(kind, data.pack("I", len(formats)) + formats),
                        data.frame(32774, data.pack("QQQ", 1, 1, 55))]
    assert dump(imported(data.as_file(), tmp_path)[0])[0]["fields"]["size"] == 9


@pytest.mark.parametrize("seed", sorted((SOURCE / "tests/fuzz/seeds/import").iterdir()),
                         ids=lambda path: path.name)
def test_the_fuzzers_seeds_are_whole_files(seed, tmp_path):
    """One has a record that straddles both types of compressed record."""
    recording, report = imported(seed.read_bytes(), tmp_path)
    assert len(dump(recording)) == report["samples"] == (1 if seed.name == "trace" else 3)


def test_control_c_on_a_pipe_keeps_what_was_recorded(tmp_path):
    data = clock_samples(5000).as_pipe()
    with subprocess.Popen([PERFTAPE, "import", "-", "-o", tmp_path / "out"], stdin=subprocess.PIPE,
                          stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as importer:
        importer.stdin.write(data)  # more than a pipe holds, so it is being read by now
        importer.send_signal(signal.SIGINT)
    assert importer.returncode == 0 and len(dump(tmp_path / "out")) == 5000


def test_a_pid_that_is_used_again_inherits_from_its_own_parent(tmp_path):
    data = PerfData()
    clock = data.add_event()
    for pid, name in ((1, "one"), (2, "two")):
        data.comm(pid, pid, name)
        data.mmap(pid, pid, 0x1000, 0x1000, f"/{name}")
    data.sample(clock, 40, 9, cpu=1)  # A ring that perf copies first holds later records.
    data.fork(10, 9, 1)
    data.mmap(11, 1, 0x1000, 0x1000, "/after-the-fork")
    data.sample(clock, 20, 9)
    data.fork(30, 9, 2)
    data.comm(50, 9, "three", EXEC)
    data.sample(clock, 60, 9)
    lines = dump(imported(data.as_file(), tmp_path)[0])
    assert [(line["comm"], line.get("dso")) for line in lines] == \
        [("one", "/one"), ("two", "/two"), ("three", None)]


def test_losses_and_throttling_become_gaps(tmp_path):
    data = clock_samples(1)
    data.side(LOST, data.pack("QQ", 1, 12), 2000)
    data.side(THROTTLE, data.pack("QQQ", 3000, 1, 1), 3000)
    data.side(UNTHROTTLE, data.pack("QQQ", 4000, 1, 1), 4000)
    gaps = info(imported(data.as_file(), tmp_path)[0])["gaps"]
    assert [(gap["cause"], gap["from"], gap["until"], gap.get("lost")) for gap in gaps] == \
        [("ring-full", 1000, 2000, 12), ("throttled", 3000, 4000, None)]


def test_perfs_final_count_adds_only_the_loss_that_no_ring_reported(tmp_path):
    data = clock_samples(1)
    data.side(LOST, data.pack("QQ", 1, 12), 2000)
    data.sample(1, 3000, 7, cpu=1)
    data.side(13, data.pack("Q", 17), 0)
    gaps = info(imported(data.as_file(), tmp_path)[0])["gaps"]
    assert [(gap["from"], gap["until"], gap["lost"]) for gap in gaps] == \
        [(1000, 2000, 12), (2000, 3000, 5)]


@pytest.mark.parametrize("rounds, per_round",
                         [(40, 100), pytest.param(60, 4000, marks=pytest.mark.long)])
def test_bounds_hold_across_rings_and_rounds(rounds, per_round, tmp_path):
    """An untimed sample's ip is its true time. One CPU never has a timed record."""
    chance = random.Random(1)
    data = PerfData()
    timed, untimed = data.add_event(), data.add_event(config=2, sample_type=USUAL & ~TIME)
    length = 2 * MILLISECOND
    for number in range(rounds):
        for cpu in range(3):
            for time in sorted(chance.sample(range(length), per_round)):
                time += (100 + number) * length
                is_timed = cpu < 2 and chance.random() < 0.1
                data.sample(timed if is_timed else untimed, time, 7, ip=time, cpu=cpu)
        data.record(FINISHED_ROUND, b"")
    lines = dump(imported(data.as_file(), tmp_path)[0])
    assert len(lines) == rounds * per_round * 3
    assert all(line["time_min"] <= int(line["ip"], 16) <= line["time_max"] for line in lines)
    assert [line["time"] for line in lines] == sorted(line["time"] for line in lines)
    widths = sorted(line["time_max"] - line["time_min"] for line in lines if line["cpu"] == 0)
    assert widths[len(widths) // 2] < length // 3
    # Where a ring has no anchors, estimates of two segments overlap.
    for cpu in range(3 if per_round < 1000 else 2):
        truth = [int(line["ip"], 16) for line in lines if line["cpu"] == cpu]
        assert truth == sorted(truth)


def test_a_file_imported_twice_counts_once(tmp_path):
    first, second = (imported(clock_samples(5).as_file(), tmp_path, name)[0] for name in "ab")
    other, _ = imported(clock_samples(6).as_file(), tmp_path, "c")
    assert len(dump(first, second)) == 5 and len(dump(first, other)) == 11


def test_a_file_cut_anywhere_gives_its_whole_records(tmp_path):
    data = clock_samples(10)
    whole = data.as_file()
    start, size = struct.unpack_from("<Q", whole, 40)[0], len(data.records[0])
    for end in (start + 1, start + size, start + 3 * size + 9, start + 10 * size + 4,
                len(whole) - 1):
        _, report = imported(whole[:end], tmp_path, status=3)
        assert report["samples"] == min((end - start) // size, 10) and report["damaged"]


def test_a_damaged_record_ends_the_import_with_a_gap(tmp_path):
    data = clock_samples(10)
    data.records[6] = bytes(len(data.records[6]))
    recording, report = imported(data.as_file(), tmp_path, status=3)
    assert report["samples"] == 6
    assert [gap["cause"] for gap in info(recording, status=None)["gaps"]] == ["damaged"]


def test_perfs_own_messages_after_a_pipe_are_no_damage(tmp_path):
    data = clock_samples(3).as_pipe() + b"[ perf record: Woken up 1 times to write data ]\n"
    assert imported(data, tmp_path)[1]["samples"] == 3


def test_samples_that_later_events_make_unreadable_are_not_dropped_silently(tmp_path):
    data = PerfData()
    data.add_event()
    data.add_event()
    data.sample(2, 1000, 7)
    data.events.pop()  # while there is one event, a sample's id is not looked up
    data.record(ATTR, data.attr(1, 2, USUAL) + data.pack("Q", 9))
    (tmp_path / "late").write_bytes(data.as_pipe())
    done = perftape("import", tmp_path / "late", "-o", tmp_path / "out", status=1)
    assert "lists events after samples" in done.stderr and not (tmp_path / "out").exists()


def test_bad_input_gets_one_error_and_replaces_nothing(tmp_path):
    good = clock_samples(3).as_file()
    recording, _ = imported(good, tmp_path, "good")
    out = tmp_path / "out"
    out.write_text("kept")
    for data, words in ((b"", "empty"), (b"some text, and more of it\n" * 9, "no perf.data"),
                        (good[:60], "header"), (recording.read_bytes(), "a recording already")):
        (tmp_path / "bad").write_bytes(data)
        message = perftape("import", tmp_path / "bad", "-o", out, status=1).stderr
        assert words in message and message.count("\n") == 1
    assert "No such file" in perftape("import", tmp_path / "none", "-o", out, status=1).stderr
    assert "is the input" in perftape("import", tmp_path / "good", "-o", tmp_path / "good",
                                      status=2).stderr
    assert "-o" in perftape("import", tmp_path / "good", status=2).stderr
    assert "No space" in perftape("import", tmp_path / "good", "-o", "/dev/full", status=1).stderr
    assert out.read_text() == "kept" and (tmp_path / "good").read_bytes() == good
    assert not list(tmp_path.glob("*partial*"))


def test_samples_in_a_guest_are_not_named_by_its_host(tmp_path):
    data = PerfData()
    event = data.add_event()
    data.comm(1, 7, "CPU 0/KVM")
    data.mmap(2, 7, 0x1000, 0x1000, "/usr/bin/qemu")
    for time, mode in enumerate((USER, GUEST_KERNEL, GUEST_USER), 3):
        data.sample(event, time, 7, mode=mode)
    recording, _ = imported(data.as_file(), tmp_path)
    assert [(line["comm"], line["dso"], line.get("symbol")) for line in dump(recording)] == \
        [("CPU 0/KVM", "/usr/bin/qemu", None), *[("CPU 0/KVM", "[guest]", "[guest]")] * 2]


def test_a_bpf_program_names_nothing_once_it_is_unloaded(tmp_path):
    data, start = PerfData(), 0xffffffffc0000000
    event = data.add_event()
    data.kernel_symbol(1, start, 0x100, "bpf_prog_first")
    data.kernel_symbol(3, start, 0x100, "bpf_prog_first", is_removed=True)
    data.kernel_symbol(5, start, 0x80, "bpf_prog_second")
    for time, offset in ((2, 0x10), (4, 0x10), (6, 0x10), (7, 0x90)):
        data.sample(event, time, 7, start + offset, mode=KERNEL)
    recording, _ = imported(data.as_file(), tmp_path)
    assert [line.get("symbol") for line in dump(recording)] == \
        ["bpf_prog_first", None, "bpf_prog_second", None]
