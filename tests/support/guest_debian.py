"""Debian's packages for any architecture, unpacked into the cache. The host's dpkg is untouched."""
import contextlib
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from support.commands import run
from support.locks import locked
from support.paths import CACHE

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
LISTS_LAST_SECONDS = 24 * 3600
READER_LIBRARIES = ("liblz4-dev", "libxxhash-dev", "libjansson-dev", "libelf-dev", "libevent-dev",
                    "zlib1g-dev", "libzstd-dev", "libprotobuf-c-dev", "libiberty-dev",
                    "libdw-dev", "liblzma-dev", "libdebuginfod-dev")
DAEMON_LIBRARIES = ("libsystemd-dev", "libinih-dev", "libseccomp-dev", "libbpf-dev")


@dataclass(frozen=True)
class Architecture:
    debian: str
    triplet: str
    qemu: str
    kernel: str = ""  # none for an architecture that only runs the reader


ARCHITECTURES = {
    "x86_64": Architecture("amd64", "x86_64-linux-gnu", "x86_64", "linux-image-cloud-amd64"),
    "arm64": Architecture("arm64", "aarch64-linux-gnu", "aarch64", "linux-image-cloud-arm64"),
    "s390x": Architecture("s390x", "s390x-linux-gnu", "s390x", "linux-image-s390x"),
    "armhf": Architecture("armhf", "arm-linux-gnueabihf", "arm"),
}


def is_native(arch):
    return ARCHITECTURES[arch].qemu == os.uname().machine


def cached(name, recipe, make):
    """The directory that `make` filled for this recipe, now or earlier, here or in parallel."""
    path = CACHE / "guest" / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]}"
    with locked(path):
        if not path.exists():
            partial = Path(f"{path}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            make(partial)
            partial.rename(path)
    return path


def debian_sources():
    """The host's own Debian mirrors and suites, as lines of a sources.list."""
    lines = run("apt-get", "indextargets", "--format", "$(REPO_URI) $(RELEASE)", "Origin: Debian",
                "Identifier: Packages", "Component: main").splitlines()
    assert lines, "apt knows no Debian mirror: run 'apt-get update'"
    return "".join(f"deb [signed-by={KEYRING}] {line} main\n" for line in sorted(set(lines)))


@contextlib.contextmanager
def foreign_apt(arch):
    """Gives the arguments that make apt see an empty system of that architecture."""
    debian = ARCHITECTURES[arch].debian
    state = CACHE / "guest" / f"apt-{debian}"
    options = ["-qq", *(f"-o{setting}" for setting in (
        f"APT::Architecture={debian}", f"APT::Architectures={debian}",
        "APT::Install-Recommends=false", "APT::Sandbox::User=root", "Acquire::Languages=none",
        "Acquire::Retries=3", "Debug::NoLocking=true", f"Dir::State::Lists={state}/lists",
        f"Dir::State::Status={state}/status", f"Dir::Cache={state}",
        "Dir::Cache::pkgcache=pkgcache.bin", f"Dir::Etc::SourceList={state}/sources.list",
        "Dir::Etc::SourceParts=-"))]
    with locked(state):
        stamp = state / "updated"
        if not stamp.exists() or time.time() - stamp.stat().st_mtime > LISTS_LAST_SECONDS:
            (state / "lists/partial").mkdir(parents=True, exist_ok=True)
            (state / "status").touch()
            (state / "sources.list").write_text(debian_sources())
            run("apt-get", *options, "update", "--error-on=any")
            stamp.touch()
        yield options


def unpack(arch, packages, root):
    """Unpacks the packages and those of their dependencies that are libraries."""
    with tempfile.TemporaryDirectory() as downloads:
        with foreign_apt(arch) as options:
            plan = run("apt-get", *options, "--simulate", "install", *packages)
            needed = [name for name in re.findall(r"^Inst (\S+)", plan, re.MULTILINE)
                      if name in packages or name.startswith(("lib", "zlib", "linux-libc"))]
            run("apt-get", *options, "download", *needed, cwd=downloads)
        for package in Path(downloads).glob("*.deb"):
            run("dpkg-deb", "--extract", package, root)
    shutil.rmtree(root / "usr/share", ignore_errors=True)
    for link in root.rglob("*"):
        if link.is_symlink() and (target := os.readlink(link)).startswith("/"):
            link.unlink()
            link.symlink_to(os.path.relpath(root / target[1:], link.parent))


def tree(arch, *packages):
    """A directory that holds these packages and their libraries."""
    return cached(f"{arch}-{packages[0]}", packages, lambda root: unpack(arch, packages, root))


def sysroot(arch):
    """What our programs are built against and run with."""
    if is_native(arch):
        return Path("/")
    daemon = DAEMON_LIBRARIES if ARCHITECTURES[arch].kernel else ()
    return tree(arch, "libc6-dev", *READER_LIBRARIES, *daemon)


def kernel(arch, *modules, package=None):
    """A directory with Debian's kernel as `image`, a virtio disk's modules, and those named.

    It is the newest, unless a package is given.
    """
    members = ("./boot/vmlinu*", "*/drivers/virtio/virtio*.ko*", "*/block/virtio_blk.ko*",
               *(f"*/{module}.ko*" for module in modules))

    def make(directory):
        with foreign_apt(arch) as options:
            depends = run("apt-cache", *options[1:], "depends", ARCHITECTURES[arch].kernel)
            newest = re.search(r"Depends: (linux-image-\S+)", depends)[1]
            run("apt-get", *options, "download", package or newest, cwd=directory)
        archive, = directory.glob("*.deb")
        with subprocess.Popen(["dpkg-deb", "--fsys-tarfile", archive],
                              stdout=subprocess.PIPE) as contents:
            # Its status is not checked: a kernel with virtio built in lacks some members.
            subprocess.run(["tar", "-x", "--wildcards", "--transform=s,.*/,,", *members],
                           stdin=contents.stdout, stderr=subprocess.DEVNULL, cwd=directory)
        archive.unlink()
        image, = directory.glob("vmlinu*")
        image.rename(directory / "image")
        for packed in directory.glob("*.ko.xz"):  # as Debian's are from Linux 6.12
            run("xz", "--decompress", packed)

    return cached(f"{arch}-kernel", (package or ARCHITECTURES[arch].kernel, members), make)
