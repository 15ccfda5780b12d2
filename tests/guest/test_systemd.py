"""The Debian package, installed in a guest with real systemd and Debian's kernel."""
import json
import os
import re
from pathlib import Path

import pytest

from support.calls import OPTIMIZED, fib_shape, flow, shape
from support.client import dump, info, perftape_json
from support.commands import run
from support.guest_systemd import run_systemd_guest
from support.incidents import Truth, shows
from support.java import chain, guest_jvm
from support.paths import SOURCE
from support.programs import program
from support.python import guest_files, require_guests_work
from support.waits import assert_deadlock, assert_timers_are_known, truths, waits

pytestmark = [pytest.mark.guest, pytest.mark.unsanitized,
              pytest.mark.skipif(os.uname().machine != "x86_64", reason="the guest is x86-64")]

CAP_SYS_ADMIN = 1 << 21


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """What systemd_scenario.sh left."""
    scratch = tmp_path_factory.mktemp("systemd")
    package = run(SOURCE / "build-aux/build-package.sh", scratch,
                  env={**os.environ, "DEB_BUILD_OPTIONS": "noopt noautodbgsym"}).strip()
    script = Path(__file__).with_name("systemd_scenario.sh").read_text()
    files = {"/perftape.deb": Path(package), "/call_flows": program("call_flows", OPTIMIZED),
             "/waiter": program("waiter")}
    files["/incidents.sh"] = Path(__file__).with_name("incidents.sh")
    files.update(guest_files("x86_64"))
    files.update(guest_jvm("x86_64"))
    return run_systemd_guest(script, scratch / "guest", files=files).files


def text(out, name):
    return (out / name).read_text().strip()


def capabilities(out, name):
    return int(re.search(r"CapEff:\s*(\w+)", text(out, name))[1], 16)


def functions(recording):
    return {frame.get("symbol") for sample in dump(recording, "--event", "cpu-clock")
            for frame in sample["stack"]}


def test_it_records_at_once_with_kernel_stacks(out):
    assert text(out, "stock.paranoid") == "3"
    assert capabilities(out, "stock.process") & CAP_SYS_ADMIN
    assert not re.search(r"Uid:\s*0\s", text(out, "stock.process"))
    assert {"do_syscall_64", "vfs_read", "fib"} <= functions(out / "stock.ptape")
    samples = {event["name"]: event["samples"] for event in info(out / "stock.ptape")["events"]}
    assert samples.keys() >= {"cpu-clock", "page-faults", "sched:sched_switch",
                              "sched:sched_waking"}
    assert samples["sched:sched_switch"] and samples["sched:sched_waking"]
    assert text(out, "stock.warnings") == ""


@pytest.mark.parametrize("name", ["stock", "lesser"])
def test_it_packs_the_schedulers_events(out, name):
    events = info(out / f"{name}.ptape")["events"]
    assert {event["name"] for event in events if event["packed"]} == \
        {"sched:sched_switch", "sched:sched_waking", "sched:sched_wakeup_new"}


@pytest.mark.parametrize("name", ["stock", "lesser"])
def test_waits_are_recorded_under_the_unit(out, name):
    found, lines = waits(out / f"{name}.ptape"), truths(text(out, f"{name}.truth"))
    assert_timers_are_known(found, lines)
    assert {wait["cgroup"] for wait in found if wait["tid"] == lines[1]["tid"]} == \
        {f"/system.slice/waiter-{name}.service"}
    assert all(wait["is_older"]
               for wait in assert_deadlock(found, truths(text(out, "deadlock.truth"))))


def test_another_users_jvm_is_read_without_cap_sys_admin(out):
    chains = {chain(sample) for sample in dump(out / "java.ptape", "--event", "cpu-clock")}
    assert "lambda$main$0 perform shares sixty burn" in chains, info(out / "java.ptape")["gaps"]


def test_the_package_holds_its_parts_and_purges_them(out):
    assert {"/usr/share/man/man1/perftape.1.gz", "/usr/share/man/man8/perftaped.8.gz",
            "/usr/share/man/man5/perftape.conf.5.gz", "/etc/perftape/conf.d",
            "/usr/share/bash-completion/completions/perftape"} <= set(text(out, "files").split())
    assert text(out, "complaints") == "" and text(out, "left") == ""
    assert text(out, "timers").split() == ["disabled", "disabled"]


def test_the_unit_is_bounded_and_reports_its_state(out):
    unit = dict(line.split("=", 1) for line in text(out, "unit").splitlines())
    assert (unit["MemoryMax"], unit["WatchdogUSec"]) == (str(1 << 30), "30s") and unit["StatusText"]


@pytest.mark.parametrize("who, allowed", [
    ("member-control", {"fetch", "read"}), ("stranger-control", set()), ("stranger-trigger", set()),
    ("application-control", set()), ("application-trigger", {"declared"})])
def test_who_may_do_what(out, who, allowed):
    statuses = dict(line.split() for line in text(out, f"may.{who}").splitlines())
    assert set(statuses.values()) <= {"0", "1"}
    assert {action for action, status in statuses.items() if status == "0"} == allowed


