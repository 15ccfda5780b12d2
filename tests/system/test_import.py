"""`perftape import`, on real files from other machines and on what perf records here."""
import csv
import os
import re
import shutil
import subprocess
from collections import Counter

import pytest

from support.client import dump, info, perftape, perftape_json
from support.daemon import wait_for
from support.paths import SHARED
from support.perf import as_samples, in_order, perf, perf_record, script, script_samples
from support.programs import program

PUBLIC = SHARED / "perf-data"
PIPELINE = ("sh", "-c", "ls -R /usr/share/doc | sort | wc -l; date")


def public_files():
    if not PUBLIC.is_dir():
        return [pytest.param(None, None, marks=pytest.mark.skip(reason=f"there is no {PUBLIC}"))]
    with open(PUBLIC / "expected.tsv") as table:
        return [(row["file"], int(row["samples"])) for row in csv.DictReader(table, delimiter="\t")]


def imported(source, tmp_path, *arguments, **options):
    out = tmp_path / "imported.ptape"
    report = perftape_json("import", source, "-o", out, *arguments, **options)
    return out, report


def assert_same_samples(recording, source):
    theirs = script_samples(source)
    assert theirs
    # perf names a thread that has all but exited after the last one that had no id.
    ours, theirs = ([s._replace(comm=None) if s.tid == -1 else s for s in samples]
                    for samples in (as_samples(dump(recording)), theirs))
    assert in_order(ours) == in_order(theirs)


@pytest.mark.parametrize("name, count", public_files())
def test_public_files_agree_with_perf(name, count, tmp_path):
    recording, report = imported(PUBLIC / name, tmp_path)
    assert report["samples"] == count == sum(e["samples"] for e in info(recording)["events"])
    perftape("verify", recording)
    if name.startswith("linux-perf-data/"):
        assert {line["comm"] for line in dump(recording)} <= {"perf-exec", "sleep"}
        return
    copy = shutil.copy(PUBLIC / name, tmp_path)  # perf refuses other users' files
    assert_same_samples(recording, copy)
    theirs = Counter(re.search(r"\((/[^)]*)\)$|$", line)[1]
                     for line in script(copy, "ip,dso", "-G", "--no-itrace"))
    ours = Counter(line.get("dso") for line in dump(recording))
    for path in filter(None, theirs):
        assert ours[path] == theirs[path], path


@pytest.mark.skipif(not PUBLIC.is_dir(), reason=f"there is no {PUBLIC}")
def test_what_is_not_carried_over_is_named(tmp_path):
    for name, words in (("quipper/perf.data.branch-4.14", "branch stacks of cycles"),
                        ("simpleperf/two_process_perf.data", "user stack dumps")):
        assert words in perftape("import", PUBLIC / name, "-o", tmp_path / "out").stderr
    recording, _ = imported(PUBLIC / "quipper/perf.data.lost_samples-4.4", tmp_path)
    assert [gap["lost"] for gap in info(recording)["gaps"]] == [1, 1]
    recording, _ = imported(PUBLIC / "quipper/perf.data.hybrid_topology", tmp_path)
    assert {e["name"]
            for e in info(recording)["events"]} == {"cpu_core/cycles/", "cpu_atom/cycles/"}


@pytest.mark.parametrize("options", [(), ("-z", ), ("-m", "16", "-z"), ("-k", "mono", "-d"),
                                     ("--call-graph", "dwarf,512"), ("--buildid-mmap", )],
                         ids=" ".join)
def test_varieties_of_file(kernel, options, tmp_path):
    source = perf_record(tmp_path / "perf.data", "-e", "cpu-clock/period=200000/", "-e",
                         "page-faults/period=3/", *options, "--", *PIPELINE)
    recording, _ = imported(source, tmp_path)
    assert_same_samples(recording, source)
    assert {event["name"] for event in info(recording)["events"]} == {"cpu-clock", "page-faults"}


def test_the_whole_system_with_what_was_running_before(kernel, tmp_path):
    source = perf_record(tmp_path / "perf.data", "-a", "--no-bpf-event", "-e", "cpu-clock", "--",
                         *PIPELINE)
    assert_same_samples(imported(source, tmp_path, "--no-symbols")[0], source)


