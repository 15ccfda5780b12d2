"""Writes small perf.data files, for varieties and faults that perf cannot be made to produce."""
import struct

IP, TID, TIME, ADDR, CALLCHAIN, CPU, PERIOD, RAW = 1, 2, 4, 8, 32, 128, 256, 1024
IDENTIFIER = 1 << 16
MMAP, LOST, COMM, EXIT, THROTTLE, UNTHROTTLE, FORK, SAMPLE = 1, 2, 3, 4, 5, 6, 7, 9
KSYMBOL = 17
ATTR, TRACING_DATA, FINISHED_ROUND, FEATURE = 64, 66, 68, 80
KERNEL, USER, GUEST_KERNEL, GUEST_USER, EXEC = 1, 2, 4, 5, 1 << 13
SAMPLE_ID_ALL = 18
USUAL = IDENTIFIER | IP | TID | TIME | CPU


def padded(text):
    data = text if isinstance(text, bytes) else text.encode()
    return data + bytes(8 - len(data) % 8)


class PerfData:
    """Events are numbered from 1, and that number is their id."""

    def __init__(self, order="<", word_size=8, attr_size=128, arch="x86_64", host="elsewhere"):
        self.order, self.word_size, self.attr_size = order, word_size, attr_size
        self.arch, self.host = arch, host
        self.events, self.formats, self.records = [], [], []

    def pack(self, layout, *values):
        return struct.pack(self.order + layout, *values)

    def add_event(self, kind=1, config=0, sample_type=USUAL):
        self.events.append((kind, config, sample_type))
        return len(self.events)

    def add_tracepoint(self, name, number, fields, sample_type=USUAL):
        """`fields` are (declaration, size, is signed), laid out without holes."""
        system, event = name.split(":")
        offset = 0

        def lines(some):
            nonlocal offset
            text = ""
            for declaration, size, signed in some:
                text += f"\tfield:{declaration};\toffset:{offset};\tsize:{size};"
                text += f"\tsigned:{signed};\n"
                offset += size
            return text
        common = lines([("unsigned short common_type", 2, 0), ("unsigned char common_flags", 1, 0),
                        ("unsigned char common_preempt_count", 1, 0), ("int common_pid", 4, 1)])
        text = f'name: {event}\nID: {number}\nformat:\n{common}\n{lines(fields)}\nprint fmt: ""\n'
        self.formats.append((system, text.encode()))
        return self.add_event(2, number, sample_type | RAW)

    def frame(self, kind, body, misc=0):
        return self.pack("IHH", kind, misc, 8 + len(body)) + body

    def record(self, kind, body, misc=0):
        self.records.append(self.frame(kind, body, misc))

    def side(self, kind, body, time, pid=0, cpu=0, misc=0):
        """A record with the trailer of the first event, which must have the usual sample type."""
        self.record(kind, body + self.pack("IIQIIQ", pid, pid, time, cpu, 0, 1), misc)

    def comm(self, time, pid, name, misc=0, cpu=0):
        self.side(COMM, self.pack("II", pid, pid) + padded(name), time, pid, cpu, misc)

    def fork(self, time, pid, parent, cpu=0):
        self.side(FORK, self.pack("IIIIQ", pid, parent, pid, parent, time), time, parent, cpu)

    def mmap(self, time, pid, start, size, path):
        body = self.pack("IIQQQ", pid, pid, start, size, 0) + padded(path)
        self.side(MMAP, body, time, pid, misc=USER)

    def kernel_symbol(self, time, start, size, name, is_removed=False):
        self.side(KSYMBOL, self.pack("QIHH", start, size, 1, is_removed) + padded(name), time)

    def sample(self, event, time, pid, ip=0x1000, cpu=0, stack=(), payload=b"", flags=0,
               mode=USER):
        _, config, wanted = self.events[event - 1]
        raw = self.pack("HBBi", config & 0xffff, flags, 0, pid) + payload
        raw += bytes(-(len(raw) + 4) % 8)
        parts = ((IDENTIFIER, self.pack("Q", event)), (IP, self.pack("Q", ip)),
                 (TID, self.pack("II", pid, pid)), (TIME, self.pack("Q", time)),
                 (CPU, self.pack("II", cpu, 0)),
                 (CALLCHAIN, self.pack(f"Qq{len(stack)}Q", len(stack) + 1, -512, *stack)),
                 (RAW, self.pack("I", len(raw)) + raw))
        self.record(SAMPLE, b"".join(part for bit, part in parts if wanted & bit), mode)

    def attr(self, kind, config, sample_type):
        flags = 1 << (SAMPLE_ID_ALL if self.order == "<" else 63 - SAMPLE_ID_ALL)
        start = self.pack("IIQQQQQ", kind, self.attr_size, config, 1, sample_type, 0, flags)
        return start.ljust(self.attr_size, b"\0")

    def tracing_data(self):
        data = b"\027\010Dtracing0.6\0" + self.pack("BBI", self.order == ">", self.word_size, 4096)
        data += b"header_page\0" + bytes(8) + b"header_event\0" + bytes(8)
        data += self.pack("II", 0, len(self.formats))
        for system, text in self.formats:
            data += system.encode() + b"\0" + self.pack("IQ", 1, len(text)) + text
        return padded(data + bytes(16))

    def features(self):
        def text(value):
            return self.pack("I", len(padded(value))) + padded(value)
        return {1: self.tracing_data(), 3: text(self.host), 6: text(self.arch)}

    def as_file(self):
        count, data, features = len(self.events), b"".join(self.records), self.features()
        ids = self.pack(f"{count}Q", *range(1, count + 1))
        attrs = b"".join(self.attr(*event) + self.pack("QQ", 104 + 8 * index, 8)
                         for index, event in enumerate(self.events))
        start = 104 + len(ids) + len(attrs)
        table, place = b"", start + len(data) + 16 * len(features)
        for contents in features.values():
            table += self.pack("QQ", place, len(contents))
            place += len(contents)
        bitmap = self.pack("I" if self.word_size == 4 else "Q", sum(1 << bit for bit in features))
        header = self.pack("9Q", 0x32454c4946524550, 104, self.attr_size + 16, 104 + len(ids),
                           len(attrs), start, len(data), 0, 0) + bitmap.ljust(32, b"\0")
        return header + ids + attrs + data + table + b"".join(features.values())

    def as_pipe(self):
        parts = [self.pack("QQ", 0x32454c4946524550, 16)]
        for index, event in enumerate(self.events, 1):
            parts.append(self.frame(ATTR, self.attr(*event) + self.pack("Q", index)))
        for bit, contents in self.features().items():
            parts.append(self.frame(TRACING_DATA, self.pack("II", len(contents), 0)) + contents
                         if bit == 1 else self.frame(FEATURE, self.pack("Q", bit) + contents))
        return b"".join(parts + self.records)
