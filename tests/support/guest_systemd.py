"""Boots a minimal Debian with systemd as process 1, and runs a script in it as a service."""
import shutil
import stat
from pathlib import Path

from support.commands import run
from support.guest import add_script, boot
from support.guest_debian import cached, debian_sources
from support.guest_root import Root

ARCH = "x86_64"
# systemd, and the libraries that our package depends on, since the guest has no network.
PACKAGES = ("systemd", "dbus", "busybox-static", "libdw1", "libevent-core-2.1-7",
            "libevent-pthreads-2.1-7", "libinih1", "libipt2", "libjansson4", "libprotobuf-c1",
            "libbpf1", "libseccomp2", "libxxhash0", "libzstd1")
UNUSED = ("usr/share/doc/*", "usr/share/info", "usr/share/locale", "usr/share/man/*",
          "usr/share/zoneinfo/right", "usr/lib/*/gconv", "var/cache/apt", "var/lib/apt")
MASKED = ("getty.target", "systemd-logind.service", "timers.target", "ldconfig.service",
          "systemd-journal-catalog-update.service", "systemd-firstboot.service")

SERVICE = """[Service]
ExecStart=/bin/sh /guest/run
"""


def debian_archive():
    """The system as a cpio archive. The kernel unpacks ours over it."""
    def make(directory):
        run("mmdebstrap", "--quiet", "--variant=essential", f"--include={','.join(PACKAGES)}",
            "--hook-dir=/usr/share/mmdebstrap/hooks/merged-usr", "--architectures=amd64",
            "", directory / "root", "-", input=debian_sources())
        run("sh", "-ec", f"rm -rf {' '.join(UNUSED)}; find . | cpio --quiet -oH newc >../root.cpio",
            cwd=directory / "root")
        shutil.rmtree(directory / "root")

    return cached("systemd", (PACKAGES, UNUSED, "merged-usr"), make) / "root.cpio"


def run_systemd_guest(script, directory, *, files=None, timeout=1200, **options):
    """Like run_guest, but with Debian's own tools and none of ours until they are installed."""
    root = Root(ARCH)
    add_script(root, ARCH, script, timeout, files)
    root.add_file("/etc/hostname", "guest\n")
    root.add_file("/etc/systemd/system/guest.service", SERVICE)
    for unit in MASKED:
        root.add(f"/etc/systemd/system/{unit}", stat.S_IFLNK | 0o777, b"/dev/null")
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(debian_archive(), directory / "root.cpio")
    with open(directory / "root.cpio", "ab") as out:
        root.write(out)
    return boot(ARCH, directory, timeout=timeout, **options,
                append="rdinit=/lib/systemd/systemd systemd.wants=guest.service")
