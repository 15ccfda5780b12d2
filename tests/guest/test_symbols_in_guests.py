"""Kernel modules, BPF programs, and unwinding on arm64, under Debian's kernel."""
import re

import pytest

from support.client import dump
from support.guest import run_guest
from support.guest_build import cross_program
from support.puppet import FAULTS, places
from support.unwinding import NO_FRAME_POINTERS, share_with, stacks

pytestmark = [pytest.mark.guest, pytest.mark.unsanitized]


def test_unwinding_on_arm64(tmp_path):
    flags = (*NO_FRAME_POINTERS, "-mbranch-protection=standard")
    done = run_guest("arm64", """
        for mode in plain handler; do
            perftaped -e cpu-clock/period=4000000,call-graph=dwarf,stack-size=16384/ -d $mode \\
                -- nested 1500 $mode
        done""", tmp_path, programs=[cross_program("arm64", "nested", flags)], ours=["perftaped"])
    plain = stacks(done.files / "plain")
    assert share_with(plain, "outer", "main", "_start") >= 0.99
    assert {tuple(names[names.index("leaf"):][:2]) for names in plain if "leaf" in names} == \
        {("leaf", "compare")}
    assert share_with(stacks(done.files / "handler"), "outer", "handler", "main") >= 0.99


def test_kernel_modules_bpf_programs_and_the_vdso(tmp_path):
    # The disk's driver is loaded again while recording, and one program is loaded before.
    done = run_guest("x86_64", """
        rmmod virtio_blk
        mkfifo /tmp/go
        bpf_spin early <>/tmp/go >/tmp/said &
        until grep -q loaded /tmp/said; do sleep 0.1; done
        cat >/tmp/work <<'END'
            echo >/tmp/go
            until grep -q ran /tmp/said; do sleep 0.1; done
            bpf_spin late </dev/null
            insmod /guest/virtio_blk.ko
            until dd if=/dev/vda of=/dev/null count=1; do sleep 0.1; done
            grep -F '[virtio_blk]' /proc/kallsyms >kallsyms
END
        perftaped -a -e cpu-clock/period=4000000/ -e block:block_rq_issue/call-graph=fp/ -d data \\
            -- sh /tmp/work
        perftaped -e page-faults/period=1,addr=1/ -d vdso -- puppet time clock""", tmp_path,
                     programs=[cross_program("x86_64", name) for name in ("bpf_spin", "puppet")],
                     ours=["perftaped"])
    assert places(done.files / "vdso") == {("[vdso]", "time"): FAULTS,
                                           ("[vdso]", "clock_gettime"): FAULTS}
    samples = dump(done.files / "data")
    for name in ("early", "late"):
        hits = [sample for sample in samples
                if re.fullmatch(f"bpf_prog_[0-9a-f]+_{name}", sample.get("symbol", ""))]
        assert len(hits) > 10 and len({sample["pid"] for sample in hits}) == 1
    symbols = sorted((int(line.split()[0], 16), line.split()[2])
                     for line in (done.files / "kallsyms").read_text().splitlines())
    frames = [frame for sample in samples if sample["event"] == "block:block_rq_issue"
              for frame in sample["stack"] if frame.get("dso") == "[virtio_blk]"]
    assert frames
    for frame in frames:
        start = max(address for address, _ in symbols if address < int(frame["ip"], 16))
        assert (start, frame["symbol"]) in symbols
