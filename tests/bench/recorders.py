"""The contenders. Each starts, drains, stops, and says by its own count what it stored and lost."""
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from support.client import info, perftape
from support.daemon import Daemon, wait_for

RING_PAGES = 2048
RING_SIZE = RING_PAGES * os.sysconf("SC_PAGESIZE")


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
    def recording(cls, reference, events, symbols="off", ring_size=RING_SIZE, pack="auto"):
        lines = ["[recorder bench]", f"reference = {reference}", f"symbols = {symbols}",
                 f"pack = {pack}", *(f"event = {event}" for event in events)]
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


class Ftrace:
    """The tracepoints alone, since it has no sampling clock, in a tracefs instance of its own."""

    def __init__(self, events):
        self.events = events

    def start(self, home, prefix=()):
        self.path = home / "pages"
        self.path.mkdir()
        self.instance = Path(f"/sys/kernel/tracing/instances/perftape-bench-{os.getpid()}")
        self.instance.mkdir()
        self.process = None
        try:
            (self.instance / "buffer_size_kb").write_text(str(RING_SIZE // 1024))
            (self.instance / "buffer_percent").write_text("25")
            self.process = subprocess.Popen(
                [*prefix, sys.executable, Path(__file__).with_name("splice_rings.py"),
                 self.instance, self.path], stdout=subprocess.PIPE)
            assert self.process.stdout.readline(), "the reader of ftrace's rings ended"
            (self.instance / "set_event").write_text("\n".join(self.events))
        except BaseException:
            self.stop()
            raise
        return self.process.pid

    def total(self, name):
        return sum(int(re.search(rf"^{name}: (\d+)", path.read_text(), re.MULTILINE)[1])
                   for path in self.instance.glob("per_cpu/*/stats"))

    def drain(self):
        """Only whole pages are spliced, so the hits of each ring's last page stay in it."""
        (self.instance / "tracing_on").write_text("0")
        wait_for(lambda: self.total("entries") <= 500 * os.cpu_count(), "ftrace's rings to empty")

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.communicate()
        self.counts = self.total("read events"), self.total("overrun")
        self.instance.rmdir()

    def stored(self):
        return Stored(*self.counts, sum(file.stat().st_size for file in self.path.iterdir()))
