"""Recordings of four hosts in two ClickHouse shards, whose answers must equal perftape's."""
import os
import re
import shutil
import subprocess
from collections import Counter
from contextlib import ExitStack
from datetime import datetime, timezone

import pytest

from support.client import dump, info, perftape, perftape_json
from support.counted import stat_rows
from support.daemon import record_command
from support.late_answer import record_requests
from support.paths import BUILD, SOURCE
from support.programs import program
from support.reports import at
from support.servers import free_ports, require, serving

pytestmark = pytest.mark.server

ODD_NAME = b"it's \"a\"\t\\N\xff\xc3\xa9"
ODD_TEXT = ODD_NAME.decode(errors="backslashreplace")
HOSTS = ["web1", "web2", "web3", "db'2"]  # the last is alone on its shard
CONFIG = """[daemon]
label.role = front 'end'
[recorder cpu]
scope = command
reference = page-faults/period=1,call-graph=fp/
counter = context-switches,task-clock
read-every = 20ms
"""
SERVER = """<yandex>
<logger><console>1</console><level>information</level></logger>
<listen_host>127.0.0.1</listen_host><tcp_port>{port}</tcp_port>
<interserver_http_host>127.0.0.1</interserver_http_host>
<path>{home}/</path><mark_cache_size>5368709120</mark_cache_size>
<profiles><default/></profiles><quotas><default/></quotas>
<users><default><password/><profile>default</profile><quota>default</quota>
<networks><ip>127.0.0.1</ip></networks></default></users>
<remote_servers><perftape>{shards}</perftape></remote_servers>
</yandex>"""
SHARD = "<shard><replica><host>127.0.0.1</host><port>{}</port></replica></shard>"


def tool(port, *arguments, status=0):
    done = subprocess.run(
        ["bash", SOURCE / "conf/fleet/perftape-clickhouse.in", *arguments, "--", "--host=127.0.0.1",
         f"--port={port}"], capture_output=True, timeout=120,
        env={**os.environ, "PATH": f"{BUILD}:{os.environ['PATH']}",
             "PERFTAPE_FLEET_DIRECTORY": str(SOURCE / "conf/fleet")})
    assert done.returncode == status, done.stderr
    return done


def cells(output):
    """TabSeparated as text, with bytes that are not UTF-8 written as perftape's JSON has them."""
    def unescape(cell):
        plain = re.sub(rb"\\(.)", lambda match: match[1].replace(b"t", b"\t"), cell)
        return plain.decode(errors="backslashreplace")
    return [tuple(map(unescape, line.split(b"\t"))) for line in output.split(b"\n") if line]


def ask(port, query):
    return cells(subprocess.run(["clickhouse-client", "--host=127.0.0.1", f"--port={port}",
                                 "--query", query], stdout=subprocess.PIPE, check=True).stdout)


def shipped(port, name, *settings):
    return cells(tool(port, "query", name, "event=page-faults", "limit=10000", *settings).stdout)


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """The last host, recorded after the "deploy", runs a program whose every name is odd."""
    require("clickhouse-server", "clickhouse-client", "objcopy", "unshare")
    if os.geteuid() != 0:
        pytest.skip("giving a recording another host name needs root")
    home = tmp_path_factory.mktemp("fleet")
    odd = bytes(home) + b"/" + ODD_NAME
    subprocess.run(["objcopy", "--remove-section=.note.gnu.build-id", "--redefine-sym",
                    b"cause_faults=" + ODD_NAME, program("counted"), odd], check=True)
    for number, host in enumerate(HOSTS):
        deploy = datetime.now(timezone.utc).isoformat()
        rename = ["unshare", "--uts", "sh", "-c",
                  'echo "$0" >/proc/sys/kernel/hostname; exec "$@"', host]
        record_command(home / "hosts" / str(number), CONFIG,
                       os.fsdecode(odd) if host == HOSTS[-1] else program("counted"),
                       1000 + 100 * number, 0, 100, prefix=rename)
    return home / "hosts", deploy


@pytest.fixture(scope="module")
def ports(recordings, tmp_path_factory):
    ports = free_ports(2)
    with ExitStack() as servers:
        for port in ports:
            home = tmp_path_factory.mktemp("shard")
            (home / "config.xml").write_text(
                SERVER.format(port=port, home=home, shards="".join(map(SHARD.format, ports))))
            servers.enter_context(serving(["clickhouse-server", f"--config-file={home}/config.xml"],
                                          home / "log", "Ready for connections", cwd=home))
            tool(port, "schema")
            ask(port, "SYSTEM STOP MERGES")
        # Through either shard, as a whole and in part: all of it must count once.
        tool(ports[0], "load", recordings[0])
        tool(ports[1], "load", recordings[0])
        tool(ports[0], "load", next(recordings[0].rglob("*.ptape")))
        yield ports


def report(*arguments):
    event, = perftape_json("report", "--no-inline", "--top", "0", *arguments)["events"]
    return {(row.get("symbol", ""), row.get("dso", "")): row["samples"]
            for row in event["rows"] if row["samples"]}


def test_the_hottest_functions_are_those_of_report(recordings, ports):
    expected = report(recordings[0])
    rows = shipped(ports[0], "hottest")
    assert {row[4:]: int(row[2]) for row in rows} == expected
    assert [(row[2], row[3], row[4]) for row in rows[:2]] == [
        ("3300", "3", "cause_faults"), ("1300", "1", ODD_TEXT)]
    assert float(rows[0][0]) == pytest.approx(100 * 3300 / sum(expected.values()), abs=0.01)

    held = [int(ask(port, "SELECT count() FROM perftape.samples_local")[0][0]) for port in ports]
    assert min(held) > 0 and sum(held) > 2 * sum(expected.values())


