"""Every source of names, lines and inlined calls, against what binutils says of the same files."""
import os
import random
import re
import shutil
import socket
import sys

import pytest

from support.client import dump, perftape, perftape_json
from support.commands import run
from support.daemon import record_command
from support.paths import PERFTAPE, SOURCE
from support.perf_data import USER, PerfData, padded
from support.programs import GO_CACHE, build, program
from support.puppet import FAULTS, NO_BUILD_ID, build_id, install, places, recorder
from support.reports import clock_config, report
from support.servers import require, serving

OPTIMISED = ("-O2", "-gdwarf-4", "-fno-omit-frame-pointer")
ROUNDS = 60000
MMAP2, HAS_BUILD_ID = 10, 1 << 14


def sections(path):
    """Each one's address, offset and size."""
    rows = re.findall(r"\] (\S+) +\S+ +(\w{8,}) (\w+) (\w+)", run("readelf", "-SW", path))
    return {name: [int(number, 16) for number in numbers] for name, *numbers in rows}


def frames_at(path, addresses, home, *options):
    """Imports a sample at each of the file's own addresses, and gives what `dump` says of them."""
    address, offset, _ = sections(path)[".text"]
    base, data = 0x10000000, PerfData()
    event = data.add_event()
    data.side(MMAP2, data.pack("IIQQQI", 7, 7, base, 1 << 24, 0, 20) + bytes.fromhex(build_id(path))
              + data.pack("II", 5, 2) + padded(str(path)), 1, 7, misc=USER | HAS_BUILD_ID)
    for time, each in enumerate(addresses, 2):
        data.sample(event, time, 7, base + each - address + offset)
    (home / "perf.data").write_bytes(data.as_file())
    (home / "probe.ptape").unlink(missing_ok=True)
    perftape("import", home / "perf.data", "-o", home / "probe.ptape", *options)
    return dump(home / "probe.ptape", "--symbols", path.parent)


def chain(frame):
    return [(level["symbol"], f"{level['file']}:{level['line']}")
            for level in (*frame.get("inlined", ()), frame)]


def addr2line(path, address):
    lines = run("addr2line", "-if", "-e", path, hex(address)).splitlines()
    return list(zip(lines[::2], (line.split()[0] for line in lines[1::2])))


def copy(source, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, path)
    return path


def split(binary, debug):
    debug.parent.mkdir(parents=True, exist_ok=True)
    run("objcopy", "--only-keep-debug", "--compress-debug-sections", binary, debug)
    run("strip", binary)


def record(home, *command):
    return record_command(home, clock_config(), *command)[0]


def hottest(*arguments, **options):
    return report(*arguments, **options)["rows"][0]


@pytest.mark.parametrize("flags", [(), NO_BUILD_ID], ids=["build-id", "checksum"])
@pytest.mark.parametrize("place", ["server.debug", ".debug/server"])
def test_a_linked_debug_file_is_used_only_if_it_is_the_right_one(kernel, home, place, flags):
    binary = install(home / "bin/server", "hidden_work", flags)
    split(binary, binary.parent / place)
    run("objcopy", f"--add-gnu-debuglink={binary.parent / place}", binary)
    data, _ = record_command(home, recorder("command"), binary, "touch")
    assert places(data) == {(str(binary), "hidden_work"): FAULTS}
    split(install(home / "other", "wrong_work", flags), binary.parent / place)
    data, _ = record_command(home / "again", recorder("command"), binary, "touch")
    assert places(data) == {(str(binary), None): FAULTS}


def add_mini_debug_info(binary, home, name):
    run("objcopy", "--only-keep-debug", binary, home / "full")
    run("objcopy", "-S", "-K", name, home / "full", home / "mini")
    run("xz", "-f", home / "mini")
    run("objcopy", "-S", f"--add-section=.gnu_debugdata={home}/mini.xz", binary)


def test_mini_debug_info(kernel, home):
    binary = install(home / "bin/server", "hidden_work")
    add_mini_debug_info(binary, home, "hidden_work")
    data, _ = record_command(home, recorder("command"), binary, "touch")
    assert places(data) == {(str(binary), "hidden_work"): FAULTS}


def test_assembly_without_a_size_ends_at_the_next_function(tmp_path):
    (tmp_path / "a.s").write_text(
        ".text\n.type typed, %function\ntyped: .fill 16\nbare: .fill 16\n"
        ".cfi_startproc\n.fill 16\n.cfi_endproc\n"
        ".type sized, %function\nsized: .fill 8\nplace: .fill 8\n.size sized, 16\n.fill 16\n")
    library = tmp_path / "a.so"
    run("gcc", "-shared", "-nostdlib", tmp_path / "a.s", "-o", library)
    start = sections(library)[".text"][0]
    frames = frames_at(library, range(start + 12, start + 80, 16), tmp_path)
    assert [frame.get("symbol") for frame in frames] == ["typed", "bare", None, "sized", None]


