"""Every site of a daemon in full use fails in turn, once and for good.

This runs in guests: it sends a root daemon down thousands of error paths, where a bug could harm
the machine.
"""
import pytest

from support.failing_calls import GuestSubject, daemon_subject

pytestmark = [pytest.mark.guest, pytest.mark.unsanitized]

FREQUENCY = 149  # an emulated run lasts longer, so this gives it as many samples


@pytest.mark.parametrize("kind", ["allocation", "io"])
@pytest.mark.parametrize("limit", [2, pytest.param(None, marks=pytest.mark.long)])
def test_the_daemon(kernel, home, kind, limit):
    daemon_subject(home, kind, GuestSubject, FREQUENCY).fail_in_turn(limit)
