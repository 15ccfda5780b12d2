"""Records tests/programs/requests.c, whose one late answer is an incident."""
import json

from support.daemon import record_command
from support.programs import program
from support.reports import FIRST_IN_LINE

CONFIG = """[recorder cpu]
scope = command
reference = cpu-clock/freq=1999,call-graph=auto/

[recorder waits]
scope = command
event = waits/min=10ms,call-graph=auto/

[recorder sched]
event = sched:sched_switch/time=1/
event = sched:sched_waking/time=1/
"""


def record_requests(home):
    """The directory of the recording, and the program's own clock readings."""
    directory, done = record_command(home, CONFIG, *FIRST_IN_LINE, program("requests"))
    return directory, json.loads(done.stdout)
