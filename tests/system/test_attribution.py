"""Samples belong to the right process and file, whatever processes do."""
import os
import shutil
import signal
from collections import Counter, defaultdict
from contextlib import closing

import pytest

from support.client import dump, info
from support.daemon import record_command
from support.programs import program
from support.puppet import FAULTS, Stage, faults, install, places, recorder

ROOMY = "ring-size = 16M"
STORE_AND_RETURN = {"x86_64": "c60701c3", "aarch64": "1f000039c0035fd6"}


@pytest.mark.parametrize("scope", ["system", "command"])
def test_untimed_faults_are_attributed_as_timed_ones_are(kernel, home, scope):
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("it needs two CPUs")
    # Recorders of their own, so that the timed faults are no anchors for the untimed.
    config = "".join(f"[recorder {name}]\nreference = cpu-clock/period=1000000/\nscope = {scope}\n"
                     f"event = page-faults/period=1,addr=1,time={time}/\n{ROOMY}\n"
                     for name, time in (("untimed", 0), ("timed", 1)))
    # Under a name of its own, since the host may be running taskset too.
    pin = home / f"pin{os.getpid()}"
    pin.symlink_to(shutil.which("taskset"))
    script = f"for i in $(seq 60); do {pin} -c {cpus[0]} ls | {pin} -c {cpus[1]} cat;" \
             " done >/dev/null"
    data, _ = record_command(home, config, "sh", "-c", script)

    def by_thread(name):
        threads = defaultdict(list)
        for sample in dump(data / name, "--event", "page-faults"):
            threads[sample["tid"], sample["cpu"]].append(sample)
        return threads

    timed, untimed = by_thread("timed"), by_thread("untimed")
    ours = {tid for (tid, _), samples in timed.items() for sample in samples
            if sample.get("comm") == pin.name}
    assert len(ours) >= 120
    pairs = [pair for key in timed if key[0] in ours
             for pair in zip(timed[key], untimed[key], strict=True)]
    assert {"sh", pin.name, "ls", "cat"} <= {exact["comm"] for exact, _ in pairs}
    assert [exact for exact, _ in pairs if "dso" not in exact] == []
    keys = ("addr", "pid", "comm", "dso", "symbol")
    assert [(exact, estimate) for exact, estimate in pairs if not estimate.get("ambiguous")
            and any(exact.get(key) != estimate.get(key) for key in keys)] == []
    assert sum("ambiguous" in estimate for _, estimate in pairs) < len(pairs) / 1000


def record_churn(home, *arguments, keys=""):
    """On one CPU and far ahead of the work, the small ring overflows only if draining stalls."""
    ahead = ("taskset", "-c", str(min(os.sched_getaffinity(0))), "nice", "-n", "-20")
    data, done = record_command(home, recorder("command", keys=f"ring-size = 1M\n{keys}"),
                                "nice", "-n", 20, program("churn"), *arguments, prefix=ahead)
    # The clock, which these tests do not use, misses processes that are shorter than its period.
    assert [gap for gap in info(data)["gaps"] if gap["cause"] != "unsampled"] == []
    return data, done


@pytest.mark.threads
def test_a_fork_storm(kernel, home):
    churn = program("churn")
    data, done = record_churn(home, "forks", 3000, keys="flush-every = 100ms")
    assert Counter((f"{sample['pid']} {sample['comm']}", sample["dso"], sample["symbol"])
                   for sample in faults(data)) == \
        Counter((line, str(churn), "child_work") for line in done.stdout.splitlines())


def test_a_process_with_60000_mappings(kernel, home):
    # With names this long and no flush, the records are more than one batch can hold.
    paths = [home / name.ljust(100, "_") for name in ("even", "odd")]
    for path in paths:
        path.write_bytes(bytes.fromhex(STORE_AND_RETURN[os.uname().machine]))
    data, done = record_churn(home, "mappings", 60000, *paths, keys="flush-every = 1min")
    assert Counter(f"{sample['ip']} {sample['dso']}" for sample in faults(data)) == \
        Counter(done.stdout.splitlines() * 2)
    # The mappings that no sample used would take more than this.
    assert sum(path.stat().st_size for path in data.rglob("*.ptape")) < 60000


def test_a_pid_that_is_used_again(kernel, home):
    # At fixed addresses, the two programs' functions are in the same place.
    binaries = [install(home / "bin" / name, f"{name}_work", ("-no-pie",)) for name in ("aa", "bb")]
    data, _ = record_command(home, recorder("command", keys="flush-every = 20ms"), program("churn"),
                             "reuse", 40, *binaries)
    shutil.rmtree(home / "bin")
    samples = faults(data)
    assert len({(sample["pid"], sample["ip"]) for sample in samples}) == 1
    assert [(sample["comm"], sample["dso"], sample["symbol"]) for sample in samples] == \
        [(binary.name, str(binary), f"{binary.name}_work")
         for binary in binaries for _ in range(FAULTS)] * 20


def test_lost_records_are_made_up_for_from_proc(start_daemon, home):
    binary = install(home / "bin/late", "late_work")
    with closing(Stage()) as stage:
        os.sched_setaffinity(stage.shell.pid, [min(os.sched_getaffinity(0))])
        daemon = start_daemon(recorder(stage.scope, keys="ring-size = 16K"))
        daemon.process.send_signal(signal.SIGSTOP)
        stage.run("for i in $(seq 40); do /bin/true; done")
        stage.start(binary)
        daemon.process.send_signal(signal.SIGCONT)
        daemon.client("rotate")
        stage.say("touch")
        daemon.stop()
    assert "process-records-lost" in {gap["cause"] for gap in info(daemon.directory)["gaps"]}
    assert places(daemon.directory) == {(str(binary), "late_work"): FAULTS}
    assert {sample["comm"] for sample in faults(daemon.directory)} == {"late"}
