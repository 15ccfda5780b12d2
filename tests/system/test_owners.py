"""Samples go to the cgroup, program and kernel code that really used the time."""
import os
import re
import subprocess
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from support.cgroups import unified_hierarchy
from support.client import dump, perftape, perftape_json
from support.daemon import record_command
from support.perf import perf_record
from support.programs import bpf_program, program
from support.puppet import FAULTS, LIBRARY, Stage, faults, install, places, recorder

SLOW_FLUSH = "flush-every = 1min"
ONE_BUILD_ID = ("-Wl,--build-id=0x0123456789abcdef0123456789abcdef01234567",)
BURN = "i=0; while [ $i -lt 40000 ]; do i=$((i+1)); done"


@pytest.fixture
def stage(kernel):
    with closing(Stage()) as made:
        yield made


@pytest.fixture
def cgroups(kernel, home):
    """A directory in the unified hierarchy, which is removed with all below it."""
    if not (root := unified_hierarchy()):
        pytest.skip("samples do not carry cgroups of the unified hierarchy here")
    (root / home.name).mkdir()
    yield root / home.name
    for directory, _, _ in os.walk(root / home.name, topdown=False):
        os.rmdir(directory)


def make(cgroups, *names):
    for name in names:
        (cgroups / name).mkdir()
    return [cgroups / name for name in names]


def join(cgroup):
    return f"echo 0 >{cgroup}/cgroup.procs"


def used_seconds(cgroup):
    return int(re.search(r"usage_usec (\d+)", (cgroup / "cpu.stat").read_text())[1]) / 1e6


def seconds_by_unit(data):
    [event] = perftape_json("report", data, "--event", "cpu-clock", "--sort", "unit")["events"]
    return {row.get("unit"): row["self"] / 1e9 for row in event["rows"]}


def clock_recorder(cgroups, events=""):
    return f"[recorder r]\nreference = cpu-clock/freq=999/\nscope = cgroup:{cgroups}\n" \
           f"{SLOW_FLUSH}\n{events}\n"


@pytest.mark.parametrize("made", ["before", "after"])
def test_short_jobs_are_charged_to_their_own_unit(cgroups, start_daemon, made):
    if made == "after":
        daemon = start_daemon(clock_recorder(cgroups))
    launcher, job = make(cgroups, "launcher.service", "job.service")
    if made == "before":
        daemon = start_daemon(clock_recorder(cgroups))
    subprocess.run(f"{join(launcher)}; for n in 1 2 3 4 5 6; do sh -c '{join(job)}; {BURN}'; done",
                   shell=True, check=True)
    truth = {cgroup.name: used_seconds(cgroup) for cgroup in (launcher, job)}
    job.rmdir()
    daemon.stop()
    found = seconds_by_unit(daemon.directory)
    assert found["job.service"] == pytest.approx(truth["job.service"], rel=0.15)
    assert found.get("launcher.service", 0) <= truth["launcher.service"] + 0.02


def test_a_process_that_moves_between_units_and_cpus(cgroups, start_daemon):
    first, second = make(cgroups, "first.service", "second.service")
    cpus = sorted(os.sched_getaffinity(0))
    daemon = start_daemon(clock_recorder(cgroups))
    subprocess.run(f"for n in 1 2 3; do {join(first)}; taskset -pc {cpus[0]} $$; {BURN}; {BURN};"
                   f" {join(second)}; taskset -pc {cpus[-1]} $$; {BURN}; done >/dev/null",
                   shell=True, check=True)
    daemon.stop()
    found = seconds_by_unit(daemon.directory)
    for cgroup in (first, second):
        assert found[cgroup.name] == pytest.approx(used_seconds(cgroup), rel=0.15)


@pytest.mark.parametrize("event", ["sched:sched_process_exit/time=1/", "page-faults/period=1/",
                                   "sched:sched_process_exit"])
def test_a_cgroup_is_right_or_unknown_but_never_inherited(cgroups, start_daemon, event):
    launcher, job = make(cgroups, "launcher.service", "job.service")
    daemon = start_daemon(clock_recorder(cgroups, f"event = {event}"))
    subprocess.run(f"{join(launcher)}; {BURN}; for n in $(seq 20); do ({join(job)}; exec uname);"
                   " done >/dev/null", shell=True, check=True)
    daemon.stop()
    found = Counter(Path(sample.get("cgroup", "unknown")).name
                    for sample in dump(daemon.directory, "--comm", "uname",
                                       "--event", event.split("/")[0])
                    if not sample.get("ambiguous"))
    assert found.total() >= 20
    assert set(found) <= ({"job.service"} if "/" in event else {"job.service", "unknown"})


