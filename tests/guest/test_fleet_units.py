"""The timers for metrics and shipping, under real systemd with all their confinement."""
import os
import shutil
from pathlib import Path

import pytest

from support.client import perftape
from support.commands import run
from support.guest_systemd import run_systemd_guest
from support.paths import BUILD, SOURCE
from support.servers import require

pytestmark = [pytest.mark.guest, pytest.mark.long, pytest.mark.unsanitized,
              pytest.mark.skipif(os.uname().machine != "x86_64", reason="the guest is x86-64")]

SCRIPT = """
trap 'journalctl -n 40 --no-pager -u "perftape*" >&2' EXIT
systemd-sysusers
systemd-tmpfiles --create perftape.conf
systemctl start perftape
systemd-analyze verify --man=no perftape-metrics.timer perftape-ship.timer >verify 2>&1

install -d -o nobody /var/lib/prometheus/node-exporter
systemctl start perftape-metrics.timer
until [ -e /var/lib/prometheus/node-exporter/perftape.prom ]; do sleep 0.3; done
/usr/bin/setpriv --reuid nobody cat /var/lib/prometheus/node-exporter/perftape.prom >metrics

mkdir remote
systemd-run rclone serve webdav --addr 127.0.0.1:8080 /out/remote
printf '[store]\\ntype = webdav\\nurl = http://127.0.0.1:8080\\n' >"$settings/rclone.conf"
chmod 600 "$settings/rclone.conf"
echo PERFTAPE_REMOTE=store:tapes >>"$settings/ship.env"
perftape rotate --recorder cpu
until busybox wget -qO /dev/null http://127.0.0.1:8080; do sleep 0.3; done
systemctl start perftape-ship.service
cp /var/lib/perftape/cpu/*.ptape .
"""


def test_the_units_write_metrics_and_ship_recordings(tmp_path):
    require("rclone")
    staged = tmp_path / "staged"
    run("make", "-s", "-C", BUILD, "install", f"DESTDIR={staged}")
    files = {f"/{path.relative_to(staged)}": path for path in staged.rglob("*") if path.is_file()}
    settings, = (Path(path).parent for path in files if path.endswith("/ship.env"))
    files["/usr/bin/rclone"] = Path(shutil.which("rclone"))
    files["/etc/systemd/system/perftape.service.d/admin.conf"] = SOURCE / "units/sys-admin.conf"
    script = f"settings={settings}\n{SCRIPT}"
    out = run_systemd_guest(script, tmp_path / "guest", files=files).files

    assert (out / "verify").read_text() == ""
    assert '\nperftape_recorder_running{recorder="cpu"} 1\n' in (out / "metrics").read_text()
    shipped, = out.glob("remote/tapes/guest/*/cpu/*")
    assert shipped.read_bytes() == (out / shipped.name).read_bytes()
    perftape("verify", shipped)
