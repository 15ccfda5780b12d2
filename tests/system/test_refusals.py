"""Events open on PMUs with demands of their own, and the advice on a refusal works."""
import os
import platform
import time
from pathlib import Path

import pytest

from support.client import dump, perftape, perftape_json
from support.daemon import record_command, wait_for
from support.faults import gaps_in
from support.marks import Marks, marks_in
from support.programs import program

DEVICES = "/sys/bus/event_source/devices"
UNCORE_FILES = {"type": "4242", "cpumask": "0", "format/event": "config:0-7",
                "events/reads": "event=4", "events/reads.scale": "1e-6",
                "events/reads.unit": "MiB"}


def on(machine, **variables):
    """Options for a daemon that sees tests/programs/fussy_pmu.c as its hardware."""
    return {"env": {**os.environ, "LD_PRELOAD": program("fussy_pmu", ("-shared", "-fPIC")),
                    "ASAN_OPTIONS": "verify_asan_link_order=0", "PMU": machine,
                    **{name: str(value) for name, value in variables.items()}}}


@pytest.fixture
def uncore(kernel, home):
    for name, text in UNCORE_FILES.items():
        (home / "devices/imc" / name).parent.mkdir(parents=True, exist_ok=True)
        (home / "devices/imc" / name).write_text(text + "\n")
    return {**on("uncore"), "prefix": [
        "unshare", "--mount", "sh", "-ec", f'mount --bind "$0" {DEVICES}; exec "$@"',
        home / "devices"]}


def record(home, keys, **options):
    return record_command(home, f"[recorder r]\nscope = command\nsymbols = off\n{keys}\n",
                          program("shares"), 5, **options)


@pytest.mark.parametrize("machine, event, precision", [
    ("amd", "cycles:pp", 2), ("amd", "cycles:P", 2), ("apple", "cycles", 0),
    ("apple", "{cycles,instructions}:S", 0)])
def test_guests_are_excluded_or_not_as_the_pmu_demands(kernel, home, machine, event, precision):
    data, done = record(home, f"reference = {event}\ncounter = branches",
                        **on(machine, PMU_LOG=home / "opened"))
    assert "warning" not in done.stderr and dump(data)
    assert max(map(int, (home / "opened").read_text().split())) == precision
    assert perftape_json("stat", data)["rows"][0]["counts"]["branches"] > 0


def require_advice(home, keys, advice, followed, **options):
    _, done = record(home / "refused", keys, status=1, **options)
    assert done.stderr.endswith(f"; {advice}\n") and done.stderr.count("\n") == 1
    record(home / "followed", followed, **options)


@pytest.mark.parametrize("machine, keys, advice, followed", [
    ("amd", "event = cycles:ppp", "lower its precision to ':pp'", "event = cycles:pp"),
    ("amd", "event = instructions:pp", "remove its 'p' modifiers", "event = instructions"),
    ("apple", "event = cycles:G", "remove any of the modifiers u, k, h, I, G, H and D",
     "event = cycles"),
])
def test_advice_on_modifiers_works(kernel, home, machine, keys, advice, followed):
    require_advice(home, keys, advice, followed, **on(machine))


def test_advice_on_an_uncore_event_works(home, uncore):
    require_advice(home, "event = imc/reads/", "make it a 'counter', and use 'scope = system'",
                   "counter = imc/reads/\nscope = system", **uncore)


@pytest.mark.skipif(platform.machine() != "x86_64" or not Path(DEVICES, "msr").exists(),
                    reason="these are refusals of x86")
@pytest.mark.parametrize("keys, advice, followed", [
    ("event = msr/tsc/", "make it a 'counter'", "counter = msr/tsc/"),
    ("counter = msr/tsc/u", "remove any of the modifiers u, k, h, I, G, H and D",
     "counter = msr/tsc/"),
    ("event = mem:0x1000:r", "use the access 'rw'", "event = mem:0x1000:rw"),
    ("event = mem:0x1001/8:r", "use the access 'rw', and use the length 1",
     "event = mem:0x1001/1:rw"),
    ("event = " + ",".join(f"mem:0x{i}000:w" for i in range(1, 6)), "ask for fewer",
     "event = " + ",".join(f"mem:0x{i}000:w" for i in range(1, 5))),
    ("event = cpu-clock/call-graph=fp,max-stack=60000/", "lower the one or raise the other",
     "event = cpu-clock/call-graph=fp,max-stack=16/"),
])
def test_advice_on_this_kernels_refusals_works(kernel, home, keys, advice, followed):
    require_advice(home, keys, advice, followed)


