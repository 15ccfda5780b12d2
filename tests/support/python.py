"""Runs tests/programs/scripted.py, and judges its stacks by its source."""
import os
import re
import subprocess
from collections import Counter
from pathlib import Path

from support.client import dump
from support.guest_debian import ARCHITECTURES, tree
from support.paths import SOURCE
from support.programs import program

DEBIANS = "/usr/bin/python3"
SCRIPT = SOURCE / "tests/programs/scripted.py"
LINES = ["", *SCRIPT.read_text().splitlines()]


def environment():
    """With the extension that the script loads."""
    headers = subprocess.check_output(
        [DEBIANS, "-c", "import sysconfig; print(sysconfig.get_path('include'))"], text=True)
    flags = ("-O2", "-fno-optimize-sibling-calls", "-shared", "-fPIC", f"-I{headers.strip()}")
    return {**os.environ, "CALLS_BACK": str(program("calls_back", flags))}


def own_frames(sample):
    """Those of the script and of its extension, outermost first."""
    return [frame for frame in reversed(sample.get("stack", []))
            if frame.get("dso", "").endswith("/scripted.py") and frame.get("runtime") == "python"
            or frame.get("symbol", "").startswith("c_")]


def chain(sample):
    return " ".join(frame["symbol"] for frame in own_frames(sample))


def during(samples, function):
    """The samples of a thread from its first in that function to its last, whatever they hold."""
    inside = [i for i, sample in enumerate(samples) if function in chain(sample).split()]
    assert inside, Counter(map(chain, samples))
    return [sample for sample in samples[inside[0]:inside[-1] + 1]
            if sample["tid"] == samples[inside[0]]["tid"]]


def is_right(sample, expected):
    """It has the expected callers, or the first of them, and no evaluator that is not named."""
    found = chain(sample).removesuffix(" rounds")
    unnamed = any(frame.get("symbol") == "_PyEval_EvalFrameDefault" for frame in sample["stack"])
    return found and not unnamed and any(f"{each} ".startswith(f"{found} ") for each in expected)


def require_chains(samples, function, *expected, fewest=100):
    samples = during(samples, function)
    wrong = Counter(chain(sample) for sample in samples if not is_right(sample, expected))
    assert len(samples) >= fewest and wrong.total() <= 0.02 * len(samples), wrong
    assert sum(chain(sample) in expected for sample in samples) >= 0.8 * len(samples)
    return samples


def function_at(line):
    """The name of the function that holds the script's line."""
    start = next(text for text in LINES[line:0:-1] if re.match(r"\w", text))
    found = re.match(r"(?:async )?def (\w+)", start)
    return found[1] if found else "<module>"


def guest_files(arch):
    """Debian's smallest Python, and /python/work, which has it spin while a thread waits."""
    name = Path(DEBIANS).resolve().name
    root = tree(arch, f"{name}-minimal")
    files = {f"/python/lib/{library}": next(root.glob(
        f"**/{ARCHITECTURES[arch].triplet}/{library}")) for library in (
        "libexpat.so.1", "libz.so.1", "libm.so.6")}
    files.update({f"/python/lib/{name}/{path.relative_to(root / 'usr/lib' / name)}": path
                  for path in (root / "usr/lib" / name).rglob("*.py") if path.is_file()})
    return {**files, "/python/bin/python3": root / "usr/bin" / name, "/python/scripted.py": SCRIPT,
            "/python/work": "#!/bin/sh\nPYTHONHOME=/python LD_LIBRARY_PATH=/python/lib exec "
                            "/python/bin/python3 -S /python/scripted.py 2 generators spinning\n"}


def require_guests_work(recording):
    require_chains(dump(recording, "--event", "cpu-clock"), "relay",
                   "<module> generators relay produce burn", fewest=50)
    waits = [wait for wait in dump(recording, "--event", "waits") if chain(wait) == "tick"]
    assert any(wait["fields"]["holder_tid"] == wait["pid"] for wait in waits), waits[:3]
