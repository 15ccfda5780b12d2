"""The setting that a refusal advises lets an ordinary user record, on Debian's own kernel."""
import pytest

from support.guest import run_guest

pytestmark = [pytest.mark.guest, pytest.mark.unsanitized]

SCRIPT = """
echo 'user:x:1000:1000::/tmp:/bin/sh' >>/etc/passwd
chmod -R a+rX /sys/kernel/tracing/events/sched/sched_switch
chmod a+rx /sys/kernel/tracing /sys/kernel/tracing/events /sys/kernel/tracing/events/sched
record() { su user -c "perftaped -d /tmp/data $* -- true"; }
for arguments in '' '-e cpu-clock -e page-faults:k' '-a -e cpu-clock' \\
        '-e cpu-clock -e sched:sched_switch'; do
    sysctl -qw kernel.perf_event_paranoid=3
    record $arguments 2>/tmp/refusal && exit 1
    sysctl -w "$(sed -n "s/.*run 'sysctl \\(.*\\)'.*/\\1/p" /tmp/refusal)"
    record $arguments
done
"""


def test_following_the_advice_once_is_enough(tmp_path):
    done = run_guest("x86_64", SCRIPT, tmp_path)
    assert [line.split()[-1] for line in done.stdout.splitlines()] == ["2", "1", "0", "-1"]
