"""Kernel modules, BPF programs, and unwinding on arm64, under Debian's kernel."""
import re

import pytest

from support.client import dump
from support.guest import run_guest
from support.guest_build import cross_program
from support.programs import FRAME_POINTERS, go_program
from support.puppet import FAULTS, places
from support.python import guest_files, require_guests_work
from support.unwinding import (MAIN, NO_FRAME_POINTERS, NO_TABLES, require_stacks, stacks,
                               stacks_of_work)

pytestmark = [pytest.mark.guest, pytest.mark.unsanitized]


def test_unwinding_on_arm64(tmp_path):
    """Its C library keeps frame pointers, so they lead all the way from beyond the copy."""
    # A sample in the lazy binder can get a wrong frame here: see docs/stacks.md.
    signed = (*NO_FRAME_POINTERS, "-mbranch-protection=standard", "-Wl,-z,now")
    builds = {"signed": signed, "bare": (*signed, *NO_TABLES),
              "framed": (*FRAME_POINTERS, "-Wl,-z,now")}
    cases = [("signed", "plain", MAIN),
             ("signed", "thread", "* *"),
             ("signed", "fault", MAIN + " on_fault faults_at_once * last_handler"),
             ("bare", "handler", MAIN + "( *)+ handler"),
             ("framed", "deep", MAIN + " deep deep deep deep")]
    files = {f"/{name}/detours": cross_program("arm64", "detours", flags)
             for name, flags in builds.items()}
    files["/busy"] = go_program("busy", architecture="arm64")
    record = "perftaped -e cpu-clock/period=4000000,call-graph=auto/"
    script = [f"chmod +x {' '.join(files)}", f"{record} -d go -- /busy 3000",
              f"{record} -e waits/call-graph=auto/ -d python -- /python/work",
              *(f"{record} -d {way} -- /{build}/detours 800 {way}" for build, way, _ in cases)]
    done = run_guest("arm64", "\n".join(script), tmp_path, ours=["perftaped"],
                     files={**files, **guest_files("arm64")})
    require_guests_work(done.files / "python")
    for _, way, callers in cases:
        require_stacks(stacks_of_work(done.files / way), callers)
    # Only from Go 1.21 do its frame pointers lead back from the runtime's stack.
    true = ["main.shuffle", "main.work", "main.main.func1", "runtime.goexit"]
    found = [names[names.index(true[0]):] for names in stacks(done.files / "go")
             if true[0] in names]
    assert found.count(true) > len(found) / 2
    assert all(names == true[:len(names)] for names in found)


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
