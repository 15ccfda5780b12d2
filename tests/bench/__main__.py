"""Runs perftape and its peers on the same work, in turn, and prints what each cost."""
import argparse
import os
import platform
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from bench import (always_on, answers, compare, context, cost, explaining, java, page,  # noqa: E402
                   python, timing, unwinding, waits)

SECTIONS = {
    **{name: compare.section(name) for name in compare.CASES},
    **{f"cost-{work}": cost.section(work) for work in cost.EVENTS},
    "server": cost.server,
    "quiet": always_on.quiet,
    "busy": always_on.busy,
    "daily": always_on.daily,
    "waits": waits.cost,
    "waits-size": waits.size,
    "context": context.cost,
    "trigger": always_on.trigger,
    "time": timing.time_error,
    "packed-time": timing.packed_time_error,
    "unwound": unwinding.cost,
    "crowd": unwinding.crowd,
    "java": java.cost,
    "java-churn": java.churn,
    "python": python.cost,
    "python-churn": python.churn,
    "reading": answers.reading,
    "fleet": answers.fleet,
    "explain": explaining.hour,
    "page": page.page,
}


def describe_machine():
    models = [line.split(":")[1].strip() for line in Path("/proc/cpuinfo").read_text().splitlines()
              if line.startswith("model name")]
    print(f"{os.cpu_count()} CPUs ({models[0] if models else platform.machine()}), "
          f"Linux {platform.release()}, load {os.getloadavg()[0]:.2f} at the start")


def main():
    parser = argparse.ArgumentParser(prog="./quickstart.sh bench", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--runs", type=int, default=5, help="of each contender (default 5)")
    parser.add_argument("--seconds", type=float, default=5, help="of work in a run (default 5)")
    parser.add_argument("--whole-system", action="store_true",
                        help="let the default configuration copy every process's stack, as it "
                             "does when installed, and not only those of the work")
    options = parser.parse_args()
    for name in options.sections:
        if name not in SECTIONS:
            parser.error(f"there is no section '{name}'")

    describe_machine()
    for name in options.sections or SECTIONS:
        print(f"\n### {name}\n", flush=True)
        with tempfile.TemporaryDirectory(prefix="perftape-bench-", dir="/var/tmp") as home:
            SECTIONS[name](Path(home), options)
    compare.print_ratios()


main()
