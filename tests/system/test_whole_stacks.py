"""With the shipped configuration, other people's programs and compilers give whole stacks."""
import os
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from support.client import dump, info
from support.daemon import record_command, wait_for
from support.programs import go_program, program, rust_program
from support.servers import free_ports, require, serving
from support.shipped import own_cgroup, shipped_config
from support.unwinding import needs_unwinder

pytestmark = [pytest.mark.server, needs_unwinder]

# Only so that a second of work gives enough samples to tell 99% from 98%.
FASTER = ("freq=99,", "freq=999,")


def config(scope):
    text = shipped_config(scope)
    assert FASTER[0] in text
    return text.replace(*FASTER).partition("[recorder waits]")[0]


def samples_in(directory):
    assert {gap["cause"] for gap in info(directory)["gaps"]} <= {"unsampled"}
    return dump(directory, "--event", "cpu-clock")


def require_whole(samples, roots=2):
    """Whole stacks begin in the same few places, which shows that they are."""
    assert len(samples) >= 500
    cut = Counter(str(sample["stack"][-2:]) for sample in samples if sample.get("stack_truncated"))
    assert cut.total() <= len(samples) / 100, cut.most_common(5)
    ends = Counter((frame.get("dso"), frame.get("symbol") or frame.get("offset"))
                   for sample in samples for frame in sample["stack"][-1:])
    assert sum(count for _, count in ends.most_common(roots)) >= len(samples) * 0.98, ends


def record(home, *command):
    return samples_in(record_command(home, config("command"), *command)[0])


@pytest.fixture
def serve(start_daemon, home):
    """Starts a server, and then records it while a client runs again and again."""
    def record_server(command, ready, client, **options):
        with own_cgroup() as cgroup, serving([*cgroup.prefix, *command], home / "log", ready,
                                             **options):
            daemon = start_daemon(config(cgroup.scope))

            def has_enough():
                client()
                daemon.client("rotate")
                return sum(event["samples"] for event in info(daemon.directory)["events"]) > 1000

            wait_for(has_enough, "the server to do enough work", timeout=120)
            daemon.stop()
        return samples_in(daemon.directory)

    return record_server


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, capture_output=True, **options)


def test_redis(serve, home):
    require("redis-server", "redis-benchmark")
    socket = home / "redis.socket"
    require_whole(serve(
        ["redis-server", "--port", 0, "--unixsocket", socket, "--save", "", "--dir", home],
        "ready to accept", lambda: run("redis-benchmark", "-s", socket, "-n", 4000, "-P", 4)))


def test_nginx(serve, home):
    require("nginx", "curl")
    (home / "page.html").write_text("".join(f"<p>{i * i}</p>" for i in range(2000)))
    port, = free_ports(1)
    folders = "".join(f"{kind}_temp_path {home}/{kind};"
                      for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (home / "nginx.conf").write_text(
        f"daemon off; pid {home}/pid; error_log stderr notice; events {{}} http {{ {folders}"
        f"access_log {home}/access; gzip on; server {{ listen 127.0.0.1:{port}; root {home};"
        f"location /far/ {{ proxy_pass http://127.0.0.1:{port}/; }} }} }}")
    require_whole(serve(
        ["nginx", "-e", "stderr", "-c", home / "nginx.conf"], "start worker process",
        lambda: run("curl", "-sf", "--noproxy", "*", "--compressed",
                    f"http://127.0.0.1:{port}/{{.,far}}/page.html?[1-300]")))


def test_postgresql(serve, home):
    tools = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    if not tools:
        pytest.skip("PostgreSQL is not installed")
    cluster = home / "cluster"
    cluster.mkdir()
    shutil.chown(cluster, "postgres")
    as_postgres = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"]
    run(*as_postgres, tools / "initdb", "--no-sync", cluster, cwd=home)

    def client():
        connection = ("-h", cluster, "-U", "postgres", "postgres")
        run(tools / "pgbench", "-i", *connection)
        run(tools / "pgbench", "-t", 300, "-c", 2, *connection)

    require_whole(serve([*as_postgres, tools / "postgres", "-D", cluster, "-F", "-k", cluster,
                         "-h", ""], "ready to accept", client, cwd=home))


def test_python(kernel, home):
    script = "import asyncio, json, re, time\nasync def main():\n" \
             "  while time.process_time() < 1.5:\n" \
             "    re.findall('1+', json.dumps(sorted(json.loads(str([*range(999)])), key=str)))\n" \
             "asyncio.run(main())"
    require_whole(record(home, "/usr/bin/python3", "-c", script))


def test_rust(kernel, home):
    require("rustc")
    require_whole(record(home, rust_program("collections"), 1500))


def test_cxx(kernel, home):
    require_whole(record(home, program("containers.cc", ("-O3", "-s"), "g++"), 1500))


def test_stripped_go(kernel, home):
    require("go")
    samples = record(home, go_program("busy"), 1500)
    require_whole(samples, roots=4)
    found = [[frame.get("symbol") for frame in sample["stack"]] for sample in samples]
    assert {tuple(names[names.index("main.shuffle"):][:2]) for names in found
            if "main.shuffle" in names[:-1]} == {("main.shuffle", "main.work")}
    assert any(names[-3:] == ["runtime.systemstack", "runtime.gcBgMarkWorker", "runtime.goexit"]
               for names in found)


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="older Go hides its stack on arm64")
def test_go_calling_c(kernel, home):
    require("go")
    samples = record(home, go_program("calls_c", stripped=False), 1000)
    require_whole(samples)
    found = {tuple(frame["symbol"].removesuffix(".abi0") for frame in sample["stack"])
             for sample in samples if sample["stack"][0].get("symbol") == "c_leaf"}
    assert [[name for name in names if not name.startswith("_cgo_")] for names in found] == [[
        "c_leaf", "c_outer", "runtime.asmcgocall", "runtime.cgocall", "main._Cfunc_c_outer",
        "main.work", "main.main", "runtime.main", "runtime.goexit"]]
