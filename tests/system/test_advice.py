"""Each remedy that the client offers works when it is followed."""
import re
import shutil
import time

import pytest
from pytest import approx

from support.client import dump, perftape
from support.counted import stat_totals
from support.programs import program
from support.reports import record_shares, report


def advice(pattern, *arguments, status=0):
    """The part of a command's output that the pattern's group matches."""
    done = perftape(*arguments, status=status)
    found = re.search(pattern, done.stdout + done.stderr)
    assert found, done.stdout + done.stderr
    return found.group(found.lastindex or 0)


@pytest.fixture
def server(kernel, home):
    return record_shares(home, 5, binary=shutil.copy(program("shares"), home / "redis-server"))[0]


@pytest.mark.parametrize("command", [("report",), ("dump",), ("info",), ("flame",),
                                     ("export", "--format", "folded")])
@pytest.mark.parametrize("option, prefix, typed", [
    ("--comm", "", "redis"), ("--comm", "", "redis-sever"), ("--comm", "", "redis-server-of-mine"),
    ("--where", "exe=", "redis")])
def test_a_filter_that_matches_nothing_names_the_nearest(server, command, option, prefix, typed):
    nearest = advice(r"nearest names are: ([^,\n]+)", *command, option, prefix + typed, server)
    assert nearest == "redis-server"
    assert "no sample" not in perftape(*command, option, prefix + nearest, server).stderr


def test_a_wrong_pid_or_cpu_says_where_the_right_ones_are(server):
    for key in ("pid", "cpu"):
        keys = advice(r"'report --sort (\S+)'", "report", f"--{key}", "99999999", server)
        assert dump(server, f"--{key}", report(server, "--sort", keys)["rows"][0][key])


def test_stat_and_report_agree_on_a_clock(start_daemon):
    daemon = start_daemon("[recorder r]\nreference = cpu-clock/freq=999/\nsymbols = off\n")
    time.sleep(0.5)
    daemon.stop()
    for idle in ((), ("--idle",)):
        counts = stat_totals(daemon.directory, "--event", "cpu-clock", *idle)["counts"]
        assert counts["cpu-clock"] / 1e9 == approx(report(daemon.directory, *idle)["cpu_seconds"])