def test_a_directory_from_several_threads(kernel, tmp_path):
    source = perf_record(tmp_path / "perf.data", "--threads", "-e", "page-faults/period=1/", "--",
                         *PIPELINE)
    assert_same_samples(imported(source, tmp_path)[0], source)


def test_tracepoints_from_a_pipe(kernel, tmp_path):
    data = perf("record", "-o", "-", "-e", "sched:sched_process_exec", "-e",
                "syscalls:sys_enter_write", "--", "sh", "-c", "/bin/echo 12345 >/dev/null",
                text=False).stdout
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as pipe:
        pipe.stdin.write(data)
        pipe.stdin.close()
        recording, _ = imported("-", tmp_path, stdin=pipe.stdout)
    *_, executed, written = dump(recording)
    assert executed["fields"]["filename"] == "/bin/echo"
    assert (written["comm"], written["fields"]["fd"], written["fields"]["count"]) == ("echo", 1, 6)


def test_stacks_and_symbols_agree_with_perf(kernel, tmp_path):
    binary = shutil.copy(program("relay"), tmp_path)
    source = perf_record(tmp_path / "perf.data", "-g", "-e", "cpu-clock/period=250000/", "--",
                         binary, "5", "0")
    recording, _ = imported(source, tmp_path)
    theirs = Counter(line.split()[1] for line in script(source, "ip,sym") if line)
    os.unlink(binary)
    ours = Counter(frame.get("symbol") for line in dump(recording) for frame in line["stack"])
    assert ours["burn"] == theirs["burn"] > 20
    assert ours["run_stage"] == theirs["run_stage"] > 20
    assert sum(ours.values()) == sum(theirs.values())

    shutil.copy(program("relay", ("-O2",)), binary)
    recording, report = imported(source, tmp_path)
    assert not [line for line in dump(recording) if line.get("dso") == binary and "symbol" in line]
    assert any(binary in remark for remark in report["remarks"])


