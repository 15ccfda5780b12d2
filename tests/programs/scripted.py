"""Work for any CPython from 3.9: scripted.py SECONDS ACT...

Each act takes that many seconds of CPU time. What it did is printed as JSON, without the
module of that name, which the smallest Python lacks.
"""
import os
import sys
import threading
import time

SECONDS = float(sys.argv[1])
told = {}


def rounds():
    end = time.thread_time() + SECONDS
    while time.thread_time() < end:
        yield


def burn(count=20000):
    total = 0
    for number in range(count):
        total += number * number


def sixty():
    burn(18000)


def thirty():
    burn(9000)


def ten():
    burn(3000)


def shares():
    for _ in rounds():
        sixty()
        thirty()
        ten()


def extension():
    from importlib.machinery import ExtensionFileLoader
    from importlib.util import module_from_spec, spec_from_loader
    loader = ExtensionFileLoader("calls_back", os.environ["CALLS_BACK"])
    return module_from_spec(spec_from_loader("calls_back", loader))


def called_back():
    burn()


def callback():
    module = extension()
    for _ in rounds():
        module.c_outer(called_back)


def produce():
    yield burn()


def relay():
    yield from produce()


def generators():
    for _ in rounds():
        list(relay())


async def handle():
    burn()


async def serve(sleep):
    for _ in rounds():
        await handle()
        await sleep(0)


def coroutines():
    import asyncio
    asyncio.run(serve(asyncio.sleep))


def with_gil():
    for _ in rounds():
        burn()


def without_gil(module):
    for _ in rounds():
        module.c_without_gil(30_000_000)


def threads():
    """The busy ones are the oldest, and so the last in the interpreter's list."""
    done = threading.Event()
    busy = [threading.Thread(target=with_gil),
            threading.Thread(target=without_gil, args=[extension()])]
    for thread in busy + [threading.Thread(target=done.wait) for _ in range(40)]:
        thread.start()
    for thread in busy:
        thread.join()
    done.set()


def worker():
    for _ in rounds():
        burn()


def forked():
    if os.fork() == 0:
        worker()
        os._exit(0)
    os.wait()


def größe():
    burn()


def 計算():
    größe()


def alphabets():
    for _ in rounds():
        計算()


def descend(depth):
    return descend(depth - 1) if depth else burn(100000)


def deep():
    for _ in rounds():
        descend(150)


def abyss():
    for _ in rounds():
        descend(800)


def make_and_run(number, count):
    """Each is freed before the next is made, which then takes its addresses."""
    names, name = {}, f"made_{number:07}"
    gap = "\n" * (number % 50)
    source = f"def {name}():\n{gap} for _ in range({count}): pass"
    exec(compile(source, f"{name}.py", "exec"), names)
    names.pop(name)()


def generated():
    told["made"] = []
    for number, _ in enumerate(rounds()):
        told["made"].append(time.monotonic_ns())
        make_and_run(number, 50000)


def endless():
    """Workers that each run new code. It prints a line after each SECONDS, until it is killed."""
    number = 0
    while True:
        end = time.monotonic() + SECONDS
        while time.monotonic() < end:
            number += 100
            if os.fork() == 0:
                for each in range(number, number + 100):
                    make_and_run(each, 5000)
                os._exit(0)
            os.wait()
        print(flush=True)


def hog():
    """One instruction, during which no other thread gets the GIL."""
    started = time.monotonic()
    sum(range(int(SECONDS * 60_000_000)))
    told["held"] = time.monotonic() - started


def tick(done):
    while not done.is_set():
        time.sleep(0.02)


def beside_a_ticker(work):
    done = threading.Event()
    thread = threading.Thread(target=tick, args=[done])
    thread.start()
    told.update(holder=threading.get_native_id(), waiter=thread.native_id)
    time.sleep(0.3)
    work()
    done.set()
    thread.join()


def contended():
    beside_a_ticker(hog)


def spinning():
    beside_a_ticker(with_gil)


def take_both(first, second, barrier):
    with first:
        barrier.wait()
        second.acquire()


def deadlock():
    """It prints a line when that has begun, and ends with its input."""
    locks, barrier = [threading.Lock(), threading.Lock()], threading.Barrier(3)
    for order in (locks, locks[::-1]):
        threading.Thread(target=take_both, args=[*order, barrier], daemon=True).start()
    barrier.wait()
    print(flush=True)
    sys.stdin.read()


for act in sys.argv[2:]:
    globals()[act]()
print(str(told).replace("'", '"'))
