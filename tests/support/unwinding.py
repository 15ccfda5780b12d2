"""What the tests of DWARF unwinding share, on this machine and in guests."""
import os

import pytest

from support.client import dump

NO_FRAME_POINTERS = ("-O2", "-fomit-frame-pointer", "-fno-optimize-sibling-calls")

needs_unwinder = pytest.mark.skipif(os.uname().machine not in ("x86_64", "aarch64"),
                                    reason="stacks are unwound on x86-64 and arm64")


def stacks(*arguments):
    """The names in each sample's stack, leaf first."""
    return [[frame.get("symbol") for frame in sample.get("stack", [])]
            for sample in dump(*arguments)]


def share_with(found, *callers):
    """The share of stacks that hold these callers in order, while the first of them runs.

    The stacks before and after that are of the loader and of the exit.
    """
    inside = [i for i, names in enumerate(found) if callers[0] in names]
    found = found[inside[0]:inside[-1] + 1]
    assert len(found) >= 100
    return sum([name for name in names if name in callers] == list(callers)
               for names in found) / len(found)