@pytest.mark.parametrize("untimed_first", [False, True])
def test_untimed_samples_get_bounds_and_the_right_process(kernel, untimed_first, tmp_path):
    events = [("-e", "cpu-clock/period=1000000/"), ("-e", "page-faults/period=1,time=0/")]
    source = perf_record(tmp_path / "perf.data", *sum(events[::-1 if untimed_first else 1], ()),
                         "--", *PIPELINE)
    faults = dump("--event", "page-faults", imported(source, tmp_path)[0])
    assert all(f["time_min"] <= f["time"] <= f["time_max"] and not f["exact"] for f in faults)
    assert {fault["comm"] for fault in faults} >= {"sh", "ls", "sort", "wc", "date"}
    in_programs = [fault for fault in faults if fault.get("dso", "").startswith("/usr/bin/")]
    wrong = [f for f in in_programs if os.path.basename(f["dso"]) not in (f["comm"], "dash")]
    assert len(in_programs) > 20 and not wrong
    assert sum("dso" not in fault
               for fault in faults) <= (len(faults) // 20 if untimed_first else 0)


@pytest.mark.parametrize("options", [(), ("--overwrite",)], ids=" ".join)
def test_bounds_hold_the_true_times(kernel, options, tmp_path):
    """Every fault is also sampled with a time, by another perf, whose records are no anchors."""
    inner = ("perf", "record", "-N", *options, "-o", tmp_path / "inner.data", "-d", "-k", "mono",
             "-e", "cpu-clock/period=1000000/", "-e", "page-faults/period=1,time=0/", "--",
             *PIPELINE)
    outer = perf_record(tmp_path / "outer.data", "-m", "1024", "-k", "mono", "-d", "-e",
                        "page-faults/period=1/", "--", *inner)
    truth = {}
    for line in script(outer, "tid,time,addr"):
        tid, time, address = line.split()[:3]
        truth.setdefault((int(tid), int(address, 16)), []).append(int(re.sub(r"\D", "", time)))
    faults = dump("--event", "page-faults", imported(tmp_path / "inner.data", tmp_path)[0])
    assert len(faults) > 300
    outside = [fault for fault in faults
               if not any(fault["time_min"] <= time <= fault["time_max"]
                          for time in truth[fault["tid"], int(fault["addr"], 16)])]
    # The twins are taken one after the other, and a virtual CPU can be stopped between them.
    assert len(outside) <= 2, outside


def test_a_file_without_any_time_keeps_its_order(kernel, tmp_path):
    source = perf_record(tmp_path / "perf.data", "--per-thread", "--no-timestamp", "-e",
                         "page-faults/period=1/", "--", "sh", "-c", "exec date")
    recording, report = imported(source, tmp_path)
    assert any("no timestamps" in remark for remark in report["remarks"])
    assert [line["comm"] for line in dump(recording)] == script(source, "comm")


def test_made_up_times_give_no_rates(kernel, tmp_path):
    source = perf_record(tmp_path / "perf.data", "--per-thread", "-e", "cpu-clock", "--",
                         "python3", "-c", "sum(range(5000000))")
    recording, _ = imported(source, tmp_path)
    [event] = perftape_json("report", recording)["events"]
    assert event["total"] == sum(map(int, script(source, "period"))) > 0
    assert (event["rate"], event["mean_cores"], event["recorded"]) == (None, None, None)
    assert {row["rate"] for row in event["rows"]} == {None}
    assert "cores" not in perftape("report", recording).stdout
    assert [row["seconds"] for row in perftape_json("stat", recording)["rows"]] == [None]
    for refused in (("stat", "--interval", "1ms"), ("report", "--base-where", "comm=python3")):
        assert "perf record -T" in perftape(*refused, recording, status=1).stderr

    source = perf_record(tmp_path / "timed.data", "--per-thread", "-T", "-e", "cpu-clock", "--",
                         "python3", "-c", "sum(range(5000000))")
    perftape("import", source, "-o", tmp_path / "timed.ptape")
    assert 0 < perftape_json("report", tmp_path / "timed.ptape")["events"][0]["mean_cores"] < 1.1
    assert len(perftape_json("stat", "--interval", "1ms", tmp_path / "timed.ptape")["rows"]) > 1
    perftape("report", "--base-where", "comm=python3", tmp_path / "timed.ptape")


def test_groups_read_at_each_sample(kernel, tmp_path):
    source = perf_record(tmp_path / "perf.data", "-e", "{cpu-clock/period=200000/,page-faults}:S",
                         "--", "python3", "-c", "bytearray(20 << 20)")
    theirs = sum(
        int(line.split()[0]) for line in script(source, "period,event") if "faults" in line)
    assert sum(line["counts"]["page-faults"]
               for line in dump(imported(source, tmp_path)[0])) == theirs > 0


@pytest.mark.parametrize("options", [(), ("-z",)], ids=" ".join)
def test_a_file_that_a_killed_perf_left(kernel, options, tmp_path):
    source = tmp_path / "perf.data"
    loop = ["sh", "-c", "while echo; do sleep 0.002; done"]
    record = ["perf", "record", "-q", "-m", "16", *options, "-o", source,
              "-e", "page-faults/period=1/", "-e", "sched:sched_process_exec"]
    with subprocess.Popen(loop, stdout=subprocess.DEVNULL) as work, \
            subprocess.Popen([*record, "-p", str(work.pid)]) as recorder:
        try:
            wait_for(lambda: source.exists() and source.stat().st_size > 40000, "perf to write")
        finally:
            recorder.kill()
            work.kill()
    recording, report = imported(source, tmp_path)
    remarks = " ".join(report["remarks"])
    assert "did not finish" in remarks and "--tracefs" in remarks
    assert any(line.get("comm") == "sleep" and "libc" in line.get("dso", "")
               for line in dump("--event", "page-faults", recording))

    recording, again = imported(source, tmp_path, "--tracefs", "/sys/kernel/tracing")
    executed = dump("--event", "sched:sched_process_exec", recording)
    assert again["samples"] == report["samples"] > 100
    assert executed and all(line["fields"]["filename"].endswith("/sleep") for line in executed)
