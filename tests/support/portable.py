"""Records the same work on each architecture, for the guest tests and the format's fixtures."""
from support.guest import run_guest
from support.guest_build import cross_program
from support.scheduler import CONFIG

# The scheduler's events, and one of every other kind of thing that a sample can hold.
EVERYTHING = CONFIG + """
[recorder work]
scope = command
reference = cpu-clock/period=2000000,call-graph=fp/
event = page-faults/period=1,addr=1/
event = sched:sched_process_exec/time=10us/
event = syscalls:sys_enter_write
event = raw_syscalls:sys_exit/filter="ret < 0"/
counter = context-switches
"""
RECORD = """
perftaped -c /everything.conf -d data -- sh -c 'relay 8 30; cat /missing 2>&-; true' >truth
"""
RECORD_WITH_PERF = """
events='-g -e cpu-clock/period=2000000/ -e sched:sched_process_exec -e syscalls:sys_enter_write'
perf record -q -N --no-bpf-event $events -o perf.data -- relay 2 >/dev/null
perf script -i perf.data --ns -G -F comm,pid,tid,time,ip >perf.script
"""


def record_in_guest(arch, directory, script="", files=None, perf=False):
    """Leaves the recordings in `data`, and in `truth` what the workload's threads printed."""
    return run_guest(arch, RECORD + (RECORD_WITH_PERF if perf else "") + script, directory,
                     programs=[cross_program(arch, "relay")], perf=perf,
                     files={"/everything.conf": EVERYTHING, **(files or {})})
