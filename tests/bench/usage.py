"""What a process and its descendants use, by the kernel's own accounts."""
import os
import re
import threading
from contextlib import suppress
from pathlib import Path

MIB = 1 << 20


def threads_of(pid):
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(OSError):
            children = (thread / "children").read_text().split()
            yield thread
            for child in children:
                yield from threads_of(child)


def cpu_nanoseconds(pid):
    """Of its threads and descendants; children that have ended count in whole clock ticks."""
    ended = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[13:15]
    total = sum(map(int, ended)) * 10**9 // os.sysconf("SC_CLK_TCK")
    for thread in threads_of(pid):
        with suppress(OSError):
            total += int((thread / "schedstat").read_text().split()[0])
    return total


def memory_mib(pid, field):
    total = 0
    for process in {thread.parent.parent for thread in threads_of(pid)}:
        with suppress(OSError):
            total += sum(int(line.split()[1]) for line in (process / "status").open()
                         if line.startswith(field + ":"))
    return total / 1024


def resident_mib_without_rings(pid):
    """Pages that two of the processes share count twice."""
    total = 0
    for process in {thread.parent.parent for thread in threads_of(pid)}:
        for mapping in re.split(r"\n(?=[0-9a-f]+-)", (process / "smaps").read_text()):
            if "[perf_event]" not in mapping and "anon_inode:bpf-map" not in mapping:
                total += int(re.search(r"^Rss: +(\d+)", mapping, re.MULTILINE)[1])
    return total / 1024


class AnonymousPeak:
    """The kernel keeps no peak of anonymous memory, so this looks now and then."""

    def __init__(self, pid, pause=0.5):
        self.pid, self.pause, self.mib = pid, pause, 0
        self.done = threading.Event()
        self.thread = threading.Thread(target=self.watch)

    def watch(self):
        is_last = False
        while not is_last:
            is_last = self.done.wait(self.pause)
            self.mib = max(self.mib, memory_mib(self.pid, "RssAnon"))

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.done.set()
        self.thread.join()
