"""`context = yes`, against the kernel's own files."""
import csv
import io
import json
import os
import re
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.client import dump, info, perftape, perftape_json
from support.daemon import Daemon, perftaped, wait_for
from support.programs import program
from support.quota import cpu_cgroup

FORMULAS = """held { events = cpu.throttled-periods, cpu.periods, memory.used
    held-share = cpu.throttled-periods / cpu.periods
    used-mib = memory.used / 1048576
}
"""
CONFIG = """[recorder r]
context = yes
read-every = 200ms
formulas = {home}/mine.formulas:held
rotate-every = 700ms
[trigger held]
when = cpu.throttled / 1e9 / duration_time > 0.3 for 400ms
before = 1s
after = 0
[trigger tight]
when = (cpu.throttled / 1e9 / duration_time > 0.3) * (held-share > 0.5) for 400ms
cgroup = /perftape-{pid}-new.*
after = 0
[trigger longer]
when = cpu.throttled > 0 for 1min
cgroup = *
[trigger elsewhere]
when = cpu.throttled > 0
cgroup = /perftape-{pid}-absent.*
"""
SPIN = ("timeout", "1.2", "sh", "-c", "while :; do :; done")
WRITTEN = 8 << 20


def proc_value(name, key):
    return int(re.search(rf"^{key}\s+(\d+)", Path(f"/proc/{name}").read_text(), re.MULTILINE)[1])


def cpu_used():
    ticks = list(map(int, Path("/proc/stat").read_text().split()[1:8]))
    return (sum(ticks) - ticks[3] - ticks[4]) * 10**9 // os.sysconf("SC_CLK_TCK")


def has_round(daemon):
    return daemon.json("status")["recorders"][0]["gauges"]


@pytest.fixture(scope="module")
def scene(kernel, module_home):
    """A cgroup from before the daemon gets a quota, and one is made with a quota while it runs."""
    (module_home / "mine.formulas").write_text(FORMULAS)
    daemon = Daemon(module_home / "daemon", CONFIG.format(home=module_home, pid=os.getpid()))
    with cpu_cgroup("old.service") as old:
        old.limit(10)
        subprocess.run([*old.prefix, "timeout", "0.3", *SPIN[2:]])
        before, outer = old.final_truth(), cpu_used()
        daemon.start()
        try:
            wait_for(lambda: has_round(daemon), "a round")
            inner, began = cpu_used(), time.time()
            with cpu_cgroup("new.service") as new:
                new.limit(5)
                for spinner in [subprocess.Popen([*cgroup.prefix, *SPIN]) for cgroup in (old, new)]:
                    spinner.wait()
                ended, inner = time.time(), cpu_used() - inner
                wait_for(lambda: len(daemon.json("list")["pins"]) > 1, "the triggers")
                window = module_home / "window.ptape"
                daemon.client("fetch", "--since", f"@{began + 0.3}", "-o", window)
                truth = {new.subject: new.final_truth(),
                         old.subject: {key: value - before[key]
                                       for key, value in old.final_truth().items()}}
                daemon.client("rotate")
                metrics, pins = daemon.client("metrics").stdout, daemon.json("list")["pins"]
                daemon.stop()
        finally:
            daemon.kill()
    assert before["cpu.throttled"] > 0
    return SimpleNamespace(data=daemon.directory / "r", truth=truth, new=new.subject, began=began,
                           ended=ended, used=(inner, cpu_used() - outer), metrics=metrics,
                           window=window, pins=pins)


def rows(*arguments):
    return perftape_json("stat", *arguments)["rows"]


def test_each_cgroup_has_exactly_the_kernel_s_throttling(scene):
    found = {row["cgroup"]: row["counts"] for row in rows(scene.data, "--per-cgroup", "--event",
                                                          "cpu.throttled*")}
    assert {subject: found[subject] for subject in scene.truth} == scene.truth
    host, = rows(scene.data)
    assert host["counts"]["cpu.throttled"] == sum(counts.get("cpu.throttled", 0)
                                                  for counts in found.values())


