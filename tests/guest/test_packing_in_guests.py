"""Packed capture on Debian's kernels, for x86-64 and arm64."""
import pytest

from support.client import dump, info
from support.faults import gaps_in
from support.guest import run_guest
from support.guest_build import cross_program
from support.packing import (CALLS, ENTER, MARK, MIGRATE, SCHEDULER,
                             assert_calls_alternate_with_faults, assert_same_samples,
                             assert_stored_and_lost_are, clock_readings, marked_call, recorder,
                             side_by_side, with_faults)
from support.programs import program

pytestmark = [pytest.mark.guest, pytest.mark.unsanitized]

LINUX_6_12 = "linux-image-6.12.107+deb12-cloud-{}"
GUESTS = [("x86_64", None), ("arm64", None),
          pytest.param(("x86_64", LINUX_6_12.format("amd64")), marks=pytest.mark.extra),
          pytest.param(("arm64", LINUX_6_12.format("arm64")), marks=pytest.mark.extra)]
SCOPE = "cgroup:/sys/fs/cgroup/work"
CONFIGS = {
    "/same.conf": side_by_side("system", CALLS + SCHEDULER, "time=1"),
    "/inside.conf": side_by_side(SCOPE, CALLS + SCHEDULER, "time=0"),
    "/order.conf": with_faults(SCOPE, "flush-every = 50ms"),
    "/loss.conf": recorder("r", [ENTER], f"scope = {SCOPE}\npack = yes\nring-size = 16K") +
    f"[recorder count]\nscope = {SCOPE}\ncounter = {ENTER}\n",
    "/hotplug.conf": recorder("r", [ENTER], "pack = yes"),
}
SCRIPT = f"""
mkdir /sys/fs/cgroup/work
echo 'echo $$ >/sys/fs/cgroup/work/cgroup.procs; exec packable "$@"' >/work
power() {{ echo $2 >/sys/devices/system/cpu/cpu$1/online; }}
logged() {{ until grep -q "$1" log; do sleep 0.1; done; }}
start() {{
    perftaped -c /$1.conf -d $1 -s /run/socket 2>log &
    until perftape -s /run/socket status >/dev/null 2>&1; do kill -0 $!; sleep 0.1; done
}}
stop() {{ kill $!; wait $!; cat log >&2; }}
count() {{ perf stat -x, -e {','.join(CALLS)} packable bursts 100 100 0 0 2>&1 >/dev/null; }}

perftaped -c /same.conf -d same -- packable mixed 4 "[ ! -e /narrow ] || /narrow {MARK} 77 1"
unshare -p -f --mount-proc perftaped -c /inside.conf -d inside -- sh /work mixed 4
perftaped -c /order.conf -d order -- sh /work faults 500 >order.truth

start loss
kill -STOP $!; sh /work bursts 1000 1000 0 0 >loss.truth; kill -CONT $!
stop

# On arm64 the loader makes one call fewer if a library happens to land aligned.
echo 0 >/proc/sys/kernel/randomize_va_space
count >alone.counts
power 2 0
start hotplug
count >recorded.counts
power 1 0; logged 'CPU 1 went offline'; power 1 1; logged 'recording CPU 1'
power 2 1; logged 'recording CPU 2'
for cpu in 0 1 2; do taskset -c $cpu numbered {MARK} $((1000 + cpu)) 1; done
stop
"""


@pytest.fixture(scope="module", params=GUESTS, ids=lambda guest: guest[1] or guest[0])
def out(request, tmp_path_factory):
    arch, package = request.param
    files = dict(CONFIGS)
    if arch == "arm64":
        files["/narrow"] = program("numbered", ("-O1", "-static"), "arm-linux-gnueabihf-gcc")
    programs = [cross_program(arch, name) for name in ("packable", "numbered")]
    return run_guest(arch, SCRIPT, tmp_path_factory.mktemp(arch), cpus=3, files=files, perf=True,
                     programs=programs, package=package).files


def test_packed_and_unpacked_recorders_store_the_same(out):
    samples = assert_same_samples(out / "same/yes", out / "same/no", CALLS + SCHEDULER)
    calls = [(sample["fields"]["id"], *sample["fields"]["args"][:2]) for sample in samples
             if sample["event"] == ENTER]
    # i386's getpid, or 32-bit Arm's lseek.
    assert (20, 0x32, 1) in calls or (19, MARK, 77) in calls
    assert MIGRATE in {sample["event"] for sample in samples}


def test_they_do_in_a_pid_namespace_and_a_cgroup(out):
    samples = assert_same_samples(out / "inside/yes", out / "inside/no", CALLS + SCHEDULER)
    assert all(sample.get("tid", 0) < sample["fields"]["common_pid"] for sample in samples)


def test_untimed_calls_alternate_with_untimed_faults(out):
    assert_calls_alternate_with_faults(out / "order/faults",
                                       clock_readings((out / "order.truth").read_text()))


def test_stored_and_lost_are_what_the_kernel_counts(out):
    counted = sum(line["value"] for line in dump("--readings", out / "loss/count"))
    truth = clock_readings((out / "loss.truth").read_text())
    assert assert_stored_and_lost_are(out / "loss/r", truth) == counted


def test_another_tool_counts_the_same_with_and_without_us(out):
    alone, recorded = ([int(line.split(",")[0]) for line in (out / name).read_text().splitlines()]
                       for name in ("alone.counts", "recorded.counts"))
    assert alone == recorded and alone[0] > 100


def test_cpus_that_return_or_appear_are_recorded(out):
    calls = [(marked_call(sample), sample["cpu"]) for sample in dump(out / "hotplug")]
    assert [call for call in calls if (call[0] or 0) >= 1000] == [(1000, 0), (1001, 1), (1002, 2)]
    assert {gap["cause"] for gap in gaps_in(out / "hotplug")} == {"cpu-offline"}
    assert info(out / "hotplug")["events"][-1]["packed"]
