"""The shipped configuration, kept from copying the stacks of the machine's other processes."""
import os
import re
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest

from support.daemon import wait_for
from support.paths import SOURCE

serial_numbers = count()


def shipped_config(scope):
    """Its recorders that take stacks get the scope, such as `command` or `cgroup:PATH`.

    The [daemon] section is left out, since it names the installed places.
    """
    sections = re.split(r"^(?=\[)", (SOURCE / "conf/perftape.conf").read_text(), flags=re.MULTILINE)
    takes_stacks = re.compile(r"^[^#\n]*=[^#\n]*(call-graph|waits)", re.MULTILINE)
    return "".join(section + f"\nscope = {scope}\n" * bool(takes_stacks.search(section))
                   for section in sections if section.startswith("[recorder"))


class Cgroup:
    def __init__(self, path):
        self.path, self.scope = path, f"cgroup:{path}"
        # Before a command, it runs that command in the cgroup.
        self.prefix = ("sh", "-c", f'echo $$ >{path}/cgroup.procs && exec "$@"', "sh")

    def is_empty(self):
        return "populated 0" in (self.path / "cgroup.events").read_text()


@contextmanager
def own_cgroup():
    """A new cgroup. Whatever is still in it at the end is killed."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    roots = [Path(mount[1]) for mount in mounts if mount[2] == "cgroup2" and "rw" in mount[3]]
    if not roots:
        pytest.skip("no cgroup v2 hierarchy can be written")
    cgroup = Cgroup(roots[0] / f"perftape-test-{os.getpid()}-{next(serial_numbers)}")
    cgroup.path.mkdir()
    try:
        yield cgroup
    finally:
        if not cgroup.is_empty():
            (cgroup.path / "cgroup.kill").write_text("1")
        wait_for(cgroup.is_empty, "the cgroup to empty")
        cgroup.path.rmdir()
