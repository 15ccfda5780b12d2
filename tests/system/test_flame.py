"""Headless Chromium and Firefox drive the flame page."""
import json
import random
import re
import shutil
import subprocess
import time
from datetime import datetime, timezone

import pytest
from pytest import approx

from support.client import perftape, perftape_json
from support.firefox import firefox
from support.perf_data import CALLCHAIN, KERNEL, LOST, SAMPLE, USUAL, PerfData
from support.programs import program
from support.reports import FIRST_IN_LINE, at, by, report
from support.servers import require

webdriver = pytest.importorskip("selenium.webdriver")
WebDriverWait = pytest.importorskip("selenium.webdriver.support.wait").WebDriverWait
pytestmark = pytest.mark.server

HOSTILE = "</script><b>"
CONFIG = """[recorder r]
reference = cpu-clock/freq=1999,call-graph=fp/
event = page-faults
event = sched:sched_switch/time=1,call-graph=fp/
event = sched:sched_waking/time=1/
formulas = cpu
read-every = 100ms

[recorder other]
reference = task-clock/freq=499/
"""
TEMPLATE = "store::Index<std::map<int, std::vector<char>>, " + "Policy<long>, " * 20 + "int>"
LONG_NAME = f"{TEMPLATE}::lookup(std::pair<int, int> const&) const"
NAMES = ["main", "Less::operator()", "Iterator::operator*", "operator new", "[odd]", LONG_NAME,
         *(f"level_{number}" for number in range(200))]
Keys = webdriver.Keys
in_both_browsers = pytest.mark.parametrize("page", ["chromium", "firefox_esr"], indirect=True)


