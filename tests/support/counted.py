"""Shared by the tests of counters and of the fleet."""
import os
import platform

from support.client import perftape_json

GETPPID = {"x86_64": 110, "aarch64": 173, "s390x": 64}.get(platform.machine())
PPID_CALLS = f'raw_syscalls:sys_enter/filter="id == {GETPPID}",name=ppid/'
NO_LOCAL_FORMULAS = {**os.environ, "PERFTAPE_SYSTEM_FORMULAS": "/nonexistent",
                     "XDG_CONFIG_HOME": "/nonexistent"}


def stat_rows(*arguments, **options):
    return perftape_json("stat", *arguments, **options)["rows"]


def stat_totals(*arguments, **options):
    row, = stat_rows(*arguments, **options)
    return row
