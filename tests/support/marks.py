"""Numbered system calls that only their own test records: lseek on a descriptor nobody has."""
import contextlib
import os
import secrets
import threading
import time

from support.client import dump

NAME = "syscalls:sys_enter_lseek"


class Marks:
    def __init__(self):
        self.descriptor = 2**24 + secrets.randbelow(2**30)
        self.count = 0

    def event(self, terms="time=1"):
        return f'{NAME}/{terms},filter="fd == {self.descriptor}"/'

    def recorder(self, name="main", keys="", terms="time=1"):
        return (f"[recorder {name}]\nreference = cpu-clock/freq=19/\nevent = {self.event(terms)}\n"
                f"symbols = off\n{keys}\n")

    def make(self, count=1):
        """Makes the calls, and returns their numbers."""
        numbers = list(range(self.count, self.count + count))
        for number in numbers:
            with contextlib.suppress(OSError):
                os.lseek(self.descriptor, number, os.SEEK_SET)
        self.count += count
        return numbers

    @contextlib.contextmanager
    def flowing(self):
        """Makes a few thousand calls a second meanwhile."""
        stop = threading.Event()

        def flow():
            while not stop.is_set():
                self.make()
                time.sleep(0.0002)

        thread = threading.Thread(target=flow)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def made(self):
        return list(range(self.count))


def marks_in(*arguments):
    """The numbers of the calls in recordings, sorted, with any repeats."""
    offsets = [sample["fields"]["offset"] for sample in dump(*arguments) if sample["event"] == NAME]
    return sorted(int(offset, 16) if isinstance(offset, str) else offset for offset in offsets)
