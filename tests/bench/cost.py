"""What each recorded hit costs the program that makes it, timed inside that program."""
import os
import subprocess
import time
from collections import deque
from statistics import median, quantiles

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
# A virtual machine can slow by a third for seconds at a time, so only the fastest turns count.
ROUNDS_A_RUN, SHARE_OF_SECONDS = 6, 0.03
REQUESTS, TIMINGS = 5000, 8


def run_batches(work, seconds):
    """How many batches it did, and the lower quartile of their nanoseconds."""
    output = subprocess.run([*WORK, program("batches"), work, str(seconds)], check=True,
                            capture_output=True).stdout
    return tuple(map(int, output.split()))


def take_turn(recorder, work, seconds, home):
    """The nanoseconds of a batch, the hits in one, and the hits that were lost."""
    recorder.start(home, RECORDER)
    try:
        time.sleep(SETTLING_SECONDS)
        batches, nanoseconds = run_batches(work, seconds)
        recorder.drain()
    finally:
        recorder.stop()
    stored = recorder.stored()
    return nanoseconds, (stored.samples + stored.lost) / batches, stored.lost


def fastest(times):
    return sorted(times)[:len(times) // ROUNDS_A_RUN]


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
                alone.append(run_batches(work, seconds / 2)[1])
                with scratch(home) as place:
                    runs[label].append(take_turn(recorders[label], work, seconds, place))
            turns.rotate()
        # Whatever else runs on the host adds to a recorder's count, so the least is the truest.
        hits = min(turn[1] for measured in runs.values() for turn in measured)
        costs = {label: [(turn - median(fastest(alone))) / hits
                         for turn in fastest([turn[0] for turn in measured])]
                 for label, measured in runs.items()}
        print_table(["", "cost to the work, ns a hit", "of perf's", "of ftrace's", "lost"],
                    [[label, cost,
                      *([median(cost) / median(costs[peer])] for peer in (PEER, FTRACE)),
                      [turn[2] for turn in runs[label]]] for label, cost in costs.items()])
    return compare


def time_requests(socket, entering):
    """The lower quartile of the seconds that a request takes, over several short runs."""
    command = (f"{entering}for i in $(seq {TIMINGS}); do {' '.join(WORK)} redis-benchmark "
               f"-s {socket} -c 1 -t get -n {REQUESTS} --csv; done")
    lines = subprocess.run(command, shell=True, check=True, capture_output=True, text=True).stdout
    return quantiles([1 / float(line.split('"')[3]) for line in lines.splitlines()
                      if line.startswith('"GET')], n=4)[0]


def time_server(home, entering, warms_up):
    socket = home / "redis"
    with subprocess.Popen(f"{entering}exec {' '.join(WORK)} redis-server --port 0 --save '' "
                          f"--unixsocket {socket}", shell=True, cwd=home,
                          stdout=subprocess.DEVNULL) as server:
        try:
            wait_for(socket.exists, "redis to listen")
            if warms_up:
                time_requests(socket, entering)
            return time_requests(socket, entering)
        finally:
            server.terminate()


def server(home, options):
    """The first seconds are left out, in which max-rate lets a burst through."""
    slowed, rates = [], []
    with default_recorder(options) as (recorder, entering):
        alone = time_server(home, entering, False)
        for _ in range(options.runs * 2):
            with scratch(home) as place:
                recorder.start(place)
                try:
                    recorded = time_server(home, entering, True)
                finally:
                    recorder.stop()
            before, alone = alone, time_server(home, entering, False)
            slowed.append(100 * (2 * recorded / (before + alone) - 1))
            rates.append(1 / alone)
    print_table(["", "server"], [["requests a second, alone", rates], ["slowed by, %", slowed]])
