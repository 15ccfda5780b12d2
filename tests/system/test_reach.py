"""Code is named though its file, its container or its main thread is gone, or it has moved."""
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from support.commands import run
from support.daemon import wait_for
from support.programs import program
from support.puppet import FAULTS, Stage, install, places, recorder

SLOW_FLUSH = "flush-every = 1min"  # so that the daemon looks only when it stops


@pytest.fixture
def stage(kernel):
    with closing(Stage()) as made:
        yield made


def kept_by(daemon):
    return [str(path.resolve()) for path in Path(f"/proc/{daemon.process.pid}/fd").iterdir()]


@pytest.mark.parametrize("end", ["deleted", "replaced"])
@pytest.mark.parametrize("started", ["before", "after"])
def test_a_program_that_has_ended_and_is_gone(stage, start_daemon, home, started, end):
    binary = install(home / "bin/job", "old_work")
    if started == "before":
        scope = f"pid:{stage.start(binary)}"
    daemon = start_daemon(recorder(scope if started == "before" else stage.scope, keys=SLOW_FLUSH))
    if started == "after":
        stage.start(binary)
    daemon.client("rotate")  # by when it has read /proc
    wait_for(lambda: any(str(binary) in name or "memfd:kept" in name for name in kept_by(daemon)),
             "the file to be kept")
    binary.unlink() if end == "deleted" else install(binary, "new_work")
    stage.say("touch")
    stage.finish()
    daemon.stop()
    assert places(daemon.directory) == {(str(binary), "old_work"): FAULTS}


def test_a_short_container_whose_file_system_can_still_be_unmounted(stage, start_daemon, home):
    binary, private = install(home / "built", "brief_work"), home / "private"
    private.mkdir()
    daemon = start_daemon(recorder(stage.scope, keys=SLOW_FLUSH))
    stage.start(f"unshare -m sh -c 'mount -t tmpfs none {private} && cp {binary} {private} && "
                f"{private}/built && umount {private} && touch {home}/unmounted'")
    wait_for(lambda: any("memfd:kept" in name for name in kept_by(daemon)), "the file to be kept")
    stage.say("touch")
    stage.finish()
    daemon.stop()
    assert places(daemon.directory) == {(f"{private}/built", "brief_work"): FAULTS}
    assert (home / "unmounted").exists()


@pytest.mark.parametrize("started", ["before", "after"])
@pytest.mark.parametrize("how, name", [("moved", "alone"), ("orphan", "alone"),
                                       ("forked", "generated"), ("file=code", "generated")])
def test_code_that_is_hard_to_reach(kernel, start_daemon, home, how, name, started):
    binary = program("elusive")
    with subprocess.Popen(["sh", "-c", f"read _; exec {binary} {how}"], cwd=home, text=True,
                          bufsize=1, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        if started == "after":
            daemon = start_daemon(recorder(f"pid:{process.pid}", keys=SLOW_FLUSH))
        print(file=process.stdin)
        pid = int(process.stdout.readline())
        if how == "orphan":
            wait_for(lambda: "zombie" in Path(f"/proc/{pid}/status").read_text(), "its exit")
        if started == "before":
            daemon = start_daemon(recorder(f"pid:{pid}", keys=SLOW_FLUSH))
        print(file=process.stdin)
        assert process.stdout.readline() == "done\n"
        daemon.stop()
    run("rm", "-f", (home / "map").resolve())
    assert [(symbol, count) for (_, symbol), count in places(daemon.directory).items()] == [
        (name, FAULTS)]
