"""Reads what `perftape calls` prints."""
import json

from support.client import perftape

OPTIMIZED = ("-O2", "-g")


def flow(*arguments, **options):
    """The steps of each thread, by tid."""
    threads = {}
    for line in perftape("calls", "--json", *arguments, **options).stdout.splitlines():
        step = json.loads(line)
        threads.setdefault(step.get("tid"), []).append(step)
    return threads


def shape(steps):
    return [(step["event"], step.get("function"), step["depth"]) for step in steps]


def fib_shape(n, depth=0):
    inner = [] if n < 2 else fib_shape(n - 1, depth + 1) + fib_shape(n - 2, depth + 1)
    return [("call", "fib", depth), *inner, ("return", "fib", depth)]
