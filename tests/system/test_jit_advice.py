"""The report recognises the JITs that name their code only when asked, and says how to ask."""
import re
import shlex
from pathlib import Path

import pytest

from support.client import perftape
from support.conda import conda_prefix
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


F_SHARP = """
[<System.Runtime.CompilerServices.MethodImpl(8s)>]
let churn (start: int) =
    let mutable x = start
    for i in 1 .. 400000000 do x <- x * 31 + i
    x
printfn "%d %d" System.Environment.ProcessId (churn 1)
"""


@needs_unwinder
@pytest.mark.server
@pytest.mark.extra
def test_following_the_advice_names_dotnet(kernel, home):
    (home / "churn.fsx").write_text(F_SHARP)
    root = conda_prefix("dotnet-sdk") / "lib/dotnet"
    command = (f"HOME={home}", "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1", root / "dotnet",
               next(root.glob("sdk/*/FSharp/fsi.dll")), home / "churn.fsx")
    directory, _ = record_command(home / "plain", CLOCK, "env", *command)
    text = perftape("report", directory).stdout
    setting, = re.findall(r"\.NET names .* started with (.*)\.$", text, re.MULTILINE)
    directory, done = record_command(home / "told", CLOCK, "env", setting, *command)
    pid = int(done.stdout.split()[0])
    for name in (f"perf-{pid}.map", f"perfinfo-{pid}.map", f"jit-{pid}.dump"):
        Path("/tmp", name).unlink(missing_ok=True)
    text = perftape("report", directory).stdout
    assert "churn" in text and ".NET names" not in text
