"""Uprobes on Debian's kernel, on each architecture whose stack pointer the daemon knows."""
import pytest

from support.calls import OPTIMIZED, fib_shape, flow, shape
from support.guest import run_guest
from support.guest_build import cross_program

SCRIPT = """
perftaped -d family --calls /usr/local/bin/call_flows:fib -- call_flows family
perftaped -d deep --calls /usr/local/bin/call_flows:descend -- call_flows deep
"""


@pytest.mark.guest
@pytest.mark.unsanitized
@pytest.mark.parametrize("arch", ["arm64", pytest.param("x86_64", marks=pytest.mark.extra),
                                  pytest.param("s390x", marks=pytest.mark.extra)])
def test_calls_nest(arch, tmp_path):
    done = run_guest(arch, SCRIPT, tmp_path,
                     programs=[cross_program(arch, "call_flows", OPTIMIZED)])
    assert [shape(steps) for steps in flow(done.files / "family").values()] == [fib_shape(10)] * 5
    deep, = flow(done.files / "deep").values()
    if arch == "s390x" and len(deep) == 2:
        pytest.xfail("a probed compare instruction lost its result: see docs/calls.md")
    assert [step["event"] for step in deep] == (["call"] * 70 + ["missing-return"] * 6
                                                + ["return"] * 64)
