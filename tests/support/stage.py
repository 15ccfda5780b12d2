"""A cgroup in which programs run under the shipped configuration, with limits to put on them."""
import os
import select
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from support.commands import run
from support.daemon import Daemon, wait_for
from support.paths import SOURCE
from support.programs import program
from support.servers import free_ports, require
from support.shipped import own_cgroup, shipped_config

HIGHEST_WEIGHT = {"cpu.shares": 262144, "cpu.weight": 10000}
AS_POSTGRES = ("setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups")


def own_v1_cgroup(controller):
    """This process's cgroup in a hierarchy of cgroup v1; None if the controller has none."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            return Path("/sys/fs/cgroup", controllers, path.lstrip("/"))
    return None


def read_line(process, timeout=60):
    assert select.select([process.stdout], [], [], timeout)[0], f"{process.args} said nothing"
    line = process.stdout.readline().decode()
    assert line, f"{process.args} ended"
    return line.strip()


def cue(process):
    """Sends a line, after dropping what the process has said so far."""
    while select.select([process.stdout], [], [], 0)[0] and process.stdout.readline():
        pass
    process.stdin.write(b"\n")


class Stage:
    def __init__(self, home, cgroup):
        self.home, self.cgroup, self.processes, self.folders = home, cgroup, [], []
        # Other work on the machine must not become part of an incident.
        self.cpu = own_v1_cgroup("cpu")
        self.cpu = self.cpu and self.make_cgroup(self.cpu / cgroup.path.name)
        for name, weight in HIGHEST_WEIGHT.items():
            if (file := (self.cpu or cgroup.path) / name).exists():
                file.write_text(str(weight))

    def make_cgroup(self, path):
        path.mkdir()
        self.folders.append(path)
        return path

    def limited(self, controller, name):
        """A new cgroup of v1 for `start`. The guest's tests stage the same under cgroup v2."""
        parent = self.cpu if controller == "cpu" else own_v1_cgroup(controller)
        if not parent:
            pytest.skip(f"the {controller} controller is not on cgroup v1")
        return self.make_cgroup(parent / f"{self.cgroup.path.name}-{name}")

    def start(self, *command, cgroups=(), ready=None):
        """Starts a command. With `ready`, waits for a line that holds that text."""
        joins = "".join(f"echo $$ >{path}/cgroup.procs && "
                        for path in (self.cgroup.path, self.cpu, *cgroups) if path)
        process = subprocess.Popen(["sh", "-c", joins + 'exec "$@"', "sh", *map(str, command)],
                                   stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0,
                                   stderr=subprocess.STDOUT, cwd=self.home)
        self.processes.append(process)
        while ready and ready not in read_line(process):
            pass
        return process

    def run(self, *command, **options):
        process = self.start(*command, **options)
        output = process.communicate(timeout=120)[0].decode()
        assert process.returncode == 0, (command, output)
        return output

    def actor(self, role, *arguments, prefix=(), name=None, **options):
        """Starts a role of actor.py, as a script of that name or another."""
        script = self.home / f"{name or role}.py"
        shutil.copyfile(SOURCE / "tests/programs/actor.py", script)
        return self.start(*prefix, "/usr/bin/python3", "-S", script, role, *arguments,
                          ready="ready", **options)

    def redis(self):
        require("redis-server", "redis-cli", "redis-benchmark")
        path = self.home / f"redis{len(self.processes)}"
        server = self.start("redis-server", "--port", 0, "--unixsocket", path, "--save", "",
                            "--enable-debug-command", "yes", ready="eady to accept")
        return server, path

    def nginx(self):
        """Gives the pid of its one worker, and its port."""
        require("nginx")
        port, = free_ports(1)
        (self.home / "nginx.conf").write_text(
            "daemon off; pid nginx.pid; error_log stderr notice; events {} http { access_log off; "
            "keepalive_requests 100000000; "
            f"server {{ listen 127.0.0.1:{port}; return 200 hello; }} }}")
        master = self.start("nginx", "-e", "stderr", "-p", self.home, "-c", "nginx.conf")
        while "start worker process " not in (line := read_line(master)):
            pass
        return int(line.split()[-1]), port

    def postgresql(self):
        """Gives the folder of its programs, and the arguments with which they connect."""
        tools = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
        if not tools:
            pytest.skip("PostgreSQL is not installed")
        cluster = self.home / "cluster"
        cluster.mkdir()
        shutil.chown(cluster, "postgres")
        run(*AS_POSTGRES, tools / "initdb", "--no-sync", cluster, cwd=self.home)
        self.start(*AS_POSTGRES, tools / "postgres", "-D", cluster, "-F", "-k", cluster, "-c",
                   "listen_addresses=", "-c", "shared_memory_type=mmap", "-c",
                   "dynamic_shared_memory_type=mmap", ready="ready to accept")
        return tools, ("-h", cluster, "-U", "postgres", "postgres")

    def clear(self):
        (self.cgroup.path / "cgroup.kill").write_text("1")
        for process in self.processes:
            process.kill()
            process.wait()
            for pipe in (process.stdin, process.stdout):
                pipe.close()
        wait_for(self.cgroup.is_empty, "the cgroup to empty")
        for folder in reversed(self.folders):
            wait_for(lambda: not (folder / "cgroup.procs").read_text(), f"{folder} to empty")
            folder.rmdir()


@contextmanager
def staging(home, edit=lambda config: config, bustle=True):
    """A stage with its `daemon`, and beside it 100,000 switches a second and 1,000 idle threads."""
    with ExitStack() as stack:
        cgroup = stack.enter_context(own_cgroup())
        stage = Stage(home, cgroup)
        stack.callback(stage.clear)
        prefix = ("sh", "-c", f'echo $$ >{stage.cpu}/cgroup.procs && exec "$@"', "sh")
        stage.daemon = Daemon(home / "daemon", edit(shipped_config(cgroup.scope)),
                              prefix=prefix if stage.cpu else ())
        stack.callback(lambda: stage.daemon.process and stage.daemon.stop())
        stage.daemon.start()
        if bustle:
            stage.start("taskset", "-c", max(os.sched_getaffinity(0)), program("bustle"),
                        ready="ready")
        yield stage
