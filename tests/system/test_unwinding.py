"""Unwinding gives the true stacks of our own programs, and says when one is not whole."""
import os
import random
import re
import shutil
import signal
import subprocess
from contextlib import closing

import pytest

from support.client import dump, info, perftape
from support.daemon import record_command
from support.perf import perf_record
from support.programs import FRAME_POINTERS, program
from support.puppet import FAULTS, Stage, faults, install, recorder, sandbox_of
from support.servers import require
from support.unwinding import (MAIN, NO_FRAME_POINTERS, NO_TABLES, needs_unwinder, require_stacks,
                               share_with, stacks, stacks_of_work)

pytestmark = needs_unwinder
IS_X86 = os.uname().machine == "x86_64"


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


def record_detour(home, way, flags=NO_FRAME_POINTERS, compiler="gcc"):
    return stacks_of_work(
        record(home, program("detours", flags, compiler), 150, way, terms="call-graph=auto"))


@pytest.mark.parametrize("flags", [NO_FRAME_POINTERS, FRAME_POINTERS], ids=["lean", "framed"])
@pytest.mark.parametrize("way, callers, detour", [
    ("plain", MAIN, ""),
    ("thread", "* *", ""),
    ("handler", MAIN + "( *)+ handler", ""),
    ("fault", MAIN + " on_fault faults_at_once * last_handler", ""),
    ("assembly", MAIN, "through_detour assembly"),
    ("jit", MAIN, "through_detour jit"),
    ("{}/jit", MAIN, "through_detour jit"),
    ("trampoline", MAIN, "through_detour jit")])
def test_every_stack_is_the_true_one(kernel, home, flags, way, callers, detour):
    if detour and not IS_X86:
        pytest.skip("that code is written for x86-64")
    require_stacks(record_detour(home, way.format(home), flags), callers, detour)


@pytest.mark.skipif(not IS_X86, reason="that linker is installed for x86-64")
def test_plt_stubs_without_a_table(kernel, home):
    flags = (*NO_FRAME_POINTERS, "-Wl,--no-ld-generated-unwind-info,-z,now")
    require_stacks(record_detour(home, "plain", flags), MAIN)


@pytest.mark.parametrize("flags", [NO_FRAME_POINTERS, FRAME_POINTERS], ids=["lean", "framed"])
def test_a_program_without_any_table(kernel, home, flags):
    require_stacks(record_detour(home, "plain", (*flags, *NO_TABLES)), MAIN)


@pytest.mark.server
@pytest.mark.parametrize("way, callers", [("plain", "_start * main"), ("thread", "* *"),
                                          ("handler", "_start * main( *)+ handler")])
def test_musl_which_has_no_tables(kernel, home, way, callers):
    require("musl-gcc")
    require_stacks(record_detour(home, way, compiler="musl-gcc"), callers)


@pytest.mark.parametrize("way, callers", [
    ("deep", "* main deep deep deep deep"),
    ("alternate", "* main on_alternate_stack * alarm_handler")])
def test_frame_pointers_lead_on_beyond_the_copy(kernel, home, way, callers):
    """As far as the C library, which may keep none."""
    found = record_detour(home, way, FRAME_POINTERS)
    sound = re.compile("(_start \\* )?" + callers.replace("*", r"\*") + r" work( leaf)?( \*)*")
    assert sum(count for (stack, _), count in found.items() if sound.fullmatch(stack)) > \
        found.total() / 2
    for stack, is_truncated in found:
        assert is_truncated != stack.startswith("_start")
        ours = stack.replace("*", "").split()
        assert " ".join(ours) in f"_start {callers.replace('* ', '')} work leaf"


@pytest.mark.parametrize("way, callers", [("deep", "deep( deep)?"),
                                          ("alternate", "on_alternate_stack * alarm_handler")])
def test_without_them_the_stack_stops_there(kernel, home, way, callers):
    require_stacks(record_detour(home, way), callers, truncated=True)


def test_a_stack_deeper_than_the_dump_is_marked(kernel, home):
    data = record(home, program("nested", NO_FRAME_POINTERS), 50, "deep")
    deep = [sample for sample in dump(data)
            if "outer" in [frame.get("symbol") for frame in sample["stack"]]]
    assert deep
    assert {(sample["stack_truncated"], sample["stack"][-1]["symbol"]) for sample in deep} == \
        {(True, "deep")}


@pytest.mark.parametrize("options", [(), ("-z",)], ids=str)
def test_import_unwinds_what_perf_copied(kernel, home, options):
    binary = shutil.copy(program("detours", NO_FRAME_POINTERS), home)
    source = perf_record(home / "perf.data", "-e", "cpu-clock/period=500000/", "--call-graph",
                         "dwarf,16384", "-m", "2048", *options, "--", binary, 150, "handler")
    done = perftape("import", source, "-o", home / "all.ptape")
    assert "stack" not in done.stderr and "registers" not in done.stderr
    require_stacks(stacks_of_work(home / "all.ptape"), MAIN + "( *)+ handler")
    perftape("import", source, "-o", home / "bare.ptape", "--no-symbols")
    named, bare = ([[frame["ip"] for frame in sample["stack"]] for sample in dump(home / name)]
                   for name in ("all.ptape", "bare.ptape"))
    assert bare == named

    os.unlink(binary)
    done = perftape("import", source, "-o", home / "cut.ptape")
    assert f"stacks stop at the files that this host lacks ({binary})" in done.stderr
    samples = dump(home / "cut.ptape")
    assert sum(sample.get("stack_truncated", False) for sample in samples) > len(samples) / 2


def test_damaged_tables_cost_only_their_own_stacks(kernel, home):
    sound = program("nested", NO_FRAME_POINTERS)
    headers = subprocess.run(["readelf", "-SW", sound], check=True, capture_output=True, text=True)
    tables = re.findall(r"\.eh_frame\w* +\w+ +\w+ (\w+) (\w+)", headers.stdout)
    assert len(tables) == 2
    chance = random.Random(1)
    for i in range(24):
        image = bytearray(sound.read_bytes())
        start, size = (int(number, 16) for number in tables[i % 2])
        for _ in range(1 + i * 3):
            image[start + chance.randrange(size)] = chance.randrange(256)
        (home / f"damaged{i}").write_bytes(image)
        (home / f"damaged{i}").chmod(0o755)
    data = record(home, "sh", "-c", f"for each in {home}/damaged*; do $each 10; done; {sound} 100")
    assert "stacks-cut" not in [gap["cause"] for gap in info(data)["gaps"]]
    assert len({sample["comm"] for sample in dump(data) if "damaged" in sample["comm"]}) == 24
    assert share_with(stacks(data, "--comm", "nested"), "outer", "main", "_start") >= 0.99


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
