"""The size of the flame page of a large host, and how long Chromium takes to draw it."""
import random
import shutil
import time
from itertools import accumulate

from bench.answers import time_command
from bench.table import print_table
from support.chromium import chromium
from support.made_host import MadeHost
from support.paths import PERFTAPE

CPUS, SECONDS, FREQUENCY = 64, 300, 99
WAITS_A_TICK = 24  # about 2,400 a second
PROGRAMS, THREADS, FUNCTIONS, STACKS_A_PROGRAM, PLACES_TO_WAIT = 16, 512, 12000, 3000, 60
FIRST_PID, THRESHOLD, STALL_TICKS = 1000, 10**7, 200
DRAWN = "requestAnimationFrame(() => setTimeout(arguments[0]))"


def make_stacks(chance, count):
    """Each branches off an earlier one, as a program's do."""
    stacks = [chance.choices(range(FUNCTIONS), k=18)]
    while len(stacks) < count:
        trunk = chance.choice(stacks)
        stacks.append(trunk[:len(trunk) - chance.randrange(4)][:40] +
                      chance.choices(range(FUNCTIONS), k=chance.randint(1, 3)))
    return [MadeHost.chain(stack) for stack in stacks]


def make_recording(path):
    chance, period = random.Random(1), 10**9 // FREQUENCY
    host = MadeHost([f"service::module_{number % 97}::Handler<Request, {number}>::step(Context&)"
                     for number in range(FUNCTIONS)] + ["ep_poll", "do_lock_file_wait"],
                    {FIRST_PID + number: f"service-{number % PROGRAMS}"
                     for number in range(THREADS + 1)})
    stacks = [make_stacks(chance, STACKS_A_PROGRAM) for _ in range(PROGRAMS)]
    popularity = list(accumulate(1 / (rank + 1) for rank in range(STACKS_A_PROGRAM)))
    for_work, for_lock = (MadeHost.chain([0, 1, FUNCTIONS + last]) for last in (0, 1))
    for tick in range(SECONDS * FREQUENCY):
        now = 2 * 10**8 + tick * period
        ranks = chance.choices(range(STACKS_A_PROGRAM), cum_weights=popularity, k=CPUS)
        for cpu, rank in enumerate(ranks):
            thread = (tick // 8 * CPUS + cpu) % THREADS
            host.sample(now + cpu * period // CPUS, cpu, FIRST_PID + thread,
                        stacks[thread % PROGRAMS][rank], period)
        for cpu in range(WAITS_A_TICK):
            thread = (tick * WAITS_A_TICK + cpu) % THREADS
            host.wait(now + period - 1 - cpu, cpu, FIRST_PID + thread,
                      stacks[thread % PROGRAMS][ranks[cpu] % PLACES_TO_WAIT],
                      int(10**chance.uniform(5, 8)), chance.randrange(2000, 90000),
                      FIRST_PID + ranks[-cpu] % PROGRAMS, THRESHOLD)
        # One more thread is brisk, but for a stall each minute.
        phase = tick % (60 * FREQUENCY) - 30 * FREQUENCY
        if phase == STALL_TICKS:
            host.wait(now, 0, FIRST_PID + THREADS, for_lock, STALL_TICKS * period - 10**6, 5000,
                      FIRST_PID + tick % THREADS)
        elif not 0 < phase < STALL_TICKS:
            host.wait(now, 0, FIRST_PID + THREADS, for_work, period - 10**6, 5000, FIRST_PID)
    return host.write(path)


def seconds_to(browser, action):
    started = time.perf_counter()
    action()
    browser.execute_async_script(DRAWN)
    return time.perf_counter() - started


def measure_page(browser, path):
    def click(selector):
        return lambda: browser.execute_script(f"document.querySelector('{selector}').click()")

    browser.get("about:blank")
    opening = seconds_to(browser, lambda: browser.get(path.as_uri()))
    assert browser.find_elements("css selector", ".frame")
    return (opening, seconds_to(browser, click("#views :last-child")),
            seconds_to(browser, click("#findings button")))


def page(home, options):
    if not shutil.which("chromedriver"):
        print("Skipped: it needs chromium and chromium-driver.")
        return
    recording, path = make_recording(home / "host.ptape"), home / "host.html"
    making, peak = time_command(home, PERFTAPE, "flame", recording, "-o", path)
    with chromium() as browser:
        opening, wall, finding = zip(*(measure_page(browser, path) for _ in range(options.runs)))
    print_table(["", f"{CPUS} busy CPUs for {SECONDS} s"], [
        ["the page, MB", [path.stat().st_size / 1e6]], ["making it, s", [making]],
        ["making it, peak RSS, MiB", [peak]], ["opening it, s", list(opening)],
        ["changing to wall time, s", list(wall)], ["choosing a finding, s", list(finding)]])
