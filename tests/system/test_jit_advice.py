"""The report recognises the JITs that name their code only when asked, and says how to ask."""
import re
import shlex
from pathlib import Path

from support.client import perftape
from support.daemon import record_command
from support.servers import require
from support.unwinding import needs_unwinder

CLOCK = "[recorder r]\nscope = command\nreference = cpu-clock/freq=999,call-graph=auto/\n"
SCRIPT = """
function churn(x) { for (let i = 0; i < 1e5; i++) x = (x * 31 + i) | 0; return x; }
let x = 1;
for (const until = process.cpuUsage().user + 200e3; process.cpuUsage().user < until;) x = churn(x);
console.log(process.pid);
"""


@needs_unwinder
def test_following_the_advice_names_javascript(kernel, home):
    require("node")
    directory, _ = record_command(home / "plain", CLOCK, "node", "-e", SCRIPT, cwd=home)
    text = perftape("report", directory).stdout
    setting, = re.findall(r"Node names .* started with (.*)\.$", text, re.MULTILINE)
    directory, done = record_command(home / "told", CLOCK, "env", *shlex.split(setting), "node",
                                     "-e", SCRIPT, cwd=home)
    Path(f"/tmp/perf-{int(done.stdout)}.map").unlink()
    text = perftape("report", directory).stdout
    assert "churn" in text and "Node names" not in text
