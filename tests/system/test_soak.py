"""Memory and descriptors stay flat through rotations, process churn, reloads and fetches."""
import os
import subprocess

import pytest

from support.daemon import wait_for
from support.faults import fetch, process_status, recorder_status
from support.paths import SANITIZED

WARM_UP_ROTATIONS = 2000  # by which the allocator has grown to its working size
CONFIG = """[daemon]
pin-size = 256K
[recorder main]
scope = pid:{pid}
reference = cpu-clock/freq=499,call-graph=fp/
event = page-faults/period={period}/
ring-size = 256K
flush-every = 5ms
rotate-every = 10ms
keep-size = {quota}K
[recorder flight]
scope = pid:{pid}
reference = page-faults/period=50/
mode = flight
flight-size = 64K
"""


def configuration(round_number):
    return CONFIG.format(pid=os.getpid(), period=20 + round_number // 4 % 2,
                         quota=200 + round_number % 2)


@pytest.mark.threads
@pytest.mark.parametrize("rotations", [100, pytest.param(10_000, marks=pytest.mark.long)])
def test_soak(start_daemon, rotations):
    daemon = start_daemon(configuration(0))
    memory, descriptors = [], []
    while len(memory) < 16 or recorder_status(daemon)["rotations"] < rotations:
        subprocess.run(["sh", "-c", "ls / | cat; date"], stdout=subprocess.DEVNULL, check=True)
        daemon.config.write_text(configuration(len(memory)))
        daemon.client("reload")
        fetch(daemon)
        daemon.client("trigger", "soak", "--before", "100ms", "--after", "0", "--automatic")
        memory.append(process_status(daemon, "RssAnon"))
        descriptors.append(len(os.listdir(f"/proc/{daemon.process.pid}/fd")))

    quarter = len(memory) // 4
    print(f"KiB {memory[::quarter // 4]}; descriptors {descriptors[::quarter]}")
    # The flight recorder fills up to nine files in memory, each with a descriptor.
    assert min(descriptors[-quarter:]) <= min(descriptors[quarter:2 * quarter]) + 8
    if not SANITIZED:
        assert max(memory) < 16 * 1024
    if not SANITIZED and rotations > WARM_UP_ROTATIONS:
        assert min(memory[-quarter:]) <= max(memory[quarter:2 * quarter]) + 512
    wait_for(lambda: recorder_status(daemon)["bytes_held"] <= 201 * 1024, "retention")
