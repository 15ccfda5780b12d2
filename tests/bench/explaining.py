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
    """Servers, their clients and idle threads, sampled as often as BUSY_CPUS would be."""
    def at_larger_rates(config):
        assert "freq=99," in config and "waits/" in config
        return config.replace("freq=99,", f"freq={99 * BUSY_CPUS // os.cpu_count()},").replace(
            "waits/", f"waits/budget={50 * BUSY_CPUS},")

    home.chmod(0o755)
    with staging(home, at_larger_rates) as stage:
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
    seconds = 12 * options.seconds
    recording = record_load(home, seconds)
    samples = sum(event["samples"] for event in info(recording)["events"]
                  if event["name"] in ("cpu-clock", "waits"))
    copies = max(1, round(3600 / seconds))
    directory = home / "hour"
    directory.mkdir()
    for copy in range(copies):
        (directory / f"{copy}.ptape").write_bytes(
            blocks.as_host(recording.read_bytes(), b"host%d" % copy))
    runs = [time_command(home, PERFTAPE, "explain", directory) for _ in range(min(options.runs, 3))]
    print_table(["perftape explain", "waits and CPU samples", "seconds", "peak RSS, MiB"],
                [[f"an hour of {BUSY_CPUS} busy CPUs", [samples * copies], *map(list, zip(*runs))]])
