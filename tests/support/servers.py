"""Servers that a test starts on loopback, and stops."""
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from support.daemon import wait_for


def require(*programs):
    for name in programs:
        if not shutil.which(name):
            pytest.skip(f"{name} is not installed")


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


@contextmanager
def serving(command, log, ready, **options):
    """Runs a server until the block ends, from when its log holds the text `ready`."""
    with open(log, "wb") as out:
        server = subprocess.Popen(list(map(str, command)), stdout=out, stderr=out, **options)

    def is_ready():
        text = log.read_text(errors="replace")
        assert server.poll() is None, text
        return ready in text

    try:
        wait_for(is_ready, command[0])
        yield server
    finally:
        server.kill()
        server.wait()