@pytest.mark.parametrize("target, flags", [
    ("", ""), ("", "-Wl,-z,ibtplt"), ("", "-fuse-ld=gold"), ("", "-fuse-ld=lld"), ("", "-m32"),
    ("", "-m32 -Wl,-z,ibtplt"), ("aarch64-linux-gnu-", ""), ("s390x-linux-gnu-", ""),
    ("aarch64-linux-gnu-", "-Wl,-z,force-bti,-z,pac-plt"), ("arm-linux-gnueabihf-", "")])
def test_every_kind_of_plt_stub(tmp_path, target, flags):
    require(f"{target}gcc", "ld.lld")
    if not target and flags and os.uname().machine != "x86_64":
        pytest.skip("these flags are x86's")
    (tmp_path / "a.c").write_text(
        "void called(void), taken(void); void *volatile kept;\n"
        "static void one(void) {} static void *choose(void) { return one; }\n"
        'static void chosen(void) __attribute__((ifunc("choose")));\n'
        "void use(void) { called(); taken(); kept = taken; chosen(); }\n")
    library = tmp_path / "a.so"
    run(f"{target}gcc", "-shared", "-fPIC", "-nostdlib", "-Wl,--build-id=sha1", *flags.split(),
        tmp_path / "a.c", "-o", library)
    stubs = re.findall(r"^(\w+) <(.*@plt)>:", run(f"{target}objdump", "-d", library), re.M)
    frames = frames_at(library, [int(address, 16) + 4 for address, _ in stubs], tmp_path)
    assert len(stubs) >= 2
    assert [frame.get("symbol") for frame in frames] == [
        "chosen@plt" if "*ABS*" in name else name for _, name in stubs]


def test_each_function_of_a_stripped_file_is_a_row(kernel, home):
    full = copy(program("inlined", OPTIMISED), home / "symbols/work")
    run("strip", binary := copy(full, home / "work"))
    data = record(home, binary, ROUNDS)
    address, offset, _ = sections(full)[".text"]
    start = int(re.search(r"(\w+) t real", run("nm", full))[1], 16) - address + offset
    assert hottest(data)["symbol"] == f"work+{start:#x}"
    frame, *_ = dump(data, "--where", f"symbol=work+{start:#x}")
    assert "symbol" not in frame and int(frame["function_offset"], 16) == start
    assert hottest(data, "--symbols", full.parent)["symbol"] == "innermost"


def test_a_hot_inlined_function_ranks_first_at_its_line(kernel, home):
    binary = program("inlined", OPTIMISED)
    work = copy(binary, home / "work")
    data = record(home, work, ROUNDS)
    work.unlink()
    assert hottest(data)["symbol"] == "innermost"
    assert hottest(data, "--no-inline")["symbol"] == "real"
    assert hottest(data, "--where", "symbol=real")["symbol"] == "innermost"
    assert ";real;middle;innermost " in perftape("export", "--format", "folded", data).stdout
    assert "innermost" not in perftape("export", "--format", "folded", "--no-inline", data).stdout
    perftape("flame", data, "-o", home / "flame.html")
    assert '"innermost"' in (home / "flame.html").read_text()

    # A frame's text says how far into its function it is.
    starts = {name: int(address, 16) for address, name in re.findall(r"(\w+) [tT] (\w+)",
                                                                     run("nm", binary))}
    selection = (data, "--no-stacks", "--where", "symbol=real")
    within = re.findall(r" real\+(\w+) ", perftape("dump", *selection).stdout)
    chains = {starts["real"] + int(distance, 16): chain(frame)
              for distance, frame in zip(within, dump(*selection), strict=True)}
    assert chains and chains == {address: addr2line(binary, address) for address in chains}
    assert hottest(data, "--sort", "line")["line"] in {
        found[0][1] for found in chains.values() if found[0][0] == "innermost"}


@pytest.mark.parametrize("route", [(), ("--no-symbols",)], ids=["import", "symbols"])
@pytest.mark.parametrize("debug", ["own", "linked", "shared"])
def test_every_address_has_the_lines_of_addr2line(tmp_path, debug, route):
    binary = program("inlined", OPTIMISED)
    work = copy(binary, tmp_path / "bin/work")
    if debug == "shared":
        require("dwz")
        run("dwz", "-m", work.parent / "common", work, copy(binary, tmp_path / "twin"))
    if debug != "own":
        split(work, work.parent / "work.debug")
        run("objcopy", f"--add-gnu-debuglink={work}.debug", work)
    addresses = [int(start, 16) + distance
                 for start, size in re.findall(r"(\w+) (\w+) t real", run("nm", "-S", binary))
                 for distance in range(0, int(size, 16), 3)]
    assert [chain(frame) for frame in frames_at(work, addresses, tmp_path, *route)] == [
        addr2line(binary, address) for address in addresses] != []


def build_go(path, *flags):
    require("go")
    built = build("inlined.go", lambda output, source: [
        "env", GO_CACHE, "go", "build", *flags, "-o", output, source])
    return copy(built, path)


