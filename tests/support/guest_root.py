"""Assembles a guest's root file system, which the kernel takes as a cpio archive."""
import re
import stat
from pathlib import Path, PurePosixPath

from support.commands import run
from support.guest_debian import ARCHITECTURES


class Root:
    def __init__(self, arch):
        self.triplet = ARCHITECTURES[arch].triplet
        self.entries = {}

    def add(self, path, mode, data=b""):
        path = PurePosixPath("/", path)
        for parent in reversed(path.parents[:-1]):
            self.entries.setdefault(parent, (stat.S_IFDIR | 0o755, b""))
        self.entries[path] = (mode, data)

    def add_file(self, path, contents):
        """The contents are text, bytes, or the Path of a file or a directory."""
        if not isinstance(contents, Path):
            data = contents.encode() if isinstance(contents, str) else contents
            self.add(path, stat.S_IFREG | (0o755 if data.startswith(b"#!") else 0o644), data)
        elif contents.is_dir():
            for child in contents.iterdir():
                self.add_file(f"{path}/{child.name}", child)
        else:
            self.add(path, contents.stat().st_mode, contents.read_bytes())

    def add_program(self, path, program, libraries):
        """Adds a program, and what it loads from the tree of `libraries`."""
        self.add_file(path, program)
        headers = run("readelf", "--wide", "--program-headers", "--dynamic", program)
        for loader in re.findall(r"interpreter: (.*)\]", headers):
            self.add_file(loader, libraries / loader[1:])
        for name in re.findall(r"\(NEEDED\).*\[(.*)\]", headers):
            destination = PurePosixPath("/usr/lib", self.triplet, name)
            if destination not in self.entries:
                self.add_program(destination, self.find_library(name, libraries), libraries)

    def find_library(self, name, libraries):
        for directory in ("usr/lib", "lib"):
            if (path := libraries / directory / self.triplet / name).exists():
                return path
        raise FileNotFoundError(f"no {name} under {libraries}")

    def write(self, out):
        entries = [*self.entries.items(), ("/TRAILER!!!", (0, b""))]
        for inode, (path, (mode, data)) in enumerate(entries, 1):
            name = str(path)[1:].encode() + b"\0"
            fields = (inode, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name), 0)
            for part in (b"070701" + b"".join(b"%08x" % field for field in fields) + name, data):
                out.write(part + bytes(-len(part) % 4))
