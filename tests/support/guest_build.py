"""Builds the current sources, and test programs, for other architectures."""
import functools
import os
import shutil
import subprocess

from support.commands import run
from support.guest_debian import ARCHITECTURES, is_native, sysroot
from support.locks import locked
from support.paths import BUILD, CACHE, SOURCE
from support.programs import FRAME_POINTERS, program


def configure(arch, directory):
    triplet, root = ARCHITECTURES[arch].triplet, sysroot(arch)
    daemon = "--disable-daemon"
    if ARCHITECTURES[arch].kernel:
        with locked(CACHE / "libperf"):
            daemon = "--with-libperf=" + run(SOURCE / "build-aux/build-libperf.sh", triplet).strip()
    if not (SOURCE / "configure").exists():
        run(SOURCE / "autogen.sh")
    libraries = f"{root}/usr/lib/{triplet}"
    # Optimising doubles the time to build, which only the guests with much to do repay.
    optimization = "-O1" if arch == "arm64" else "-O0"
    directory.mkdir(exist_ok=True)
    run("../../configure", "--quiet", f"--host={triplet}", "--without-libipt", daemon,
        f"CC={'ccache ' if shutil.which('ccache') else ''}{triplet}-gcc --sysroot={root}",
        f"CFLAGS={optimization} -pipe", "CPPFLAGS=",
        f"LDFLAGS=-L{libraries} -Wl,-rpath-link,{libraries}:{root}/lib/{triplet}",
        "PKG_CONFIG=pkg-config", f"PKG_CONFIG_SYSROOT_DIR={root}",
        f"PKG_CONFIG_LIBDIR={libraries}/pkgconfig", cwd=directory)


@functools.cache
def cross_build(arch, name):
    """The path of `perftape` or `perftaped` for that architecture, brought up to date."""
    if is_native(arch):
        return BUILD / name
    directory = SOURCE / "build-cross" / arch
    with locked(directory):
        if not (directory / "Makefile").exists():
            configure(arch, directory)
        # Asking for one program skips BUILT_SOURCES, which only `all` makes first.
        run("make", "-s", "-f", "Makefile", "-f", "-", "generated", cwd=directory,
            input="generated: $(BUILT_SOURCES)\n")
        run("make", "-s", f"-j{os.cpu_count()}", name, cwd=directory)
    return directory / name


def cross_program(arch, name, flags=FRAME_POINTERS):
    """tests/programs/NAME.c, built for that architecture."""
    return program(name, flags, f"{ARCHITECTURES[arch].triplet}-gcc")


def emulator(arch):
    """The command prefix that runs a program of that architecture on this kernel."""
    if is_native(arch):
        return []
    return [f"qemu-{ARCHITECTURES[arch].qemu}-static", "-L", str(sysroot(arch))]


def cross_perftape(arch, *arguments, status=0, timeout=300, text=True, **options):
    """Runs that architecture's perftape and requires the exit status, unless that is None."""
    done = subprocess.run([*emulator(arch), cross_build(arch, "perftape"), *map(str, arguments)],
                          capture_output=True, text=text, timeout=timeout, **options)
    assert status is None or done.returncode == status, (done.returncode, done.stderr)
    return done
