"""call-graph=dwarf gives whole stacks of programs without frame pointers."""
import os
import shutil
import signal
from contextlib import closing

import pytest

from support.client import dump, info
from support.daemon import record_command
from support.paths import SOURCE
from support.programs import program
from support.puppet import FAULTS, Stage, faults, install, recorder, sandbox_of
from support.unwinding import NO_FRAME_POINTERS, share_with, stacks

pytestmark = pytest.mark.skipif(os.uname().machine not in ("x86_64", "aarch64"),
                                reason="stacks are unwound on x86-64 and arm64")


def record(home, *command, terms="call-graph=dwarf"):
    config = f"[recorder r]\nreference = cpu-clock/period=500000,{terms}/\nscope = command\n" \
             "ring-size = 32M\n"
    return record_command(home, config, *command)[0]


@pytest.mark.parametrize("mode, callers", [
    ("plain", ("outer", "main", "_start")),
    ("handler", ("outer", "handler", "main", "_start")),
    ("thread", ("outer",))])
def test_stacks_reach_the_entry_point(kernel, home, mode, callers):
    binary = shutil.copy(program("nested", NO_FRAME_POINTERS), home)
    data = record(home, binary, 200, mode)
    os.unlink(binary)
    found = stacks(data)
    assert share_with(found, *callers) >= 0.99
    ours = ("leaf", "compare", "middle", "outer")
    assert {tuple(name for name in names if name in ours) for names in found if "leaf" in names} \
        == {ours}
    assert not any(sample.get("stack_truncated") for sample, names in zip(dump(data), found)
                   if "leaf" in names)
    assert not any(b"SECRET" in path.read_bytes() for path in data.rglob("*.ptape"))


def test_frame_pointers_would_not_have(kernel, home):
    found = stacks(record(home, program("nested", NO_FRAME_POINTERS), 50, terms="call-graph=fp"))
    assert any("leaf" in names for names in found)
    assert not any("compare" in names and "leaf" in names for names in found)


def test_rules_that_are_only_in_the_debug_sections(kernel, home):
    flags = (*NO_FRAME_POINTERS, "-g", "-gz", "-fno-asynchronous-unwind-tables")
    assert share_with(stacks(record(home, program("nested", flags), 200)), "outer", "main") >= 0.99


def test_debians_python_with_the_shipped_drop_in(kernel, home):
    drop_in = (SOURCE / "conf/examples/dwarf.conf").read_text()
    assert "freq=99," in drop_in
    (home / "conf.d").mkdir()
    (home / "conf.d/dwarf.conf").write_text(drop_in.replace("freq=99,", "freq=1999,"))
    script = "import json, re, time\nwhile time.process_time() < 0.4:\n" \
             "    re.findall('1+', json.dumps(sorted(json.loads(str([*range(999)])), key=str)))"
    data, _ = record_command(home, "[recorder cpu]\nreference = cpu-clock\nscope = command\n",
                             "/usr/bin/python3", "-c", script)
    assert share_with(stacks(data), "Py_BytesMain", "_start") >= 0.99


def test_a_stack_deeper_than_the_dump_is_marked(kernel, home):
    data = record(home, program("nested", NO_FRAME_POINTERS), 50, "deep")
    deep = [sample for sample in dump(data)
            if "outer" in [frame.get("symbol") for frame in sample["stack"]]]
    assert deep
    assert {(sample["stack_truncated"], sample["stack"][-1]["symbol"]) for sample in deep} == \
        {(True, "deep")}


@pytest.mark.threads
def test_stacks_are_cut_and_counted_when_unwinding_falls_behind(start_daemon, home):
    binary = install(home / "bin/server", "own_work")
    with closing(Stage()) as stage:
        pid = stage.start(binary)
        stage.say("touch")
        daemon = start_daemon(recorder(f"pid:{pid}", ",call-graph=dwarf"))
        sandbox = sandbox_of(daemon)
        os.kill(sandbox, signal.SIGSTOP)
        try:
            stage.say("touch")
            daemon.client("rotate")
        finally:
            os.kill(sandbox, signal.SIGCONT)
        stage.say("touch")
        daemon.stop()
    samples = faults(daemon.directory)
    assert [sample.get("stack_truncated", False) for sample in samples] == \
        [True] * FAULTS + [False] * FAULTS
    cut = [sample for sample in dump(daemon.directory, "--event", "page-faults")
           if sample.get("stack_truncated")]
    assert [(gap["cause"], gap["lost"]) for gap in info(daemon.directory)["gaps"]] == \
        [("stacks-cut", len(cut))]
