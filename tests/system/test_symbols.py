"""Recordings name their functions by themselves: every binary is gone before they are read."""
import os
import random
import shutil
import signal
import subprocess
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from support.client import dump, perftape
from support.daemon import record_command, wait_for
from support.puppet import (FAULTS, LIBRARY, NO_BUILD_ID, Stage, build_id, faults, install, places,
                            recorder, sandbox_of)

SLOW_FLUSH = "flush-every = 1min"  # so that the daemon looks only when the test cuts a segment
by_identity = pytest.mark.parametrize("flags", [(), NO_BUILD_ID], ids=["build-id", "inode"])


@pytest.fixture
def stage(kernel):
    with closing(Stage()) as made:
        yield made


@pytest.fixture
def jit_maps():
    """Gives the path of a pid's map, and removes it afterwards."""
    paths = []
    yield lambda pid: paths.append(Path(f"/tmp/perf-{pid}.map")) or paths[-1]
    for path in paths:
        path.unlink(missing_ok=True)


def finish(daemon, home):
    daemon.stop()
    shutil.rmtree(home / "bin", ignore_errors=True)
    return daemon.directory


@pytest.mark.parametrize("flags", [(), NO_BUILD_ID, ("-no-pie",)], ids=["pie", "inode", "fixed"])
def test_a_short_process_and_its_libraries(kernel, home, flags):
    binary = install(home / "bin/short", "own_work", flags)
    first = install(home / "bin/first.so", "first_work", LIBRARY)
    second = install(home / "bin/second.so", "other_work", LIBRARY)
    data, done = record_command(home, recorder("command", ",time=1"), binary, "touch",
                                f"load={first}", f"load={second}")
    addresses = [line.split()[1] for line in done.stdout.splitlines()]
    assert addresses[1] == addresses[2], "the second library should take the first one's place"
    shutil.rmtree(home / "bin")
    assert places(data) == {(str(binary), "own_work"): FAULTS, (str(first), "first_work"): FAULTS,
                            (str(second), "other_work"): FAULTS}


def test_only_the_functions_that_were_hit_are_stored(kernel, home):
    binary = install(home / "bin/short", "own_work")
    data, _ = record_command(home, recorder("command"), binary, "touch")
    named, _ = record_command(home / "off", recorder("command", keys="symbols = off"), binary,
                              "touch")
    assert places(named) == {(str(binary), None): FAULTS}
    # libc's names alone would take twenty times as much.
    assert sum(path.stat().st_size for path in data.rglob("*.ptape")) < 12000


def test_the_kernel(kernel, home):
    config = "[recorder r]\nreference = cpu-clock\nscope = command\n" \
             "event = sched:sched_process_exit/call-graph=fp/\n"
    data, _ = record_command(home, config, "true")
    [sample] = dump(data, "--event", "sched:sched_process_exit")
    symbols = sorted((int(line.split()[0], 16), line.split()[2]) for line in open("/proc/kallsyms"))
    frames = [frame for frame in sample["stack"] if frame.get("dso") == "[kernel.kallsyms]"]
    assert "do_exit" in [frame["symbol"] for frame in frames]
    for frame in frames:
        start = max(address for address, _ in symbols if address < int(frame["ip"], 16))
        assert (start, frame["symbol"]) in symbols


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="only its vDSO has time()")
def test_the_vdso(kernel, home):
    binary = install(home / "bin/clocks", "mark")
    data, _ = record_command(home, recorder("command"), binary, "time", "clock")
    assert places(data) == {("[vdso]", "time"): FAULTS, ("[vdso]", "clock_gettime"): FAULTS}


@by_identity
@pytest.mark.parametrize("change", ["replaced", "deleted"])
@pytest.mark.parametrize("started", ["before", "after"])
def test_a_file_that_changes_while_it_runs(stage, start_daemon, home, flags, change, started):
    binary = install(home / "bin/server", "old_work", flags)
    library = install(home / "bin/plugin.so", "old_plugin", (*LIBRARY, *flags))
    if started == "after":
        daemon = start_daemon(recorder(stage.scope, keys=SLOW_FLUSH))
    pid = stage.start(f"LD_PRELOAD={library} {binary}")
    if change == "replaced":
        install(binary, "new_work", flags)
        install(library, "new_plugin", (*LIBRARY, *flags))
    else:
        shutil.rmtree(home / "bin")
    if started == "before":
        daemon = start_daemon(recorder(f"pid:{pid}", keys=SLOW_FLUSH))
    stage.say("touch")
    stage.say(f"load={library}")
    assert places(finish(daemon, home)) == {(str(binary), "old_work"): FAULTS,
                                            (str(library), "old_plugin"): FAULTS}


