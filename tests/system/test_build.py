"""A build directory that is used again follows what has changed since it was configured."""
import os
import shutil

import pytest

from support.commands import run
from support.paths import SOURCE

pytestmark = pytest.mark.unsanitized

OBJECT = "lib/base/array.o"


def wrap(directory, name, first_line):
    """Puts a script before the real program on the PATH that it returns."""
    directory.mkdir()
    (directory / name).write_text(
        f'#!/bin/sh\n{first_line}\nexec {shutil.which(name)} "$@"\n')
    (directory / name).chmod(0o755)
    return f"{directory}:"


def test_new_packages_and_new_arguments_take_effect(tmp_path):
    build, script = tmp_path / "build", SOURCE / "build-aux/build.sh"
    without_check = wrap(tmp_path / "a", "pkg-config", 'case "$*" in *check*) exit 1 ;; esac')
    # One object shows as much as the whole build would.
    one_object = wrap(tmp_path / "b", "make", f'case "$*" in *" -j"*) set -- "$@" {OBJECT} ;; esac')

    def configure(*arguments, path=""):
        run(script, build, *arguments,
            env={**os.environ, "PATH": path + one_object + os.environ["PATH"]})

    def plan():
        return run("make", "-n", "-C", build, "unit-tests")

    configure("CFLAGS=-O0", path=without_check)
    assert "-lcheck" not in plan()
    assert ".debug_info" not in run("readelf", "-S", "-W", build / OBJECT)
    built = (build / OBJECT).stat().st_mtime_ns

    configure()
    assert "-lcheck" in plan() and "-O0" in plan()
    assert (build / OBJECT).stat().st_mtime_ns == built

    configure("CFLAGS=-O0 -g1", "--disable-daemon")
    assert ".debug_info" in run("readelf", "-S", "-W", build / OBJECT)
