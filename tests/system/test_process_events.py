"""Signals, execs, scripts and parents under the shipped configuration. Guests have OOM kills."""
import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.blocks import blocks, payload
from support.client import dump, info, perftape_json
from support.daemon import Daemon, record_command, wait_for
from support.quota import cpu_cgroup
from support.shipped import own_cgroup, shipped_config

SECRET = f"secret-{uuid.uuid4()}"
BURN = "i=0; while [ $i -lt 60000 ]; do i=$((i+1)); done"
PYTHON = "/usr/bin/python3"
STORM = 2600  # more than the ceiling lets by at once
SCRIPTS = {
    "old.sh": f'echo ready; read -r _; /bin/true "$1"; {BURN}\n',
    "shebang.sh": f'#!/bin/sh\n/bin/echo "$1" >/dev/null\n(/bin/uname >/dev/null; :)\n{BURN}\n',
    "job.py": "import time\nwhile time.process_time() < 0.1: pass\n",
    "env.py": "#!/usr/bin/env python3\n",
}
# Each prints a line once it is ready, and then waits.
VICTIMS = {
    "plain": "signal.signal(signal.SIGQUIT, signal.SIG_DFL)",  # a background job ignores it
    "handler": "signal.signal(signal.SIGTERM, lambda *_: os._exit(0))",
    "sigwait": "signal.pthread_sigmask(signal.SIG_BLOCK, [15]); print(flush=True); "
               "signal.sigwait([15]); os._exit(0)",
    "threads": "threading.Thread(target=time.sleep, args=(99,), daemon=True).start()",
}


def skip_without_bpf(log):
    if "leaves out OOM kills" in log and "refuses" not in log:
        pytest.skip("this host or build has no BPF")


def state_of(process):
    return Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[0]


def stage_signals(own):
    """Returns each victim's pid, with the signals that must be recorded of it."""
    def start(kind):
        code = f"import os, resource, signal, threading, time\n{VICTIMS[kind]}\n" \
               "resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); print(flush=True); input()"
        victim = subprocess.Popen([*own.prefix, PYTHON, "-c", code, SECRET], stdin=subprocess.PIPE,
                                  stdout=subprocess.PIPE)
        victim.stdout.readline()
        return victim

    expected = {}
    for kind, number, kills in (
            ("plain", signal.SIGUSR1, True), ("plain", signal.SIGQUIT, True),
            ("threads", signal.SIGKILL, True), ("handler", signal.SIGTERM, False),
            ("sigwait", signal.SIGTERM, False), ("threads", signal.SIGCONT, False)):
        with start(kind) as victim:
            victim.send_signal(number)
            if number == signal.SIGCONT:
                victim.communicate(b"\n")
            assert victim.wait() == (-number if kills else 0)
        expected[victim.pid] = [(number, "kill")] * kills
    with start("plain") as victim:
        victim.send_signal(signal.SIGSTOP)
        wait_for(lambda: state_of(victim) == "T", "the stop")
        victim.send_signal(signal.SIGCONT)
        victim.communicate(b"\n")
    expected[victim.pid] = [(signal.SIGSTOP, "stop"), (signal.SIGCONT, "continue")]
    return expected


