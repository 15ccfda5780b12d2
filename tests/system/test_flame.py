"""Headless Chromium and Firefox drive the flame page."""
import json
import random
import re
import subprocess
import time
from datetime import datetime, timezone

import pytest
from pytest import approx

from support.chromium import chromium as start_chromium
from support.client import perftape, perftape_json
from support.daemon import record_command
from support.firefox import firefox
from support.late_answer import record_requests
from support.made_host import MadeHost
from support.perf_data import CALLCHAIN, KERNEL, LOST, SAMPLE, USUAL, PerfData
from support.programs import program
from support.reports import FIRST_IN_LINE, at, by, report, wall_of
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
        self.one(f"#event [value='{name}'], #views [data-event='{name}']").click()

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

    def rows(self):
        """Of the table: each function's name, its file, and its two figures."""
        return self.browser.execute_script(
            "return [...document.querySelectorAll('#functions tr')].map(({cells}) => ["
            "  ...cells[2].firstChild.title.split('\\n'),"
            "  cells[0].textContent, cells[1].textContent])")

    def table(self):
        return {name: figures for name, _, *figures in self.rows()}

    def texts(self, selector):
        return self.browser.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map(each => each.textContent)",
            selector)

    def overflow_at_375_pixels(self):
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", {
            "width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": False})
        self.browser.refresh()
        overflow = self.browser.execute_script("return document.body.scrollWidth - innerWidth")
        self.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
        return overflow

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
    with start_chromium() as browser:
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
    assert_table_equals(page, event)


def assert_table_equals(page, event):
    rows = {(row.get("symbol"), row.get("dso", "")): row for row in event["rows"]}
    assert page.rows()
    for name, dso, *shares in page.rows():
        row = rows.get((name, dso)) or rows[None, dso]
        assert [float(share[:-1]) for share in shares] == approx(
            [100 * row[key] / event["total"] for key in ("self", "total")], abs=0.0501)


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
    assert page.overflow_at_375_pixels() <= 0


@in_both_browsers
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


@pytest.fixture(scope="module")
def busy_host(tmp_path_factory):
    """After 20 s `[odd]` takes over from `operator new`, and each wait is twice as long."""
    chance, host = random.Random(4), MadeHost(NAMES, {7: "server", 8: "worker", 9: "worker"})
    chains = [host.chain(stack) for stack in ([0, 1], [0, 1, 2], [0, 3], [0, 4], [0, 6], [0, 7])]
    for tick in range(4000):
        now, is_later = 10**9 + tick * 10**7, tick >= 2000
        chain, = chance.choices(chains[:4], [5, 2, 3 * (not is_later), 3 * is_later])
        host.sample(now, 0, 7, chain, 10**7)
        if tick % 5 == 4:
            host.wait(now + 1, 1, 8 + tick % 2, chance.choice(chains[4:]),
                      int(10**chance.uniform(5, 7.6)) * (1 + is_later), chance.randrange(10**5),
                      chance.choice([7, None]), threshold=10**7)
    return host.write(tmp_path_factory.mktemp("host") / "host.ptape")


def durations_in(text):
    units = {"ns": 1, "µs": 1e3, "ms": 1e6, "s": 1e9, "min": 60e9}
    return [float(number) * units[unit]
            for number, unit in re.findall(r"([\d.]+) (ns|µs|ms|s|min)\b", text)]


def as_shown(durations):
    """With three digits."""
    return approx(durations, rel=0.0051)


def assert_waits_equal_report(page, *arguments):
    """The arguments are those of report, with --off-cpu or --wall."""
    event, text = report(*arguments, "--sort", "symbol"), page.text("#total")
    running = event["total"] - event["off_cpu"]
    longest = max(row["longest"] for row in event["rows"])
    *shown, shown_longest = durations_in(text)
    assert shown == as_shown([event["total"], running] * bool(running) + [event["off_cpu"]])
    assert shown_longest == as_shown(longest) or "at most" in text and shown_longest > longest
    waits = re.search(r"([\d,]+) waits?", text)[1].replace(",", "")
    assert int(waits) == approx(event["waits"], abs=1)
    assert_table_equals(page, event)


@pytest.mark.parametrize("page, memory", [("chromium", "6M"), ("firefox_esr", "512M")],
                         indirect=["page"])
