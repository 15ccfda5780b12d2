"""Runs stock perf, the judge of what import reads and export writes."""
import re
import shutil
import subprocess
from collections import namedtuple

import pytest

Sample = namedtuple("Sample", "comm pid tid time ip")
SCRIPT_LINE = re.compile(r"\s*(.*?)\s+(-?\d+)/(-?\d+)\s+(\d+)\.(\d{9}):\s+([0-9a-f]+)")


def perf(*arguments, check=True, text=True, **options):
    if not shutil.which("perf"):
        pytest.skip("perf is not installed")
    done = subprocess.run(["perf", *map(str, arguments)], capture_output=True, timeout=120,
                          **({"errors": "backslashreplace"} if text else {}), **options)
    assert not check or done.returncode == 0, done.stderr
    return done


def perf_record(path, *arguments):
    """Records without touching the user's cache of binaries."""
    perf("record", "--no-buildid-cache", "-o", path, *arguments)
    return path


def script(path, fields, *arguments):
    """The lines of `perf script` with these fields, and single spaces between words."""
    lines = perf("script", "-i", path, "--ns", "-F", fields, *arguments).stdout.splitlines()
    return [" ".join(line.split()) for line in lines]


def parse_samples(lines):
    samples = []
    for line in lines:
        comm, pid, tid, seconds, nanoseconds, ip = SCRIPT_LINE.fullmatch(line).groups()
        known = None if comm == f":{tid}" else comm
        samples.append(Sample(known, int(pid), int(tid), int(seconds + nanoseconds), int(ip, 16)))
    return samples


def script_samples(path):
    """Without the samples that perf would decode from a hardware trace."""
    return parse_samples(script(path, "comm,pid,tid,time,ip", "-G", "--no-itrace"))


def as_samples(dumped):
    """Lines of `dump --json`, in the form that `script_samples` gives."""
    return [Sample(line.get("comm"), line.get("pid", -1), line.get("tid", -1), line["time"],
                   int(line.get("ip", "0"), 16)) for line in dumped]


def in_order(samples):
    return sorted(samples, key=lambda sample: (sample.time, sample.tid, sample.ip))
