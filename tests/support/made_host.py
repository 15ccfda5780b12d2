"""Makes the recording of a host that never was: samples of a clock, and waits, on named stacks."""
import struct

from support import blocks
from support.client import perftape
from support.perf_data import CALLCHAIN, KERNEL, PERIOD, RAW, SAMPLE, USUAL, PerfData

TEXT, FUNCTION_SIZE, IN_KERNEL = 0xffffffffc0000000, 256, -128
SOFTWARE, TRACEPOINT, BPF_OUTPUT = 1, 2, 10
SAMPLE_TYPE = USUAL | PERIOD | CALLCHAIN
WAIT_FIELDS = [*((f"u64 {name}", 8, 0) for name in ("blocked", "runnable")),
               *((f"char {name}[16]", 16, 0) for name in ("state", "woken_by", "waker_comm")),
               *((f"int {name}", 4, 1) for name in ("waker_pid", "waker_tid", "previous_pid",
                                                    "previous_tid", "holder_tid", "is_older"))]
START = struct.Struct("<QQIIQIIQ")
PAYLOAD = struct.Struct("<IHBBiQQ16s16s16s6i4x")


class MadeHost:
    """Stacks are numbers of `functions`, outermost first."""

    def __init__(self, functions, comms):
        self.data, self.comms = PerfData(), comms
        self.clock = self.data.add_event(sample_type=SAMPLE_TYPE)
        self.waits = self.data.add_tracepoint("made:waits", BPF_OUTPUT, WAIT_FIELDS, SAMPLE_TYPE)
        for pid, comm in comms.items():
            self.data.comm(1, pid, comm)
        for number, name in enumerate(functions):
            self.data.kernel_symbol(1, TEXT + FUNCTION_SIZE * number, FUNCTION_SIZE, name)

    @staticmethod
    def chain(stack):
        """What the other methods take for a stack."""
        addresses = [TEXT + FUNCTION_SIZE * number + 16 for number in reversed(stack)]
        return addresses[0], struct.pack(f"<Qq{len(stack)}Q", len(stack) + 1, IN_KERNEL, *addresses)

    def sample(self, time, cpu, pid, chain, period):
        start = START.pack(self.clock, chain[0], pid, pid, time, cpu, 0, period)
        self.data.record(SAMPLE, start + chain[1], KERNEL)

    def wait(self, time, cpu, pid, chain, blocked, runnable, waker=None, threshold=0):
        """It ends at that time. Without a waker's pid, a timer ended it."""
        start = START.pack(self.waits, chain[0], pid, pid, time, cpu, 0,
                           max(blocked + runnable, threshold))
        payload = PAYLOAD.pack(PAYLOAD.size - 4, BPF_OUTPUT, 0, 0, pid, blocked, runnable,
                               b"sleeping", b"thread" if waker else b"timer",
                               self.comms.get(waker, "").encode(), waker or 0, waker or 0,
                               0, 0, 0, 0)
        self.data.record(SAMPLE, start + chain[1] + payload, KERNEL)

    def write(self, path):
        """perf.data has no `waits`, so they go in as a tracepoint, whose type is then changed."""
        source = path.with_suffix(".data")
        source.write_bytes(self.data.as_file())
        perftape("import", source, "-o", path, timeout=600)
        source.unlink()
        rest = bytes([BPF_OUTPUT]) + blocks.varint(SAMPLE_TYPE | RAW)
        path.write_bytes(blocks.with_descriptions(path.read_bytes(), lambda body: body.replace(
            bytes([TRACEPOINT]) + rest, bytes([SOFTWARE]) + rest)))
        return path