@by_identity
@pytest.mark.parametrize("how", ["new file", "in place"])
def test_no_name_is_better_than_a_wrong_one(stage, start_daemon, home, flags, how):
    binary = install(home / "bin/tool", "old_work", flags)
    successor = install(home / "bin/successor", "new_work", flags)
    daemon = start_daemon(recorder(stage.scope, keys=SLOW_FLUSH))
    daemon.process.send_signal(signal.SIGSTOP)
    stage.run(f"{binary} touch; sleep 0.03")
    stage.run(f"cp {'--remove-destination' if how == 'new file' else ''} {successor} {binary}")
    stage.run(f"{binary} touch")
    daemon.process.send_signal(signal.SIGCONT)
    daemon.client("rotate")
    stage.run(f"{binary} touch")
    names = [sample.get("symbol") for sample in faults(finish(daemon, home))]
    # On a busy host the daemon can still reach the old file, and its name is no wrong one.
    assert set(names[:FAULTS]) <= {None, "old_work"} and names[FAULTS:] == ["new_work"] * 2 * FAULTS


@by_identity
def test_a_library_that_is_overwritten_after_it_was_read(stage, start_daemon, home, flags):
    binary = install(home / "bin/server", "own_work")
    library = install(home / "bin/plugin.so", "old_work", (*LIBRARY, *flags))
    successor = install(home / "bin/successor.so", "new_work", (*LIBRARY, *flags))
    daemon = start_daemon(recorder(stage.scope, keys=SLOW_FLUSH))
    stage.run(f"sleep 0.03; {binary} load={library}")
    daemon.client("rotate")
    stage.run(f"cp {successor} {library}; sleep 0.03; {binary} load={library}")
    names = [sample.get("symbol") for sample in faults(finish(daemon, home))]
    assert names == ["old_work"] * FAULTS + ["new_work"] * FAULTS


def test_the_last_samples_of_a_deleted_program(stage, start_daemon, home):
    binary = install(home / "bin/server", "last_work")
    daemon = start_daemon(recorder(stage.scope, keys=SLOW_FLUSH))
    stage.start(binary)
    daemon.client("rotate")
    binary.unlink()
    stage.say("touch")
    stage.finish()
    assert places(finish(daemon, home)) == {(str(binary), "last_work"): FAULTS}


@by_identity
def test_other_mount_and_pid_namespaces(stage, start_daemon, home, flags):
    decoy = install(home / "bin/root/server", "host_work", flags)
    inner = install(home / "bin/inner", "inner_work", flags)
    daemon = start_daemon(recorder(stage.scope, keys=SLOW_FLUSH))
    # The first puppet has ended, and is reached through its parent.
    assert stage.start(f"unshare -mpf sh -c 'cd {inner.parent}; mount -t tmpfs none /tmp;"
                       f" mkdir -p {decoy.parent}; mount -t tmpfs none {decoy.parent};"
                       f" cp inner {decoy}; cp inner {decoy}2; sleep 0.03;"
                       f" {decoy}2 touch >/dev/null; exec {decoy}'") == 1
    for command in ("touch", "map=inner_jit", "jit"):
        stage.say(command)
    data = finish(daemon, home)
    assert places(data) == {(str(decoy), "inner_work"): FAULTS, (f"{decoy}2", "inner_work"): FAULTS,
                            (f"/tmp/perf-{faults(data)[-1]['pid']}.map", "inner_jit"): FAULTS}


def test_a_chroot_and_a_program_without_a_path(stage, start_daemon, home):
    jailed = install(home / "bin/jail/server", "jailed_work", ("-static", "-w"))
    binary = install(home / "bin/server", "memory_work", NO_BUILD_ID)
    loader = f"import os; f = os.memfd_create(\"job\"); os.write(f, open(\"{binary}\", \"rb\")" \
             ".read()); os.execve(f, [\"job\"], {})"
    daemon = start_daemon(recorder(stage.scope, keys=SLOW_FLUSH))
    for command in (f"chroot {jailed.parent} /server", f"/usr/bin/python3 -c '{loader}'"):
        stage.start(command)
        stage.say("touch")
        daemon.client("rotate")
        stage.finish()
    assert places(finish(daemon, home)) == {("/server", "jailed_work"): FAULTS,
                                            ("/memfd:job", "memory_work"): FAULTS}


