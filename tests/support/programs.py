"""Builds the workloads in tests/programs, which give the tests their ground truth."""
import hashlib
import subprocess
from contextlib import contextmanager

import pytest

from support.locks import locked
from support.paths import SOURCE

PROGRAMS = SOURCE / "build-programs"
GO_CACHE = f"GOCACHE={PROGRAMS}/go-cache"
FRAME_POINTERS = ("-O1", "-g", "-fno-omit-frame-pointer", "-fno-optimize-sibling-calls")


def build(file, command):
    """Runs `command(output, source)`, unless it has been run before."""
    source = SOURCE / "tests/programs" / file
    recipe = repr(command("OUTPUT", "SOURCE")).encode() + source.read_bytes()
    built = PROGRAMS / hashlib.sha256(recipe).hexdigest()[:12] / source.stem
    with locked(built.parent):
        if not built.exists():
            built.parent.mkdir(exist_ok=True)
            partial = built.with_suffix(".partial")
            subprocess.run(command(partial, source), check=True)
            partial.rename(built)
    return built


def program(name, flags=FRAME_POINTERS, compiler="gcc"):
    """The path of tests/programs/NAME.c (or NAME, given a suffix), built with these flags.

    It is shared between tests: copy it before changing or deleting it.
    """
    return build(name if "." in name else name + ".c", lambda output, source: [
        compiler, "-D_GNU_SOURCE", "-pthread", source, *flags, "-o", output])


def go_program(name, stripped=True, architecture=""):
    return build(name + ".go", lambda output, source: [
        "env", GO_CACHE, f"GOARCH={architecture}", "go", "build",
        *["-ldflags=-s -w"] * stripped, "-o", output, source])


def rust_program(name):
    return build(name + ".rs", lambda output, source: ["rustc", "-O", source, "-o", output])


@contextmanager
def bpf_program(name):
    """Gives a process that has loaded one, and runs it when it is sent a line."""
    with subprocess.Popen([program("bpf_spin"), name], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, text=True, bufsize=1) as process:
        if process.stdout.readline() != "loaded\n":
            pytest.skip("this kernel does not load BPF programs")
        try:
            yield process
        finally:
            process.kill()