def test_threads_of_a_threaded_cgroup_belong_to_its_domain(cgroups, start_daemon):
    domain, threads = make(cgroups, "machine.scope", "machine.scope/vcpu0")
    (threads / "cgroup.type").write_text("threaded")
    daemon = start_daemon(clock_recorder(cgroups))
    subprocess.run(f"{join(domain)}; echo 0 >{threads}/cgroup.threads; {BURN}", shell=True,
                   check=True)
    daemon.stop()
    assert {Path(sample["cgroup"]).name for sample in dump(daemon.directory)} == {domain.name}


def test_a_unit_that_only_cgroup_v1_knows(stage, start_daemon, home):
    cgroup = Path("/sys/fs/cgroup/systemd") / f"{home.name}.service"
    if not cgroup.parent.is_dir() or "0::/\n" not in Path("/proc/self/cgroup").read_text():
        pytest.skip("it needs systemd's cgroup v1 hierarchy, beside an unused v2")
    daemon = start_daemon(recorder(stage.scope, keys=SLOW_FLUSH))
    cgroup.mkdir()
    try:
        stage.start(f"sh -c '{join(cgroup)}; exec {install(home / 'bin/server', 'mark')}'")
        for _ in range(2):
            stage.say("touch")
            daemon.client("rotate")
        daemon.stop()
    finally:
        stage.finish()
        cgroup.rmdir()
    assert len(faults(daemon.directory, "--where", f"unit={cgroup.name}")) == 2 * FAULTS


@pytest.mark.parametrize("mount", ["-t tmpfs none", "-t overlay -o lowerdir={0}:{1} none"],
                         ids=["tmpfs", "overlay"])
def test_two_containers_with_one_path_and_one_build_id(stage, start_daemon, home, mount):
    (home / "app").mkdir()
    (home / "empty").mkdir()
    daemon = start_daemon(recorder(stage.scope, keys=SLOW_FLUSH))
    for name in ("billing", "search"):
        binary = install(home / name / "server", f"{name}_work", ONE_BUILD_ID)
        stage.start(f"unshare -m sh -c 'mount {mount.format(binary.parent, home / 'empty')}"
                    f" {home}/app; cp -n {binary} {home}/app; exec {home}/app/server'")
        stage.say("touch")
        daemon.client("rotate")
        stage.finish()
    daemon.stop()
    assert [sample.get("symbol") for sample in faults(daemon.directory)] == \
        ["billing_work"] * FAULTS + ["search_work"] * FAULTS


@pytest.mark.parametrize("copy", ["cp", "cp -p", "cp --remove-destination"])
def test_a_program_is_replaced_by_one_with_its_build_id(stage, start_daemon, home, copy):
    old, new = (install(home / name, f"{name}_work", ONE_BUILD_ID) for name in ("old", "new"))
    daemon = start_daemon(recorder(stage.scope, keys="flush-every = 20ms"))
    stage.run(f"{old} touch")
    daemon.client("rotate")
    stage.run(f"sleep 0.03; {copy} {new} {old}; {old} touch")
    daemon.stop()
    assert [sample.get("symbol") for sample in faults(daemon.directory, "--where",
                                                      "build-id=0123456789*")] == \
        ["old_work"] * FAULTS + ["new_work"] * FAULTS


def test_symbols_of_two_programs_with_one_build_id(kernel, home):
    for name in ("billing", "search"):
        full = install(home / "symbols" / name, f"{name}_work", ONE_BUILD_ID)
        subprocess.run(["objcopy", "--only-keep-debug", full, f"{full}.debug"], check=True)
    (home / "bin").mkdir()
    runs = {"billing": "billing", "search": "search", "server": "search"}
    for name, original in runs.items():
        subprocess.run(["strip", "-o", home / "bin" / name, home / "symbols" / original],
                       check=True)
    data, _ = record_command(home, recorder("command"), "sh", "-c",
                             "; ".join(f"{home}/bin/{name} touch" for name in runs))

    def names(*arguments):
        return {Path(dso).name: symbol if symbol and symbol.endswith("_work") else None
                for dso, symbol in places(data, *arguments)}
    assert names("--symbols", home / "symbols") == \
        {"billing": "billing_work", "search": "search_work", "server": None}
    assert "give the right one" in perftape("report", data, "--symbols", home / "symbols").stderr
    assert names("--symbols", home / "symbols/search.debug", "--comm", "server") == \
        {"server": "search_work"}


def test_a_library_in_a_memfd_is_a_file(stage, start_daemon, home):
    descriptor = os.memfd_create("plugin")
    os.write(descriptor, install(home / "plugin.so", "plugin_work", LIBRARY).read_bytes())
    daemon = start_daemon(recorder(stage.scope, keys=SLOW_FLUSH))
    library = f"/proc/{os.getpid()}/fd/{descriptor}"
    stage.start(f"LD_PRELOAD={library} {install(home / 'server', 'mark')}")
    stage.say(f"load={library}")
    daemon.stop()
    os.close(descriptor)
    assert places(daemon.directory) == {("/memfd:plugin", "plugin_work"): FAULTS}


