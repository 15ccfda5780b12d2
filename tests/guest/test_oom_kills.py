"""Real OOM kills, under the limits of cgroup v1 and of the whole host, amid a storm of execs."""
import pytest

from support.client import dump, info, perftape_json
from support.guest import run_guest

pytestmark = [pytest.mark.guest, pytest.mark.unsanitized]

GUESTS = ["x86_64", pytest.param("arm64", marks=pytest.mark.extra)]
LIMIT = 16 << 20
SCRIPT = f"""
mkdir /tmp/memory
mount -t cgroup -o memory none /tmp/memory
mkdir -p /tmp/memory/outer/inner
echo {LIMIT} >/tmp/memory/outer/memory.limit_in_bytes
printf '[recorder r]\\ncontext = yes\\nprocess-events = yes\\n' >/tmp/conf
perftaped -c /tmp/conf -d data -s /tmp/socket 2>log &
daemon=$!
until perftape -s /tmp/socket rotate >/dev/null 2>&1; do kill -0 $daemon; sleep 1; done
while :; do /bin/true; done &
storm=$!
eat='echo 1000 >/proc/self/oom_score_adj; echo $$ >$0
     exec dd if=/dev/zero of=/dev/null bs=$1 count=1'
sh -c "echo 0 >/tmp/memory/outer/inner/cgroup.procs; $eat" limited 64M || true
perftape -s /tmp/socket rotate >/dev/null
echo 1 >/proc/sys/vm/overcommit_memory
sh -c "$eat" unlimited 1000M || true
kill $storm $daemon
wait $daemon
dmesg >kernel
"""


@pytest.fixture(scope="module", params=GUESTS)
def out(request, tmp_path_factory):
    return run_guest(request.param, SCRIPT, tmp_path_factory.mktemp("oom"), memory="400M").files


def test_each_kill_has_its_victim_and_whose_limit(out):
    kills = [sample["fields"] for sample in dump(out / "data", "--event", "oom-kill")]
    victims = [int((out / name).read_text()) for name in ("limited", "unlimited")]
    kernel = (out / "kernel").read_text()
    assert "oom_memcg=/outer,task_memcg=/outer/inner" in kernel and "global_oom" in kernel
    assert [(kill["victim_pid"], kill["victim_comm"], kill["victim_cgroup"], kill["limit_of"],
             kill["limit_cgroup"], kill["limit"]) for kill in kills] == [
        (victims[0], "dd", "/outer/inner", "cgroup", "/outer", LIMIT),
        (victims[1], "dd", "/", "host", "", 0)]
    assert {gap["event"] for gap in info(out / "data")["gaps"]} <= {"exec"}


def test_the_context_of_cgroup_v1_shows_it(out):
    rows = {row.get("cgroup"): row for option in ([], ["--per-cgroup"])
            for row in perftape_json("stat", out / "data", *option, "--event", "memory.*")["rows"]}
    assert rows[None]["counts"]["memory.oom-kills"] == 2
    assert rows["/outer/inner"]["counts"]["memory.oom-kills"] == 1
    assert rows["/outer"]["counts"]["memory.limit-events"] > 0
    assert rows["/outer"]["gauges"]["memory.limit"] == LIMIT
    eater = dump(out / "data", "--event", "oom-kill")[0]
    assert eater["memory_cgroup"] == "/outer/inner"
