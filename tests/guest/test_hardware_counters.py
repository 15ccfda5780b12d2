"""Hardware counters, as QEMU emulates them on arm64: with -icount, a cycle for each instruction."""
import re

import pytest

from support.client import perftape, perftape_json
from support.counted import stat_rows, stat_totals
from support.guest import run_guest
from support.guest_build import cross_program

pytestmark = [pytest.mark.guest, pytest.mark.unsanitized]

INSTRUCTIONS = (2 + 6 + 2) * 10_000_000
COPIES = [f"copy{number}" for number in range(9)]
CONFIGS = {
    "shared": "scope = command\nread-every = 50ms\n"
              + "".join(f"counter = instructions/name={name}/u\n" for name in COPIES),
    "hotplug": "scope = system\nread-every = 100ms\ncounter = instructions:u\n",
    "grouped": "scope = system\nreference = {cycles/period=200000/,instructions}:uS\n",
}
# QEMU counts the instructions of all CPUs as one, so only a lone CPU's counts are exact. With two,
# the daemon must have come to rest first.
SCRIPT = """
echo 0 >/sys/devices/system/cpu/cpu1/online
perftaped -f cpi -d cpi -- known_instructions 2>totals
perf stat -x, -o judged -e instructions:u known_instructions
perftaped -c /shared.conf -d shared -- known_instructions
perftaped -c /grouped.conf -d grouped -- known_instructions
echo 1 >/sys/devices/system/cpu/cpu1/online
perftaped -a -f cpu -d quiet -- sh -c 'known_instructions; sleep 2'
perftaped -f cpi -d moved -- sh -c 'sleep 2; exec known_instructions'
perftaped -c /hotplug.conf -d hotplug -- sh -c 'known_instructions
    for state in 0 1; do echo $state >/sys/devices/system/cpu/cpu1/online; sleep 3; done
    known_instructions'
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return run_guest("arm64", SCRIPT, tmp_path_factory.mktemp("counters"), perf=True,
                     ours=("perftaped",), programs=[cross_program("arm64", "known_instructions")],
                     files={f"/{name}.conf": f"[recorder r]\n{text}"
                            for name, text in CONFIGS.items()},
                     qemu=("-icount", "shift=0,sleep=off")).files


def test_cpi_counts_what_perf_stat_counts(files):
    row = stat_totals(files / "cpi")
    judged = int(re.search(r"^(\d+),", (files / "judged").read_text(), re.MULTILINE)[1])
    assert row["counts"]["instructions"] == pytest.approx(judged, rel=0.001)
    assert row["counts"]["instructions"] == pytest.approx(INSTRUCTIONS, rel=0.002)
    assert row["formulas"]["cpi"] == pytest.approx(1, rel=0.01)
    assert re.search(r"[\d.]+  cpi +cycles per instruction", (files / "totals").read_text())


def test_moving_between_cpus_is_not_taken_for_multiplexing(files):
    first, second = stat_rows(files / "moved", "--per-cpu")
    assert first["scaled"] == second["scaled"] == {}
    assert second["counts"]["instructions"] == pytest.approx(INSTRUCTIONS / 5, rel=0.25)


def test_multiplexed_counts_are_scaled_and_marked(files):
    row = stat_totals(files / "shared")
    assert len(row["scaled"]) >= len(COPIES) - 1
    for name, raw in row["scaled"].items():
        assert raw["running"] < raw["enabled"] and raw["value"] < row["counts"][name]
        assert row["counts"][name] == pytest.approx(INSTRUCTIONS, rel=0.15)
    assert "scaled: counted" in perftape("stat", files / "shared").stdout


def test_group_reads_give_each_function_its_instructions(files):
    event, = perftape_json("report", "-f", "cpi", files / "grouped")["events"]
    rows = {row.get("symbol"): row for row in event["rows"]}
    for function, share in (("two_a_turn", 0.4), ("six_a_turn", 0.6)):
        counted = rows[function]["counts"]["instructions"]
        assert counted == pytest.approx(share * INSTRUCTIONS, rel=0.05)
        assert rows[function]["formulas"]["cpi"] == pytest.approx(1, rel=0.02)


def test_a_cpu_that_comes_back_is_counted_again(files):
    first, second = stat_rows(files / "hotplug", "--per-cpu")
    assert second["seconds"] < first["seconds"] - 1
    series = stat_rows(files / "hotplug", "--cpu", "1", "--interval", "100ms")
    back, = (i for i in range(1, len(series))
             if series[i]["wall_from"] > series[i - 1]["wall_until"])
    for rows in (series[:back], series[back:]):
        assert sum(row["counts"]["instructions"] for row in rows) >= INSTRUCTIONS / 5


def test_an_idle_system_shows_only_the_work_that_it_did(files):
    row = stat_totals(files / "quiet")
    assert INSTRUCTIONS * 0.8 < row["counts"]["task-clock"]  # each takes a nanosecond
    assert row["formulas"]["cpu-utilisation"] < 40
