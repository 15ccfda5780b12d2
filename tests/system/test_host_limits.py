"""At a limit of the host, the daemon adapts and says so, or names what it needs."""
import os
import re
import shutil
from pathlib import Path

import pytest

from support.client import dump, perftape
from support.daemon import perftaped, record_command
from support.faults import gaps_in
from support.marks import Marks, marks_in
from support.paths import PERFTAPED
from support.programs import program

NO_LOCKING = ("setpriv", "--bounding-set=-ipc_lock", "--inh-caps=-ipc_lock")
NO_RAISING = ("setpriv", "--bounding-set=-sys_resource", "--inh-caps=-sys_resource")
MANY_EVENTS = "".join(f"event = alignment-faults/name=event{i}/\n" for i in range(40))


def setting(name):
    return int(Path("/proc/sys/kernel", name).read_text())


def record_ten(home, keys, prefix, **options):
    marks = Marks()
    return record_command(home, marks.recorder(keys=keys), program("numbered"), marks.descriptor,
                          0, 10, prefix=prefix, **options)


def test_a_low_soft_limit_on_descriptors_is_raised(kernel, home):
    data, done = record_ten(home, MANY_EVENTS, ("prlimit", "--nofile=50:"))
    assert "raised the limit on open files" in done.stderr
    assert marks_in(data) == list(range(10))


def test_a_low_hard_limit_on_descriptors_gets_a_number_that_is_enough(kernel, home):
    _, done = record_ten(home, MANY_EVENTS, ("prlimit", "--nofile=50", *NO_RAISING), status=1)
    needed = re.fullmatch(r".*needs (\d+) open files, and the limit is 50.*ulimit -n.*\n",
                          done.stderr)
    data, _ = record_ten(home, MANY_EVENTS, ("prlimit", f"--nofile={needed[1]}", *NO_RAISING))
    assert marks_in(data) == list(range(10))


def test_rings_shrink_to_fit_the_lock_limit(kernel, home):
    if setting("perf_event_paranoid") < 0:
        pytest.skip("this kernel does not apply the limit")
    limit = f"--memlock={os.cpu_count() * 2**20}"
    data, done = record_ten(home, "ring-size = 64M", ("prlimit", limit, *NO_LOCKING))
    assert re.search(r"has rings of (1 MiB|512 KiB), not 64 MiB.*ulimit -l", done.stderr)
    assert marks_in(data) == list(range(10))


@pytest.mark.parametrize("event", ["cpu-clock", "page-faults"])
def test_a_rate_above_the_kernels_limit_is_lowered(kernel, home, event):
    limit = setting("perf_event_max_sample_rate")
    config = f"[recorder r]\nscope = command\nreference = {event}/freq={limit * 4}/\n"
    data, done = record_command(home, config, program("counted"), 100, 0, 0)
    assert dump(data)
    assert f"is sampled only {limit} times a second" in done.stderr


@pytest.fixture
def as_nobody(kernel, home, monkeypatch):
    if setting("perf_event_paranoid") != 2:
        pytest.skip("it needs kernel.perf_event_paranoid=2")
    monkeypatch.setattr("support.daemon.PERFTAPED", shutil.copy(PERFTAPED, home))
    shutil.chown(home, "nobody")
    return {"user": "nobody", "group": "nogroup", "extra_groups": [], "cwd": home}


def test_without_privilege_a_command_is_recorded_in_user_space(as_nobody, home):
    config = "[recorder r]\nscope = command\nreference = page-faults/call-graph=fp/\n"
    data, done = record_command(home, config, "true", **as_nobody)
    assert "user space only" in done.stderr
    assert {sample["dso"].startswith("[kernel") for sample in dump(data)} == {False}


@pytest.mark.parametrize("keys, remedy", [
    ("reference = cpu-clock", "sysctl kernel.perf_event_paranoid=0"),
    ("reference = cpu-clock:k\nscope = command", "sysctl kernel.perf_event_paranoid=1"),
    ("reference = cpu-clock\nscope = pid:1", "process 1 may not be traced"),
])
def test_refused_permission_gets_its_remedy(as_nobody, home, keys, remedy):
    _, done = record_command(home, f"[recorder r]\n{keys}\n", "true", status=1, **as_nobody)
    assert len(done.stderr.splitlines()) == 1
    assert "cannot open cpu-clock" in done.stderr and remedy in done.stderr
    assert "grant CAP_PERFMON" in done.stderr
    record_command(home, f"[recorder r]\n{keys}\nsymbols = off\n", "true", cwd=home, prefix=(
        "setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", "--inh-caps=+perfmon",
        "--ambient-caps=+perfmon"))


def test_without_privilege_short_processes_are_counted_or_stated(as_nobody, home):
    done = perftaped("-d", "data", "--", shutil.copy(program("spawner"), home), "processes", 300,
                     input="\n", **as_nobody)
    used = sum(map(float, done.stdout.split()))
    samples = dump(home / "data")
    unsampled = sum(gap["lost"] for gap in gaps_in(home / "data", cause="unsampled"))
    assert len(samples) > 2 * unsampled > 0
    assert (len(samples) + unsampled) * samples[0]["period"] / 1e9 == pytest.approx(used, rel=0.15)
    assert "in the kernel, which" in perftape("report", home / "data").stdout
