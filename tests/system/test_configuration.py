"""What the daemon makes of good and bad configurations on this kernel."""
import os
import resource

import pytest

from support.daemon import perftaped

CLEAN = """[daemon]
label.role = frontend

[recorder fleet]
reference = cpu-clock/freq=99,call-graph=fp/
event = sched:sched_switch/time=1/
event = page-faults/period=1/
event = raw_syscalls:sys_enter/filter="id == 1"/
keep-for = 1d
"""


def check(home, contents, **options):
    path = home / "perftape.conf"
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return perftaped("--check", "-c", path, **options)


def test_a_messy_file_and_the_printed_one_mean_the_same_as_a_clean_one(kernel, home):
    effective = check(home, CLEAN).stdout
    assert "keep-for = 1d\n" in effective and "# page-faults: period 1, untimed\n" in effective
    messy = "\ufeff"
    for line in CLEAN.splitlines():
        key, equals, value = line.partition("=")
        messy += f"\t {key.upper() if equals else key}{equals}{value}   # {'remark ' * 200}\r\n"
    assert check(home, messy).stdout == effective
    assert check(home, effective).stdout == effective


@pytest.mark.parametrize("addition, words", [
    ("rotate-sise = 1M", (":10:", "did you mean 'rotate-size'")),
    ("event = sched:sched_wakup", (":10:", "'sched:sched_wakeup'", "perftape events")),
    ("event = sched:sched_wakeup/filter='colour == 1'/", ("sched:sched_wakeup", "filter")),
    ("#" * 70_000, (":10:", "longer than 65536")),
], ids=["key", "event", "filter", "line"])
def test_a_mistake_gets_one_message(kernel, home, addition, words):
    done = check(home, CLEAN + addition, status=1)
    assert done.stdout == "" and len(done.stderr.splitlines()) == 1
    assert all(word in done.stderr for word in words), done.stderr


def test_a_file_that_is_not_utf8_text_or_is_missing_is_named(home):
    assert "save it as UTF-8" in check(home, CLEAN.encode("utf-16"), status=1).stderr
    assert "No such file" in perftaped("--check", "-c", home / "none", status=1).stderr


@pytest.mark.unsanitized
def test_an_endless_file_is_refused_in_little_memory():
    done = perftaped("--check", "-c", "/dev/zero", status=1, timeout=20,
                     preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (128 << 20,) * 2))
    assert "larger than 1 MiB" in done.stderr


def test_a_missing_optional_event_is_only_a_warning(kernel, home):
    done = check(home, "[recorder r]\nreference = cpu-clock\noptional-event = no:such_event\n")
    assert "skipping" in done.stderr and "no:such_event" not in done.stdout


def test_tracefs_that_is_not_mounted_gets_the_remedy(kernel, home):
    hide = ("unshare", "--mount", "sh", "-c",
            'mount -t tmpfs none /sys/kernel/tracing && exec "$@"', "sh")
    done = check(home, CLEAN, prefix=hide, status=1)
    if "unshare" in done.stderr:
        pytest.skip("mount namespaces are not allowed here")
    assert "mount -t tracefs" in done.stderr


def test_tracefs_that_is_not_readable_gets_the_remedy(kernel, home):
    if os.stat("/sys/kernel/tracing").st_mode & 0o005:
        pytest.skip("anyone may read tracefs here")
    nobody = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
    assert "CAP_DAC_READ_SEARCH" in check(home, CLEAN, prefix=nobody, status=1).stderr
