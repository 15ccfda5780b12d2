"""A build directory that is used again follows what has changed since it was configured."""
import os

import pytest

from support.commands import run
from support.paths import SOURCE

pytestmark = pytest.mark.unsanitized

FAST = "CFLAGS=-O0"


def test_new_packages_and_new_arguments_take_effect(tmp_path):
    build, script = tmp_path / "build", SOURCE / "build-aux/build.sh"
    without_check = tmp_path / "pkg-config"
    without_check.write_text('#!/bin/sh\ncase "$*" in *check*) exit 1 ;; esac\n'
                             'PATH=${PATH#*:} exec pkg-config "$@"\n')
    without_check.chmod(0o755)

    def plan():
        return run("make", "-n", "-C", build, "unit-tests")

    run(script, build, FAST, env={**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert "-lcheck" not in plan()
    built = (build / "perftaped").stat().st_mtime_ns

    run(script, build)
    assert "-lcheck" in plan() and "-O0" in plan()
    assert (build / "perftaped").stat().st_mtime_ns == built

    run(script, build, FAST + " -g1", "--disable-daemon")
    assert ".debug_info" in run("readelf", "-S", "-W", build / "perftape")
