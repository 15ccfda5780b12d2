"""The man pages and the completion keep up with the programs."""
import re
import subprocess

import pytest

from support.client import perftape
from support.daemon import perftaped
from support.paths import BUILD, SOURCE

PAGES = SOURCE / "docs/man"


def page(name):
    """Its source, without fonts and escapes."""
    return re.sub(r"\\f[BIR]|\\&|\\(?=-)", "", (PAGES / name).read_text())


def sections(text, macro):
    return dict(re.findall(rf"^\.{macro} (\S+)(.*?)(?=^\.S[HS] |\Z)", text, re.M | re.S))


def flags(help_text):
    return set(re.findall(r"^ +((?:-\w, )?--[\w-]+)", help_text, re.M))


def tagged_flags(text):
    return set(re.findall(r'^\.TP\n(?:\.BI? "?)?((?:-\w, )?--[\w-]+)', text, re.M))


def commands():
    return re.findall(r"^  ([a-z]+) ", perftape("--help").stdout, re.M)


def test_the_pages_are_well_formed():
    subprocess.run(["mandoc", "-Tlint", "-Wwarning", *PAGES.iterdir()], check=True)


def test_every_command_and_flag_is_in_perftape_1():
    text = page("perftape.1")
    described = sections(text, "SS")
    shared = tagged_flags(sections(text, "SH")["OPTIONS"] + described.pop("Selection"))
    assert len(commands()) > 20 and set(described) == {*commands(), "bridge"}
    assert flags(perftape("--help").stdout) <= shared
    for command, section in described.items():
        real = flags(perftape(command, "--help").stdout)
        assert real - shared <= tagged_flags(section) <= real, command


def test_every_flag_is_in_perftaped_8():
    assert flags(perftaped("--help").stdout) == tagged_flags(page("perftaped.8"))


def test_every_key_is_in_perftape_conf_5():
    tables = re.findall(r"struct key (\w+)_keys\[\] = \{(.*?)\n\};",
                        (SOURCE / "daemon/config/keys.c").read_text(), re.S)
    described = {title.strip("[]"): text for title, text
                 in sections(page("perftape.conf.5"), "SH").items()}
    assert len(tables) == 3
    for kind, table in tables:
        assert (set(re.findall(r'^    \{"([^"]+)"', table, re.M))
                == set(re.findall(r"^\.TP\n([a-z.-]+)\S* = ", described[kind], re.M)))


def test_the_default_configuration_opens(kernel, tmp_path):
    done = perftaped("--check", "-c", SOURCE / "conf/perftape.conf", "-d", tmp_path)
    assert "[recorder cpu]" in done.stdout and "[recorder sched]" in done.stdout


def complete(line, **environment):
    script = """
        . /usr/share/bash-completion/bash_completion
        . "$1"
        compopt() { :; }
        COMP_LINE=$2 COMP_POINT=${#2}
        read -ra COMP_WORDS <<<"$2"
        [[ $2 != *' ' ]] || COMP_WORDS+=('')
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        "_${COMP_WORDS[0]}" "${COMP_WORDS[0]}"
        printf '%s\\n' "${COMPREPLY[@]}"
    """
    return set(subprocess.check_output(
        ["bash", "-c", script, "bash", SOURCE / "client/completion/perftape", line], text=True,
        cwd=PAGES, env={"PATH": f"{BUILD}:/usr/bin:/bin", **environment}).split())


@pytest.mark.parametrize("line, offered", [
    ("perftape st", {"status", "start", "stop", "stat"}),
    ("perftape -s calls --json ca", {"calls"}),
    ("perftape -H web1 calls --min", {"--min-duration"}),
    ("perftape calls --depth ", set()),
    ("perftape export --format p", {"perf", "pprof"}),
    ("perftape info --json perftaped", {"perftaped.8"}),
    ("perftape fetch -o perftaped", {"perftaped.8"}),
    ("perftaped --c", {"--config", "--check", "--calls"}),
    ("perftaped -c perftape.c", {"perftape.conf.5"})])
def test_completion(line, offered):
    assert complete(line) == offered


def test_completion_asks_the_daemon_for_recorders(start_daemon):
    daemon = start_daemon("[recorder first]\nreference = cpu-clock\n"
                          "[recorder second]\nreference = cpu-clock\nautostart = no\n")
    for line in ("perftape start ", "perftape report --recorder "):
        assert complete(line, PERFTAPE_SOCKET=daemon.socket) == {"first", "second"}
