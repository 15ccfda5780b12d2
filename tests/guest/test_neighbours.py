"""Beside perf on a kernel that mixes up their records, and beside a KVM guest."""
import shutil
from collections import Counter

import pytest

from support.client import dump, perftape
from support.commands import run
from support.guest import run_guest
from support.guest_build import cross_program
from support.guest_debian import foreign_apt, kernel
from support.puppet import FAULTS, build_id, places, recorder

pytestmark = [pytest.mark.guest, pytest.mark.unsanitized]

START = """
start() {
    perftaped -c /faults.conf -d $1 -s /run/socket &
    until perftape -s /run/socket status >/dev/null 2>&1; do kill -0 $!; sleep 0.1; done
}
"""
# It marks every later listener's records as holding a build id. Linux 6.1.195 no longer does.
CONFUSING_KERNEL = "linux-image-6.1.0-47-cloud-amd64"
KVM_MODULES = ("irqbypass", "kvm", "rng-core", "ccp", "kvm-amd")


def test_perf_and_the_daemon_leave_each_other_alone(tmp_path):
    with foreign_apt("x86_64") as options:
        if not run("apt-cache", *options[1:], "search", "--names-only", f"^{CONFUSING_KERNEL}$"):
            pytest.skip(f"Debian's archive no longer has {CONFUSING_KERNEL}")
    puppet = cross_program("x86_64", "puppet")
    (tmp_path / "disk").mkdir()
    shutil.copy(puppet, tmp_path / "disk/puppet")
    run("/sbin/mke2fs", "-q", "-t", "ext4", "-d", tmp_path / "disk", tmp_path / "disk.img", "8M")
    done = run_guest("x86_64", START + """
        until [ -b /dev/vdb ]; do sleep 0.1; done
        mkdir /disk; mount -t ext4 /dev/vdb /disk
        profile() {
            perf record -q --no-bpf-event -e page-faults/period=1/ -o /tmp/$1 -- \\
                /disk/puppet touch >/dev/null
            perf buildid-list -i /tmp/$1 | grep puppet >$1
            perf script -i /tmp/$1 -F ip,sym | awk '$2 == "mark" { print $2 }' >>$1
        }
        profile alone
        start data
        profile beside
        # This perf comes first among the listeners, and leaves its mark in the daemon's records.
        perf record -q --no-bpf-event --buildid-mmap -a -e dummy -o /tmp/first -- sh -c '
            /disk/puppet touch
            perf record -q --no-bpf-event -e page-faults/period=1/ -o /tmp/later -- \\
                /disk/puppet touch || :'
        perf buildid-list -i /tmp/later >later || :
        kill $!; wait $!""", tmp_path / "guest", programs=[puppet], perf=True,
                     package=CONFUSING_KERNEL,
                     files={"/faults.conf": recorder("system")},
                     qemu=("-drive", f"file={tmp_path}/disk.img,format=raw,if=none,id=programs",
                           "-device", "virtio-blk-pci,drive=programs"))
    alone = (done.files / "alone").read_text()
    assert alone.split()[:2] == [build_id(puppet), "/disk/puppet"] and "mark" in alone
    assert (done.files / "beside").read_text() == alone
    assert places(done.files / "data") == {("/disk/puppet", "mark"): 3 * FAULTS}
    assert build_id(puppet) not in (done.files / "later").read_text(), "the kernel has no such bug"


@pytest.mark.extra
def test_samples_in_a_kvm_guest(tmp_path):
    modules = kernel("x86_64", *KVM_MODULES)
    done = run_guest("x86_64", f"""
        for module in {" ".join(KVM_MODULES)}; do
            [ ! -e /kvm/$module.ko ] || insmod /kvm/$module.ko
        done
        perftaped -e cpu-clock/freq=99,call-graph=fp/ -d data -- tiny_vm 2
        perf kvm --host --guest --guestkallsyms=/proc/kallsyms record --no-bpf-event -g -F 99 \\
            -e cpu-clock -o perf.data -- tiny_vm 2""", tmp_path, perf=True, cpus=1,
                     programs=[cross_program("x86_64", "tiny_vm")], ours=["perftaped"],
                     files={f"/kvm/{path.name}": path for path in modules.glob("*.ko")},
                     qemu=("-cpu", "qemu64,+svm,+npt"))
    perftape("import", done.files / "perf.data", "-o", tmp_path / "imported.ptape")
    for recording in (done.files / "data", tmp_path / "imported.ptape"):
        found = Counter((sample["comm"], sample.get("dso"), sample.get("symbol"))
                        for sample in dump(recording))
        assert found["tiny_vm", "[guest]", "[guest]"] > 0.7 * found.total() > 50, found
