"""The daemon's calls fail in turn, and what it stores and counts as lost must be the truth.

This runs in guests: it sends a root daemon down thousands of error paths, where a bug could harm
the machine. docs/architecture.md says what it covers.
"""
import os
from pathlib import Path

import pytest

from support.faults import seeded
from support.guest_scan import Scan
from support.paths import BUILD

pytestmark = [pytest.mark.guest, pytest.mark.unsanitized]


def check(scan):
    verdicts = scan.verdicts()
    faults = [verdict["fault"] for verdict in verdicts if verdict["fault"]]
    reached = sum(verdict["reached"] for verdict in verdicts)
    print(f"{len(verdicts)} cases ran, {reached} reached their call, {len(faults)} found a fault")
    assert not faults, "\n".join([*faults[:3], f"all are in {scan.folder}"])
    # Threads do not take the same path in every run, so some calls are never made.
    assert reached > len(verdicts) * 3 // 4


@pytest.mark.extra
def test_a_few_cases(tmp_path):
    scan = Scan(tmp_path)
    scan.run_batch(seeded("daemon").sample(scan.plan(), 20))
    check(scan)


@pytest.mark.long
def test_every_case():
    """It stops after a batch that finds a fault. Run again, it goes on from there."""
    scan = Scan(Path(os.environ.get("PERFTAPE_SCAN_JOURNAL", BUILD / "scan-journal")))
    cases = scan.plan()
    for _ in range(int(os.environ.get("PERFTAPE_SCAN_BATCHES", len(cases)))):
        if not scan.left_of(cases) or scan.run_batch(scan.left_of(cases)):
            break
    check(scan)
    if left := scan.left_of(cases):
        pytest.skip(f"{len(left)} of {len(cases)} cases are left: run it again to go on")
