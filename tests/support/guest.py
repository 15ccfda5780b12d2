"""Boots Debian's kernel under QEMU's software emulation, runs a script, and brings back files.

    done = run_guest("arm64", "perftaped -d data -- spin; uname -m", tmp_path,
                     programs=[cross_program("arm64", "spin")])
    done.stdout, done.files / "data"
"""
import os
import stat
import subprocess
from dataclasses import dataclass
from pathlib import Path

from support.commands import run
from support.guest_build import cross_build
from support.guest_debian import ARCHITECTURES, is_native, kernel, sysroot, tree
from support.guest_root import Root

MACHINES = {
    "x86_64": (("-M", "q35", "-cpu", "qemu64"), "ttyS0", "virtio-blk-pci"),
    "arm64": (("-M", "virt", "-cpu", "cortex-a72"), "ttyAMA0", "virtio-blk-pci"),
    "s390x": (("-M", "s390-ccw-virtio"), "ttysclp0", "virtio-blk-ccw"),
}
DISK_MODULES = ("virtio_ring", "virtio", "virtio_pci_modern_dev", "virtio_pci_legacy_dev",
                "virtio_pci", "virtio_blk")
KERNEL_OPTIONS = "quiet panic=-1 cryptomgr.notests no_timer_check"
BOOT_ALLOWANCE_SECONDS = 300

INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t tracefs tracefs /sys/kernel/tracing
mount -t cgroup2 cgroup2 /sys/fs/cgroup
# Until some controller is enabled, new cgroups lack the one that perf events follow.
echo +pids >/sys/fs/cgroup/cgroup.subtree_control
ln -s /proc/self/fd /dev/fd
mount -t tmpfs tmpfs /tmp
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /out
hostname guest
exec sh /guest/run
"""

# The results leave as a tar archive, written straight onto the first disk.
RUN = """export PATH=/usr/local/bin:/usr/bin:/usr/sbin:/bin:/sbin HOME=/root
for module in {modules}; do
    [ ! -e /guest/$module.ko ] || busybox insmod /guest/$module.ko
done
cd /out
busybox timeout -s KILL {timeout} /bin/sh -e /guest/script </dev/null >.stdout 2>.stderr
echo $? >.status
busybox timeout 60 sh -c 'until [ -b /dev/vda ]; do sleep 0.1; done'
tar -cf /dev/vda .
sync /dev/vda
busybox poweroff -f
"""


@dataclass
class Finished:
    returncode: int
    stdout: str
    stderr: str
    files: Path  # what the script left in /out, its working directory
    console: str


def add_script(root, arch, script, timeout, files, package=None):
    """Adds /guest/run, which runs the script, sends back /out and turns the guest off."""
    root.add_file("/guest/run", RUN.format(modules=" ".join(DISK_MODULES), timeout=timeout))
    root.add_file("/guest/script", script)
    root.add("/out", stat.S_IFDIR | 0o1777)
    for module in kernel(arch, package=package).glob("*.ko"):
        root.add_file(f"/guest/{module.name}", module)
    for path, contents in (files or {}).items():
        root.add_file(path, contents)


def boot(arch, directory, *, timeout, status=0, cpus=2, memory="1G", qemu=(), append="",
         limits=(), package=None):
    """Boots DIRECTORY/root.cpio, and requires the script's exit status, unless that is None.

    `limits` are options of prlimit, which bind QEMU. `package` is that of an older kernel.
    """
    machine, console, disk = MACHINES[arch]
    # Many CPUs that spin waiting for each other starve a small host, unless they take turns.
    # With a thread for each CPU, an x86 guest can also lock up while the host is busy.
    takes_turns = cpus > 2 * os.cpu_count() or arch == "x86_64"
    accel = "tcg,thread=single" if takes_turns else "tcg"
    results, log, files = directory / "results.tar", directory / "console", directory / "out"
    with open(results, "wb") as image:
        image.truncate(1 << 30)
    try:
        run("prlimit", *limits, "--",
            f"qemu-system-{ARCHITECTURES[arch].qemu}", *machine, "-accel", accel, "-smp", cpus,
            "-m", memory, "-nodefaults", "-nic", "none", "-display", "none", "-no-reboot",
            "-serial", f"file:{log}", "-kernel", kernel(arch, package=package) / "image",
            "-initrd", directory / "root.cpio",
            "-append", f"console={console} {KERNEL_OPTIONS} {append}",
            "-drive", f"file={results},format=raw,if=none,id=results,cache=unsafe",
            "-device", f"{disk},drive=results", *qemu, timeout=timeout + BOOT_ALLOWANCE_SECONDS)
    except subprocess.TimeoutExpired:
        raise AssertionError(f"the guest hung:\n{log.read_text(errors='replace')}") from None
    finally:
        (directory / "root.cpio").unlink()
    files.mkdir()
    run("tar", "-xf", results, "--no-same-owner", "-C", files)
    results.unlink()

    def text(path):
        return path.read_text(errors="replace")

    assert (files / ".status").exists(), f"the guest gave no results:\n{text(log)}"
    done = Finished(int(text(files / ".status")), text(files / ".stdout"), text(files / ".stderr"),
                    files, text(log))
    assert status is None or done.returncode == status, \
        f"status {done.returncode}\n{done.stdout[-4000:]}\n{done.stderr[-8000:]}\n{done.console}"
    return done


def run_guest(arch, script, directory, *, programs=(), files=None, perf=False,
              ours=("perftape", "perftaped"), timeout=300, **options):
    """Runs a script with busybox's `sh -e`, as root, in /out. See `boot` for the options.

    `directory` is scratch space for this one boot. `programs` are put in /usr/local/bin with
    their libraries, as are `ours` and, if asked for, Debian's perf. `files` maps the guest's paths
    to text, bytes or the host's Paths.
    """
    root = Root(arch)
    root.add_file("/init", INIT)
    root.add_file("/etc/passwd", "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n")
    root.add_file("/etc/group", "root:x:0:\nnogroup:x:65534:\n")
    for path in ("proc", "sys", "dev", "tmp", "run", "root"):
        root.add(path, stat.S_IFDIR | 0o755)
    root.add_file("/bin/busybox", tree(arch, "busybox-static") / "bin/busybox")
    for program in (*(cross_build(arch, name) for name in ours), *map(Path, programs)):
        root.add_program(f"/usr/local/bin/{program.name}", program, sysroot(arch))
    if perf:
        origin = Path("/") if is_native(arch) else tree(arch, "linux-perf")
        root.add_program("/usr/local/bin/perf", origin / "usr/bin/perf", origin)
    add_script(root, arch, script, timeout, files, options.get("package"))
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    with open(directory / "root.cpio", "wb") as out:
        root.write(out)
    return boot(arch, directory, timeout=timeout, **options)
