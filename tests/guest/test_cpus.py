"""Sixteen CPUs, which take two lanes; CPUs that go and come; and a lowered sample rate."""
import pytest

from support.client import dump, info
from support.faults import gaps_in
from support.guest import run_guest
from support.guest_build import cross_program
from support.marks import NAME, Marks, marks_in

pytestmark = [pytest.mark.guest, pytest.mark.unsanitized]

MARKS = Marks()
PRELUDE = f"""
ask() {{ perftape -s /run/socket "$@"; }}
mark() {{ taskset -c $1 numbered {MARKS.descriptor} $2 ${{3:-1}}; }}
power() {{ echo $2 >/sys/devices/system/cpu/cpu$1/online; }}
logged() {{ until [ $(grep -c "$1" log) -ge ${{2:-1}} ]; do sleep 0.1; done; }}
start() {{
    perftaped -c /$1.conf -d $1 -s /run/socket 2>log &
    until ask status >/dev/null 2>&1; do kill -0 $!; sleep 0.1; done
}}
stop() {{ kill $!; wait $!; cat log >&2; }}
"""
SIXTEEN = """
start many
cat /proc/$!/task/*/comm >threads
for round in 0 1 2; do
    for cpu in $(seq 0 15); do mark $cpu $(((round * 16 + cpu) * 200)) 200; done
    ask rotate >/dev/null
done
stop
"""
HOTPLUG = """
power 3 0
start hotplug
mark 1 0
power 1 0; logged 'CPU 1 went offline'; ask rotate >/dev/null
power 1 1; logged 'recording CPU 1';    mark 1 1
power 2 0; power 2 1; logged 'recording CPU 2'; mark 2 2
power 3 1; logged 'recording CPU 3';    mark 3 3
mark 0 4
power 1 0; power 1 1
until [ "$(ls hotplug/pinned 2>/dev/null)" ]; do taskset -c 1 numbered 77777 0 1; sleep 0.3; done
stop

power 3 0
perftaped -c /command.conf -d command -- sh -c "$(cat /prelude)
    power 3 1; mark 3 0; power 1 0; power 1 1; mark 1 1"

echo 200 >/proc/sys/kernel/perf_event_max_sample_rate
perftaped -d slow -e cpu-clock/freq=5000/ -- clocked 99999 0 300 2000 >/dev/null 2>slow.log
perftaped -d throttled -e cycles/period=1000000/ -- clocked 99999 0 300 2000 >/dev/null
"""
TRIGGER = f'[trigger seek]\nevent = {NAME}/filter="fd == 77777"/\nafter = 0\n'


def run(arch, directory, script, cpus, **configs):
    files = {f"/{name}.conf": text for name, text in configs.items()} | {"/prelude": PRELUDE}
    programs = [cross_program(arch, name) for name in ("numbered", "clocked")]
    return run_guest(arch, PRELUDE + script, directory, cpus=cpus, files=files,
                     programs=programs).files


def calls(directory):
    return [(sample["fields"]["offset"], sample["cpu"])
            for sample in dump(directory, "--event", NAME)]


def test_sixteen_cpus(tmp_path):
    out = run("x86_64", tmp_path, SIXTEEN, 16, many=MARKS.recorder(terms="time=0"))
    assert (out / "threads").read_text().split().count("perftaped-lane") == 2
    assert sorted(calls(out / "many")) == [(number, number // 200 % 16) for number in range(9600)]
    assert {sample["comm"] for sample in dump(out / "many", "--event", NAME)} == {"numbered"}
    assert gaps_in(out / "many") == []


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return run("arm64", tmp_path_factory.mktemp("hotplug"), HOTPLUG, 4,
               hotplug=MARKS.recorder() + TRIGGER, command=MARKS.recorder(keys="scope = command"))


def test_cpus_that_return_or_appear_are_recorded(out):
    assert calls(out / "hotplug/main") == [(0, 1), (1, 1), (2, 2), (3, 3), (4, 0)]
    gaps = gaps_in(out / "hotplug/main")
    assert {(gap["cause"], gap["cpu"]) for gap in gaps} == \
        {("cpu-offline", cpu) for cpu in (1, 2, 3)}


def test_a_triggers_tracepoint_fires_on_a_cpu_that_returned(out):
    assert [trigger["name"] for trigger in info(out / "hotplug/pinned")["triggers"]] == ["seek"]


def test_a_command_is_followed_onto_cpus_that_come_later(out):
    assert marks_in(out / "command") == [0, 1]


def test_a_lowered_sample_rate_is_kept_to(out):
    assert "is sampled only 200 times a second" in (out / "slow.log").read_text()
    assert {sample["period"] for sample in dump(out / "slow")} == {5000000}


def test_throttling_is_in_the_ledger(out):
    gaps = gaps_in(out / "throttled", cause="throttled")
    assert {gap["event"] for gap in gaps} == {"cycles"}
    assert any(gap["until"] > gap["from"] for gap in gaps)


CEILING = """
ceiling() { ask metrics | sed -n 's/^perftape_max_rate.* //p' >>ceilings; }
start shed
logged 'pauses sched:sched_switch'; ceiling
power 1 0; logged 'CPU 1 went offline'; ceiling
power 1 1; logged 'recording CPU 1'; ceiling
ask rotate >/dev/null
taskset -c 1 sleep 0.1
stop
"""


def test_a_ceiling_follows_the_cpus_and_one_that_returns_stays_paused(tmp_path):
    config = ("[recorder r]\nevent = sched:sched_switch/time=1/\nmax-rate = 1/cpu\n"
              "flush-every = 50ms\n")
    out = run("x86_64", tmp_path, CEILING, 2, shed=config)
    assert (out / "ceilings").read_text().split() == ["2", "1", "2"]
    last = max((out / "shed/r").iterdir())
    assert [event["samples"] for event in info(last)["events"]] == [0]
    assert [gap["lost"] > 0 for gap in gaps_in(last, cause="shed")] == [True]