class Page:
    def __init__(self, browser):
        self.browser = browser

    def open(self, path):
        self.browser.get(path.as_uri())

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def one(self, selector):
        return self.browser.find_element("css selector", selector)

    def text(self, selector):
        return self.one(selector).text

    def press(self, *keys):
        webdriver.ActionChains(self.browser, duration=0).send_keys(*keys).perform()

    def type(self, selector, *keys):
        self.browser.execute_script("arguments[0].focus(); arguments[0].select()",
                                    self.one(selector))
        self.press(*keys)

    def choose_event(self, name):
        self.one(f"#event [value='{name}']").click()

    def search(self, text):
        self.type("#search", text)
        return self.text("#matched")

    def choose_times(self, since, until):
        """Of a page made with --utc. Gives the options that select the same."""
        for selector, wall in (("#since", since), ("#until", until)):
            second = datetime.fromtimestamp(wall // 10**9, timezone.utc)
            self.type(selector, f"{second:%H:%M:%S}.{wall % 10**9:09}", Keys.ENTER)
        return "--since", at(since), "--until", at(until)

    def point_at(self, element):
        webdriver.ActionChains(self.browser, duration=0).move_to_element(element).perform()
        return self.text("#tooltip")

    def is_in_window(self, selector):
        return self.browser.execute_script(
            "const box = arguments[0].getBoundingClientRect();"
            "return box.width > 0 && box.left >= 0 && box.top >= 0 &&"
            "       box.right <= innerWidth && box.bottom <= innerHeight", self.one(selector))

    def table(self):
        return self.browser.execute_script(
            "return Object.fromEntries([...document.querySelectorAll('#functions tr')].map("
            "({cells}) => [cells[2].firstChild.title.split('\\n')[0],"
            "              [cells[0].textContent, cells[1].textContent]]))")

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


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def chromium(downloads):
    require("chromium", "chromedriver")
    options = webdriver.ChromeOptions()
    for argument in ("--headless=new", "--no-sandbox", "--disable-gpu", "--window-size=1300,900",
                     "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    service = webdriver.chrome.service.Service(shutil.which("chromedriver"))
    with webdriver.Chrome(service=service, options=options) as browser:
        browser.execute_cdp_cmd("Browser.setDownloadBehavior",
                                {"behavior": "allow", "downloadPath": str(downloads)})
        yield browser


@pytest.fixture(scope="module")
def firefox_esr(tmp_path_factory, downloads):
    require("firefox-esr")
    with firefox(tmp_path_factory.mktemp("firefox"), downloads) as executor:
        yield webdriver.Remote(executor, options=webdriver.FirefoxOptions())


@pytest.fixture
def page(request):
    name = getattr(request, "param", "chromium")
    browser = request.getfixturevalue(name)
    yield Page(browser)
    assert name != "chromium" or browser.get_log("browser") == []


def synthesise(directory, stacks, interval, losses=()):
    """A recording of these stacks of NAMES, root first. `losses` are (event, cpu, count)."""
    data, text = PerfData(), 0xffffffffc0000000
    for config in (2, 3):
        data.add_event(config=config, sample_type=USUAL | CALLCHAIN)
    data.comm(1, 7, "server")
    for number, name in enumerate(NAMES):
        data.kernel_symbol(1, text + 256 * number, 256, name)
    for index, stack in enumerate(stacks):
        chain = [text + 256 * number + 16 for number in reversed(stack)]
        now = 10**9 + index * interval
        data.record(SAMPLE, data.pack(f"QQIIQIIQq{len(chain)}Q", 1, chain[0], 7, 7, now, index % 3,
                                      0, len(chain) + 1, -128, *chain), KERNEL)
        for event, cpu, count in losses if index == len(stacks) // 2 else ():
            data.side(LOST, data.pack("QQ", event, count), now + 1, cpu=cpu)
    (directory / "perf.data").write_bytes(data.as_file())
    perftape("import", directory / "perf.data", "-o", directory / "made.ptape")
    perftape("flame", "--utc", directory / "made.ptape", "-o", directory / "page.html")
    return directory / "made.ptape", directory / "page.html"


@pytest.fixture(scope="module")
def five_minutes(tmp_path_factory):
    kinds = [[0, 1], [0, 1, 2], [0, 3], [0, 4], [0, 5], [0, 5, 1, 5], [0, *range(6, 206)]]
    stacks = random.Random(1).choices(kinds, [20, 3, 9, 30, 20, 10, 8], k=6000)
    losses = [(event, cpu, 1000 * event + cpu) for event in (1, 2) for cpu in range(3)]
    return synthesise(tmp_path_factory.mktemp("flame"), stacks, 50 * 10**6, losses)


def first_second(recording):
    since = datetime.fromisoformat(perftape_json("report", recording)["since"])
    return int(since.timestamp()) * 10**9


def percent(part, whole):
    return f"{100 * part / whole:.1f}%"


def share_of(name, event):
    return percent(by("symbol", event["rows"])[name]["total"], event["total"])


def assert_equals_report(page, event):
    assert re.findall(r"\d[\d,]*", page.text("#total")) == [f"{event['total']:,}",
                                                            f"{event['samples']:,}"]
    rows, table = by("symbol", event["rows"]), page.table()
    assert table
    for name, shares in table.items():
        assert [float(share[:-1]) for share in shares] == approx(
            [100 * rows[name][key] / event["total"] for key in ("self", "total")], abs=0.0501)


@in_both_browsers
def test_search_is_for_text_unless_asked(five_minutes, page):
    recording, path = five_minutes
    event = report(recording, "--event", "page-faults")
    page.open(path)
    for text, name in (("operator()", NAMES[1]), ("operator*", NAMES[2]), ("[odd]", "[odd]"),
                       ("Index::lookup", LONG_NAME)):
        assert page.search(text) == f"{share_of(name, event)} matches"
    page.one("#regex").click()
    assert page.search("^op.*w$") == f"{share_of('operator new', event)} matches"
    assert page.search("(") == "Not a valid regular expression"


@in_both_browsers
def test_a_gap_adds_up_as_in_info(five_minutes, page):
    recording, path = five_minutes
    gaps = perftape_json("info", recording)["gaps"]
    assert len(gaps) > 4
    page.open(path)
    lost = f"{sum(gap['lost'] for gap in gaps):,} lost"
    tooltip = page.point_at(page.all("#timeline .gaps rect")[-1])
    assert lost in tooltip and "at least" in tooltip and lost in page.text("#notes")


@in_both_browsers
def test_times_zoom_and_the_address(five_minutes, page, downloads):
    recording, path = five_minutes
    faults = (recording, "--event", "page-faults")
    start = first_second(recording)
    page.open(path)
    assert_equals_report(page, report(*faults))
    window = page.choose_times(start + 100_010 * 10**6, start + 110_010 * 10**6)
    assert_equals_report(page, report(*faults, *window))
    unzoomed = page.text("#total")
    page.frames("Less::operator()")[0].click()
    assert page.text("#total") != unzoomed and page.search("Less") == "100.0% matches"
    page.press(Keys.ESCAPE)
    assert page.text("#matched") == "" and page.text("#range") == "10 s"
    page.search("operator*")

    def seen():
        return [page.text(part) for part in ("#total", "#matched", "#range")], page.table()
    view = seen()
    page.browser.refresh()
    assert seen() == view
    page.one("#reset").click()
    assert seen() != view
    page.browser.back()
    assert seen() == view
    earlier = set(downloads.glob("*.html"))
    page.one("#save").click()
    copy, = WebDriverWait(page.browser, 30, 0.05).until(
        lambda _: [path for path in set(downloads.glob("*.html")) - earlier if path.stat().st_size])
    page.open(copy)
    assert seen() == view

    page.press(Keys.ESCAPE)
    window = page.choose_times(start + 200_010 * 10**6, start + 200_060 * 10**6)
    assert page.text("#total") == "1 event, 1 sample"
    assert_equals_report(page, report(*faults, *window))
    page.one("#zoom-out").click()
    page.press("-", Keys.RIGHT)
    assert page.text("#range") == "200 ms" and page.text("#total").endswith(" 4 samples")
    page.type("#since", "noon", Keys.ENTER)
    assert page.text("#range").startswith("Type a time from")
    page.browser.get(f"{path.as_uri()}#window=9-3&range=x&zoom=99999&event=none")
    assert_equals_report(page, report(*faults))


def test_deep_graphs_long_names_and_small_windows(five_minutes, page):
    recording, path = five_minutes
    event = report(recording, "--event", "page-faults")
    page.open(path)
    page.point_at(page.frames("store::Index::lookup const")[0])
    assert LONG_NAME in page.text("#tooltip") and page.is_in_window("#tooltip")
    page.search("level_190")
    assert page.is_in_window(".frame.match") and page.is_in_window("#search")
    page.one(".frame.match").click()
    assert len(page.all(".frame.above")) < 5 and page.frames("level_199")
    page.press(Keys.DOWN, Keys.ENTER)
    assert page.frames("level_190")[0].get_attribute("class").endswith("above")
    page.browser.execute_script("scrollTo(0, 0)")
    page.one(".frame.fold").click()
    assert len(page.all(".frame.above")) > 190

    page.one("#reset").click()
    page.one("#invert").click()
    own = by("symbol", event["rows"])[NAMES[1]]["self"]
    assert f"{percent(own, event['total'])} of the range" in page.point_at(page.frames(NAMES[1])[0])
    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", {
        "width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": False})
    page.browser.refresh()
    overflow = page.browser.execute_script("return document.body.scrollWidth - innerWidth")
    page.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert overflow <= 0


