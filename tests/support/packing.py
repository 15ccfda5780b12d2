"""Checks recordings of tests/programs/packable.c, made here or in a guest."""
import collections
import re

from support.client import dump, info

MARK = 1234567
FIRST_PAGE, PAGE_STEP = 0x20000000, 0x10000
ENTER, EXIT = CALLS = ("raw_syscalls:sys_enter", "raw_syscalls:sys_exit")
SWITCH, WAKING, *_, MIGRATE = SCHEDULER = (
    "sched:sched_switch", "sched:sched_waking", "sched:sched_wakeup", "sched:sched_wakeup_new",
    "sched:sched_migrate_task")
WORKS_NAMES = re.compile(r"packable|begin|end|r\d+|a long name \d+")
HARDIRQ, IN_INTERRUPT = 0x08, 0x58
# Another CPU can ask for a switch, or reap a zombie, between the moments that two recorders look.
RESCHEDULING_FLAGS, DEAD, ZOMBIE = 0x26, 0x10, 0x20


def recorder(name, events, keys="", terms="time=0"):
    return (f"[recorder {name}]\nreference = alignment-faults\nsymbols = off\n{keys}\n" +
            "".join(f"event = {event}/{terms}/\n" for event in events))


def side_by_side(scope, events, terms, name=""):
    """The recorders NAMEyes and NAMEno."""
    return "".join(recorder(name + pack, events, f"scope = {scope}\npack = {pack}\nring-size = 8M",
                            terms) for pack in ("yes", "no"))


def with_faults(scope, keys=""):
    return recorder("faults", CALLS, f"scope = {scope}\npack = yes\n{keys}\n"
                    "event = page-faults/period=1,time=0,addr/")


def may_be_unseen_by_perf(sample):
    """perf events are off during the interrupt that wakes the reader of any perf ring."""
    fields = sample["fields"]
    return fields["common_flags"] & HARDIRQ and not WORKS_NAMES.fullmatch(fields["comm"])


def between_marks(samples):
    """Each CPU's samples, from the work's first sleep there to its last."""
    by_cpu = collections.defaultdict(list)
    for sample in samples:
        if not may_be_unseen_by_perf(sample):
            by_cpu[sample["cpu"]].append(sample)
    for cpu, own in by_cpu.items():
        names = [sample["fields"].get("prev_comm") for sample in own]
        if "begin" in names:
            yield cpu, own[names.index("begin"):len(names) - names[::-1].index("end")]


def steady_part(sample, with_names):
    fields = dict(sample["fields"])
    fields["common_flags"] &= ~RESCHEDULING_FLAGS
    if fields.get("prev_state") == DEAD:
        fields["prev_state"] = ZOMBIE
    keys = ("event", "tid", "period", "exact") + ("pid", "comm") * with_names
    return [sample.get(key) for key in keys], fields


def assert_same_samples(packed_path, plain_path, events):
    """Returns the packed samples."""
    packed_info, plain_info = info(packed_path), info(plain_path)
    assert packed_info["gaps"] == plain_info["gaps"] == []
    assert {event["name"] for event in packed_info["events"] if event["packed"]} == set(events)
    assert not any(event["packed"] for event in plain_info["events"])
    packed, plain = (dict(between_marks(dump(path))) for path in (packed_path, plain_path))
    assert packed.keys() == plain.keys() != set()

    pairs = []
    for cpu in packed:
        # An interrupt can fall between the two recorders' looks at one call.
        for kept in (lambda sample: sample["event"] in SCHEDULER,
                     lambda sample: not sample["fields"]["common_flags"] & IN_INTERRUPT):
            ours, theirs = (list(filter(kept, samples[cpu])) for samples in (packed, plain))
            for one, other in zip(ours, theirs):
                # Processes are found by time, which each recorder reads or estimates for itself.
                is_ours = other["exact"] and other.get("comm") == "packable"
                assert steady_part(one, is_ours) == steady_part(other, is_ours), \
                    (steady_part(one, is_ours), steady_part(other, is_ours))
                pairs.append((one, other))
            assert len(ours) == len(theirs)
    assert sum(one["fields"] != other["fields"] for one, other in pairs) <= len(pairs) / 50
    for key in ("cgroup", "unit"):
        assert all(one.get(key) == other.get(key) for one, other in pairs
                   if one["exact"] and one.get("comm") == "packable")

    samples = [sample for own in packed.values() for sample in own]
    # Tasks are moved by a kernel thread, which only the system's scope is sure to hold.
    assert {sample["event"] for sample in samples} >= set(events) - {MIGRATE}
    assert any(sample["fields"]["common_flags"] & HARDIRQ for sample in samples)
    assert {"r1", "a long name 2"} <= {sample["fields"].get("prev_comm") for sample in samples}
    return samples


def marked_call(sample):
    """Its number, or None for any other sample."""
    is_marked = sample["event"] == ENTER and sample["fields"]["args"][0] == MARK
    return sample["fields"]["args"][1] if is_marked else None


def clock_readings(text):
    """The time before and after each marked call, by its number."""
    return {number: (before, after)
            for number, before, after in (map(int, line.split()) for line in text.splitlines())}


def bounded_calls(samples, truth):
    """The marked calls by their numbers, each of which must be within its bounds."""
    calls = {marked_call(sample): sample for sample in samples}
    calls.pop(None, None)
    for number, sample in calls.items():
        before, after = truth[number]
        assert sample["time_min"] <= sample["time"] <= sample["time_max"]
        assert sample["time_min"] <= after and before <= sample["time_max"], (before, after, sample)
    return calls


def assert_calls_alternate_with_faults(path, truth):
    samples = dump(path)
    assert not any(sample["exact"] for sample in samples)
    assert bounded_calls(samples, truth).keys() == truth.keys()
    order = []
    for sample in samples:
        page, rest = divmod(int(sample.get("addr", "0"), 16) - FIRST_PAGE, PAGE_STEP)
        if marked_call(sample) is not None:
            order.append(("call", marked_call(sample)))
        elif sample["event"] == "page-faults" and rest == 0 and page in truth:
            order.append(("fault", page))
    assert order == [(kind, number) for number in truth for kind in ("fault", "call")]


def assert_stored_and_lost_are(path, truth):
    """For a recorder of ENTER, in a scope that made the marked calls and few others."""
    samples = dump(path)
    lost = truth.keys() - bounded_calls(samples, truth).keys()
    gaps = [gap for gap in info(path)["gaps"] if gap.get("event") == ENTER]
    assert {gap["cause"] for gap in gaps} == {"ring-full"} and len(lost) > 0
    assert [number for number in lost if not any(
        gap["from"] <= truth[number][1] and truth[number][0] <= gap["until"] for gap in gaps)] == []
    return sum(sample["event"] == ENTER for sample in samples) + sum(gap["lost"] for gap in gaps)
