"""Shared by the tests of the `waits` event, here and in guests."""
import json

from support.client import dump

MILLISECOND = 10**6


def recorder(scope, terms="", more="", name="waits"):
    return f"[recorder {name}]\nscope = {scope}\nevent = waits/{terms}/\n{more}\n"


def waits(*arguments, **options):
    """Each wait that overlaps the window, with its fields among its members."""
    return [{**line, **line["fields"], "part": line["wait"]}
            for line in dump("--waits", *arguments, **options)]


def truths(text):
    """What tests/programs/waiter.c printed."""
    return [json.loads(line) for line in text.splitlines()]


def named(name, lines):
    return [line for line in lines if line["name"] == name]


def length(wait):
    return wait["blocked"] + wait["runnable"]


def functions(wait):
    return [frame.get("symbol") for frame in wait["stack"]]


def during(truth, found):
    return [wait for wait in found if wait["tid"] == truth["tid"] and
            truth["from"] <= wait["part"]["began"] and wait["time"] <= truth["until"]]


def longest_sleep(truth, found):
    return max(during(truth, found), key=lambda wait: wait["blocked"])


def assert_is_whole(wait, function):
    assert function in functions(wait) and not wait.get("stack_truncated"), functions(wait)
    assert not any("bpf" in (name or "") for name in functions(wait)), functions(wait)


def assert_timers_are_known(found, lines):
    nap = longest_sleep(named("nap", lines)[0], found)
    assert (nap["state"], nap["woken_by"], nap["waker_tid"]) == ("sleeping", "timer", -1)
    assert nap["period"] == length(nap) >= 100 * MILLISECOND
    assert_is_whole(nap, "take_nap")
    assert {"do_nanosleep", "main"} <= set(functions(nap))
    for truth, levels in zip(named("deep", lines), (1, 5, 25), strict=True):
        deep = longest_sleep(truth, found)
        assert_is_whole(deep, "nap_in_thread")
        assert functions(deep).count("nap_deep_down") == levels + 1


def assert_wakers_are_known(found, lines):
    for name, writer in zip(("pipe", "loopback"), named("writer", lines), strict=True):
        wait = longest_sleep(named(name, lines)[0], found)
        assert [wait[key] for key in ("woken_by", "waker_pid", "waker_tid", "waker_comm")] == \
            ["thread", writer["pid"], writer["tid"], "writer"], name
        assert wait["part"]["began"] + wait["blocked"] >= writer["until"]
        assert_is_whole(wait, "await_byte")


def assert_a_stop_is_known(found, lines):
    wait = longest_sleep(named("stopped", lines)[0], found)
    assert (wait["state"], wait["waker_tid"]) == ("stopped", lines[0]["tid"])


def assert_a_disk_is_known(found, lines):
    sleeps = [wait for wait in during(named("disk", lines)[0], found)
              if wait["state"] == "uninterruptible"]
    assert sum(wait["woken_by"] == "disk" for wait in sleeps) > len(sleeps) / 2
    assert_is_whole(sleeps[0], "write_directly")


def assert_deadlock(found, lines):
    """Returns the two waits."""
    tids = [line["tid"] for line in named("locker", lines)]
    stuck = [wait for wait in found if wait["tid"] in tids and wait["part"]["open"]]
    assert sorted((wait["tid"], wait["holder_tid"]) for wait in stuck) == \
        sorted(zip(tids, reversed(tids)))
    for wait in stuck:
        assert (wait["comm"], wait["state"]) == ("locker", "sleeping")
        assert_is_whole(wait, "lock_both")
        assert any("futex" in (name or "") for name in functions(wait))
    return stuck