def test_a_fetch_is_logged_with_its_peer(out):
    entries = [json.loads(line) for line in text(out, "journal").splitlines()]
    assert any("fetch" in entry["MESSAGE"].lower() and "2001" in
               [value for key, value in entry.items() if not key.startswith("_")]
               for entry in entries)


def test_a_failing_service_and_pressure_leave_pins(out):
    pins = {pin["name"]: pin for pin in json.loads(text(out, "pins"))["pins"]}
    assert pins["doomed.service"]["is_automatic"] and pins["stall"]["samples"] > 0
    assert dump(out / "doomed.ptape", "--comm", "false")


# Emulation makes starting a program slow, and the last two truths leave that time out.
@pytest.mark.parametrize("unit, cause, words, within", [
    ("quota", "throttled", "quota of /system.slice/quota.service", 0.1),
    ("doomed-by-memory", "oom-kill", "limit of 16 MiB", None),
    ("frozen", "stopped", "frozen", 0.1),
    ("squeezed", "memory", "over its memory.high", 0.3),
    ("steady", "cpu-contention", "started by bash", 0.25)])
def test_incidents_in_units_are_explained(out, unit, cause, words, within):
    since, until, microseconds = re.search(rf"^{unit} (.*)", text(out, "incidents.truth"),
                                           re.M)[1].split()
    truth = Truth(cause, None, None, int(microseconds) / 1e6 or None, words=words)
    findings = perftape_json("explain", "--top", 3, "--since", f"@{since}", "--until", f"@{until}",
                             out / "incidents.ptape")["findings"]
    print(truth, [(each.get("duration"), each["summary"]) for each in findings])
    assert any(shows(finding, truth, within=within)
               and finding["victim"].get("unit") == f"{unit}.service" for finding in findings)


def context_of(out, *selection):
    row, = [row for row in perftape_json("stat", out / "context.ptape", *selection)["rows"]
            if "cgroup" in row]
    return row


def test_a_unit_has_the_kernel_s_throttling_and_pressure(out):
    truth = {key: int(value) for key, value in map(str.split, text(out, "held.stat").splitlines())}
    counts = context_of(out, "--unit", "held")["counts"]
    assert counts["cpu.throttled-periods"] == truth["nr_throttled"] > 10
    assert counts["cpu.throttled"] == truth["throttled_usec"] * 1000
    stalled = int(re.search(r"total=(\d+)", text(out, "held.pressure"))[1])
    assert counts["pressure.cpu"] == pytest.approx(stalled * 1000, rel=0.01)


def test_an_oom_kill_has_its_victim_and_whose_limit(out):
    kill, = dump(out / "context.ptape", "--event", "oom-kill")
    fields = kill["fields"]
    assert (f"oom_memcg={fields['limit_cgroup']},task_memcg={fields['victim_cgroup']},"
            f"task={fields['victim_comm']},pid={fields['victim_pid']},") in text(out, "kernel")
    assert (fields["limit_cgroup"], fields["limit"]) == ("/small.slice", 24 << 20)
    row = context_of(out, "--where", "cgroup=/small.slice")
    assert row["counts"]["memory.limit-events"] > 0 and row["gauges"]["memory.limit"] == 24 << 20


def test_probes_work_under_the_unit(out):
    steps, = flow(out / "calls.ptape").values()
    assert shape(steps) == fib_shape(5)


def test_samples_resume_after_hotplug(out):
    recording = out / "hotplug.ptape"
    # A fetch that ends a segment meanwhile divides the gap.
    gaps = [gap for gap in info(recording)["gaps"] if gap["cause"] == "cpu-offline"]
    assert {gap["cpu"] for gap in gaps} == {1}
    assert [gap["from"] for gap in gaps[1:]] == [gap["until"] for gap in gaps[:-1]]
    assert any(sample["time"] > gaps[-1]["until"]
               for sample in dump(recording, "--cpu", 1, "--comm", "replugged"))


def test_paranoid_2_needs_no_cap_sys_admin(out):
    assert not capabilities(out, "lesser.process") & CAP_SYS_ADMIN
    assert {"do_syscall_64", "vfs_read", "fib"} <= functions(out / "lesser.ptape")
    assert dump(out / "lesser.ptape", "--event", "sched:sched_switch")


def test_another_users_python_has_its_functions(out):
    require_guests_work(out / "python.ptape")


def test_the_watchdog_restarts_a_stopped_daemon(out):
    assert "watchdog" in text(out, "watchdog.journal").lower()
    frozen = float(text(out, "watchdog.uptime").split()[0]) * 1e9
    assert any(gap["cause"] == "daemon-down" and gap["from"] < frozen + 1e9 < gap["until"]
               for gap in info(out / "watchdog.ptape")["gaps"])


def test_the_socket_starts_the_service(out):
    assert text(out, "activation").split() == ["inactive", "active"]


def test_the_security_score_is_below_3_and_as_documented(out):
    manual = (SOURCE / "docs/install.md").read_text()
    for name in ("stock", "lesser"):
        score = re.search(r"exposure level for perftape.service: ([\d.]+)",
                          text(out, f"{name}.security"))[1]
        print(f"systemd-analyze security, {name}: {score}")
        assert float(score) < 3 and f"| {score} |" in manual
