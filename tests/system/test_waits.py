"""The `waits` event, against what the waiting threads, schedstat and a full trace say."""
import os
import shlex
import signal
import subprocess
import time
from calendar import timegm
from contextlib import contextmanager

import pytest

from support.client import dump, info, perftape, perftape_json
from support.daemon import perftaped, record_command, wait_for
from support.programs import program
from support.reports import at
from support.shipped import Cgroup, own_cgroup, shipped_config
from support.waits import (MILLISECOND, assert_a_disk_is_known, assert_a_stop_is_known,
                           assert_deadlock, assert_timers_are_known, assert_wakers_are_known,
                           during, functions, length, longest_sleep, named, recorder, truths, waits)

pytestmark = pytest.mark.usefixtures("kernel")

OPTIMIZED = ("-O1", "-fomit-frame-pointer", "-fno-optimize-sibling-calls")
WITHOUT_BPF = ("setpriv", "--bounding-set=-bpf,-sys_admin", "--inh-caps=-bpf,-sys_admin")
SWITCHES = """[recorder sched]
scope = system
event = sched:sched_switch/time=1/
event = sched:sched_waking/time=1/
event = sched:sched_wakeup_new/time=1/
ring-size = 32M
"""


def waiter(*arguments):
    return [program("waiter", OPTIMIZED), *map(str, arguments)]


def record(home, config, *arguments, **options):
    directory, done = record_command(home, config, *waiter(*arguments), **options)
    return directory, truths(done.stdout)


@contextmanager
def running(cgroup, *arguments, lines):
    """A waiter in the cgroup, with its first lines, until the block ends."""
    with subprocess.Popen([*cgroup.prefix, *waiter(*arguments)], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, text=True) as process:
        yield truths("".join(process.stdout.readline() for _ in range(lines)))


@pytest.fixture
def cgroup():
    with own_cgroup() as made:
        yield made


@pytest.fixture(scope="module")
def kinds(kernel, module_home):
    directory, lines = record(module_home / "kinds", recorder("command", "min=20us,budget=10k"),
                              "kinds", module_home / "written")
    return directory, waits(directory), lines


@pytest.mark.parametrize("check", [assert_timers_are_known, assert_wakers_are_known,
                                   assert_a_stop_is_known])
def test_each_kind_of_wait(kinds, check):
    check(*kinds[1:])


def test_a_disk_is_known(kinds):
    _, found, lines = kinds
    if not any(wait["state"] == "uninterruptible"
               for truth in named("disk", lines) for wait in during(truth, found)):
        pytest.skip("the temporary directory is on no disk that takes direct writes")
    assert_a_disk_is_known(found, lines)


def test_only_the_command_is_recorded(kinds):
    directory, found, lines = kinds
    assert {wait["pid"] for wait in found} == {line["pid"] for line in lines}
    assert not info(directory)["gaps"]


def window_within(wait, first, last):
    """Arguments for the part of the wait between those shares of it, and the part's length."""
    began = wait["part"]["began"]
    times = [began + int(wait["blocked"] * share) for share in (first, last)]
    offset = wall_of(wait) - wait["time"]
    return ("--since", at(times[0] + offset), "--until", at(times[1] + offset)), times[1] - times[0]


def wall_of(wait):
    seconds, fraction = wait["wall"].rstrip("Z").split(".")
    return timegm(time.strptime(seconds, "%Y-%m-%dT%H:%M:%S")) * 10**9 + int(fraction)


def test_a_window_inside_a_wait_has_its_part_of_it(kinds):
    directory, found, lines = kinds
    whole = longest_sleep(named("pipe", lines)[0], found)
    window, span = window_within(whole, 0.25, 0.5)
    part, = [wait for wait in waits(directory, *window) if wait["tid"] == whole["tid"]]
    assert (part["period"], part["waker_comm"], part["stack"]) == (span, "writer", whole["stack"])
    assert not dump(directory, *window, "--where", f"tid={whole['tid']}")


def sums(found):
    return [sum(wait["part"][part] for wait in found) for part in ("blocked", "runnable")]


