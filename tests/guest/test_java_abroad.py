"""Java's methods on arm64, whose frames differ from x86-64's. A JVM is slow under emulation."""
import pytest

from support.client import dump
from support.guest import run_guest
from support.guest_debian import ARCHITECTURES, tree
from support.java import IN_GUEST, guest_jvm, is_whole, of_act, require_callers

pytestmark = [pytest.mark.guest, pytest.mark.extra, pytest.mark.unsanitized]

LIBRARIES = ("libgcc_s.so.1", "libm.so.6", "libz.so.1", "libdl.so.2", "libpthread.so.0",
             "librt.so.1")


def test_stacks_are_whole_on_arm64(tmp_path):
    libraries, triplet = tree("arm64", "libstdc++6", "zlib1g"), ARCHITECTURES["arm64"].triplet
    files = {f"/usr/lib/{triplet}/{name}": next(libraries.rglob(name)) for name in LIBRARIES}
    done = run_guest("arm64", f"""
        perftaped -d data -e cpu-clock/freq=99,call-graph=auto/ -- \\
            {IN_GUEST} 7 shares calls jni stubs sleep""", tmp_path, ours=["perftaped"],
                     files={**files, **guest_jvm("arm64")}, timeout=600)
    samples = dump(done.files / "data")
    native = "jni throughC Java_example_Workload_throughC"
    require_callers(samples, "shares", "shares sixty burn", "shares thirty burn", "shares ten burn")
    require_callers(samples, "calls", " ".join(["fibonacci"] * 18))
    require_callers(samples, "jni", f"{native} c_burn", f"{native} calledBack burn")
    stubs = of_act(samples, "stubs")
    assert sum(map(is_whole, stubs)) >= 0.95 * len(stubs)
    assert any(frame.get("inlined") for sample in samples for frame in sample["stack"]
               if frame.get("runtime") == "java")
