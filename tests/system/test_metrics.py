"""`perftape metrics` and the alert rules, judged by Prometheus's promtool."""
import json
import re
import subprocess

import pytest

from support.client import perftape
from support.daemon import wait_for
from support.paths import SOURCE
from support.servers import require

RULES = SOURCE / "conf/fleet/alerts.yml"
CONFIG = """[daemon]
label.data-centre = a "b" \\ c
[recorder main]
reference = cpu-clock/freq=500/
formulas = cpu
read-every = 50ms
[recorder spare]
reference = cpu-clock
autostart = no
[trigger alarm]
after = 0
"""


def parse(text):
    pairs = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
    assert len(dict(pairs)) == len(pairs)
    return {series: float(value) for series, value in pairs}


def promtool(*arguments, **options):
    require("promtool")
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def daemon(start_daemon):
    daemon = start_daemon(CONFIG)
    daemon.client("trigger", "alarm")
    wait_for(lambda: "perftape_formula{" in daemon.client("metrics").stdout, "a reading")
    return daemon


def test_metrics_tell_what_was_recorded(daemon):
    running = daemon.client("metrics").stdout
    for metric in set(re.findall(r"perftape_\w+", RULES.read_text())):
        assert f"\n{metric}" in running
    assert 0 <= parse(running)[
        'perftape_formula{recorder="main",set="cpu",formula="cpu-utilisation"}'] < 120

    daemon.client("stop", "main")
    daemon.client("rotate")
    files = list(daemon.directory.glob("main/*.ptape"))
    recorded = sum(event["samples"] for event in daemon.json("info", *files)["events"])
    values = parse(daemon.client("metrics").stdout)
    assert values['perftape_samples_total{recorder="main"}'] == recorded > 0
    assert values['perftape_held_bytes{recorder="main"}'] == sum(f.stat().st_size for f in files)
    assert values['perftape_lost_samples_total{recorder="main",cause="ring-full"}'] == 0
    assert values['perftape_triggers_fired_total{trigger="alarm"}'] == 1
    assert values['perftape_recorder_running{recorder="spare"}'] == 0
    assert values[r'perftape_label_info{key="data-centre",value="a \"b\" \\ c"}'] == 1
    assert values["perftape_up"] == 1 and values["perftape_cpu_seconds_total"] > 0


def test_the_file_says_so_when_the_daemon_is_down(home):
    (home / "perftape.prom").write_text("perftape_up 1\n")
    perftape("-s", home / "nobody", "metrics", "-o", home / "perftape.prom", status=1)
    assert parse((home / "perftape.prom").read_text()) == {"perftape_up": 0}
    assert [path.name for path in home.iterdir()] == ["perftape.prom"]


@pytest.mark.server
def test_promtool_accepts_the_metrics_of_one_daemon_or_two(daemon, start_daemon):
    promtool("check", "metrics", input=daemon.client("metrics").stdout)
    both = daemon.client("-s", start_daemon(CONFIG).socket, "metrics").stdout
    promtool("check", "metrics", input=both)
    assert sum(series.startswith("perftape_up{daemon=") for series in parse(both)) == 2


HEALTHY = {
    "perftape_up": "1x20",
    "perftape_lost_samples_total": "7x20",
    "perftape_shed_seconds_total": "90x20",
    "perftape_drain_age_seconds": "1x20",
    "perftape_recorder_running": "1x20",
    "perftape_write_failing": "0x20",
    "perftape_disk_free_bytes": "5000x20",
    "perftape_disk_keep_free_bytes": "1000x20",
    'node_textfile_mtime_seconds{file="/var/perftape.prom"}': "0+60x20",
}
FAULTS = [
    (None, {}),
    (None, {"perftape_drain_age_seconds": "0+60x20", "perftape_recorder_running": "0x20"}),
    ("PerftapeLosingSamples", {"perftape_lost_samples_total": "7x15 8x4"}),
    ("PerftapeShedding", {"perftape_shed_seconds_total": "90x15 150x4"}),
    ("PerftapeRecorderStalled", {"perftape_drain_age_seconds": "0+60x20"}),
    ("PerftapeDown", {"perftape_up": "1x5 0x14"}),
    ("PerftapeDiskFull", {"perftape_disk_free_bytes": "5000x5 1010x14"}),
    ("PerftapeCannotWrite", {"perftape_write_failing": "0x10 1x9"}),
    ("PerftapeMetricsStale", {'node_textfile_mtime_seconds{file="/var/perftape.prom"}': "0x20"}),
]


@pytest.mark.server
def test_each_fault_raises_its_alert_and_no_other(tmp_path):
    promtool("check", "rules", RULES)
    tests = [{
        "interval": "1m",
        "input_series": [{"series": series, "values": values}
                         for series, values in {**HEALTHY, **fault}.items()],
        "promql_expr_test": [{
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "20m",
            "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []}],
    } for alert, fault in FAULTS]
    (tmp_path / "tests.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    promtool("test", "rules", tmp_path / "tests.yml")