def allowance(found, account):
    """A thread's sum is off by a threshold at either end, and by a step each time that changes."""
    sampled = [wait["period"] for wait in during(account, found) if wait["period"] > length(wait)]
    return 3 * max(sampled, default=0) + (account["until"] - account["from"]) // 50


@pytest.mark.parametrize("workload", [("exchange", 20000, 1500), ("crowd", 1000)],
                         ids=["100/s", "preempted"])
def test_sums_agree_with_schedstat_and_a_full_trace(home, workload):
    directory, lines = record(home, recorder("command") + SWITCHES, *workload)
    assert_sums_agree(directory, lines)


@pytest.mark.alone
@pytest.mark.server
@pytest.mark.unsanitized
def test_sums_agree_at_200000_switches_a_second(home):
    pairs = "".join(f"taskset -c {cpu} {shlex.join(map(str, waiter('exchange', 0, 700)))} & "
                    for cpu in sorted(os.sched_getaffinity(0))[:2])
    directory, done = record_command(home, recorder("command") + SWITCHES, "sh", "-c",
                                     pairs + "wait")
    lines = truths(done.stdout)
    assert_sums_agree(directory, lines)
    rate = sum(line["switches"] / (line["until"] - line["from"]) for line in lines) * 1e9
    print(rate)
    if rate < 200000:
        pytest.skip(f"this machine made only {rate:.0f} switches a second")


def assert_sums_agree(directory, lines):
    found = waits(directory / "waits")
    assert len(found) < 1000
    pids = ",".join({str(wait["pid"]) for wait in found})
    trace = perftape_json("sched", directory / "sched", "--pid", pids)
    assert not trace["gaps"]
    traced = {task["tid"]: task for task in trace["tasks"]}
    for account in lines:
        blocked, runnable = sums([wait for wait in found if wait["tid"] == account["tid"]])
        task, error = traced[account["tid"]], allowance(found, account)
        asleep, queued = task["sleep"] + task["uninterruptible"], task["wait"]["total"]
        print(account, blocked, asleep, runnable, queued, error)
        assert blocked + runnable == pytest.approx(asleep + queued, abs=error)
        # Which part of a sampled wait is kept is a matter of chance, as in tossing a coin.
        chance = 4 * (error / 3 * min(asleep, queued)) ** 0.5
        assert runnable == pytest.approx(queued, abs=error + chance)
        # schedstat counts from a later point of a wakeup, which matters if waits are as short.
        runnable = sums(during(account, found))[1]
        assert account["runnable"] - error - chance < runnable < \
            account["runnable"] + error + chance + 2000 * account["switches"]


@pytest.mark.parametrize("sleepers", [500, pytest.param(5000, marks=pytest.mark.long)])
def test_a_stall_is_kept_among_sleepers(home, sleepers):
    directory, lines = record(home, recorder("command"), "pool", sleepers, 5)
    found = waits(directory)
    for truth in named("stall", lines):
        stall = longest_sleep(truth, found)
        assert stall["period"] == length(stall) and stall["blocked"] >= 300 * MILLISECOND
        assert "stall" in functions(stall)
    pool, = named("pool", lines)
    duration = pool["until"] - pool["from"]
    if duration < 1000 * MILLISECOND:
        pytest.skip("the host was too busy to start the threads in time")
    late = [wait for wait in found if wait.get("comm") == "sleeper" and
            pool["from"] < wait["time"] < pool["until"]]
    print(len(found), len(late), sum(wait["period"] for wait in late) / sleepers / duration)
    # The budget, and the allowances that the pool spends as it starts.
    assert len(late) < 2000 + sleepers // 2
    assert sum(wait["period"] for wait in late) == pytest.approx(sleepers * duration, rel=0.4)
    assert not info(directory)["gaps"]