def test_cpu_off_cpu_and_wall_time_are_views_of_one_page(busy_host, page, tmp_path, memory):
    perftape("flame", "--utc", "--max-memory", memory, busy_host, "-o", tmp_path / "page.html")
    page.open(tmp_path / "page.html")
    assert page.texts("#views button") == ["CPU", "Off CPU", "Wall"]
    assert page.text("#total") == "40 s of CPU time, 4,000 samples"
    page.choose_event("off-cpu")
    assert_waits_equal_report(page, busy_host, "--off-cpu")
    assert "about" in page.text("#total") and "Short waits are sampled" in page.text("#notes")
    assert ("Times are kept in steps" in page.text("#notes")) == (memory == "6M")
    start = first_second(busy_host)
    window = page.choose_times(start + 15 * 10**9, start + 25 * 10**9)
    assert_waits_equal_report(page, busy_host, "--off-cpu", *window)
    page.choose_event("wall")
    assert_waits_equal_report(page, busy_host, "--wall", *window)
    assert page.frames("woken by server") or page.search("woken by server") != "0.0% matches"


def rates_in(text):
    return list(map(float, re.findall(r"-?\d+\.\d+(?![\d%])", text.replace("−", "-"))))


def assert_changes_equal_report(page, *arguments):
    event = report(*arguments, "--sort", "symbol")
    change, _, base, now = rates_in(page.text("#total"))
    assert (change, base, now) == approx(
        (event["rate"] - event["base"]["rate"], event["base"]["rate"], event["rate"]), abs=0.00051)
    own, total = (by("symbol", rows) for rows in (
        event["rows"], report(*arguments, "--sort", "symbol", "--total")["rows"]))
    assert len(page.table()) == len(own)
    for name, cells in page.table().items():
        assert rates_in(" ".join(cells)) == approx([own[name]["change"], total[name]["change"]],
                                                   abs=0.00051)
    return own


@in_both_browsers
def test_a_base_makes_a_differential_graph(busy_host, page, tmp_path):
    # From its very start, so that the same samples are compared whatever the time of day.
    since = datetime.fromisoformat(perftape_json("report", busy_host)["since"])
    start = round(since.timestamp() * 1000) * 10**6 + 5 * 10**6
    base = (busy_host, "--base-until", at(start + 15 * 10**9))
    compared = (*base, "--since", at(start + 22 * 10**9))
    perftape("flame", "--utc", *compared, "-o", tmp_path / "page.html")
    page.open(tmp_path / "page.html")
    rows = assert_changes_equal_report(page, *compared)
    for name, kind in (("[odd]", "more"), ("operator new", "less"), (NAMES[1], "same")):
        assert name in page.texts(f".frame.{kind}")
    tooltip = page.point_at(page.frames("[odd]")[0])
    assert "(new)" in tooltip and rates_in(tooltip)[:2] == approx(
        [rows["[odd]"]["change"], rows["[odd]"]["noise"]], abs=0.00051)
    assert "(gone)" in page.search("operator new")
    page.press(Keys.ESCAPE)
    window = page.choose_times(start + 30 * 10**9, start + 35 * 10**9)
    assert_changes_equal_report(page, *base, *window)
    page.choose_event("wall")
    assert_changes_equal_report(page, *base, *window, "--wall")
    page.one("#compare").click()
    assert_waits_equal_report(page, busy_host, "--wall", *window)

    others = (busy_host, "--wall", "--base-where", "comm=server")
    perftape("flame", *others, "-o", tmp_path / "page.html")
    page.open(tmp_path / "page.html")
    assert_changes_equal_report(page, *others)
    assert "compared with --where comm=server" in page.text("#subtitle")


@pytest.fixture(scope="module")
def late_answer(kernel, module_home):
    return record_requests(module_home)


def lane_times(page):
    """For each lane, the nanoseconds of each state."""
    return [{part.split()[0]: durations_in(part)[0] for part in text.split(", ")}
            for text in page.texts("#lanes .times")]


def choose_the_late_answer(page, path, truth, *selection):
    perftape("flame", "--utc", *selection, "-o", path)
    page.open(path)
    findings = perftape_json("explain", *selection)["findings"]
    assert page.texts("#findings .summary") == [finding["summary"] for finding in findings]
    assert page.texts("#findings .cause") == [finding["cause"] for finding in findings]
    assert page.texts("#findings .time") == [finding["wall_from"][11:23] for finding in findings]
    assert durations_in(" ".join(page.texts("#findings .duration"))) == as_shown(
        [finding["duration"] for finding in findings])
    assert len(page.all("#timeline .finding")) == len(findings)
    index, finding = next((index, finding) for index, finding in enumerate(findings)
                          if finding["victim"]["tid"] == truth["client"])
    page.all("#findings button")[index].click()
    return finding


