"""Drives tests/programs/puppet.c, whose page faults are in code that a test knows."""
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

from support.client import dump
from support.programs import FRAME_POINTERS, program

FAULTS = 20
NO_BUILD_ID = ("-Wl,--build-id=none",)
LIBRARY = ("-shared", "-fPIC")


def recorder(scope, terms="", keys=""):
    return f"""
[recorder faults]
reference = cpu-clock/freq=99/
event = page-faults/period=1,addr=1{terms}/
scope = {scope}
{keys}
"""


def install(path, mark, flags=()):
    """Puts a puppet whose function has that name at the path, as a new file."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    shutil.copy(program("puppet", (*FRAME_POINTERS, f"-DMARK={mark}", *flags)), path)
    return path


def build_id(path):
    notes = subprocess.run(["readelf", "-n", path], capture_output=True, text=True, check=True)
    return re.search(r"Build ID: (\w+)", notes.stdout)[1]


def faults(*arguments):
    """The samples of the puppets' own faults."""
    return [sample for sample in dump(*arguments, "--event", "page-faults")
            if 0x50000000 <= int(sample["addr"], 16) < 0x51000000]


def places(*arguments):
    return Counter((sample.get("dso"), sample.get("symbol")) for sample in faults(*arguments))


def sandbox_of(daemon):
    children = [int(pid) for task in Path(f"/proc/{daemon.process.pid}/task").iterdir()
                for pid in (task / "children").read_text().split()]
    assert len(children) == 1
    return children[0]


class Stage:
    """A shell to record by its pid. A puppet that it starts takes over its input until "exit"."""

    def __init__(self):
        self.shell = subprocess.Popen(["sh"], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                      text=True, bufsize=1)
        self.scope = f"pid:{self.shell.pid}"
        self.run("true")

    def say(self, line):
        print(line, file=self.shell.stdin)
        return self.shell.stdout.readline().split()

    def run(self, command):
        assert self.say(f"({command}) >/dev/null; echo $?") == ["0"]

    def start(self, command):
        """Starts a puppet, and returns the pid that it sees."""
        assert self.say(f"echo started; {command}; echo ended") == ["started"]
        return int(self.say("nothing")[0])

    def finish(self):
        assert self.say("exit") == ["ended"]

    def close(self):
        self.shell.stdin.close()
        self.shell.wait(60)
        self.shell.stdout.close()