def test_open_waits_are_in_every_fetch_once(start_daemon, cgroup, home):
    with running(cgroup, "deadlock", lines=2) as older, running(cgroup, "idle", 1000, lines=1):
        daemon = start_daemon(recorder(cgroup.scope))
        with running(cgroup, "deadlock", lines=2) as newer:
            time.sleep(1.1)
            for name, since in ("first", "-1min"), ("last", "-50ms"), ("all", "-1min"):
                daemon.client("fetch", "--since", since, "-o", home / f"{name}.ptape")
    for name in "first", "last", "all":
        found = waits(home / f"{name}.ptape")
        assert all(wait["is_older"] for wait in assert_deadlock(found, older))
        for wait in assert_deadlock(found, newer):
            truth, = [line for line in newer if line["tid"] == wait["tid"]]
            assert not wait["is_older"] and wait["part"]["began"] >= truth["until"]
        idle = [wait for wait in found if wait["comm"] == "idler"]
        assert len(idle) == 1000 and all("stay_idle" in functions(wait) for wait in idle)
    span, = info(home / "last.ptape")["spans"]
    assert all(wait["period"] <= span["until"] - span["from"]
               for wait in waits(home / "last.ptape"))
    assert (home / "last.ptape").stat().st_size < 50 * 1000
    assert len(waits(home / "first.ptape", home / "all.ptape", home / "last.ptape", "--comm",
                     "idler")) == 1000

    # Now they have ended, each is still one wait.
    daemon.stop()
    ended = [wait for wait in waits(daemon.directory, "--comm", "idler")
             if wait["blocked"] > 1000 * MILLISECOND]
    assert len(ended) == 1000 and not any(wait["part"]["open"] for wait in ended)


def test_a_fetch_keeps_a_wait_that_ends_after_its_window(start_daemon, cgroup, home):
    daemon = start_daemon(recorder(cgroup.scope, more="mode = flight"))
    lines = truths(subprocess.check_output([*cgroup.prefix, *waiter("kinds", "/")], text=True))
    daemon.client("fetch", "-o", home / "whole.ptape")
    whole = longest_sleep(named("loopback", lines)[0], waits(home / "whole.ptape"))
    window, span = window_within(whole, 0.25, 0.5)
    daemon.client("fetch", *window, "-o", home / "part.ptape")
    part, = waits(home / "part.ptape", "--where", f"tid={whole['tid']}")
    assert (part["period"], part["waker_comm"], part["stack"]) == (span, "writer", whole["stack"])
    assert perftape("verify", home / "part.ptape").returncode == 0


def test_the_shipped_configuration_has_waits_beside_the_profile(start_daemon, cgroup, home):
    daemon = start_daemon(shipped_config(cgroup.scope))
    lines = truths(subprocess.check_output([*cgroup.prefix, *waiter("kinds", "/")], text=True))
    subprocess.check_output([*cgroup.prefix, *waiter("crowd", 200)])
    daemon.stop()
    assert_wakers_are_known(waits(daemon.directory), lines)
    assert perftape_json("report", daemon.directory)["events"][0]["name"] == "cpu-clock"
    assert "waits" not in perftape("stat", daemon.directory).stdout
    assert " waits " in perftape("stat", "--event", "waits", daemon.directory).stdout
    assert "take_nap" not in perftape("export", "--format", "folded", daemon.directory).stdout


@pytest.mark.long
def test_a_crash_leaves_the_open_waits(start_daemon, cgroup):
    with running(cgroup, "deadlock", lines=2) as lines:
        daemon = start_daemon(recorder(cgroup.scope))

        def are_stored():
            found = waits(daemon.directory, status=None)
            return len(found) == 3 and all("lock_both" in functions(wait) for wait in found
                                           if wait["comm"] == "locker")

        wait_for(lambda: are_stored() or time.sleep(1), "a scan within a segment")
        daemon.kill()
    assert_deadlock(waits(daemon.directory, status=None), lines)


def test_a_reload_does_not_divide_a_wait(start_daemon, cgroup):
    daemon = start_daemon(recorder(cgroup.scope))
    with running(cgroup, "deadlock", lines=2) as lines:
        time.sleep(0.1)
        daemon.config.write_text(recorder(cgroup.scope, "min=5ms"))
        daemon.client("reload")
        time.sleep(0.1)
        daemon.stop()
    for wait in assert_deadlock(waits(daemon.directory), lines):
        assert not wait["is_older"] and wait["period"] == length(wait) > 200 * MILLISECOND


