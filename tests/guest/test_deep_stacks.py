"""The remedy for stacks that the kernel cuts is a sysctl, which only a guest may change."""
import pytest

from support.client import perftape
from support.guest import run_guest
from support.guest_build import cross_program
from support.programs import FRAME_POINTERS
from support.reports import report

pytestmark = [pytest.mark.guest, pytest.mark.unsanitized]


def test_raising_the_kernels_limit_makes_stacks_whole(tmp_path):
    done = run_guest("x86_64", """
        for limit in 32 300; do
            echo $limit >/proc/sys/kernel/perf_event_max_stack
            perftaped -e cpu-clock/period=4000000,call-graph=fp/ -d $limit -- deep 200 2000
        done""", tmp_path, programs=[cross_program("x86_64", "deep", FRAME_POINTERS)],
                     ours=["perftaped"])
    deep = ("--where", "symbol=descend")  # emulated, the loader takes as long as the program
    text = perftape("report", done.files / "32", *deep).stdout
    assert "raise kernel.perf_event_max_stack" in text
    event = report(done.files / "300", *deep)
    assert event["truncated_stacks"] < 0.1 * event["stacks"]
