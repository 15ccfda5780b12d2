"""What the tests of DWARF unwinding share, on this machine and in guests."""
import os
import re
from collections import Counter

import pytest

from support.client import dump

NO_FRAME_POINTERS = ("-O2", "-fomit-frame-pointer", "-fno-optimize-sibling-calls")
NO_TABLES = ("-g0", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables", "-Wl,-z,now")
MAIN = "_start * * main"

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


def stacks_of_work(*arguments):
    """Counts the samples of `detours` by their frames, outermost first, and whether they are cut.

    A frame of the C library's own is a star, since not every host has its names.
    """
    found = [([frame.get("symbol") for frame in sample["stack"]], sample)
             for sample in dump(*arguments)]
    inside = [i for i, (names, _) in enumerate(found) if "work" in names]
    assert len(inside) >= 100
    workers = {found[i][1]["tid"] for i in inside}
    return Counter((" ".join(map(label, reversed(sample["stack"]))),
                    sample.get("stack_truncated", False))
                   for _, sample in found[inside[0]:inside[-1] + 1] if sample["tid"] in workers)


def label(frame):
    if frame.get("dso", "").endswith("/detours") and "@" not in frame.get("symbol", "@"):
        return frame["symbol"]
    return "jit" if frame.get("dso", "").endswith(("//anon", "/jit")) else "*"


def require_stacks(found, callers, detour="", truncated=False):
    """Every stack is the true one; a few, in generated code, may stop short of it."""
    below_work = "leaf( \\*)*"
    for name in reversed(detour.split()):
        below_work = f"{name}( {below_work})?"
    true = re.compile(callers.replace("*", r"\*") + f" work( {below_work})?( \\*)*")
    wrong = {stack: count for stack, count in found.items()
             if not true.fullmatch(stack[0]) or stack[1] != truncated}
    if "jit" in detour:
        assert sum(wrong.values()) <= found.total() / 100, wrong
        wrong = [stack for stack, is_truncated in wrong
                 if not (is_truncated and re.fullmatch(r"jit( \*)*", stack))]
    assert not wrong, wrong
