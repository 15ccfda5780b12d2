"""Cgroups with a CPU quota, in whichever hierarchy has the controller."""
import os
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.daemon import wait_for

PERIOD_US = 100_000


def cpu_hierarchy():
    """Where the cpu controller is mounted, and whether that is cgroup v2."""
    for line in Path("/proc/mounts").read_text().splitlines():
        _, place, kind, options, *_ = line.split()
        root, options = Path(place), options.split(",")
        if kind == "cgroup2":
            options += (root / "cgroup.subtree_control").read_text().split()
        if kind.startswith("cgroup") and {"rw", "cpu"} <= set(options):
            return root, kind == "cgroup2"
    pytest.skip("no cgroup hierarchy with the cpu controller can be written")


class Quota:
    def __init__(self, directory, is_v2, subject):
        self.directory, self.is_v2, self.subject = directory, is_v2, subject
        self.prefix = ("sh", "-c", f'echo $$ >{directory}/cgroup.procs && exec "$@"', "sh")

    def limit(self, percent):
        name = "cpu.max" if self.is_v2 else "cpu.cfs_quota_us"
        (self.directory / name).write_text(str(PERIOD_US * percent // 100))

    def truth(self):
        """The kernel's own counts, under perftape's names."""
        stat = {key: int(value) for key, value in
                map(str.split, (self.directory / "cpu.stat").read_text().splitlines())}
        throttled = stat["throttled_usec"] * 1000 if self.is_v2 else stat["throttled_time"]
        return {"cpu.throttled": throttled, "cpu.throttled-periods": stat["nr_throttled"]}

    def final_truth(self):
        """Periods are counted as they end, and go on a little after the last process."""
        def is_still():
            before = (self.directory / "cpu.stat").read_text()
            time.sleep(1.5 * PERIOD_US / 1e6)
            return before == (self.directory / "cpu.stat").read_text()

        wait_for(is_still, "the last period to end")
        return self.truth()

    def is_empty(self):
        return not (self.directory / "cgroup.procs").read_text()


@contextmanager
def cpu_cgroup(name):
    """A new cgroup, without a quota yet."""
    root, is_v2 = cpu_hierarchy()
    subject = f"/perftape-{os.getpid()}-{name}"
    made = Quota(root / subject[1:], is_v2, subject)
    made.directory.mkdir()
    try:
        yield made
    finally:
        wait_for(made.is_empty, "the cgroup to empty")
        made.directory.rmdir()