def test_a_pruned_page_gives_bounds(page, tmp_path):
    chance = random.Random(2)
    stacks = [[0, *chance.choices(range(6, 10), k=30), 1 + index % 2] for index in range(6000)]
    recording, path = synthesise(tmp_path, stacks + [[0, 1]] * 2000, 10**6)
    event = report(recording, "--event", "page-faults")
    page.open(path)
    least, most = re.fullmatch("at least (.*)% matches, at most (.*)%",
                               page.search("operator()")).groups()
    assert 0 < float(least) <= float(share_of(NAMES[1], event)[:-1]) <= float(most)
    assert page.table() == {NAMES[1]: [f"≥{least}%"] * 2} and "[rare frames]" in page.text("#notes")
    assert page.text("#total").endswith("8,000 samples")


def test_coarser_steps_are_named_and_still_exact(page, tmp_path):
    recording, path = synthesise(tmp_path, random.Random(3).choices([[0, 1], [0, 2]], k=50000),
                                 10**6)
    perftape("flame", "--utc", "--max-memory", "16M", recording, "-o", path)
    page.open(path)
    assert "Times are kept in steps of" in page.text("#notes")
    start = first_second(recording)
    window = page.choose_times(start + 20_200 * 10**6, start + 20_400 * 10**6)
    assert_equals_report(page, report(recording, "--event", "page-faults", *window))


