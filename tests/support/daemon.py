"""Runs perftaped on a directory of its own."""
import signal
import subprocess
import time
from pathlib import Path

from support.client import perftape, perftape_json
from support.paths import PERFTAPED


def wait_for(condition, what, timeout=60):
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return result


def perftaped(*arguments, status=0, timeout=120, prefix=(), **options):
    """Runs it to its end and requires the exit status, unless that is None."""
    done = subprocess.run([*prefix, PERFTAPED, *map(str, arguments)], capture_output=True,
                          text=True, timeout=timeout, **options)
    assert status is None or done.returncode == status, (done.returncode, done.stderr)
    return done


def record_command(home, config, *command, **options):
    """Records one command under a configuration. Returns the directory and the finished process."""
    home = Path(home)
    home.mkdir(parents=True, exist_ok=True)
    (home / "perftape.conf").write_text(config)
    done = perftaped("-c", home / "perftape.conf", "-d", home / "data", "--", *command, **options)
    return home / "data", done


class Daemon:
    """A running daemon. The `start_daemon` fixture makes these and stops them."""

    def __init__(self, home, config, prefix=(), **options):
        self.home = Path(home)
        self.home.mkdir(parents=True, exist_ok=True)
        self.config = self.home / "perftape.conf"
        self.directory = self.home / "data"
        self.socket = self.home / "control"
        self.config.write_text(config)
        self.prefix, self.options, self.process = prefix, options, None

    def start(self):
        with open(self.home / "log", "ab") as log:
            self.process = subprocess.Popen(
                [*self.prefix, PERFTAPED, "-c", self.config, "-d", self.directory,
                 "-s", self.socket], stderr=log, **self.options)
        wait_for(self.answers, "the daemon to answer")
        return self

    def answers(self):
        assert self.process.poll() is None, self.log()
        return self.socket.exists() and self.client("status", status=None).returncode == 0

    def log(self):
        return (self.home / "log").read_text(errors="replace")

    def client(self, *arguments, **options):
        return perftape("-s", self.socket, *arguments, **options)

    def json(self, *arguments, **options):
        return perftape_json("-s", self.socket, *arguments, **options)

    def stop(self):
        """Asks for a clean finish, and requires one."""
        self.process.send_signal(signal.SIGTERM)
        try:
            assert self.process.wait(60) == 0, self.log()
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()