def test_a_process_that_is_already_running_is_recorded(start_daemon, cgroup):
    with running(cgroup, "deadlock", lines=2) as lines, running(cgroup, "idle", 1, lines=1):
        daemon = start_daemon(recorder(f"pid:{lines[0]['pid']}"))
        time.sleep(0.05)
        daemon.stop()
    found = waits(daemon.directory)
    assert_deadlock(found, lines)
    assert {wait["pid"] for wait in found} == {lines[0]["pid"]}


def test_a_unit_is_followed_when_it_starts_and_restarts(start_daemon, cgroup):
    unit = Cgroup(cgroup.path.with_suffix(".service"))
    daemon = start_daemon(recorder(f"unit:{unit.path.name}"))
    runs = []
    for count in 1, 2:
        unit.path.mkdir()
        try:
            wait_for(lambda: daemon.log().count("follows the new cgroup") == count, "the unit")
            runs.append(subprocess.check_output([*unit.prefix, *waiter("kinds", "/")], text=True))
            subprocess.check_output([*cgroup.prefix, *waiter("exchange", 20000, 50)])
        finally:
            unit.path.rmdir()
    daemon.stop()
    found = waits(daemon.directory)
    for output in runs:
        assert_wakers_are_known(found, truths(output))
    assert {wait["pid"] for wait in found} == {line["pid"] for line in truths("".join(runs))}


def test_namespaces_of_pids_and_time_change_nothing(home):
    inside = ("unshare", "--pid", "--fork", "--mount-proc", "--time", "--monotonic", "1000")
    directory, lines = record(home, recorder("command"), "kinds", "/", prefix=inside)
    for line in lines:
        line["from"] -= 1000 * 10**9
        line["until"] -= 1000 * 10**9
    assert lines[0]["pid"] < 100
    assert_wakers_are_known(waits(directory), lines)


def test_what_a_full_ring_loses_is_counted(start_daemon, cgroup):
    daemon = start_daemon(recorder(cgroup.scope, "min=1us,budget=1M", "ring-size = 64K"))
    daemon.process.send_signal(signal.SIGSTOP)
    lines = truths(subprocess.check_output([*cgroup.prefix, *waiter("exchange", 100, 200)],
                                           text=True))
    daemon.process.send_signal(signal.SIGCONT)
    daemon.stop()
    event, = info(daemon.directory)["events"]
    switches = sum(line["switches"] for line in lines)
    assert event["lost"] > 0
    assert 0.9 * switches <= event["samples"] + event["lost"] <= switches + 100


def test_without_bpf_the_daemon_runs_and_says_why(start_daemon, cgroup, home):
    daemon = start_daemon(recorder(cgroup.scope) + SWITCHES, prefix=WITHOUT_BPF)
    lines = truths(subprocess.check_output([*cgroup.prefix, *waiter("kinds", "/")], text=True))
    daemon.client("fetch", "-o", home / "all.ptape")
    assert "CAP_BPF" in daemon.log() and "CAP_BPF" in info(home / "all.ptape")["waits_missing"]
    assert "CAP_BPF" in perftape("info", home / "all.ptape").stdout
    assert "CAP_BPF" in daemon.client("status").stdout
    truth, = named("pipe", lines)
    from_switches = dump("--waits", home / "all.ptape", "--pid", truth["pid"])
    assert any(truth["from"] < line["wait"]["began"] < truth["until"] and
               line["wait"]["blocked"] > 90 * MILLISECOND for line in from_switches)
    refused = perftaped("-e", "waits", "-d", home / "asked", "--", "true", prefix=WITHOUT_BPF,
                        status=None)
    assert refused.returncode != 0 and "CAP_BPF" in refused.stderr


@pytest.mark.parametrize("event, complaint", [
    ("waits/min=0/", "from 1us to 10s"), ("waits/period=5/", "set 'min' or 'budget'"),
    ("{waits,cs}", "group"), ("waits:u", "modifier"), ("cs/min=1ms/", "only 'waits'"),
    ("waits,waits/name=other/", "only one")])
def test_a_bad_spelling_is_refused(home, event, complaint):
    done = perftaped("-e", "cpu-clock", "-e", event, "-d", home / "data", "--", "true", status=None)
    assert done.returncode != 0 and complaint in done.stderr