@pytest.mark.parametrize("option", ["--unit", "--where=unit", "--where=cgroup"])
def test_stat_is_narrowed_to_a_unit_or_cgroup(scene, option):
    value = scene.new if option.endswith("cgroup") else scene.new[1:]
    row, = rows(scene.data, f"{option}={value}")
    assert row["cgroup"] == scene.new
    assert row["counts"].items() >= scene.truth[scene.new].items()
    assert row["formulas"].get("held-share", 1) > 0


def test_readings_say_when_it_was_throttled(scene):
    readings = dump(scene.data, "--event", "cpu.throttled", "--where", f"cgroup={scene.new}")
    own = [reading for reading in readings if "cgroup" in reading]
    assert {reading["cgroup"] for reading in own} == {scene.new} and len(own) >= 3
    assert sum(reading["value"] for reading in own) == scene.truth[scene.new]["cpu.throttled"]
    assert all(first["until"] <= second["from"] for first, second in zip(own, own[1:]))


def test_the_host_s_counts_lie_between_the_kernel_s(scene):
    host, = rows(scene.data)
    assert scene.used[0] <= host["counts"]["cpu.used"] <= scene.used[1]
    assert host["cpus"] == os.sysconf("SC_NPROCESSORS_ONLN")
    assert host["seconds"] > scene.ended - scene.began
    assert ("pressure.cpu" in host["counts"]) == Path("/proc/pressure/cpu").exists()
    assert 0 < host["formulas"]["held-share"] <= 1


def test_gauges_are_not_summed(scene):
    total = proc_value("meminfo", "MemTotal:") * 1024
    levels = [reading["level"] for reading in dump(scene.data, "--event", "memory.used")
              if "cgroup" not in reading]
    host, = rows(scene.data)
    assert len(levels) > 3 and "memory.used" not in host["counts"]
    assert host["gauges"] == {"memory.used": max(levels), "memory.limit": total}
    assert host["formulas"]["used-mib"] == pytest.approx(max(levels) / 2**20)
    assert f'perftape_level{{recorder="r",event="memory.limit"}} {total}\n' in scene.metrics
    assert 'perftape_counted_total{recorder="r",event="memory.limit"}' not in scene.metrics
    lines = csv.DictReader(io.StringIO(perftape("stat", scene.data, "--csv").stdout))
    assert {line["name"] for line in lines if line["kind"] == "gauge"} == set(host["gauges"])


def test_intervals_add_up(scene):
    host, = rows(scene.data)
    series = rows(scene.data, "--interval", "400ms")
    for name in ("cpu.used", "cpu.throttled", "disk.busy"):
        assert sum(row["counts"].get(name, 0) for row in series) == host["counts"][name]
    assert sum(row["seconds"] for row in series) == pytest.approx(host["seconds"], rel=0.2)


def test_a_trimmed_window_keeps_the_names_of_its_cgroups(scene):
    row, = rows(scene.window, "--where", f"cgroup={scene.new}")
    assert 0 < row["counts"]["cpu.throttled"] <= scene.truth[scene.new]["cpu.throttled"]


def test_metrics_and_exports_carry_it(scene, tmp_path):
    counted = re.search(r'counted_total{recorder="r",event="cpu.throttled"} (\S+)', scene.metrics)
    assert float(counted[1]) >= sum(counts["cpu.throttled"] for counts in scene.truth.values())
    table = [line.split("\t") for line in perftape(
        "export", "--format", "clickhouse", "--table", "counters", "-o", "-",
        scene.data).stdout.splitlines()]
    assert sum(int(row[11]) for row in table if row[8] == f"cpu.throttled@{scene.new}") == \
        scene.truth[scene.new]["cpu.throttled"]
    assert {row[12] for row in table if row[8] == "memory.used"} == {"0"}
    perftape("export", "--format", "trace-json", "-o", tmp_path / "trace", scene.data)
    tracks = {event["name"] for event in json.loads((tmp_path / "trace").read_text())["traceEvents"]
              if event["ph"] == "C"}
    assert {"cpu.throttled", "memory.used", "held-share"} <= tracks


