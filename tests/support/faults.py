"""Runs our programs under tests/programs/faults.c, and looks at what a daemon left on disk."""
import os
import random
import subprocess

from support.client import info, perftape
from support.programs import program

SEED = int(os.environ.get("PERFTAPE_SEED", 1))


def seeded(name):
    print(f"PERFTAPE_SEED={SEED}")
    return random.Random(f"{SEED} {name}")


def fault_library():
    return program("faults", ("-O1", "-shared", "-fPIC", "-U_FORTIFY_SOURCE"))


def fault_variables(**settings):
    return {f"FAULT_{name.upper()}": str(value) for name, value in settings.items() if value}


def with_faults(*more_libraries, **settings):
    """An environment in which each setting is a FAULT_ variable."""
    return {**os.environ, "LD_PRELOAD": " ".join(map(str, (fault_library(), *more_libraries))),
            **fault_variables(**settings)}


def logged(path, word):
    """What follows the word, on each line of a FAULT_LOG that begins with it."""
    lines = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
    return [line[1:] for line in lines if line[:1] == [word]]


def make_quickly(marks, count, *options):
    subprocess.run([program("numbered"), *map(str, (marks.descriptor, marks.count, count)),
                    *options], check=True)
    marks.count += count


def recordings(directory):
    return sorted(directory.glob("*/*.ptape*"))


def gaps_in(*arguments, cause=None, **options):
    return [gap for gap in info(*arguments, **options)["gaps"] if cause in (None, gap["cause"])]


def fetch(daemon, *arguments):
    """All that the daemon holds, as one file."""
    path = daemon.home / "fetched.ptape"
    daemon.client("fetch", "-o", path, *(arguments or ("--since", "-1d")))
    perftape("verify", path)
    return path


def recorder_status(daemon):
    return daemon.json("status")["recorders"][0]


def process_status(daemon, field):
    with open(f"/proc/{daemon.process.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field + ":"))
