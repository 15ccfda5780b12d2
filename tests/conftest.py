import os
import shutil
import tempfile
from pathlib import Path

import pytest

from support.daemon import Daemon
from support.paths import SANITIZED

os.environ.pop("DEBUGINFOD_URLS", None)  # no test may depend on a server elsewhere


def pytest_runtest_setup(item):
    if SANITIZED and item.get_closest_marker("unsanitized"):
        pytest.skip("it cannot run on a build with sanitizers")


@pytest.fixture(scope="session")
def kernel():
    """For tests that record: they need every CPU's events, and tracefs."""
    if os.geteuid() != 0:
        pytest.skip("recording the whole system needs root")
    if not Path("/sys/kernel/tracing/events").is_dir():
        pytest.skip("tracefs is not mounted on /sys/kernel/tracing")


def make_home():
    """A directory whose path is short enough for a socket, and that other users can enter."""
    path = Path(tempfile.mkdtemp(prefix="perftape-"))
    path.chmod(0o755)
    yield path
    shutil.rmtree(path, ignore_errors=True)


home = pytest.fixture(make_home, name="home")
module_home = pytest.fixture(make_home, name="module_home", scope="module")


@pytest.fixture
def start_daemon(kernel, home):
    """Starts daemons from a configuration's text, and requires that they finish cleanly."""
    daemons = []

    def start(config, **options):
        daemons.append(Daemon(home / str(len(daemons)), config, **options))
        return daemons[-1].start()

    yield start
    started = [daemon for daemon in daemons if daemon.process]
    try:
        for daemon in started:
            if daemon.process.returncode is None:
                daemon.stop()
    finally:
        for daemon in started:
            daemon.kill()
