"""Builds the workloads in tests/programs, which give the tests their ground truth."""
import hashlib
import os
import subprocess

from support.paths import BUILD, SOURCE

FRAME_POINTERS = ("-O1", "-g", "-fno-omit-frame-pointer", "-fno-optimize-sibling-calls")


def program(name, flags=FRAME_POINTERS, compiler="gcc"):
    """The path of tests/programs/NAME.c (or NAME, given a suffix), built with these flags.

    It is shared between tests: copy it before changing or deleting it.
    """
    source = SOURCE / "tests/programs" / (name if "." in name else name + ".c")
    recipe = repr((compiler, flags)).encode() + source.read_bytes()
    built = BUILD / "programs" / hashlib.sha256(recipe).hexdigest()[:12] / source.stem
    if not built.exists():
        built.parent.mkdir(parents=True, exist_ok=True)
        partial = built.with_suffix(f".{os.getpid()}")
        subprocess.run([compiler, "-D_GNU_SOURCE", "-pthread", source, *flags, "-o", partial],
                       check=True)
        partial.rename(built)
    return built
