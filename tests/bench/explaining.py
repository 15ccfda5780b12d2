"""What `explain` costs on an hour of a busy host."""
import os
import time

from bench.answers import time_command
from bench.table import print_table
from support import blocks
from support.client import info
from support.paths import PERFTAPE
from support.stage import staging

BUSY_CPUS = 16


def record_load(home, seconds):
    """Servers, their clients and idle threads, under the shipped configuration."""
    home.chmod(0o755)
    with staging(home) as stage:
        tools, connection = stage.postgresql()
        stage.run(tools / "pgbench", "-iq", *connection)
        _, redis = stage.redis()
        stage.start(tools / "pgbench", "-n", "-c", 2, "-T", int(seconds) + 60, *connection)
        stage.start("sh", "-c", f"exec redis-benchmark -s {redis} -l -t set,get >/dev/null")
        since = time.time()
        time.sleep(seconds)
        stage.daemon.client("fetch", "--since", f"@{since}", "-o", home / "load.ptape")
    return home / "load.ptape"


def hour(home, options):
    seconds = 6 * options.seconds
    recording = record_load(home, seconds)
    samples = sum(event["samples"] for event in info(recording)["events"]
                  if event["name"] in ("cpu-clock", "waits"))
    rows = []
    for cpus in sorted({os.cpu_count(), max(os.cpu_count(), BUSY_CPUS)}):
        copies = max(1, round(3600 / seconds * cpus / os.cpu_count()))
        directory = home / str(cpus)
        directory.mkdir()
        for copy in range(copies):
            (directory / f"{copy}.ptape").write_bytes(
                blocks.as_host(recording.read_bytes(), b"host%d" % copy))
        runs = [time_command(home, PERFTAPE, "explain", directory)
                for _ in range(min(options.runs, 3))]
        rows.append([f"an hour of {cpus} CPUs", [samples * copies], *map(list, zip(*runs))])
    print_table(["perftape explain", "waits and CPU samples", "seconds", "peak RSS, MiB"], rows)
