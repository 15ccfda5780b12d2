"""What `explain` takes and prints. test_incidents.py has the stalls that it must find."""
import re
import shlex
import subprocess
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import pytest

from support import blocks
from support.client import perftape, perftape_json
from support.incidents import INCIDENTS, Truth, shows
from support.paths import BUILD, SOURCE
from support.stage import cue, read_line, staging


@dataclass
class Staged:
    recording: Path
    pin: Path
    truth: Truth
    calm: tuple  # a window before the stalls
    first: tuple  # and one around the first of them
    fetched: dict  # what the daemon's own recording gave


def window(since, until):
    return "--since", f"@{since:.3f}", "--until", f"@{until:.3f}"


def wall(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.fixture(scope="module")
def staged(kernel, module_home):
    """A client waits for a relay, which waits for a backend, which sleeps for a second. Twice."""
    with staging(module_home) as stage:
        steps = INCIDENTS["chain_of_three"](stage)
        next(steps)
        backend, _, client = stage.processes[-3:]
        begun = time.time()
        time.sleep(1.2)
        since = time.time()
        truth = next(steps)
        until = time.time()
        time.sleep(0.7)
        cue(backend)
        read_line(client)
        time.sleep(0.6)
        fetched = stage.daemon.json("explain", "--since", "-1s")
        stage.daemon.client("trigger", "slow", "--before", "1min", "--after", 0, "-o",
                            module_home / "pin.ptape")
    return Staged(stage.daemon.directory, module_home / "pin.ptape", truth,
                  window(begun, since - 0.1), window(since, until), fetched)


def test_a_chain_is_followed_to_its_end(staged):
    finding = perftape_json("explain", *staged.first, staged.recording)["findings"][0]
    assert shows(finding, staged.truth)
    assert [link["cause"] for link in finding["chain"]] == ["blocked", "sleep"]
    assert wall(finding["wall_until"]) - wall(finding["wall_from"]) == \
        pytest.approx(finding["duration"] / 1e9, abs=1e-3)
    assert finding["victim"]["script"].endswith("client.py") and finding["times"] == 1
    assert any("recv" in frame.get("symbol", "") for frame in finding["stack"][:12])
    assert any("nanosleep" in frame.get("symbol", "") for frame in finding["culprit"]["stack"])


def test_like_stalls_are_one_finding(staged):
    findings = perftape_json("explain", staged.recording)["findings"]
    of_client = [each for each in findings if each["victim"]["pid"] in staged.truth.victims]
    assert [(finding["times"], finding["threads"]) for finding in of_client] == [(2, 1)]
    assert "bustle" not in {finding["victim"]["comm"] for finding in findings}
    assert len(perftape_json("explain", "--top", 1, staged.recording)["findings"]) == 1
    assert not perftape_json("explain", "--min", "1.5s", staged.recording)["findings"]


def test_a_calm_window_has_nothing_unusual(staged):
    assert "nothing unusual" in perftape("explain", *staged.calm, staged.recording).stdout
    answer = perftape_json("explain", *staged.calm, staged.recording)
    assert answer["findings"] == [] and answer["gaps"] == []


def test_a_window_inside_a_stall_shows_it_whole(staged):
    since = float(staged.first[1][1:])
    findings = perftape_json("explain", *window(since + 0.4, since + 0.5), staged.recording)
    assert shows(findings["findings"][0], staged.truth)


def test_it_reads_the_daemon_a_pin_and_many_hosts(staged, tmp_path):
    assert staged.fetched["findings"][0]["victim"]["pid"] in staged.truth.victims
    assert staged.fetched["findings"][0]["times"] == 1
    for host in (b"web1", b"web2"):
        (tmp_path / f"{host.decode()}.ptape").write_bytes(
            blocks.as_host(staged.pin.read_bytes(), host))
    findings = perftape_json("explain", *staged.first, tmp_path)["findings"]
    assert {finding["host"] for finding in findings if shows(finding, staged.truth)} == \
        {"web1", "web2"}
    text = perftape("explain", "--where", "host=web2", tmp_path).stdout
    assert "blocked" in text and "web1" not in text


def test_a_filter_chooses_victims_and_accounts_for_their_wall_time(staged):
    client, = staged.truth.victims
    answer = perftape_json("explain", "--pid", client, *staged.first, staged.recording)
    assert [shows(finding, staged.truth) for finding in answer["findings"]] == [True]
    account = answer["account"]
    causes = {row["cause"]: row["duration"] / 1e9 for row in account["causes"]}
    assert account["threads"] == 1
    assert account["wall"] / 1e9 == pytest.approx(wall(answer["until"]) - wall(answer["since"]),
                                                  abs=1e-3)
    assert sum(causes.values()) == pytest.approx(account["wall"] / 1e9)
    assert causes["blocked"] == pytest.approx(staged.truth.seconds, rel=0.1)

    idle = perftape_json("explain", "--comm", "bustle", *staged.first, staged.recording)["account"]
    unknown = sum(row["duration"] for row in idle["causes"] if row["cause"] == "unknown")
    assert idle["threads"] == 1002 and unknown < idle["wall"] / 20


def test_it_ends_with_a_command_that_works(staged):
    text = perftape("explain", *staged.first, staged.recording).stdout
    assert re.search(r"^Not known: what happened outside the scope", text, re.M)
    command = shlex.split(text.splitlines()[-1].removeprefix("Look closer: perftape "))
    assert "python3" in perftape(*command, "--sort", "comm").stdout


def test_without_waits_the_schedulers_events_stand_in(kernel, home):
    def without_waits(config):
        """Nor has it a ceiling on switches, which other work on this host could reach."""
        return re.sub(r"\[recorder waits\][^[]*|\nmax-rate.*", "", config)

    with staging(home, without_waits, bustle=False) as stage:
        steps = INCIDENTS["chain_of_three"](stage)
        next(steps)
        time.sleep(1.2)
        truth = next(steps)
        time.sleep(0.6)
    client, = truth.victims
    answer = perftape_json("explain", "--pid", client, stage.daemon.directory)
    assert any("The scheduler's events stand in" in text for text in answer["not_known"])
    assert shows(answer["findings"][0], truth)


def test_it_says_why_it_has_no_answer(staged):
    said = perftape("explain", "--recorder", "nothing", staged.recording, status=1).stderr
    assert "nothing" in said
    said = perftape("explain", "--event", "cpu-clock", staged.recording, status=1).stderr
    assert "waits" in said
    since = float(staged.first[1][1:])
    said = perftape("explain", *window(since + 30, since + 40), staged.recording, status=1).stderr
    assert "nothing was recorded in that window" in said
    assert "--min" in perftape("explain", "--min", 0, staged.recording, status=2).stderr


def test_the_demo_ends_by_explaining_its_stall(kernel, tmp_path):
    for name in ("perftape", "perftaped"):
        (tmp_path / name).symlink_to(BUILD / name)
    text = subprocess.run([SOURCE / "build-aux/demo.sh", tmp_path], check=True, text=True,
                          capture_output=True, timeout=120).stdout
    slowest = float(re.search(r"The slowest took ([\d.]+) s", text)[1])
    explanation = " ".join(text.split("$ perftape explain")[1].split())
    found = re.search(r"([\d.]+) s blocked frontend \d+ .*?waited in send_query, until search .*?"
                      r"waited in look_up, until indexer .*?rebuild_index", explanation)
    assert found and float(found[1]) == pytest.approx(slowest, rel=0.1), explanation
