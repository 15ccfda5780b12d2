"""What each recorded hit costs the program that makes it, timed inside that program."""
import os
import subprocess
import time
from collections import deque
from statistics import median, quantiles
from typing import NamedTuple

from bench.always_on import default_recorder
from bench.compare import FTRACE, OURS, PEER, REFERENCE, SYSCALLS, TIMED, UNPACKED
from bench.measure import SETTLING_SECONDS, scratch
from bench.recorders import Ftrace, Perf, Perftape, with_term
from bench.table import print_table
from support.daemon import wait_for
from support.programs import program

EVENTS = {"flood": SYSCALLS, "syscalls": SYSCALLS,
          "sched": ("sched:sched_switch", "sched:sched_waking")}
# The work has the first CPU, and the recorder the last.
WORK, RECORDER = ("taskset", "-c", "0"), ("taskset", "-c", str(os.cpu_count() - 1))
ROUNDS_A_RUN, SHARE_OF_SECONDS = 2, 0.03
REQUESTS, TIMINGS = 5000, 6
SAME_SPEED = 0.07


class Timing(NamedTuple):
    """`speed` is what entering the kernel took meanwhile: see tests/programs/batches.c."""
    nanoseconds: float
    speed: int
    batches: int = 1


def run_batches(work, seconds, prefix=()):
    output = subprocess.check_output([*prefix, *WORK, program("batches"), work, str(seconds)])
    batches, nanoseconds, speed = map(int, output.split())
    return Timing(nanoseconds, speed, batches)


def is_same_speed(one, other):
    return abs(one.speed / other.speed - 1) < SAME_SPEED


def pair_by_speed(recorded, alone):
    """The nanoseconds of each recorded timing, and of those alone at the machine's same speed."""
    for timing in recorded:
        if peers := [each.nanoseconds for each in alone if is_same_speed(each, timing)]:
            yield timing.nanoseconds, median(peers)


def take_turn(recorder, work, seconds, home):
    """The timing of a batch, the hits in one, and the hits that were lost."""
    recorder.start(home, RECORDER)
    try:
        time.sleep(SETTLING_SECONDS)
        timing = run_batches(work, seconds)
        recorder.drain()
    finally:
        recorder.stop()
    stored = recorder.stored()
    return timing, (stored.samples + stored.lost) / timing.batches, stored.lost


def contenders(events):
    return {
        PEER: Perf(REFERENCE, events),
        FTRACE: Ftrace(events),
        UNPACKED: Perftape.recording(REFERENCE, events, pack="no"),
        OURS: Perftape.recording(REFERENCE, events, pack="yes"),
        TIMED: Perftape.recording(REFERENCE, [with_term(event, "time=1") for event in events],
                                  pack="yes"),
    }


def section(work):
    def compare(home, options):
        recorders = contenders(EVENTS[work])
        alone, runs, turns = [], {label: [] for label in recorders}, deque(recorders)
        seconds = options.seconds * SHARE_OF_SECONDS
        for _ in range(ROUNDS_A_RUN * options.runs):
            for label in turns:
                alone.append(run_batches(work, seconds / 2))
                with scratch(home) as place:
                    runs[label].append(take_turn(recorders[label], work, seconds, place))
            turns.rotate()
        # Whatever else runs on the host adds to a recorder's count, so the least is the truest.
        hits = min(turn[1] for measured in runs.values() for turn in measured)
        costs = {label: [(recorded - unrecorded) / hits for recorded, unrecorded in
                         pair_by_speed([turn[0] for turn in measured], alone)]
                 for label, measured in runs.items()}
        print_table(["", "cost to the work, ns a hit", "of perf's", "of ftrace's", "lost"],
                    [[label, cost,
                      *([median(cost) / median(costs[peer])] for peer in (PEER, FTRACE)),
                      [turn[2] for turn in runs[label]]] for label, cost in costs.items()])
    return compare


def time_requests(socket, entering):
    """Several short runs, but for those in which the machine's speed changed."""
    command = (f"{entering}exec {' '.join(WORK)} redis-benchmark -s {socket} -c 1 -t get "
               f"-n {REQUESTS} --csv")
    after = run_batches("flood", 0.005)
    for _ in range(TIMINGS):
        line = subprocess.check_output(command, shell=True, text=True).splitlines()[-1]
        before, after = after, run_batches("flood", 0.005)
        if is_same_speed(before, after):
            yield Timing(1e9 / float(line.split('"')[3]), (before.speed + after.speed) // 2)


def time_server(home, entering, warms_up):
    socket = home / "redis"
    with subprocess.Popen(f"{entering}exec {' '.join(WORK)} redis-server --port 0 --save '' "
                          f"--unixsocket {socket}", shell=True, cwd=home,
                          stdout=subprocess.DEVNULL) as server:
        try:
            wait_for(socket.exists, "redis to listen")
            if warms_up:
                list(time_requests(socket, entering))
            return list(time_requests(socket, entering))
        finally:
            server.terminate()


def server(home, options):
    """The first seconds are left out, in which max-rate lets a burst through."""
    alone, recorded = [], []
    with default_recorder(options) as (recorder, entering):
        for _ in range(ROUNDS_A_RUN * options.runs):
            alone += time_server(home, entering, False)
            with scratch(home) as place:
                recorder.start(place)
                try:
                    recorded += time_server(home, entering, True)
                finally:
                    recorder.stop()
    slowed = [100 * (one / other - 1) for one, other in pair_by_speed(recorded, alone)]
    print_table(["", "server"], [
        ["requests a second, alone", [1e9 / each.nanoseconds for each in alone]],
        ["slowed by, %", slowed], ["its quartiles", quantiles(slowed, n=4)]])