@in_both_browsers
def test_a_finding_shows_its_threads(late_answer, page, tmp_path):
    directory, truth = late_answer
    selection = (directory, "--pid", truth["client"])
    finding = choose_the_late_answer(page, tmp_path / "page.html", truth, *selection)
    assert page.texts("#lanes .name") == [f"{name} {truth[name]}" for name in ("client", "server")]
    assert page.texts("#lanes .role") == ["victim", "culprit"] and page.all("#lanes .wakeup")
    since, until = wall_of(finding["wall_from"]), wall_of(finding["wall_until"])
    assert durations_in(page.text("#range")) == as_shown([until - since])
    assert_waits_equal_report(page, directory, "--wall", "--since", at(since // 1000 * 1000),
                              "--until", at(until // 1000 * 1000 + 1000),
                              "--pid", f"{truth['client']},{truth['server']}")
    assert page.frames("ask") and page.frames("compact") and page.frames("back_off")
    client, server = lane_times(page)
    assert sum(client.values()) == approx(finding["duration"], rel=0.01) and "unknown" not in client
    assert server["blocked"] == approx(350e6, rel=0.1)
    assert 200e6 < server["running"] + server.get("unknown", 0) < finding["duration"] - 340e6
    assert f"woken by server {truth['server']}" in page.point_at(page.one("#lanes .unknown"))

    seen = page.text("#total"), lane_times(page)
    page.browser.refresh()
    assert (page.text("#total"), lane_times(page)) == seen
    page.choose_event("cpu-clock")
    assert page.frames("compact") and not page.frames("back_off")
    page.one("#zoom-out").click()
    assert not lane_times(page) and page.text(".frame.root") == f"--pid {truth['client']}"
    page.one("#timeline .finding text").click()
    assert lane_times(page)

    # Without the switches, only its samples show that the server ran.
    choose_the_late_answer(page, tmp_path / "b.html", truth, *selection, "--recorder=cpu,waits")
    server = lane_times(page)[1]
    assert "running" not in server and server["unknown"] > 240e6
    assert page.all("#lanes .samples")[1].rect["width"] > page.one("#lanes").rect["width"] / 10


def test_python_has_a_colour_of_its_own(kernel, home, page):
    (home / "job.py").write_text("import time\ndef spin():\n    while time.process_time() < 0.5:\n"
                                 "        sum(range(9999))\nspin()\n")
    directory, _ = record_command(
        home, "[recorder r]\nscope = command\nreference = cpu-clock/freq=499,call-graph=auto/\n",
        "/usr/bin/python3", home / "job.py")
    if not any(row.get("runtime") for row in report(directory)["rows"]):
        pytest.skip("Python's frames cannot be read here")
    perftape("flame", directory, "-o", home / "page.html")
    page.open(home / "page.html")
    assert "spin" in page.texts(".frame.python") and "Python" in page.texts("#kinds .python")


LOWEST_CONTRAST = """
const channels = colour => colour.match(/[\\d.]+/g).map(Number);
const light = colour => channels(colour).slice(0, 3).reduce((sum, value, index) =>
  sum + [0.2126, 0.7152, 0.0722][index] * ((value / 255 + 0.055) / 1.055) ** 2.4, 0.05);
const behind = element => channels(getComputedStyle(element).backgroundColor)[3] === 0
  ? behind(element.parentElement) : getComputedStyle(element).backgroundColor;
return [...document.querySelectorAll("body :not(script, option, .state, .brand)")]
  .filter(each => each.checkVisibility() && each.firstChild?.nodeValue?.trim())
  .map(each => {
    const style = getComputedStyle(each);
    const ink = each instanceof SVGElement ? style.fill : style.color;
    const ratio = light(ink) / light(behind(each));
    return [Math.max(ratio, 1 / ratio), each.outerHTML];
  }).sort((a, b) => a[0] - b[0])[0];
"""


def test_a_finding_by_keyboard_in_the_dark_and_on_a_phone(late_answer, page, tmp_path):
    directory, truth = late_answer
    perftape("flame", directory, "--pid", truth["client"], "-o", tmp_path / "page.html")
    page.open(tmp_path / "page.html")
    page.type("#search", Keys.TAB * 5, Keys.ENTER)
    assert page.all("#lanes .lane")
    page.search("compact")
    for scheme in ("dark", "light"):
        page.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {
            "features": [{"name": "prefers-color-scheme", "value": scheme}]})
        contrast, element = page.browser.execute_script(LOWEST_CONTRAST)
        assert contrast >= 4.5, (scheme, element)
    assert page.overflow_at_375_pixels() <= 0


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
    page.one("#more-series :last-child").click()
    drawn = page.texts("#series button")
    page.browser.refresh()
    assert page.texts("#series button") == drawn and len(page.all("#timeline .series")) == lines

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