@pytest.fixture(scope="module")
def scene(kernel, module_home):
    home = module_home
    for name, text in SCRIPTS.items():
        (home / name).write_text(text)
        (home / name).chmod(0o755)
    with own_cgroup() as own:
        old = subprocess.Popen([*own.prefix, "bash", "-eu", home / "old.sh", SECRET],
                               stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        old.stdout.readline()
        daemon = Daemon(home / "daemon", shipped_config(own.scope)).start()
        try:
            skip_without_bpf(daemon.log())
            daemon.client("info")  # by its end, /proc has been read
            old.communicate(b"\n")
            for command in ([home / "shebang.sh", SECRET], [home / "env.py", SECRET],
                            [PYTHON, "-u", "-W", "ignore", home / "job.py", SECRET],
                            ["sh", "-c", ":", SECRET], ["bash", "-s", SECRET],
                            ["perl", "-e", "1", SECRET]):
                subprocess.run([*own.prefix, *command], check=True, stdin=subprocess.DEVNULL,
                               env={"PATH": "/usr/bin:/bin"})
            signals = stage_signals(own)
            with subprocess.Popen([*own.prefix, "sh", "-c", 'ulimit -c 0; exec "$@"', "sh", PYTHON,
                                   "-c", "import ctypes; ctypes.string_at(0)"]) as crash:
                assert crash.wait() == -signal.SIGSEGV
            outsider = subprocess.Popen(["/bin/sleep", "99"])
            outsider.kill()
            outsider.wait()
            daemon.stop()
        finally:
            daemon.kill()
    data = daemon.directory
    return SimpleNamespace(home=home, data=data, signals=signals, crash=crash.pid, old=old.pid,
                           outsider=outsider.pid, execs=dump(data, "--event", "exec"),
                           sent=dump(data, "--event", "signal"))


def test_only_signals_that_kill_stop_or_continue_are_recorded(scene):
    found = {pid: [] for pid in scene.signals}
    for sample in scene.sent:
        fields = sample["fields"]
        if fields["victim_pid"] != scene.crash:
            found[fields["victim_pid"]].append((fields["signal"], fields["effect"]))
            assert (sample["pid"], fields["sent_by"]) == (os.getpid(), "process")
            assert fields["victim_comm"] == "python3" and sample["comm"]
    assert found == scene.signals


def test_a_crash_is_the_kernel_s_signal(scene):
    fields, = [sample["fields"] for sample in scene.sent
               if sample["fields"]["victim_pid"] == scene.crash]
    assert (fields["signal"], fields["effect"], fields["sent_by"]) == (11, "kill", "kernel")


def test_execs_have_their_script_and_keep_to_the_scope(scene):
    scripts = {(Path(sample["fields"]["filename"]).name, Path(sample["script"]).name)
               for sample in scene.execs if "script" in sample}
    assert scripts == {("shebang.sh", "shebang.sh"), ("env.py", "env.py"), ("python3", "env.py"),
                       ("python3", "job.py")}
    assert scene.outsider not in {sample["pid"] for sample in scene.execs}


def rows(data, event, keys, *options):
    found, = perftape_json("report", data, "--event", event, "--sort", keys, *options)["events"]
    return {tuple(row.get(key) for key in keys.split(",")) for row in found["rows"]}


def test_a_script_is_known_by_its_path(scene):
    paths = {(str(scene.home / name),) for name in ("old.sh", "shebang.sh", "job.py")}
    assert paths <= rows(scene.data, "cpu-clock", "exe")
    assert paths <= rows(scene.data, "cpu-clock", "script")
    assert rows(scene.data, "cpu-clock", "pid", "--where", "exe=old.sh") == {(scene.old,)}
    assert (scene.old,) in rows(scene.data, "cpu-clock", "pid", "--where", "exe=bash")


def test_parent_is_a_key(scene):
    shebang, old = str(scene.home / "shebang.sh"), str(scene.home / "old.sh")
    me = Path("/proc/self/comm").read_text().strip()
    assert {("echo", shebang), ("uname", shebang), ("true", old), ("perl", me)} <= \
        rows(scene.data, "exec", "comm,parent")
    assert rows(scene.data, "exec", "comm,ppid", "--where", "parent=old.sh") == \
        {("true", scene.old)}


def stored_bytes(data):
    """The files, and all their blocks decompressed."""
    files = [file.read_bytes() for file in data.glob("*/*.ptape")]
    return b"".join(files + [payload(file, block) for file in files for block in blocks(file)])


def test_no_byte_of_a_default_recording_holds_an_argument(scene):
    stored = stored_bytes(scene.data)
    assert b"shebang.sh" in stored and SECRET[7:20].encode() not in stored


def test_command_lines_are_stored_when_asked_for(kernel, home):
    data, done = record_command(
        home, "[recorder r]\nprocess-events = yes\ncommand-lines = yes\nscope = command\n",
        "sh", "-c", f"/bin/echo {SECRET} 'two words'; /bin/true {'x' * 5000}")
    skip_without_bpf(done.stderr)
    _, echo, long = [sample["fields"]["arguments"] for sample in dump(data, "--event", "exec")]
    assert echo == f"/bin/echo {SECRET} two words" and long == f"/bin/true {'x' * 690}"
    assert rows(data, "exec", "comm", "--where", "command-line=*/echo sec*") == {("sh",), ("echo",)}
    assert SECRET.encode() in stored_bytes(data)


def test_a_storm_is_counted_and_hides_nothing_else(kernel, home):
    (home / "last.sh").write_text("#!/bin/sh\nkill -TERM $$\n")
    (home / "last.sh").chmod(0o755)
    storm = f"import os\nfor _ in range({STORM}):\n" \
            "    os.waitpid(os.posix_spawn('/bin/true', ['t'], {}), 0)\n" \
            f"os.spawnl(os.P_WAIT, '{home}/last.sh', 'last.sh')"
    data, done = record_command(home, "[recorder r]\nprocess-events = yes\nscope = command\n",
                                sys.executable, "-S", "-c", storm)
    skip_without_bpf(done.stderr)
    execs, gaps = dump(data, "--event", "exec"), info(data)["gaps"]
    assert {(gap["cause"], gap["event"]) for gap in gaps} <= {("shed", "exec"), ("missed", "exec")}
    assert len(execs) + sum(gap["lost"] for gap in gaps if gap["cause"] == "shed") == STORM + 2
    assert len(execs) <= 2001 + 100 * (execs[-1]["time"] - execs[0]["time"]) / 1e9 + 10
    killed, = dump(data, "--event", "signal")
    assert killed["script"] == f"{home}/last.sh"


def test_a_process_has_the_cgroup_of_its_quota_on_v1(kernel, home):
    with cpu_cgroup("moved") as cgroup:
        if cgroup.is_v2:
            pytest.skip("the cpu controller is not on cgroup v1")
        data, done = record_command(
            home, "[recorder r]\nreference = cpu-clock/freq=999/\nprocess-events = yes\n"
                  "scope = command\nflush-every = 1min\n",
            "sh", "-c", f"{BURN}; echo $$ >{cgroup.directory}/cgroup.procs; /bin/true; {BURN}")
    skip_without_bpf(done.stderr)
    moved_by = dump(data, "--event", "exec", "--comm", "true")[0]
    assert moved_by["cpu_cgroup"] == cgroup.subject
    samples = dump(data, "--event", "cpu-clock", "--comm", "sh")
    assert samples[len(samples) // 8].get("cpu_cgroup") != cgroup.subject
    assert {sample["cpu_cgroup"] for sample in samples if sample["time"] > moved_by["time"]} == \
        {cgroup.subject}


def test_the_daemon_runs_without_bpf(start_daemon):
    daemon = start_daemon("[recorder r]\nevent = cpu-clock\nprocess-events = yes\ncontext = yes\n",
                          prefix=("setpriv", "--bounding-set", "-bpf,-sys_admin"))
    assert "leaves out OOM kills, signals and execs, because" in daemon.log()
    names = {event["name"] for event in daemon.json("info")["events"]}
    assert "cpu.used" in names and "exec" not in names
