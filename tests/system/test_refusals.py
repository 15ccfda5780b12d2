"""Events open on PMUs with demands of their own, and the advice on a refusal works."""
import os
import platform
from pathlib import Path

import pytest

from support.client import dump, perftape, perftape_json
from support.daemon import record_command
from support.programs import program

DEVICES = "/sys/bus/event_source/devices"
UNCORE_FILES = {"type": "4242", "cpumask": "0", "format/event": "config:0-7",
                "events/reads": "event=4", "events/reads.scale": "1e-6",
                "events/reads.unit": "MiB"}


def on(machine, **variables):
    """Options for a daemon that sees tests/programs/fussy_pmu.c as its hardware."""
    return {"env": {**os.environ, "LD_PRELOAD": program("fussy_pmu", ("-shared", "-fPIC")),
                    "ASAN_OPTIONS": "verify_asan_link_order=0", "PMU": machine,
                    **{name: str(value) for name, value in variables.items()}}}


@pytest.fixture
def uncore(kernel, home):
    for name, text in UNCORE_FILES.items():
        (home / "devices/imc" / name).parent.mkdir(parents=True, exist_ok=True)
        (home / "devices/imc" / name).write_text(text + "\n")
    return {**on("uncore"), "prefix": [
        "unshare", "--mount", "sh", "-ec", f'mount --bind "$0" {DEVICES}; exec "$@"',
        home / "devices"]}


def record(home, keys, **options):
    return record_command(home, f"[recorder r]\nscope = command\nsymbols = off\n{keys}\n",
                          program("shares"), 5, **options)


@pytest.mark.parametrize("machine, event, precision", [
    ("amd", "cycles:pp", 2), ("amd", "cycles:P", 2), ("apple", "cycles", 0),
    ("apple", "{cycles,instructions}:S", 0)])
def test_guests_are_excluded_or_not_as_the_pmu_demands(kernel, home, machine, event, precision):
    data, done = record(home, f"reference = {event}\ncounter = branches",
                        **on(machine, PMU_LOG=home / "opened"))
    assert "warning" not in done.stderr and dump(data)
    assert max(map(int, (home / "opened").read_text().split())) == precision
    assert perftape_json("stat", data)["rows"][0]["counts"]["branches"] > 0


def require_advice(home, keys, advice, followed, **options):
    _, done = record(home / "refused", keys, status=1, **options)
    assert done.stderr.endswith(f"; {advice}\n") and done.stderr.count("\n") == 1
    record(home / "followed", followed, **options)


@pytest.mark.parametrize("machine, keys, advice, followed", [
    ("amd", "event = cycles:ppp", "lower its precision to ':pp'", "event = cycles:pp"),
    ("amd", "event = instructions:pp", "remove its 'p' modifiers", "event = instructions"),
    ("apple", "event = cycles:G", "remove any of the modifiers u, k, h, I, G, H and D",
     "event = cycles"),
])
def test_advice_on_modifiers_works(kernel, home, machine, keys, advice, followed):
    require_advice(home, keys, advice, followed, **on(machine))


def test_advice_on_an_uncore_event_works(home, uncore):
    require_advice(home, "event = imc/reads/", "make it a 'counter', and use 'scope = system'",
                   "counter = imc/reads/\nscope = system", **uncore)


@pytest.mark.skipif(platform.machine() != "x86_64" or not Path(DEVICES, "msr").exists(),
                    reason="these are refusals of x86")
@pytest.mark.parametrize("keys, advice, followed", [
    ("event = msr/tsc/", "make it a 'counter'", "counter = msr/tsc/"),
    ("counter = msr/tsc/u", "remove any of the modifiers u, k, h, I, G, H and D",
     "counter = msr/tsc/"),
    ("event = mem:0x1000:r", "use the access 'rw'", "event = mem:0x1000:rw"),
    ("event = mem:0x1001/8:r", "use the access 'rw', and use the length 1",
     "event = mem:0x1001/1:rw"),
    ("event = cpu-clock/call-graph=fp,max-stack=60000/", "lower the one or raise the other",
     "event = cpu-clock/call-graph=fp,max-stack=16/"),
])
def test_advice_on_this_kernels_refusals_works(kernel, home, keys, advice, followed):
    require_advice(home, keys, advice, followed)


def test_a_seccomp_filter_is_not_blamed_on_the_setting(kernel, home):
    _, done = record(home, "reference = cpu-clock", status=1, **on("seccomp"))
    assert "seccomp" in done.stderr and "paranoid" not in done.stderr


def test_a_counter_is_shown_in_its_unit(home, uncore):
    data, done = record(home, "counter = imc/reads/\nscope = system", **uncore)
    row = perftape_json("stat", data)["rows"][0]
    in_unit = row["counts"]["imc/reads/"] / 1e6
    assert row["units"] == {"imc/reads/": {"value": pytest.approx(in_unit), "unit": "MiB"}}
    for text in done.stderr, perftape("stat", data).stdout:
        value, unit, _ = next(line for line in text.splitlines() if "imc/reads/" in line).split()
        assert (float(value.replace(",", "")), unit) == (pytest.approx(in_unit, rel=1e-3), "MiB")