def test_metrics_have_each_cgroup(scene):
    for subject, counts in scene.truth.items():
        for name, count in counts.items():
            assert (f'perftape_cgroup_counted_total{{recorder="r",cgroup="{subject}",'
                    f'event="{name}"}} {count}\n') in scene.metrics


def test_a_trigger_tests_the_cgroups_that_it_names(scene):
    notes = {pin["name"]: pin["note"] for pin in scene.pins}
    assert notes.keys() == {"held", "tight"} and notes["tight"].startswith(f"{scene.new}: ")


@pytest.mark.parametrize("keys, message", [
    ("cgroup = /a", "add that"), ("when = cpu.used > 0\ncgroup = api.service", "*/api.service"),
    ("when = cpu.used > 0\ncgroup = /sys/fs/cgroup/a", "--per-cgroup"),
    ("when = cpu.used > 0\ncgroup = /a/", "--per-cgroup"), ("when = cs > 0\ncgroup = *", "'cs'")])
def test_a_trigger_that_no_cgroup_could_fire_is_refused(kernel, home, keys, message):
    (home / "conf").write_text(f"[recorder r]\ncontext = yes\ncounter = cs\n[trigger t]\n{keys}\n")
    assert message in perftaped("--check", "-c", home / "conf", status=1).stderr


def test_text_is_in_units_and_has_no_gaps(scene):
    text = perftape("stat", scene.data).stdout
    assert re.search(r"[\d.]+ s +cpu.throttled +[\d.]+ CPUs", text)
    assert re.search(r"[\d.]+ [MG]iB +memory.used +at the highest", text)
    assert info(scene.data)["gaps"] == []


def test_a_disk_has_its_requests(start_daemon, home):
    device = Path(f"/sys/dev/block/{os.major(home.stat().st_dev)}:{os.minor(home.stat().st_dev)}")
    if not device.exists():
        pytest.skip("temporary files are not on a block device")
    disk = device.resolve().parent if (device / "partition").exists() else device.resolve()

    def requests():
        fields = (disk / "stat").read_text().split()
        return int(fields[0]) + int(fields[4]) + int(fields[11])

    outer = requests()
    daemon = start_daemon("[recorder r]\ncontext = yes\nread-every = 50ms\nflush-every = 50ms\n")
    wait_for(lambda: has_round(daemon), "a round")
    inner = requests()
    with open(home / "written", "wb") as file:
        file.write(bytes(WRITTEN))
        os.fsync(file.fileno())
    inner = requests() - inner
    daemon.stop()
    row, = [row for row in rows(daemon.directory, "--per-disk") if row["disk"] == disk.name]
    assert 0 < inner <= row["counts"]["disk.requests"] <= requests() - outer


def test_a_file_that_hangs_holds_up_nothing(start_daemon, home):
    fifo = home / "fifo"
    os.mkfifo(fifo)
    library = program("slow_context", ("-shared", "-fPIC"))
    daemon = start_daemon("[recorder r]\ncontext = yes\nevent = cpu-clock\n",
                          env={**os.environ, "LD_PRELOAD": str(library), "SLOW_CONTEXT": str(fifo),
                               "ASAN_OPTIONS": "verify_asan_link_order=0:detect_leaks=0"})
    with open(fifo, "wb"):  # it opens once the daemon has begun to wait
        wait_for(lambda: daemon.json("status")["recorders"][0]["samples"], "samples")
        daemon.client("fetch", "-o", home / "fetched.ptape", timeout=20)
        daemon.client("reload", timeout=20)
        daemon.stop()
    assert dump(home / "fetched.ptape") and not dump(home / "fetched.ptape", "--readings")


def test_formulas_and_arguments_need_their_keys(kernel, home):
    (home / "mine.formulas").write_text(FORMULAS)
    for keys, message in (("formulas = mine.formulas:held", "needs 'context = yes'"),
                          ("command-lines = yes", "needs 'process-events = yes'")):
        (home / "conf").write_text(f"[recorder r]\nevent = cpu-clock\n{keys}\n")
        assert message in perftaped("--check", "-c", home / "conf", status=None).stderr