def test_bpf_programs_that_others_load_have_their_own_names(stage, start_daemon, home):
    with bpf_program("neighbour"):
        daemon = start_daemon(f"[recorder r]\nreference = cpu-clock/freq=999/\n"
                              f"scope = {stage.scope}\n{SLOW_FLUSH}\n")
        for name in ("first", "second"):
            with bpf_program(name) as loader:
                stage.run(f"{program('bpf_spin')} borrow {loader.pid} </dev/null")
        stage.run(f"{program('bpf_spin')} classic </dev/null")
        daemon.stop()
    names = Counter(sample["symbol"].split("_")[-1] for sample in dump(daemon.directory)
                    if sample.get("symbol", "").startswith("bpf_prog_") and
                    re.match("bpf_prog_[0-9a-f]{16}_", sample["symbol"]))
    if not names and not Path("/proc/sys/net/core/bpf_jit_enable").exists():
        pytest.skip("this kernel does not compile BPF programs")
    # Other programs run in the scope's tasks too, such as those of other tests' recorders.
    assert names.keys() >= {"first", "second"} and "neighbour" not in names


def test_an_import_and_a_live_recording_name_the_same(kernel, home):
    binary = install(home / "bin/server", "own_work")
    first, second = (install(home / f"bin/{name}.so", f"{name}_work", LIBRARY)
                     for name in ("first", "second"))
    (home / "loader.py").write_text(
        f"import os\nfile = os.memfd_create('job')\n"
        f"os.write(file, open('{binary}', 'rb').read())\nos.execve(file, ['job', 'touch'], {{}})")
    with bpf_program("trial"):  # these two skip the test where it cannot run
        perf_record(home / "trial.data", "true")
    work = f"{binary} touch jit memfd load={first} load={second}; (exec {binary} touch);" \
           f" /usr/bin/python3 {home}/loader.py; for name in one two; do" \
           f" {program('bpf_spin')} $name </dev/null; done"
    live, _ = record_command(home, recorder("command", ",time=1"), "perf", "record", "-N", "-d",
                             "-e", "page-faults/period=1/", "-e", "cpu-clock/freq=99/",
                             "-o", home / "perf.data", "--", "sh", "-c", work)
    perftape("import", home / "perf.data", "-o", home / "perf.ptape")

    def named(data):
        """Only the daemon can reach the memfd before it is gone, and so name its functions."""
        return [(sample["pid"], sample["comm"], sample["dso"],
                 None if sample["dso"] == "/memfd:job" else sample.get("symbol"))
                for sample in faults(data)]

    def bpf_programs(data):
        return {(sample["pid"], sample["dso"], sample["symbol"]) for sample in dump(data)
                if re.match("bpf_prog_[0-9a-f]{16}_(one|two)", sample.get("dso", ""))}

    def executables(data):
        [event] = perftape_json("report", data, "--event", "page-faults", "--sort", "pid,exe",
                                "--comm", "server")["events"]
        return {(row["pid"], row.get("exe")) for row in event["rows"]}
    assert Counter(row[2:] for row in named(live)) == {
        (str(binary), "own_work"): 2 * FAULTS, ("//anon", None): 2 * FAULTS,
        (str(first), "first_work"): FAULTS, (str(second), "second_work"): FAULTS,
        ("/memfd:job", None): FAULTS}
    assert len(bpf_programs(live)) == len(executables(live)) == 2
    for view in (named, bpf_programs, executables):
        assert view(home / "perf.ptape") == view(live)


def test_an_import_has_the_cgroups_of_its_samples(cgroups, home):
    launcher, job = make(cgroups, "launcher.service", "job.service")
    perf_record(home / "perf.data", "--all-cgroups", "-e", "cpu-clock/freq=999/", "--", "sh", "-c",
                f"{join(launcher)}; {BURN}; sh -c '{join(job)}; {BURN}; {BURN}'")
    remarks = perftape_json("import", home / "perf.data", "-o", home / "perf.ptape")["remarks"]
    assert not any("cgroups" in remark for remark in remarks)
    found = seconds_by_unit(home / "perf.ptape")
    for cgroup in (launcher, job):
        assert found[cgroup.name] == pytest.approx(used_seconds(cgroup), rel=0.2)


def test_an_import_tells_apart_programs_with_one_path_and_one_build_id(kernel, home):
    path = home / "app/server"
    install(path, "billing_work", ONE_BUILD_ID)
    other = install(home / "other", "search_work", ONE_BUILD_ID)
    perf_record(home / "perf.data", "-d", "-e", "page-faults/period=1/", "--", "sh", "-c",
                f"{path} touch; unshare -m sh -c 'mount --bind {other} {path}; {path} touch'")
    perftape("import", home / "perf.data", "-o", home / "perf.ptape")
    assert [sample.get("symbol") for sample in faults(home / "perf.ptape")] == \
        ["billing_work"] * FAULTS + [None] * FAULTS
