"""Moves the pages of a tracefs instance's rings to files, without copying them, until it is ended.

    splice_rings.py INSTANCE DIRECTORY
"""
import os
import select
import sys
import threading
from contextlib import suppress
from pathlib import Path

CHUNK = 1 << 16


def splice(ring, path):
    source = os.open(ring / "trace_pipe_raw", os.O_RDONLY | os.O_NONBLOCK)
    out = os.open(path, os.O_WRONLY | os.O_CREAT)
    pipe_out, pipe_in = os.pipe()
    while True:
        select.select([source], [], [], 0.1)
        with suppress(BlockingIOError):
            while size := os.splice(source, pipe_in, CHUNK, flags=os.SPLICE_F_NONBLOCK):
                while size:
                    size -= os.splice(pipe_out, out, size)


for ring in Path(sys.argv[1], "per_cpu").iterdir():
    threading.Thread(target=splice, args=(ring, Path(sys.argv[2], ring.name))).start()
print("ready", flush=True)
