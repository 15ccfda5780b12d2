"""Runs tests/programs/Workload.java, and judges its stacks by its source."""
import shutil
import subprocess
from collections import Counter
from pathlib import Path

from support.commands import run
from support.guest_debian import ARCHITECTURES, cached, is_native, tree
from support.paths import SOURCE
from support.programs import build, program
from support.servers import require

LINES = ["", *(SOURCE / "tests/programs/Workload.java").read_text().splitlines()]
OWN = "example.Workload."
IN_GUEST = "/jvm/bin/java -Xmx32m -Dlibrary=/jvm/through_c.so -cp /jvm/classes example.Workload"


def debians_home():
    require("javac")
    return Path(shutil.which("javac")).resolve().parents[1]


def classes():
    debians_home()
    return build("Workload.java", lambda output, source: [
        "javac", "-J-XX:TieredStopAtLevel=1", "-nowarn", "--release", "8", "-d", output, source])


def native_library(compiler="gcc"):
    headers = debians_home() / "include"
    return program("through_c", ("-O2", "-shared", "-fPIC", f"-I{headers}", f"-I{headers}/linux"),
                   compiler)


def workload(home, seconds, *acts, flags=()):
    """The command that has the JVM in that directory perform the acts."""
    return [str(word) for word in (
        home / "bin/java", "-Xmx64m", *flags, f"-Dlibrary={native_library()}", "-cp", classes(),
        "example.Workload", seconds, *acts)]


def calls(sample):
    """Its frames and those inlined in them, innermost first."""
    return [call for frame in sample.get("stack", [])
            for call in (*frame.get("inlined", []), frame)]


def java_calls(sample):
    return [call for call in calls(sample) if call.get("runtime") == "java"]


def chain(sample):
    """The workload's own functions, outermost first."""
    names = (call.get("symbol", "") for call in reversed(calls(sample)))
    return " ".join(name.removeprefix(OWN) for name in names
                    if name.startswith((OWN, "Java_example", "c_burn")))


def of_act(samples, act):
    """The samples of the act's thread, from its first in the act to its last."""
    samples = [sample for sample in samples if sample.get("comm") == act]
    inside = [i for i, sample in enumerate(samples) if "perform" in chain(sample)]
    assert inside, Counter(str(sample["stack"][:3]) for sample in samples).most_common(3)
    return samples[inside[0]:inside[-1] + 1]


def is_whole(sample):
    names = [call.get("symbol") for call in calls(sample)]
    return (not sample.get("stack_truncated") and "java.lang.Thread.run" in names
            and all(frame.get("dso") != "//anon" for frame in sample["stack"]))


def require_callers(samples, act, *expected, fewest=50):
    """98% of its stacks are whole, and are one of those expected or the start of one."""
    samples = of_act(samples, act)
    chains = [f"lambda$main$0 perform {each} " for each in expected]
    wrong = Counter(chain(sample) for sample in samples if not is_whole(sample)
                    or not any(each.startswith(chain(sample) + " ") for each in chains))
    assert len(samples) >= fewest and wrong.total() <= max(0.02 * len(samples), 2), wrong
    return samples


def jstack(home, pid, thread):
    """The thread's methods as jstack gives them, each with its line or None."""
    text = subprocess.check_output([home / "bin/jstack", "-J-Xint", str(pid)], text=True)
    lines = text.split(f'"{thread}"')[1].split("\n\n")[0].splitlines()
    places = (line.strip()[3:-1].split("(") for line in lines if line.startswith("\tat "))
    return [(name, int(place.rpartition(":")[2]) if ":" in place else None)
            for name, place in places]


def guest_jvm(arch):
    """Debian's JVM with only its base module, at /jvm, and the workload beside it."""
    def make(directory):
        modules = debians_home() / "jmods" if is_native(arch) else \
            next(tree(arch, "openjdk-17-jdk-headless").glob("usr/lib/jvm/java-17-*/jmods"))
        run("jlink", "--module-path", modules, "--add-modules", "java.base", "--no-header-files",
            "--no-man-pages", "--output", directory / "jvm")
        shutil.rmtree(directory / "jvm/legal")
        run(f"{triplet}-strip", "--strip-debug", directory / "jvm/lib/server/libjvm.so")

    triplet = ARCHITECTURES[arch].triplet
    library = "usr/lib/" + triplet + "/libstdc++.so.6"
    origin = Path("/") if is_native(arch) else tree(arch, "libstdc++6", "zlib1g")
    return {"/" + library: origin / library,
            "/jvm": cached(f"{arch}-jvm", "java.base", make) / "jvm", "/jvm/classes": classes(),
            "/jvm/through_c.so": native_library(f"{triplet}-gcc")}