@pytest.mark.parametrize("flags", [("-ldflags=-s -w",), ("-ldflags=-s -w -buildid=",),
                                   ("-buildmode=pie", "-ldflags=-s -w -linkmode=external")],
                         ids=["plain", "no-id", "external"])
def test_stripped_go_has_names_lines_and_inlined_calls(kernel, home, flags):
    binary = build_go(home / "bin/work", *flags)
    data = record(home, binary)
    source = SOURCE / "tests/programs/inlined.go"
    assert hottest(data)["symbol"] == "main.innermost"
    assert chain(dump(data, "--where", "symbol=main.innermost")[0]) == [
        ("main.innermost", f"{source}:6"), ("main.middle", f"{source}:8"),
        ("main.real", f"{source}:13")]
    bare, _ = record_command(home / "off", clock_config(more="symbols = off"), binary)
    assert "symbol" not in hottest(bare)
    assert hottest(bare, "--symbols", binary.parent)["symbol"] == "main.innermost"


def test_pprof_gets_inlined_calls_and_lines(kernel, home):
    require("go")
    data = record(home, program("inlined", OPTIMISED), ROUNDS)
    perftape("export", "--format", "pprof", data, "-o", home / "profile")
    first = run("go", "tool", "pprof", "-top", "-lines", home / "profile").split("cum%\n")[1]
    assert re.match(r".* innermost \S+/inlined.c:[67] \(inline\)", first)


def asking(home, url):
    return {**os.environ, "DEBUGINFOD_URLS": url, "DEBUGINFOD_CACHE_PATH": str(home / "cache"),
            "no_proxy": "127.0.0.1"}


def test_debuginfod_names_a_stripped_program_afterwards(kernel, home):
    require("debuginfod")
    work = copy(program("inlined", OPTIMISED), home / "work")
    split(work, home / "served/work.debug")
    data = record(home, work, ROUNDS)
    # It listens on every address, so it gets a network that has only loopback.
    loopback_up = ("import fcntl, os, socket, struct, sys\n"
                   "fcntl.ioctl(one := socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))\n"
                   "os.execvp(sys.argv[1], sys.argv[1:])")
    with serving(["unshare", "-n", sys.executable, "-c", loopback_up, "debuginfod", "-vvv", "-F",
                  "-d", ":memory:", home / "served"], home / "log", "recorded buildid",
                 env=asking(home, "")) as server:
        text = run("nsenter", "-n", "-t", server.pid, PERFTAPE, "report", "--top", "1", "--sort",
                   "symbol,line", data, env=asking(home, "http://127.0.0.1:8002"))
    assert re.search(r"work +innermost +\S+/inlined.c:[67]", text)


def test_a_debuginfod_that_stalls_is_given_up(kernel, home):
    run("strip", work := copy(program("inlined", OPTIMISED), home / "work"))
    data = record(home, work, ROUNDS)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        environment = asking(home, f"http://127.0.0.1:{silent.getsockname()[1]}")
        done = perftape("report", "--debuginfod-wait", "1s", data, env=environment, timeout=60)
    assert done.stderr.count("debuginfod: gave up") == 1 and "work+0x" in done.stdout


@pytest.mark.parametrize("kind", [".gopclntab", ".gnu_debugdata", ".gnu_debuglink", ".eh_frame",
                                  ".debug_info", ".debug_abbrev", ".debug_line", ".debug_ranges"])
def test_damaged_tables_neither_stall_nor_end_the_daemon(kernel, home, kind):
    sound = install(home / "sound", "sound_work")
    if kind == ".gopclntab":
        original = build_go(home / "original", "-ldflags=-s -w")
    else:
        original = copy(program("inlined", OPTIMISED), home / "original")
    if kind == ".gnu_debugdata":
        add_mini_debug_info(original, home, "real")
    if kind == ".gnu_debuglink":
        run("objcopy", "-S", f"--add-gnu-debuglink={sound}", original)
    _, offset, size = sections(original)[kind]
    chance = random.Random(os.environ.get("PERFTAPE_SEED", "1"))
    for number in range(12):
        contents = bytearray(original.read_bytes())
        for _ in range(1 + number * size // 100):
            contents[offset + chance.randrange(size)] = chance.choice((0, 1, 127, 128, 255))
        (home / f"damaged{number}").write_bytes(contents)
        (home / f"damaged{number}").chmod(0o755)
    data, _ = record_command(
        home, recorder("command", ",call-graph=fp"), "sh", "-c",
        f"ulimit -c 0; for each in {home}/damaged*; do timeout 0.1 $each 9000; done; {sound} touch",
        errors="replace")
    assert places(data) == {(str(sound), "sound_work"): FAULTS}
    rows = perftape_json("report", "--top", "0", "--symbols", home, data)["events"]
    assert any("damaged" in (row.get("dso") or "") for event in rows for row in event["rows"])