def test_a_seccomp_filter_is_not_blamed_on_the_setting(kernel, home):
    _, done = record(home, "reference = cpu-clock", status=1, **on("seccomp"))
    assert "seccomp" in done.stderr and "paranoid" not in done.stderr


def test_a_counter_is_shown_in_its_unit(home, uncore):
    data, done = record(home, "counter = imc/reads/\nscope = system", **uncore)
    row = perftape_json("stat", data)["rows"][0]
    in_unit = row["counts"]["imc/reads/"] / 1e6
    assert row["units"] == {"imc/reads/": {"value": pytest.approx(in_unit), "unit": "MiB"}}
    for text in done.stderr, perftape("stat", data).stdout:
        value, unit, _ = next(line for line in text.splitlines() if "imc/reads/" in line).split()
        assert (float(value.replace(",", "")), unit) == (pytest.approx(in_unit, rel=1e-3), "MiB")


@pytest.mark.parametrize("keys, level", [
    ("reference = cpu-clock", 2), ("reference = cpu-clock\nevent = page-faults:k", 1),
    ("counter = page-faults\nscope = system", 0),
    ("reference = cpu-clock\nevent = sched:sched_switch", -1)])
def test_the_setting_that_is_advised_allows_every_event(kernel, home, keys, level):
    (home / "paranoid").write_text("3\n")
    script = 'mount --bind "$0" /proc/sys/kernel/perf_event_paranoid; exec "$@"'
    _, done = record(home, keys, status=1, **on("debian"),
                     prefix=["unshare", "--mount", "sh", "-ec", script, home / "paranoid"])
    assert f"CAP_SYS_ADMIN, or run 'sysctl kernel.perf_event_paranoid={level}'" in done.stderr


@pytest.mark.parametrize("lacking", [0, 1])
@pytest.mark.parametrize("key", ["event", "optional-event", "counter"])
def test_an_event_that_some_cores_lack_is_recorded_on_the_others(kernel, home, key, lacking):
    if not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("it needs two CPUs")
    work = f"for cpu in 0 1; do taskset -c $cpu {program('shares')} 5; done"
    data, done = record_command(home, f"[recorder r]\nscope = command\n{key} = cache-misses\n",
                                "sh", "-c", work, **on("hybrid", PMU_LACKING=lacking))
    assert done.stderr.count("only on the CPUs that have it") == 1
    rows = perftape_json("stat", "--per-cpu", data)["rows"]
    counting = {row["cpu"] for row in rows if row["counts"].get("cache-misses")}
    assert counting & {0, 1} == {1 - lacking}
    assert {(gap["cpu"], gap["event"]) for gap in gaps_in(data, cause="unsupported")} == {
        (lacking, "cache-misses")}


def test_a_failed_enable_is_a_gap_until_it_succeeds(start_daemon, home):
    marks = Marks()
    (home / "stuck").touch()
    daemon = start_daemon(marks.recorder(keys="counter = page-faults"),
                          **on("stuck", PMU_STUCK=home / "stuck"))
    assert "cannot enable its events on CPU" in daemon.log()
    before = time.monotonic_ns()
    marks.make(5)
    after = time.monotonic_ns()
    (home / "stuck").unlink()
    wait_for(lambda: daemon.log().count("has enabled") == os.cpu_count(), "it to try again")
    recovered = time.monotonic_ns()
    later = marks.make(5)
    daemon.stop()
    assert marks_in(daemon.directory) == later
    assert perftape_json("stat", daemon.directory)["rows"][0]["counts"]["page-faults"] > 0
    gaps = gaps_in(daemon.directory, cause="not-enabled")
    assert len({gap["cpu"] for gap in gaps}) == os.cpu_count()
    assert min(gap["from"] for gap in gaps) < before
    assert after < max(gap["until"] for gap in gaps) < recovered + 10**8


def test_a_trigger_that_cannot_be_enabled_is_an_error(kernel, home):
    _, done = record(home, "counter = page-faults\n[trigger t]\nevent = oom:mark_victim", status=1,
                     **on("stuck", PMU_STUCK=home))
    assert "cannot enable oom:mark_victim" in done.stderr
