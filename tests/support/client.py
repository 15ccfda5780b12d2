"""Runs perftape."""
import json
import subprocess

from support.paths import PERFTAPE


def perftape(*arguments, status=0, timeout=120, **options):
    """Runs it and requires the exit status, unless that is None."""
    done = subprocess.run([PERFTAPE, *map(str, arguments)], capture_output=True, text=True,
                          timeout=timeout, **options)
    assert status is None or done.returncode == status, (done.returncode, done.stderr)
    return done


def perftape_json(*arguments, **options):
    return json.loads(perftape(*arguments, "--json", **options).stdout)


def info(*arguments, **options):
    return perftape_json("info", *arguments, **options)


def dump(*arguments, **options):
    lines = perftape("dump", "--json", *arguments, **options).stdout.split("\n")
    return [json.loads(line) for line in lines if line]