def run_shares(name):
    done = subprocess.run([*FIRST_IN_LINE, program("shares"), "50", "100", name], check=True,
                          capture_output=True)
    return json.loads(done.stdout)


def record_incident(daemon):
    """Two programs in turn, with two triggers and a stopped recorder between them."""
    first = run_shares(HOSTILE)
    daemon.client("trigger", "stall", "--after", 0, "--note", "<img src=x>")
    daemon.client("trigger", "again", "--after", 0)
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
    page.choose_event("cpu-clock")
    event = report(*selection, "--event", "cpu-clock")
    shares = {row.get("symbol"): row["total"] / event["total"] for row in event["rows"]}

    assert page.share(HOSTILE) == approx(0.5, abs=0.1) and not page.all("b, img")
    assert page.share("largest") == approx(shares["largest"], abs=0.03)
    assert "stopped" in page.one("#notes").text and page.all("#timeline .gap")
    assert [label.text for label in page.all("#timeline .trigger text")] == ["stall", "again"]
    assert page.text(".frame.root") == f"--comm {HOSTILE},second"
    assert page.text(".frame.root") in page.text("#subtitle")
    stopped = max(page.all("#timeline .gaps rect"), key=lambda gap: gap.rect["width"])
    assert "Not recorded" in page.point_at(stopped) and "cores" not in page.text("#tooltip")
    lines = len(page.all("#timeline .series"))
    page.one("#series button").click()
    assert len(page.all("#timeline .series")) == lines - 1 >= 0

    page.drag(0.005, 0.9 * (first["ended"] - began) / (ended - began))
    assert page.share(HOSTILE) == approx(1, abs=0.01) and not page.frames("second")
    page.drag(0.995, 1 - 0.9 * (ended - second["began"]) / (ended - began))
    assert page.share("second") == approx(1, abs=0.01) and "selected" in page.one("#range").text

    page.frames("lesser_two")[0].click()
    assert page.share("middle") == approx(0.75, abs=0.1) and not page.frames("largest")
    assert "/shares" in page.point_at(page.frames("middle")[0])
    page.one("#reset").click()
    assert page.frames(HOSTILE) and page.frames("largest")

    page.one("#regex").click()
    page.one("#search").send_keys("^lesser_two|^middle")
    matched = float(page.one("#matched").text.split("%")[0])
    assert matched == approx(100 * shares["lesser_two"], abs=0.5)
    assert {frame.text for frame in page.all(".frame.match")} - {""} == {"lesser_two", "middle"}

    page.choose_event("sched:sched_switch")
    switches = report(*selection, "--event", "sched:sched_switch")["total"]
    assert page.one("#total").text.startswith(f"{switches:,} events")
    page.browser.refresh()
    assert page.text("#total").startswith(f"{switches:,} events")
    page.choose_event("other/task-clock")
    assert "CPU time" in page.text("#total") and "stopped" not in page.text("#timeline")
    assert "stopped" not in page.text("#notes")

    perftape("flame", *selection, "--off-cpu", "--utc", "-o", home / "waits.html")
    page.open(home / "waits.html")
    assert "off CPU" in page.one("#total").text and page.share("woken by [interrupt]") > 0.5
    since = (began + first["ended"]) // 2 // 1000 * 1000
    waits = report(daemon.directory, *selection[-2:], "--off-cpu",
                   *page.choose_times(since, since + 30 * 10**6))
    total, count, longest = re.fullmatch(r"(.*) ms off CPU, (.*) waits?, longest (.*) ms",
                                         page.text("#total")).groups()
    assert float(total) * 1e6 == approx(waits["total"], rel=0.005)
    assert int(count) == waits["samples"]
    assert float(longest) * 1e6 == approx(max(row["longest"] for row in waits["rows"]), rel=0.005)

    perftape("flame", daemon.directory, "--comm", "nobody", "-o", home / "empty.html")
    page.open(home / "empty.html")
    assert page.one("#graph").text == "No samples here."
