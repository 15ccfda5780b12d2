"""The parts that Python plays in staged incidents: `actor.py ROLE [ARGUMENT]...`.

Each prints "ready", and then works at a steady pace. One that is a victim times its own work, and
prints the seconds that any slow step took. A line on standard input is a cue.
"""
import mmap
import os
import random
import select
import socket
import sqlite3
import sys
import threading
import time
from contextlib import suppress
from typing import Callable

PACE = 0.01
SLOW = 0.15


def say(*words: object) -> None:
    print(*words, flush=True)


def has_cue() -> bool:
    return bool(select.select([0], [], [], 0)[0] and os.read(0, 100))


def steadily(step: Callable[[], object]) -> None:
    say("ready")
    while True:
        before = time.monotonic()
        step()
        if (took := time.monotonic() - before) > SLOW:
            say(took)
        time.sleep(PACE)


def connect(address: str) -> socket.socket:
    if address.isdigit():
        return socket.create_connection(("127.0.0.1", int(address)))
    peer = socket.socket(socket.AF_UNIX)
    peer.connect(address)
    return peer


def ask(peer: socket.socket, request: bytes) -> bytes:
    peer.sendall(request)
    return peer.recv(65536)


def client(address: str, request: str) -> None:
    peer = connect(address)
    steadily(lambda: ask(peer, request.encode()))


def serve(address: str, answer: Callable[[bytes], bytes]) -> None:
    listener = socket.create_server(address, family=socket.AF_UNIX)
    say("ready")
    peer, _ = listener.accept()
    while request := peer.recv(100):
        peer.sendall(answer(request))


def relay(address: str, upstream: str) -> None:
    peer = connect(upstream)
    serve(address, lambda request: ask(peer, request))


def backend(address: str) -> None:
    def look_up(request: bytes) -> bytes:
        if has_cue():
            time.sleep(1)
        return request

    serve(address, look_up)


def compute(seconds: float) -> None:
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        sum(range(500))


def worker() -> None:
    steadily(lambda: compute(0.001))


def burster() -> None:
    """At a cue it has a quarter of a second's work to do."""
    steadily(lambda: compute(0.25 if has_cue() else 0))


def reader(path: str) -> None:
    descriptor, page = os.open(path, os.O_RDONLY | os.O_DIRECT), mmap.mmap(-1, 4096)
    steadily(lambda: os.preadv(descriptor, [page], 0))


def thrasher(path: str) -> None:
    """At a cue it reads all over a file for a second, and prints how much of that was its own."""
    with open(path, "rb") as file:
        pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    say("ready")
    while not has_cue():
        time.sleep(PACE)
    before, own = time.monotonic(), os.times().user
    while time.monotonic() < before + 1.2:
        pages[random.randrange(len(pages))]
    say(time.monotonic() - before - (os.times().user - own))
    time.sleep(3600)


def resolver() -> None:
    """At a cue it asks a question that is never answered."""
    deaf, asking = socket.socketpair(type=socket.SOCK_DGRAM)
    asking.settimeout(0.8)

    def look_up() -> None:
        if has_cue():
            with suppress(TimeoutError):
                ask(asking, b"where is db?")

    steadily(look_up)


def dialer() -> None:
    """At a cue its peer's backlog is full, so the kernel drops its SYN and must send it again."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=0)

    def call() -> None:
        if has_cue():
            with socket.create_connection(listener.getsockname()):
                threading.Timer(0.3, listener.accept).start()
                socket.create_connection(listener.getsockname()).close()
            listener.accept()

    steadily(call)


def writer(path: str) -> None:
    database = sqlite3.connect(path, timeout=30, isolation_level=None)
    database.executescript("pragma synchronous = off; create table log (line)")
    steadily(lambda: database.execute("insert into log values (1)"))


def locker() -> None:
    lock = threading.Lock()

    def reload_settings() -> None:
        while os.read(0, 100):
            with lock:
                time.sleep(1)

    def read_settings() -> None:
        with lock:
            pass

    threading.Thread(target=reload_settings).start()
    steadily(read_settings)


def generator(address: str) -> None:
    """Load that pauses, for no two times as long."""
    peer = connect(address)
    say("ready")
    for pause in (2.5, 0.4, 1, 6) * 1000:
        for _ in range(600):
            ask(peer, b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
            time.sleep(0.002)
        time.sleep(pause)


globals()[sys.argv[1]](*sys.argv[2:])
