"""A second reader of samples, which follows docs/format.md and docs/format-samples.md."""
from collections import defaultdict
from types import SimpleNamespace as Record

from support import blocks

WORD = (1 << 64) - 1
HAS_TID, HAS_PID, HAS_IP, HAS_STACK, HAS_ADDRESS, HAS_PERIOD = (1 << bit for bit in range(6))
IS_REFERENCE = 1 << 8
BY_THREAD, KEY, OTHER_THREAD, NEXT_THREAD, THREAD_ID = range(1, 6)
COLUMNS = "runs codes tokens threads texts bindings roots pages files numbers high low times"
REFERENCES = ("bytes", "ip", "kernel", "user")


def signed(value, bits=32):
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def unzigzag(code):
    return -(code + 1 >> 1) if code & 1 else code >> 1


class Column:
    def __init__(self, data):
        self.data, self.at, self.bit = data, 0, 0

    def take(self, size):
        self.at += size
        return self.data[self.at - size:self.at]

    def byte(self):
        return self.take(1)[0]

    def varint(self):
        value, self.at = blocks.after_varint(self.data, self.at)
        return value

    def difference(self, base):
        return base + unzigzag(self.varint()) & WORD

    def sized(self):
        return Column(self.take(self.varint()))

    def index(self):
        first = self.byte()
        if first < 255:
            return first if first < 208 else 208 + 256 * (first - 208) + self.byte()
        return 12240 + self.varint()

    def bits(self, count):
        first, self.bit = self.bit, self.bit + count
        around = int.from_bytes(self.data[first // 8:self.bit // 8 + 1], "little")
        return around >> first % 8 & (1 << count) - 1

    def text(self):
        return self.take(self.data.index(0, self.at) + 1 - self.at)[:-1].decode()

    def object(self, members):
        inside = self.sized()
        return Record(**{name.lstrip("$"): inside.text() if name[0] == "$" else inside.varint()
                         for name in members.split()})


def slots_of(field):
    if field.type == 3 or field.place >= 2 or field.size > 16 * field.element:
        return [("bytes", field)]
    return [("number", field)] * (field.size // field.element)


def lay_out(event):
    def having(flags, *kinds):
        return [(kind, None) for kind in kinds if event.flags & flags]

    def first(*roles):
        return next((field for field in event.fields if field.role in roles), None)

    key = first(KEY, OTHER_THREAD, NEXT_THREAD)
    event.thread_id = first(THREAD_ID) if event.flags & HAS_TID else None
    event.key_role = key and key.role
    ip_is_key = not key and event.flags & (HAS_IP | HAS_STACK) == HAS_IP
    event.token_key = ("ip", None) if ip_is_key else event.key_role == KEY and ("number", key)
    event.thread_slots = having(HAS_STACK, "kernel", "user") + [
        slot for field in event.fields if field.role == BY_THREAD for slot in slots_of(field)
    ] + [("number", key)] * (event.key_role in (OTHER_THREAD, NEXT_THREAD))
    event.slots = event.thread_slots + having(0 if ip_is_key else HAS_IP | HAS_STACK, "ip") + \
        having(HAS_ADDRESS, "address") + having(HAS_PERIOD, "period") + \
        [("count", None)] * event.counted + [
            slot for field in event.fields for slot in slots_of(field)
            if field.role != BY_THREAD and field is not key and field is not event.thread_id]
    event.latest, event.pace = [0] * len(event.slots), [0, 192]
    event.caches = [[0] * 256 for _ in event.slots]
    event.rows = {("key", 0): [(0, 0)] * len(event.slots)}


def read_events(payload):
    data = Column(payload[32:])
    data.sized()
    count = data.varint()
    for _ in range(data.varint() if count == blocks.INCOMPATIBLE_GUARD else count):
        data.sized()
    for _ in range(data.varint()):
        event = data.object("$name $spelling flags type config sample_type period frequency "
                            "resolution first_counted counted")
        event.fields = [data.object("$name type place role offset size element")
                        for _ in range(data.varint())]
        lay_out(event)
        yield event


class Lane:
    def __init__(self, events):
        self.events = list(events)
        self.cpus, self.until, self.tokens, self.previous = {}, 0, [], None
        self.tids, self.pids, self.texts, self.anchor_pace = [0], {0: 0}, [b""], [0, 192]
        self.nodes, self.pages, self.newest_pages = [()], [], defaultdict(int)
        self.biases, self.bound_pid, self.bound_bias = {}, 0, 0

    def meet(self, tid):
        if tid not in self.pids:
            self.tids.append(tid)
            self.pids[tid] = tid
        return tid

    def define(self, kind, branch):
        columns = self.columns
        if kind == "bytes":
            self.texts.append(columns.texts.sized().data)
            return len(self.texts) - 1
        frames = self.nodes[columns.roots.index() if branch & 1 else 0]
        for _ in range(branch // 2):
            page = columns.pages.index()
            if page == 0:
                file = columns.files.varint()
                self.newest_pages[file] = columns.numbers.difference(self.newest_pages[file])
                self.pages.append((file, self.newest_pages[file]))
            file, place = self.pages[page - 1]
            frames = ((file, place << 16 | columns.high.byte() << 8 | columns.low.byte()), *frames)
            self.nodes.append(frames)
        return len(self.nodes) - 1

    def bind(self):
        self.bound_pid = signed(self.columns.bindings.difference(self.bound_pid))
        file = self.columns.bindings.varint()
        self.bound_bias = self.columns.bindings.difference(self.bound_bias)
        self.biases[self.bound_pid, file] = self.bound_bias * 4096

    def time(self, pace, base):
        order, zeros = min(pace[1] // 16, 62), 0
        while self.columns.times.bits(1) == 0:
            zeros += 1
        length = order + max(zeros - 1, 0)
        error = self.columns.times.bits(length) + (1 << length if zeros else 0)
        result = base + pace[0] + unzigzag(error) & WORD
        pace[0] += min((1 << order) // 8 + 1, error // 2) * (-1 if error & 1 else 1)
        pace[1] = (15 * pace[1] + 16 * error.bit_length() + 8) // 16
        return result

    def changed(self, event, slot, mode, cell, tid):
        kind, column = event.slots[slot][0], event.columns[slot]
        if kind in REFERENCES and (mode == 3 or mode > 8):
            return self.define(kind, column.varint() if mode == 3 else mode - 7)
        return {
            1: lambda: cell[1],
            2: lambda: event.latest[slot],
            3: lambda: 2 * cell[0] - cell[1] & WORD,
            4: lambda: tid % (1 << 32),
            5: lambda: event.caches[slot][column.byte()],
            6: lambda: column.difference(cell[0]),
            7: lambda: column.difference(event.latest[slot]),
            8: column.index if kind in REFERENCES else column.varint,
        }.get(mode, lambda: self.previous[8 - mode])()

    def read_slots(self, token, cpu, tid):
        event, values, key = token.event, [], token.key
        for slot in range(len(event.slots)):
            name = ("thread", cpu.tid) if slot < len(event.thread_slots) else ("key", key)
            row = event.rows.setdefault(name, [(value, value) for value in event.latest])
            mode = token.shape >> 4 * slot + 4 & 15 if slot < 15 else event.columns[slot].byte()
            if mode:
                value = self.changed(event, slot, mode, row[slot], tid)
                row[slot] = value, row[slot][0]
                event.caches[slot][(value * 0x9e3779b97f4a7c15 & WORD) >> 56] = value
            values.append(row[slot][0])
            if slot + 1 == len(event.thread_slots) and event.key_role and not event.token_key:
                key = values[-1]
        if event.key_role == NEXT_THREAD:
            cpu.tid = self.meet(signed(key))
        event.latest = self.previous = values
        return list(zip(event.slots, values)) + [(event.token_key, key)] * bool(event.token_key)

    def sample(self, token, cpu):
        event, threads = token.event, self.columns.threads
        found = Record(event=event, tid=-1, pid=-1, period=event.period, time=None, kernel=[],
                       user=[], ip=[], in_kernel=token.shape & 1, fields=defaultdict(list))
        if event.flags & HAS_TID:
            if token.shape & 2:
                number = threads.index()
                cpu.tid = self.tids[number - 1] if number else \
                    self.meet(signed(threads.difference(self.tids[-1])))
            if token.shape & 4:
                self.pids[cpu.tid] = signed(threads.difference(cpu.tid))
            found.tid, found.pid = cpu.tid, self.pids[cpu.tid] if event.flags & HAS_PID else -1
        owner = found.tid if found.pid == -1 else found.pid
        for (kind, field), value in self.read_slots(token, cpu, found.tid):
            if kind == "number":
                found.fields[field.name].append(signed(value, 8 * field.element) if field.type == 1
                                                else value)
            elif kind == "bytes":
                found.fields[field.name] = self.texts[value]
            elif kind in REFERENCES:
                setattr(found, kind, [offset + (self.biases[owner, file] if file > 2 else 0) & WORD
                                      for file, offset in self.nodes[value]])
            else:
                setattr(found, kind, value)
        found.ip = (found.ip or (found.kernel if found.in_kernel else found.user) or [None])[0]
        if event.resolution:
            is_clock = event.flags & IS_REFERENCE and event.type == 1 and event.config < 2
            pace = event.pace if is_clock else token.pace
            base = max(cpu.time, cpu.tick + found.period & WORD) if is_clock else cpu.time
            found.time = cpu.time = self.time(pace, base // event.resolution) * event.resolution
            event.pace, cpu.tick = list(pace), found.time if is_clock else cpu.tick
        return found

    def new_token(self):
        tokens = self.columns.tokens
        event, shape = self.events[tokens.varint()], tokens.varint()
        key = tokens.varint() if event.token_key else 0
        if event.token_key and event.token_key[0] == "ip" and key == 0:
            key = self.define("ip", 2)
        self.tokens.append(Record(event=event, shape=shape, key=key, pace=list(event.pace)))
        return self.tokens[-1]

    def run(self):
        runs = self.columns.runs
        number, entries = signed(runs.difference(0)), runs.varint()
        new = Record(sequence=0, until=self.until, time=0, tick=0, tid=0)
        cpu = self.cpus.setdefault(number, new)
        cpu.sequence, since = runs.difference(cpu.sequence), runs.difference(cpu.until)
        cpu.until = self.until = runs.difference(max(since, self.until))
        cpu.time = max(cpu.time, since)
        for _ in range(entries):
            while (code := self.columns.codes.index()) == 3:
                self.bind()
            if code == 1:
                cpu.time = self.time(self.anchor_pace, cpu.time)
            elif code != 2:
                found = self.sample(self.tokens[code - 4] if code else self.new_token(), cpu)
                found.cpu, found.sequence, found.run = number, cpu.sequence, (since, cpu.until)
                cpu.sequence += 1
                yield found

    def block(self, payload):
        data = Column(payload)
        runs, *_ = (data.varint() for _ in range(4))
        self.columns = Record(**{name: data.sized() for name in COLUMNS.split()})
        while data.at < len(payload):
            event = self.events[data.varint()]
            event.columns = [data.sized() for _ in event.slots]
        for _ in range(runs):
            yield from self.run()


def samples(data):
    """Each CPU's come in ring order."""
    for block in blocks.blocks(data):
        if block.header.type == blocks.SEGMENT:
            description = blocks.payload(data, block)
            lanes = defaultdict(lambda: Lane(read_events(description)))
        elif block.header.type == blocks.SAMPLES:
            yield from lanes[block.header.lane].block(blocks.payload(data, block))
