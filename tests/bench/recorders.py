"""The contenders. Each starts, drains, stops, and says by its own count what it stored and lost."""
import os
import re
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from support.client import info, perftape
from support.daemon import Daemon, wait_for

RING_PAGES = 2048
RING_SIZE = RING_PAGES * os.sysconf("SC_PAGESIZE")


class CannotRun(Exception):
    pass


@dataclass
class Stored:
    samples: int
    lost: int
    size: int


def with_term(event, term):
    return f"{event[:-1]},{term}/" if event.endswith("/") else f"{event}/{term}/"


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


class Perftape:
    def __init__(self, config):
        self.config = config

    @classmethod
    def recording(cls, reference, events, symbols="off", ring_size=RING_SIZE):
        lines = ["[recorder bench]", f"reference = {reference}", f"symbols = {symbols}",
                 *(f"event = {event}" for event in events)]
        return cls("\n".join(lines + [f"ring-size = {ring_size}"] * bool(ring_size)) + "\n")

    def start(self, home, prefix=()):
        self.daemon = Daemon(home, self.config, prefix=prefix).start()
        self.path = self.daemon.directory
        return self.daemon.process.pid

    def drain(self):
        self.daemon.client("rotate")

    def stop(self):
        self.daemon.stop()

    def stored(self):
        perftape("verify", self.path)
        found = info(self.path)
        return Stored(sum(event["samples"] for event in found["events"]),
                      sum(gap.get("lost", 0) for gap in found["gaps"] if gap["cause"] != "shed"),
                      sum(file.stat().st_size for file in self.path.rglob("*.ptape")))


class Perf:
    def __init__(self, reference, events, compression=("-z1",), pid=None):
        self.arguments = [*compression, *(["-p", str(pid)] if pid else ["-a"]), "-e", reference]
        for event in events:
            self.arguments += ["-e", event] + ["--exclude-perf"] * event.startswith("raw_syscalls")

    def start(self, home, prefix=()):
        self.path = home / "perf.data"
        self.process = subprocess.Popen(
            [*prefix, "perf", "record", "-q", "-B", "-N", "-m", str(RING_PAGES),
             "--control", "fd:0,1", "-o", self.path, *self.arguments],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.tell("ping")
        return self.process.pid

    def tell(self, command):
        self.process.stdin.write(command.encode() + b"\n")
        assert b"ack" in self.process.stdout.read(16), "perf record ended"

    def drain(self):
        """It reads its rings between one command and the next."""
        self.tell("disable")
        self.tell("ping")

    def stop(self):
        self.tell("stop")
        assert self.process.wait() == 0

    def stored(self):
        totals, _, by_event = output_of("perf", "report", "--stats", "-i", self.path) \
            .partition("/ stats:")
        return Stored(int(re.search(r" SAMPLE events: +(\d+)", totals)[1]),
                      sum(map(int, re.findall(r"LOST_SAMPLES events: +(\d+)", by_event))),
                      self.path.stat().st_size)


class TraceCmd:
    """It has no sampling clock, so it records the tracepoints alone, in an instance of its own."""

    def __init__(self, events):
        self.arguments = [part for event in events for part in ("-e", event)]

    def start(self, home, prefix=()):
        self.path, self.log = home / "trace.dat", home / "log"
        self.instance = Path(f"/sys/kernel/tracing/instances/perftape-bench-{os.getpid()}")
        with open(self.log, "w") as log:
            # Without -d it would switch on the host's function tracing.
            self.process = subprocess.Popen(
                [*prefix, "stdbuf", "-oL", "trace-cmd", "record", "-d", "-o", self.path,
                 "-B", self.instance.name, "-b", str(RING_SIZE // 1024), *self.arguments],
                stdout=log, stderr=log, cwd=home, start_new_session=True)
        wait_for(lambda: self.process.poll() is not None or "to stop" in self.log.read_text(),
                 "trace-cmd to start")
        if self.process.returncode is not None:
            self.stop()
        return self.process.pid

    def drain(self):
        """It cannot be asked to, and polls its rings every millisecond."""
        time.sleep(0.3)

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        if self.process.wait() == 0:
            return
        # When it fails, it leaves its readers and its instance behind.
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        wait_for(self.remove_instance, "its readers to end")
        raise CannotRun(" ".join([f"it ended with status {self.process.returncode}",
                                  *self.log.read_text().partition("trace-cmd:")[2].split()]))

    def remove_instance(self):
        with suppress(OSError):
            self.instance.rmdir()
        return not self.instance.exists()

    def stored(self):
        statistics = output_of("trace-cmd", "report", "--stat", "-i", self.path)

        def total(name):
            return sum(map(int, re.findall(rf"^{name}: (\d+)", statistics, re.MULTILINE)))

        return Stored(total("read events"), total("overrun") + total("dropped events"),
                      self.path.stat().st_size)
