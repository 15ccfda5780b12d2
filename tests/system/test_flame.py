"""Headless Chromium drives the flame page."""
import json
import re
import shutil
import subprocess
import time

import pytest
from pytest import approx

from support.client import perftape
from support.programs import program
from support.reports import FIRST_IN_LINE, at, report
from support.servers import require

webdriver = pytest.importorskip("selenium.webdriver")
pytestmark = pytest.mark.server

HOSTILE = "</script><b>"
CONFIG = """[recorder r]
reference = cpu-clock/freq=1999,call-graph=fp/
event = page-faults
event = sched:sched_switch/time=1,call-graph=fp/
event = sched:sched_waking/time=1/
formulas = cpu
read-every = 100ms
"""


class Page:
    def __init__(self, browser):
        self.browser = browser

    def open(self, path):
        self.browser.get(path.as_uri())

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def one(self, selector):
        return self.browser.find_element("css selector", selector)

    def frames(self, name):
        return self.browser.execute_script(
            "return [...document.querySelectorAll('.frame')]"
            ".filter(frame => frame.textContent === arguments[0])", name)

    def share(self, name):
        """Of the graph's width."""
        width = sum(frame.rect["width"] for frame in self.frames(name))
        return width / self.one("#graph").rect["width"]

    def drag(self, start, end):
        timeline = self.one("#timeline")
        width = timeline.rect["width"]
        actions = webdriver.ActionChains(self.browser, duration=0)
        actions.move_to_element_with_offset(timeline, int((start - 0.5) * width), 0)
        actions.click_and_hold().move_by_offset(int((end - start) * width), 0).release().perform()


@pytest.fixture
def page():
    require("chromium", "chromedriver")
    options = webdriver.ChromeOptions()
    for argument in ("--headless=new", "--no-sandbox", "--disable-gpu", "--window-size=1300,900",
                     "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    service = webdriver.chrome.service.Service(shutil.which("chromedriver"))
    with webdriver.Chrome(service=service, options=options) as browser:
        yield Page(browser)
        assert browser.get_log("browser") == []


def run_shares(name):
    done = subprocess.run([*FIRST_IN_LINE, program("shares"), "50", "100", name], check=True,
                          capture_output=True)
    return json.loads(done.stdout)


def record_incident(daemon):
    """Two programs in turn, with a trigger and a stopped recorder between them."""
    first = run_shares(HOSTILE)
    daemon.client("trigger", "stall", "--after", 0, "--note", "<img src=x>")
    daemon.client("stop", "r")
    time.sleep(0.1)
    daemon.client("start", "r")
    second = run_shares("second")
    daemon.stop()
    return first, second


def test_select_zoom_search_and_choose(start_daemon, home, page):
    daemon = start_daemon(CONFIG)
    first, second = record_incident(daemon)
    began, ended = first["began"], second["ended"]
    selection = (daemon.directory, "--since", at(began), "--until", at(ended),
                 "--comm", f"{HOSTILE},second")
    perftape("flame", *selection, "-o", home / "cpu.html")
    assert not re.search("https?:", (home / "cpu.html").read_text())
    page.open(home / "cpu.html")
    event = report(*selection, "--event", "cpu-clock")
    shares = {row.get("symbol"): row["total"] / event["total"] for row in event["rows"]}

    assert page.share(HOSTILE) == approx(0.5, abs=0.1) and not page.all("b, img")
    assert page.share("largest") == approx(shares["largest"], abs=0.03)
    assert "stopped" in page.one("#notes").text and page.all("#timeline .gap")
    trigger, = page.all("#timeline .trigger")
    assert trigger.get_attribute("textContent") == "stall"
    lines = len(page.all("#timeline .series"))
    page.one("#series button").click()
    assert len(page.all("#timeline .series")) == lines - 1 >= 0

    page.drag(0.02, 0.9 * (first["ended"] - began) / (ended - began))
    assert page.share(HOSTILE) == approx(1, abs=0.01) and not page.frames("second")
    page.drag(0.98, 1 - 0.9 * (ended - second["began"]) / (ended - began))
    assert page.share("second") == approx(1, abs=0.01) and "selected" in page.one("#range").text

    page.frames("lesser_two")[0].click()
    assert page.share("middle") == approx(0.75, abs=0.1) and not page.frames("largest")
    assert "/shares" in page.one("#tooltip").text
    page.one("#reset").click()
    assert page.frames(HOSTILE) and page.frames("largest")

    page.one("#search").send_keys("^lesser_two|^middle")
    matched = float(page.one("#matched").text.split("%")[0])
    assert matched == approx(100 * shares["lesser_two"], abs=0.5)
    assert {frame.text for frame in page.all(".frame.match")} - {""} == {"lesser_two", "middle"}
    page.one("#search").send_keys(webdriver.Keys.ESCAPE, "(")
    assert page.one("#matched").text.endswith("matches")

    page.one("#event").send_keys("sched:sched_switch")
    switches = report(*selection, "--event", "sched:sched_switch")["total"]
    assert page.one("#total").text == f"{switches:,} events"

    perftape("flame", *selection, "--off-cpu", "-o", home / "waits.html")
    page.open(home / "waits.html")
    assert "off CPU" in page.one("#total").text and page.share("woken by [interrupt]") > 0.5

    perftape("flame", daemon.directory, "--comm", "nobody", "-o", home / "empty.html")
    page.open(home / "empty.html")
    assert page.one("#graph").text == "No samples here."
