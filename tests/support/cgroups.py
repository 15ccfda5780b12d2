"""Finds the cgroups that the kernel puts in samples."""
from pathlib import Path


def unified_hierarchy():
    """Where cgroup v2 is mounted; None if it is not, or if perf events follow an older one."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    if "perf_event" in Path("/proc/self/cgroup").read_text():
        return None
    return next((Path(mount[1]) for mount in mounts if mount[2] == "cgroup2"), None)
