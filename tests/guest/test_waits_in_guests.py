"""The `waits` event on Debian's kernels, whose hooks differ, and with what only a guest may do."""
import pytest

from support.client import info
from support.guest import run_guest
from support.guest_build import cross_program
from support.guest_debian import kernel
from support.waits import (MILLISECOND, assert_a_disk_is_known, assert_a_stop_is_known,
                           assert_deadlock, assert_timers_are_known, assert_wakers_are_known,
                           recorder, truths, waits)

pytestmark = [pytest.mark.guest, pytest.mark.unsanitized]

LINUX_6_12 = "linux-image-6.12.107+deb12-cloud-{}"
GUESTS = [("x86_64", None), pytest.param(("arm64", None), marks=pytest.mark.extra),
          pytest.param(("x86_64", LINUX_6_12.format("amd64")), marks=pytest.mark.extra),
          pytest.param(("arm64", LINUX_6_12.format("arm64")), marks=pytest.mark.extra)]
MODULES = ("failover", "net_failover", "virtio_net", "veth")
# QEMU itself plays the remote peer, and lets nothing else out.
NETWORK = ("-netdev", "user,id=n,restrict=on,guestfwd=tcp:10.0.2.100:7-cmd:sh -c 'sleep 1; echo x'",
           "-device", "virtio-net-pci,netdev=n,romfile=")
SCRIPT = f"""
for module in {" ".join(MODULES)}; do
    [ ! -e /modules/$module.ko ] || insmod /modules/$module.ko
done
ip link set lo up; ip link set eth0 up; ip address add 10.0.2.15/24 dev eth0
for name in remote local frozen replugged; do ln -s /bin/busybox /busybox-$name; done
power() {{ echo $2 >/sys/devices/system/cpu/cpu$1/online; }}
logged() {{ until grep -q "$1" $2; do sleep 0.1; done; }}
ask() {{ perftape -s /run/socket "$@" >&2; }}

sleep 1000 | waiter deadlock >older.truth &
logged locker older.truth
PERFTAPE_BPF_LOG=1 perftaped -c /waits.conf -d data -s /run/socket 2>log &
daemon=$!
until ask status 2>/dev/null; do kill -0 $daemon; sleep 0.1; done
! grep -E 'goes without|leaves out|failed to load: -13' log || {{ tail -n 60 log >&2; exit 1; }}

[ -b /dev/vda ]
waiter kinds /dev/vda >kinds.truth
sleep 3 | /busybox-remote nc 10.0.2.100 7

ip link add type veth
unshare -n sh -c 'echo ready >/tmp/netns; until ip link set veth1 up; do sleep 0.1; done 2>/dev/null
    ip address add 10.9.0.2/24 dev veth1; waiter serve' >/tmp/server &
logged ready /tmp/netns
ip link set veth1 netns $!; ip address add 10.9.0.1/24 dev veth0; ip link set veth0 up
logged listening /tmp/server
sleep 3 | /busybox-local nc 10.9.0.2 7

mkdir /sys/fs/cgroup/ice
/busybox-frozen sleep 1000 & sleep 0.5; echo $! >/sys/fs/cgroup/ice/cgroup.procs
echo 1 >/sys/fs/cgroup/ice/cgroup.freeze; sleep 0.5; echo 0 >/sys/fs/cgroup/ice/cgroup.freeze

power 1 0; logged 'CPU 1 went offline' log; power 1 1; logged 'recording CPU 1' log
taskset -c 1 /busybox-replugged sleep 0.3

sleep 1000 | unshare -p -f waiter deadlock >contained.truth &
logged locker contained.truth; sleep 1.5
ask fetch --since -1s -o last.ptape
kill $daemon; wait $daemon; cat log >&2
"""


@pytest.fixture(scope="module", params=GUESTS, ids=lambda guest: guest[1] or guest[0])
def out(request, tmp_path_factory):
    arch, package = request.param
    files = {f"/modules/{path.name}": path
             for path in kernel(arch, *MODULES, package=package).glob("*.ko")}
    files["/waits.conf"] = recorder("system", "min=100us,budget=5000", "ring-size = 8M")
    return run_guest(arch, SCRIPT, tmp_path_factory.mktemp(arch), files=files, qemu=NETWORK,
                     programs=[cross_program(arch, "waiter")], package=package).files


@pytest.fixture(scope="module")
def found(out):
    return waits(out / "data")


def long_ones(found, comm):
    return [wait for wait in found
            if wait.get("comm") == comm[:15] and wait["blocked"] > 200 * MILLISECOND]


@pytest.mark.parametrize("check", [assert_timers_are_known, assert_wakers_are_known,
                                   assert_a_stop_is_known, assert_a_disk_is_known])
def test_each_kind_of_wait(out, found, check):
    check(found, truths((out / "kinds.truth").read_text()))


def test_a_remote_peer_is_told_from_one_in_a_container(found):
    assert long_ones(found, "busybox-remote")[0]["woken_by"] == "network"
    # It writes three times, since the kernel may put off a delivery, whose sender is then unknown.
    assert ("thread", "server") in {(wait["woken_by"], wait["waker_comm"])
                                    for wait in long_ones(found, "busybox-local")}


def test_a_frozen_thread_is_known(found):
    assert "frozen" in [wait["state"] for wait in long_ones(found, "busybox-frozen")]


def test_kernel_threads_without_work_are_idle(found):
    assert any(wait["state"] == "idle" and wait["comm"].startswith("kworker") for wait in found)


def test_waits_resume_after_hotplug(out, found):
    assert [wait["cpu"] for wait in long_ones(found, "busybox-replugged")] == [1]
    assert {gap["cause"] for gap in info(out / "data")["gaps"]} == {"cpu-offline"}


def test_deadlocks_are_in_a_fetch_with_their_holders(out):
    last = waits(out / "last.ptape")
    older = assert_deadlock(last, truths((out / "older.truth").read_text()))
    assert all(wait["is_older"] for wait in older)
    # Its own numbers for its threads mean nothing outside its PID namespace.
    contained = [wait for wait in last if wait["comm"] == "locker" and not wait["is_older"]]
    assert_deadlock(last, [{"name": "locker", "tid": wait["tid"]} for wait in contained])
    assert len(contained) == 2
