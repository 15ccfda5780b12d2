"""Stalls in real programs, under the shipped configuration: `explain` is given only the window."""
import os
import shutil
import time
from datetime import datetime

import pytest

from support.client import perftape, perftape_json
from support.incidents import INCIDENTS, shows
from support.stage import staging

pytestmark = [pytest.mark.server, pytest.mark.alone, pytest.mark.unsanitized]

CALM = 0.6  # seconds between incidents


def keep(recording):
    """PERFTAPE_KEEP names a directory in which to leave the recordings."""
    if directory := os.environ.get("PERFTAPE_KEEP"):
        shutil.copy(recording, directory)
    return recording


@pytest.fixture(scope="module")
def staged(kernel, module_home, request):
    """One recording, and for each incident its window and its truth, or why it has none."""
    wanted = {item.callspec.params.get("name") for item in request.session.items
              if item.module is request.module and hasattr(item, "callspec")}
    steps, results = {}, {}
    with staging(module_home) as stage:
        for name in filter(wanted.__contains__, INCIDENTS):
            try:
                next(steps.setdefault(name, INCIDENTS[name](stage)))
            except pytest.skip.Exception as reason:
                results[name] = reason
        time.sleep(1.5)
        for name in [name for name in steps if name not in results]:
            since = time.time()
            truth = next(steps[name])
            time.sleep(CALM / 2)
            results[name] = (("--since", f"@{since:.3f}", "--until", f"@{time.time():.3f}"), truth)
            time.sleep(CALM / 2)
        time.sleep(CALM)
        stage.daemon.client("fetch", "-o", module_home / "incidents.ptape")
    return keep(module_home / "incidents.ptape"), results


@pytest.mark.parametrize("name", INCIDENTS)
def test_the_incident_is_in_the_first_three_findings(staged, name):
    recording, results = staged
    if isinstance(results[name], BaseException):
        raise results[name]
    window, truth = results[name]
    findings = perftape_json("explain", "--top", 3, *window, recording)["findings"]
    end = datetime.fromisoformat(perftape_json("explain", recording)["until"]).timestamp() \
        if truth.open_since else None
    told = f"{truth}\n{' '.join(window)}\n{perftape('explain', *window, recording).stdout}"
    print(told)
    assert any(shows(finding, truth, end) for finding in findings), told


@pytest.mark.parametrize("name", INCIDENTS)
def test_a_filter_leaves_out_the_stalls_of_others(staged, name):
    recording, results = staged
    if isinstance(results[name], BaseException):
        raise results[name]
    findings = perftape_json("explain", "--comm", "bustle", *results[name][0],
                             recording)["findings"]
    assert {finding["victim"]["comm"] for finding in findings} <= {"bustle"}


@pytest.mark.parametrize("seconds, most", [(20, 0), pytest.param(600, 1, marks=pytest.mark.long)])
def test_healthy_load_gives_no_findings(kernel, home, seconds, most):
    """Idle daemons, timers, and load that starts and stops."""
    with staging(home) as stage:
        tools, connection = stage.postgresql()
        stage.run(tools / "pgbench", "-iq", *connection)
        _, redis = stage.redis()
        _, port = stage.nginx()
        time.sleep(0.1)
        stage.actor("generator", port)
        stage.actor("worker")
        bench = f"{tools}/pgbench -n -c 2 {' '.join(map(str, connection))}"
        stage.start("sh", "-c", f"""exec >/dev/null; while :; do
            {bench} -T 2 -R 200; sleep 1
            timeout 2 redis-benchmark -s {redis} -c 5 -n 1000000000 -t set -q; sleep 0.5
            {bench} -T 2 -S; sleep 2
            for i in $(seq 30); do redis-cli -s {redis} incr visits; sleep 0.02; done; sleep 1
            done""")
        since = time.time()
        time.sleep(seconds)
        stage.daemon.client("fetch", "--since", "-1h", "-o", home / "healthy.ptape")
    arguments = ("explain", "--since", f"@{since:.3f}", keep(home / "healthy.ptape"))
    text = perftape(*arguments).stdout
    findings = perftape_json(*arguments)["findings"]
    print(text)
    # Other work on this machine can really stall the stage, by holding a CPU or a kernel's lock.
    own = [finding for finding in findings
           if ("chain" not in finding and finding["cause"] != "cpu-contention") or
           stage.cgroup.path.name in finding.get("culprit", {}).get("cgroup", "")]
    assert len(own) <= most, text
    assert findings or "nothing unusual" in text
    account = perftape_json(*arguments, "--comm", "redis-server")["account"]
    assert {"busy", "blocked"} <= {row["cause"] for row in account["causes"]}
