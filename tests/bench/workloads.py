"""The work that is recorded. Each is a shell command that does a given amount of it."""
import functools
import math
import os
import shlex
import subprocess
import time

from support.paths import BUILD, SOURCE


@functools.cache
def compiler_flags():
    return subprocess.run(["make", "-s", "print-compiler-flags"], cwd=BUILD, check=True,
                          capture_output=True, text=True).stdout.strip()


def compile_sources(files):
    sources = sorted(path for part in ("client", "daemon", "lib")
                     for path in (SOURCE / part).rglob("*.c"))
    chosen = shlex.join(str(sources[i % len(sources)]) for i in range(files))
    return (f"printf '%s\\0' {chosen} | xargs -0 -n1 -P{os.cpu_count()} "
            f"gcc -O2 -g -w -c -o /dev/null {compiler_flags()}")


def messaging(loops):
    return f"perf bench sched messaging -g 4 -l {loops}"


def archive(times):
    return f"for i in $(seq {times}); do tar -cf - -C /usr include share | cat; done"


def flood(thousands):
    return f"taskset -c 0 dd if=/dev/zero of=/dev/null bs=1 count={thousands}000 status=none"


FIRST_AMOUNTS = {compile_sources: 12, messaging: 400, archive: 1, flood: 1000}


def run(command):
    """The seconds that it took."""
    started = time.perf_counter()
    subprocess.run(command, shell=True, check=True, cwd=BUILD, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


@functools.cache
def lasting(work, seconds):
    """The command that does enough of the work to last this long alone, at the best of three."""
    amount = FIRST_AMOUNTS[work]
    while (took := min(run(work(amount)) for _ in range(3))) < seconds:
        amount = math.ceil(amount * seconds * 1.08 / took)
    return work(amount)
