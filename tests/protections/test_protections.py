"""Takes each protection out of a copy of the sources, and requires that its test then fails."""
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from protections.table import PROTECTIONS
from support.commands import run
from support.paths import SOURCE

EACH = pytest.mark.parametrize("protection", PROTECTIONS, ids=lambda each: each.name)


def attempt(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
                          errors="replace", **options)


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    def builds(folder, names):
        return [name for name in names if name == ".git" or (SOURCE / name / "config.log").exists()]

    path = shutil.copytree(SOURCE, tmp_path_factory.mktemp("protections") / "source", ignore=builds)
    run(path / "build-aux/build.sh", path / "build", "CFLAGS=-O1 -g -w")
    yield path
    shutil.rmtree(path)


@contextmanager
def taken_out(protection, copy):
    file = copy / protection.file
    whole = file.read_text()
    file.write_text(whole.replace(protection.code, protection.without))
    try:
        for target in ("all", "unit-tests"):  # together, two makes would write the same objects
            run("make", "-s", f"-j{os.cpu_count()}", target, cwd=copy / "build")
        yield
    finally:
        file.write_text(whole)


def failure_of(test, copy):
    """What the test printed as it failed; nothing if it passed."""
    file, name = test.split("::")
    if file.startswith("unit/"):
        suite = file.removeprefix("unit/test_").removesuffix(".c")
        done = attempt("./unit-tests", cwd=copy / "build",
                       env={**os.environ, "CK_RUN_SUITE": suite})
        return "".join(line for line in done.stdout.splitlines() if f":{name}:" in line)
    done = attempt(sys.executable, "-B", "-m", "pytest", "-q", f"tests/{test}", cwd=copy,
                   env={**os.environ, "PERFTAPE_BUILD": copy / "build"})
    if "SKIPPED" in done.stdout:
        pytest.skip(done.stdout.partition("SKIPPED")[2])
    return done.stdout if done.returncode == pytest.ExitCode.TESTS_FAILED else ""


def test_the_table_keeps_up_with_the_sources():
    for protection in PROTECTIONS:
        file, name = protection.test.partition("[")[0].split("::")
        assert (SOURCE / protection.file).read_text().count(protection.code) == 1, protection.name
        assert name in (SOURCE / "tests" / file).read_text(), protection.name


@pytest.mark.long
@pytest.mark.protection
@EACH
def test_its_test_fails_without(protection, copy):
    with taken_out(protection, copy):
        failure = failure_of(protection.test, copy)
    print(failure)
    assert failure, f"{protection.test} does not miss it"
