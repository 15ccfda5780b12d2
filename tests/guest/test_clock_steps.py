"""The wall clock steps an hour either way, and the machine boots again."""
import pytest

from support.client import dump, info
from support.faults import gaps_in
from support.guest import run_guest
from support.guest_build import cross_program
from support.marks import NAME, Marks, marks_in

pytestmark = [pytest.mark.guest, pytest.mark.unsanitized]

MARKS = Marks()
CONFIG = f"[recorder r]\nreference = {MARKS.event()}\nsymbols = off\nkeep-for = 30min\n"
PRELUDE = f"""
ask() {{ perftape -s /run/socket "$@" >/dev/null; }}
mark() {{ numbered {MARKS.descriptor} $1 1; ask rotate; }}
set_clock() {{ date -s @$(($(date +%s) + $1)) >/dev/null; }}
step() {{ set_clock $1; ask rotate; }}  # the cut takes up the step at once
step_unaided() {{ set_clock $1; sleep 5; }}
start() {{
    perftaped -c /r.conf -d data -s /run/socket &
    until ask status 2>/dev/null; do sleep 0.1; done
}}
stop() {{ kill $!; wait $!; }}
"""
FIRST_BOOT = """
date -s '2030-01-01 12:00:00' >/dev/null
start
mark 0
for round in $(seq {rounds}); do
    step 3600;  mark $((round * 3 - 2))
    step -7200; mark $((round * 3 - 1))
    step 3600;  mark $((round * 3))
done
step 3600
ask fetch --since -20min -o lately-forward.ptape
step -7200
ask fetch --since -20min -o lately-back.ptape
ask fetch --since '2030-01-01 12:50' --until '2030-01-01 13:30' -o ahead.ptape
step_unaided 3600
mark 1000
stop
date +%s >ended
"""
SECOND_BOOT = """
cp -r /earlier/data .
date -s @$(($(cat /earlier/ended) + 600)) >/dev/null
start
mark 1001
ask fetch --since -25min -o both.ptape
ask fetch --since -5min -o recent.ptape
stop
cp -r data kept
set_clock 1500
start
mark 1002
ask fetch --since -1d -o aged.ptape
stop
"""


def boot(script, directory, files):
    return run_guest("x86_64", PRELUDE + script, directory, files={"/r.conf": CONFIG, **files},
                     programs=[cross_program("x86_64", "numbered")]).files


def in_order_read(path):
    return [sample["fields"]["offset"] for sample in dump(path) if sample["event"] == NAME]


@pytest.fixture(scope="module", params=[1, pytest.param(20, marks=pytest.mark.long)])
def boots(request, tmp_path_factory):
    first = boot(FIRST_BOOT.format(rounds=request.param), tmp_path_factory.mktemp("first"), {})
    second = boot(SECOND_BOOT, tmp_path_factory.mktemp("second"), {"/earlier": first})
    return first, second, list(range(3 * request.param + 1))


def test_steps_disturb_neither_order_nor_retention(boots):
    first, _, made = boots
    assert in_order_read(first / "data") == made + [1000]
    files = [file for file in sorted(first.glob("data/r/*"))
             if any(event["samples"] for event in info(file)["events"])]
    assert [mark for file in files for mark in marks_in(file)] == made + [1000]


def test_each_sample_has_the_time_that_the_clock_showed(boots):
    first, _, made = boots
    hours = [sample["wall"][11:13] for sample in dump(first / "data")]
    assert hours == ["12", *["13", "11", "12"] * (len(made) // 3), "12"]


def test_a_relative_window_is_elapsed_time_and_an_absolute_one_is_what_the_clock_showed(boots):
    first, _, made = boots
    assert marks_in(first / "lately-forward.ptape") == marks_in(first / "lately-back.ptape") == made
    assert marks_in(first / "ahead.ptape") == made[1::3]


def test_a_reboot_keeps_the_order_and_leaves_a_gap(boots):
    _, second, made = boots
    assert in_order_read(second / "kept") == made + [1000, 1001]
    assert {1000, 1001} <= set(marks_in(second / "both.ptape"))
    assert 1000 not in marks_in(second / "recent.ptape")
    gap, = gaps_in(second / "kept", cause="daemon-down")
    assert 600 <= (gap["until"] - gap["from"]) / 1e9 < 900


def test_an_earlier_boots_files_expire_by_the_wall_clock(boots):
    _, second, _ = boots
    assert marks_in(second / "aged.ptape") == [1001, 1002]