def test_a_debug_file_is_found_by_build_id(stage, start_daemon, home):
    binaries = [install(home / "bin" / name, f"{name}_work") for name in ("right", "wrong")]
    for binary in binaries:
        name = build_id(binary)
        debug = home / "bin/debug/.build-id" / name[:2] / f"{name[2:]}.debug"
        debug.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["objcopy", "--only-keep-debug", binaries[0], debug], check=True)
    subprocess.run(["strip", *binaries], check=True)
    if not Path("/usr/lib/debug").is_dir():
        pytest.skip("there is no /usr/lib/debug to mount on")
    daemon = start_daemon(recorder(stage.scope, keys=SLOW_FLUSH))
    stage.start(f"unshare -m sh -c 'mount --bind {home}/bin/debug /usr/lib/debug;"
                f" {binaries[1]} touch >/dev/null; exec {binaries[0]}'")
    stage.say("touch")
    assert places(finish(daemon, home)) == {(str(binaries[0]), "right_work"): FAULTS,
                                            (str(binaries[1]), None): FAULTS}


def test_a_stripped_program_is_named_later(kernel, home):
    full = install(home / "symbols/server", "hidden_work")
    binary = install(home / "bin/server", "hidden_work")
    subprocess.run(["strip", binary], check=True)
    data, _ = record_command(home, recorder("command"), binary, "touch")
    binary.unlink()
    assert places(data) == {(str(binary), None): FAULTS}
    assert places(data, "--symbols", full.parent) == {(str(binary), "hidden_work"): FAULTS}


@pytest.mark.parametrize("mangled, plain", [
    ("_ZN4shop4Cart3addEi", "shop::Cart::add"),
    ("_ZN4shop4cart3add17h0123456789abcdefE", "shop::cart::add"),
    ("_ZN4shop25_$LT$T$u20$as$u20$Add$GT$8caf$ue9$17h0000000000001111E", "shop::<T as Add>::café"),
    ("_RNvNtCs1234_4shop4cart3add", "shop::cart::add")], ids=["c++", "rust", "escapes", "rust-v0"])
def test_names_are_demangled(kernel, home, mangled, plain):
    data, _ = record_command(home, recorder("command"), install(home / "p", mangled), "touch")
    [(_, symbol)] = places(data)
    assert symbol.split("(")[0] == plain


def test_the_cgroup_and_build_id_of_a_process(stage, start_daemon, home):
    mounts = [line.split() for line in open("/proc/mounts")]
    root = next((Path(mount[1]) for mount in mounts if mount[2] == "cgroup2"), None)
    if not root:
        pytest.skip("cgroup v2 is not mounted")
    binary = install(home / "bin/server", "mark")
    wanted = {"unit": f"{home.name}.service", "build-id": build_id(binary)}
    cgroup = root / wanted["unit"]
    daemon = start_daemon(recorder(stage.scope, keys=SLOW_FLUSH))
    cgroup.mkdir()
    try:
        stage.start(f"sh -c 'echo $$ > {cgroup}/cgroup.procs; {binary} touch >/dev/null;"
                    f" exec {binary}'")
        stage.say("touch")
        data = finish(daemon, home)
    finally:
        stage.finish()
        cgroup.rmdir()
    for key, value in wanted.items():
        assert len(faults(data, "--where", f"{key}={value}")) == 2 * FAULTS, key


def test_jit_code_that_is_replaced(stage, start_daemon, home, jit_maps):
    daemon = start_daemon(recorder(stage.scope, ",time=1", "flush-every = 50ms"))
    path = jit_maps(stage.start(install(home / "bin/runtime", "mark")))
    stage.say("user=65534")
    stage.say("map=JS:*first /app/a.js:1")
    stage.say("jit")
    wait_for(lambda: "JS:*first" in perftape("dump", daemon.directory, status=None).stdout,
             "the first name")
    stage.say("map=JS:*second /app/a.js:9")
    stage.say("jit")
    data = finish(daemon, home)
    path.unlink()
    assert [(sample["dso"], sample["symbol"]) for sample in faults(data)] == \
        [(str(path), "JS:*first /app/a.js:1")] * FAULTS + \
        [(str(path), "JS:*second /app/a.js:9")] * FAULTS


def test_the_jit_map_of_a_process_that_has_ended(kernel, home, jit_maps):
    data, done = record_command(home, recorder("command"), install(home / "p", "mark"),
                                "map=compiled", "jit")
    assert places(data) == {(str(jit_maps(done.stdout.split()[0])), "compiled"): FAULTS}


@pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")
def test_the_jit_map_of_node(kernel, home, jit_maps):
    script = "function hot(n) { let x = 0; while (n--) x = x * 3 + n | 0; return x }" \
             "for (let i = 0; i < 1000; i++) hot(1e5); console.log(process.pid)"
    data, done = record_command(home, "[recorder r]\nreference = cpu-clock\nscope = command\n",
                                "node", "--perf-basic-prof", "-e", script, cwd=home)
    path = jit_maps(done.stdout.strip())
    path.unlink()
    names = Counter(sample.get("symbol") for sample in dump(data) if sample.get("dso") == str(path))
    assert "hot" in names.most_common(1)[0][0]


@pytest.mark.parametrize("kind", ["fifo", "symlink", "foreign", "stale"])
def test_a_jit_map_that_is_not_the_process_s_own(stage, start_daemon, home, jit_maps, kind):
    binary = install(home / "bin/runtime", "own_work")
    daemon = start_daemon(recorder(stage.scope, keys=SLOW_FLUSH))
    path = jit_maps(stage.start(binary))
    planted = f"{stage.say('jit')[1]} 10 planted\n"
    if kind == "fifo":
        os.mkfifo(path)
    elif kind == "symlink":
        (home / "elsewhere").write_text(planted)
        path.symlink_to(home / "elsewhere")
    else:
        path.write_text(planted)
        os.chown(path, 65534, 65534) if kind == "foreign" else os.utime(path, (1e9, 1e9))
    daemon.client("rotate")
    stage.say("touch")
    assert places(finish(daemon, home)) == {("//anon", None): FAULTS,
                                            (str(binary), "own_work"): FAULTS}


def test_malformed_files_neither_stall_nor_end_the_daemon(stage, start_daemon, home):
    sound = install(home / "bin/sound", "sound_work")
    image = sound.read_bytes()
    sections = int.from_bytes(image[0x28:0x30], "little")
    generator = random.Random(5)
    daemon = start_daemon(recorder(stage.scope, ",call-graph=dwarf,stack-size=512", SLOW_FLUSH))
    for i in range(30):
        # The loader reads neither the sections nor the symbols, so each still runs.
        size = generator.randrange(0x4000, len(image)) if i % 3 == 0 else len(image)
        damaged = bytearray(image[:size])
        for _ in range(i % 3 * 60):
            damaged[generator.randrange(sections - 3000, len(image))] = generator.randrange(256)
        path = home / "bin" / f"damaged{i}"
        path.write_bytes(damaged)
        path.chmod(0o755)
        stage.run(f"{path} touch")
    stage.run(f"{sound} touch")
    found = places(finish(daemon, home))
    assert sum(found.values()) == 31 * FAULTS
    assert found[str(sound), "sound_work"] == FAULTS


@pytest.mark.threads
def test_the_sandbox_has_no_privilege_and_is_replaced(stage, start_daemon, home):
    binary = install(home / "bin/server", "later_work")
    daemon = start_daemon(recorder(stage.scope))
    stage.run("/bin/true")
    daemon.client("rotate")
    child = sandbox_of(daemon)
    status = dict(line.split(":", 1) for line in open(f"/proc/{child}/status"))
    wanted = {"CapEff": 0, "CapPrm": 0, "CapAmb": 0, "NoNewPrivs": 1, "Seccomp": 2}
    assert {key: int(status[key], 16) for key in wanted} == wanted
    held = [str(path.readlink()) for path in Path(f"/proc/{child}/fd").iterdir()
            if int(path.name) > 2]
    assert not [name for name in held if name.startswith(("socket:", "anon_inode:", str(home)))]
    os.kill(child, signal.SIGKILL)
    wait_for(lambda: "zombie" in Path(f"/proc/{child}/status").read_text(), "the sandbox to end")
    stage.run(f"{binary} touch")
    assert places(finish(daemon, home)) == {(str(binary), "later_work"): FAULTS}


@pytest.mark.long
def test_a_sandbox_that_hangs_is_replaced(stage, start_daemon, home):
    binary = install(home / "bin/server", "later_work")
    daemon = start_daemon(recorder(stage.scope))
    stage.run("/bin/true")
    daemon.client("rotate")
    child = sandbox_of(daemon)
    os.kill(child, signal.SIGSTOP)
    stage.run(f"{binary} touch")
    wait_for(lambda: not Path(f"/proc/{child}").exists(), "the sandbox to be ended")
    assert places(finish(daemon, home)) == {(str(binary), "later_work"): FAULTS}
