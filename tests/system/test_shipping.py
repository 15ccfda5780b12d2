"""perftape-ship against a real `rclone serve`, which is stopped and started again, and S3."""
import os
import signal
import subprocess
from datetime import datetime, timezone

import pytest

from support.client import perftape
from support.daemon import wait_for
from support.paths import SOURCE
from support.s3 import serving_s3
from support.servers import free_ports, require, serving

pytestmark = pytest.mark.server


class Remote:
    def __init__(self, home):
        require("rclone")
        self.home, self.root, (self.port,) = home, home / "remote", free_ports(1)
        self.root.mkdir()
        (home / "rclone.conf").write_text(
            f"[store]\ntype = webdav\nurl = http://127.0.0.1:{self.port}\n")
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(home),
                            "RCLONE_CONFIG": str(home / "rclone.conf"),
                            "RCLONE_LOW_LEVEL_RETRIES": "1", "PERFTAPE_HOST": "web1",
                            "AWS_EC2_METADATA_DISABLED": "true"}

    def up(self):
        return serving(["rclone", "serve", "webdav", "--addr", f"127.0.0.1:{self.port}", self.root],
                       self.home / "rclone.log", "started on", env=self.environment)

    def start_shipping(self, directory, **environment):
        return subprocess.Popen([SOURCE / "conf/fleet/perftape-ship", "store:tapes", directory],
                                env={**self.environment, **environment}, stderr=subprocess.PIPE,
                                text=True, start_new_session=True)

    def ship(self, directory, status=0):
        shipper = self.start_shipping(directory)
        log = shipper.communicate(timeout=120)[1]
        assert shipper.returncode == status, log
        return log

    def files(self, pattern="*"):
        return {str(path.relative_to(self.root)): path.read_bytes()
                for path in self.root.rglob(pattern) if path.is_file()}


def as_shipped(directory):
    return {f"tapes/web1/{datetime.fromtimestamp(path.stat().st_mtime, timezone.utc):%F}/"
            f"{path.relative_to(directory)}": path.read_bytes()
            for path in directory.glob("*/*.ptape")}


def test_an_outage_loses_nothing(start_daemon, home):
    remote = Remote(home)
    daemon = start_daemon("[recorder cpu]\nreference = cpu-clock/freq=500/\n")
    daemon.client("rotate")
    with remote.up():
        assert "shipped 1, left 0" in remote.ship(daemon.directory)
    assert remote.files() == as_shipped(daemon.directory)

    daemon.client("trigger", "incident", "--after", "0")
    wait_for(lambda: list(daemon.directory.glob("pinned/*.ptape")), "the pin")
    for _ in range(3):
        daemon.client("rotate")
    waiting = len(as_shipped(daemon.directory)) - 1
    assert f"shipped 0, left {waiting}" in remote.ship(daemon.directory, status=1)

    with remote.up():
        assert f"shipped {waiting}, left 0" in remote.ship(daemon.directory)
    assert remote.files() == as_shipped(daemon.directory)
    assert "shipped 0, left 0" in remote.ship(daemon.directory)
    perftape("verify", remote.root)


@pytest.mark.parametrize("victim", ["server", "shipper"])
def test_a_partial_upload_never_looks_whole(home, victim):
    remote, directory = Remote(home), home / "data"
    (directory / "cpu").mkdir(parents=True)
    (directory / "cpu/a [b]*.ptape").write_bytes(os.urandom(8 << 20))
    (directory / "cpu/next.ptape.open").write_bytes(b"not finished")
    with remote.up() as server:
        shipper = remote.start_shipping(directory, RCLONE_BWLIMIT="200k")
        try:
            wait_for(lambda: any(remote.files().values()), "the upload to begin")
            assert "another run" in remote.ship(directory)
            if victim == "server":
                server.kill()
                assert shipper.wait(120) == 1
        finally:
            if shipper.poll() is None:
                os.killpg(shipper.pid, signal.SIGKILL)
            shipper.communicate()
    assert remote.files("*.ptape") == {}

    with remote.up():
        remote.ship(directory)
    assert remote.files() == as_shipped(directory)

    (directory / "cpu/a [b]*.ptape").unlink()
    remote.ship(directory)
    assert len(remote.files()) == 1 and not list(home.glob(".local/state/perftape-ship/*/*"))


@pytest.mark.parametrize("has_bucket, may_create", [(True, False), (False, True), (False, False)])
def test_an_s3_key_need_not_create_buckets(home, has_bucket, may_create):
    remote, directory = Remote(home), home / "data"
    (directory / "cpu").mkdir(parents=True)
    for name in "ab":
        (directory / f"cpu/{name}.ptape").write_bytes(os.urandom(1000))
    with serving_s3({"tapes"} if has_bucket else set(), may_create) as s3:
        (home / "rclone.conf").write_text(s3.rclone_section("store"))
        can_ship = has_bucket or may_create
        log = remote.ship(directory, status=0 if can_ship else 1)
    assert s3.objects == (as_shipped(directory) if can_ship else {})
    assert s3.creations == (0 if has_bucket else 1)
    assert can_ship or "NoSuchBucket" in log