def test_rows_hold_what_dump_prints(recordings, ports):
    directory = recordings[0] / "3"
    expected = Counter(
        (sample["comm"], str(sample["tid"]), sample["wall"][:19].replace("T", " "),
         str(int(sample["wall"][20:29])), str(sample["time_max"] - sample["time_min"]),
         ";".join(frame.get("symbol", "") for frame in sample["stack"]), "front 'end'")
        for sample in dump(directory))
    assert Counter(ask(ports[1], """
        SELECT comm, tid, toString(time, 'UTC'), wall % 1000000000, wall_max - wall_min,
            arrayStringConcat(stack, ';'), label_values[indexOf(label_keys, 'role')]
        FROM perftape.samples FINAL WHERE host = 'db\\'2'""")) == expected


def test_counters_sum_to_what_stat_prints(recordings, ports):
    rows = stat_rows(recordings[0])
    assert sorted(ask(ports[0], "SELECT host, event, sum(value) FROM perftape.counters FINAL "
                      "GROUP BY host, event")) == sorted(
        (row["host"], event, str(count)) for row in rows for event, count in row["counts"].items())
    merged, = stat_rows(recordings[0], "--merge-hosts")
    assert merged["hosts"] == len(rows) == len(HOSTS)
    assert merged["counts"]["task-clock"] == sum(row["counts"]["task-clock"] for row in rows)


def test_the_host_that_differs_comes_first(recordings, ports):
    profiles = [report(recordings[0] / str(number)) for number in range(len(HOSTS))]
    *others, odd = [{key: count / sum(profile.values()) for key, count in profile.items()}
                    for profile in profiles]
    distance = sum(max(0, share - sum(other.get(key, 0) for other in others) / len(others))
                   for key, share in odd.items())
    first = shipped(ports[0], "outliers")[0]
    assert (first[0], first[4]) == (HOSTS[-1], ODD_TEXT)
    assert float(first[1]) == pytest.approx(100 * distance, abs=0.01)


def test_before_and_after_a_deploy(recordings, ports):
    directory, deploy = recordings
    rows = shipped(ports[1], "deploy", f"deploy={deploy}")
    for column, option in ((3, "--until"), (4, "--since")):
        assert {row[5:]: int(row[column]) for row in rows if row[column] != "0"} == report(
            directory, option, deploy)
    assert {row[5] for row in rows[:2]} == {"cause_faults", ODD_TEXT}


def test_gaps_are_loaded_once(ports, home):
    stall = f"kill -STOP $PPID; {program('counted')} 20000 0 0; kill -CONT $PPID"
    data, _ = record_command(home, "[recorder small]\nscope = command\nring-size = 16K\n"
                             "reference = page-faults/period=1/\n", "sh", "-c", stall)
    shutil.copytree(data / "small", data / "copy")
    for port in ports:
        tool(port, "load", data)
    lost = {row[1]: int(row[3]) for row in shipped(ports[0], "gaps", "recorder=small")}
    assert lost["ring-full"] == info(data)["events"][0]["lost"] > 10000


def test_waits_and_wall_time_are_those_of_report(ports, home):
    data, truth = record_requests(home)
    middle = at(truth["late"][1] - 10**8)
    # First a part that ends inside the longest wait, whose row the whole one must replace.
    early = perftape("export", "--format", "clickhouse", "--wall", "--until", middle, data).stdout
    subprocess.run(["clickhouse-client", "--host=127.0.0.1", f"--port={ports[0]}",
                    "--insert_distributed_sync=1", "--query",
                    "INSERT INTO perftape.waits FORMAT TabSeparated"],
                   input=early.encode(), check=True)
    for port in ports:
        tool(port, "load", data)
    since, until = at(truth["late"][0] - 3 * 10**8), at(truth["late"][1] + 10**8)
    for name, column in (("wall", 2), ("off-cpu", 6)):
        rows = cells(tool(ports[1], "query", name, "comm=client", "limit=10000", f"since={since}",
                          f"until={until}").stdout)
        seconds = Counter()
        for row in rows:
            seconds[row[column]] += float(row[0])
        event, = perftape_json("report", f"--{name}", "--comm", "client", "--sort", "state",
                               "--since", since, "--until", until, data)["events"]
        assert seconds == pytest.approx({row["state"]: row["self"] / 1e9 for row in event["rows"]},
                                        abs=1e-4)
    longest = max(rows, key=lambda row: float(row[2]))
    assert float(longest[2]) == pytest.approx(event["rows"][0]["longest"] / 1e9, abs=1e-6)
    assert longest[7] == "server" and " < ask < " in longest[8]


def test_mistakes_are_named(recordings, ports, tmp_path):
    assert b"deploy=TIME" in tool(ports[0], "query", "deploy", status=2).stderr
    assert b"not a time" in tool(ports[0], "query", "hottest", "since=soon", status=2).stderr
    assert b"KEY=VALUE" in tool(ports[0], "query", "hottest", "colour=red", status=2).stderr
    assert shipped(ports[0], "hottest", "event=' OR '{limit}' != '") == []
    assert b"no finished recordings" in tool(ports[0], "load", tmp_path, status=1).stderr
    (tmp_path / "junk.ptape").write_text("no recording, though it has the name")
    assert b"junk.ptape" in tool(ports[0], "load", tmp_path, status=1).stderr
    perftape("export", "--format", "clickhouse", "--table", "x", "-o", "-", recordings[0], status=2)
