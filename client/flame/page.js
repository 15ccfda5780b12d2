// Joins the controls, the timeline, the graph and the table. Each change makes a new view.

/** Changes of one kind that come faster than this, in milliseconds, are one step for Back. */
const SAME_STEP = 1000;

/**
 * @param {string} id
 * @returns {HTMLInputElement}
 */
function inputById(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

class Page {
  /** @param {PageData} data */
  constructor(data) {
    /** The page as it was before anything was drawn, to save copies of. */
    this.blank = /** @type {HTMLElement} */ (document.documentElement.cloneNode(true));
    this.data = data;
    data.events.forEach(unpack);
    this.clock = new Clock(data.origin);
    this.view = this.addressedView();
    /** @type {Profile | null} */
    this.profile = null;
    /** @type {"self" | "total"} */
    this.order = "self";
    this.lastStep = {kind: "", time: 0};
    this.matchNumber = 0;
    this.searchError = "";
    this.timeline = new Timeline(data, this.clock, (range, isFinal) => {
      if (isFinal) return this.change({range});
      this.view.range = range;
      this.drawRange();
    }, window => this.change({window, range: null}, "move"));
    this.graph = new Graph(zoom => this.change({zoom}));
  }

  /** @returns {View} */
  addressedView() {
    return parseView(location.hash.slice(1) || (this.blank.dataset.view ?? ""), this.data);
  }

  /**
   * @param {Partial<View>} changes
   * @param {string} kind given for changes that come in bursts
   * @returns {void}
   */
  change(changes, kind = "") {
    Object.assign(this.view, changes);
    const time = performance.now(), address = `#${formatView(this.view)}`;
    if (kind && kind === this.lastStep.kind && time - this.lastStep.time < SAME_STEP)
      history.replaceState(null, "", address);
    else if (address !== `#${formatView(this.addressedView())}`)
      history.pushState(null, "", address);
    this.lastStep = {kind, time};
    this.draw();
  }

  /** @returns {void} */
  start() {
    const {data, clock} = this;
    const title = data.hosts > 1 ? `${formatNumber(data.hosts)} hosts` : data.host;
    document.title = `${title} · perftape`;
    byId("title").textContent = title;
    byId("subtitle").textContent = !data.isTimed ? "No timestamps: the timeline shows only an order"
      : `${clock.dateAndTime(data.from, 0)} ${clock.zone}, ` +
        `for ${formatDuration((data.until - data.from) * 1e6)}`;
    if (data.filters.length) byId("subtitle").append(` · only ${data.filters.join(" ")}`);
    byId("event").append(...data.events.map(({name}) => new Option(name, name)));
    byId("event").hidden = data.events.length === 0;
    this.listen();
    this.addSeriesButtons();
    this.draw();
  }

  /** @returns {void} */
  listen() {
    const {timeline} = this;
    /** @type {Record<string, () => void>} */
    const buttons = {
      "reset": () => this.change({...parseView("", this.data), event: this.view.event}),
      "save": () => this.save(),
      "regex": () => this.change({isRegex: !this.view.isRegex}),
      "invert": () => this.change({isInverted: !this.view.isInverted, zoom: []}),
      "earlier": () => timeline.pan(-0.25),
      "later": () => timeline.pan(0.25),
      "zoom-out": () => timeline.zoom(2),
      "zoom-in": () =>
        this.view.range ? this.change({window: this.view.range, range: null}) : timeline.zoom(0.5),
      "by-self": () => this.sortTable("self"),
      "by-total": () => this.sortTable("total"),
    };
    for (const [id, press] of Object.entries(buttons)) byId(id).addEventListener("click", press);
    byId("event").addEventListener(
      "change", () => this.change({event: inputById("event").value, zoom: []}));
    for (const id of ["since", "until"])
      byId(id).addEventListener("change", () => this.takeTypedTime(id));
    byId("search").addEventListener("input", () => this.search(inputById("search").value));
    byId("search").addEventListener("keydown", ({key}) => {
      if (key === "Enter") this.graph.showMatch(++this.matchNumber);
      if (key === "Escape") this.search("");
    });

    /** @type {Record<string, (() => void) | undefined>} */
    const keys = {"Escape": buttons.reset, "/": () => byId("search").focus(),
                  "+": buttons["zoom-in"], "=": buttons["zoom-in"], "-": buttons["zoom-out"],
                  "ArrowLeft": buttons.earlier, "ArrowRight": buttons.later};
    addEventListener("keydown", key => {
      const isTaken = key.defaultPrevented || key.ctrlKey || key.metaKey || key.altKey ||
                      document.activeElement?.matches("input, select");
      if (isTaken || !keys[key.key]) return;
      key.preventDefault();
      keys[key.key]?.();
    });
    addEventListener("resize", () => this.draw());
    addEventListener("popstate", () => {
      this.view = this.addressedView();
      this.lastStep.kind = "";
      this.draw();
    });
  }

  /** @returns {void} */
  addSeriesButtons() {
    for (const series of this.timeline.series) {
      const button = byId("series").appendChild(textElement("button", series.name, "key"));
      button.title = series.description ?? "";
      button.style.setProperty("--fill", series.colour);
      button.ariaPressed = String(series.isShown);
      button.addEventListener("click", () => {
        series.isShown = !series.isShown;
        button.ariaPressed = String(series.isShown);
        this.draw();
      });
    }
  }

  /**
   * @param {"self" | "total"} order
   * @returns {void}
   */
  sortTable(order) {
    this.order = order;
    this.drawRange();
  }

  /**
   * @param {string} search
   * @returns {void}
   */
  search(search) {
    this.change({search}, "search");
    this.graph.showMatch(this.matchNumber = 0);
  }

  /**
   * A time beyond the other end of the range moves that end to the edge of the recording.
   * @param {string} id "since" or "until"
   * @returns {void}
   */
  takeTypedTime(id) {
    const {data, view} = this, all = allSlices(data), {first, end} = view.range ?? view.window;
    const time = this.clock.parse(inputById(id).value, (data.from + data.until) / 2);
    const slice = Math.round(time * 1e6) / data.sliceWidth;
    const window = intersect(
      id === "since" ? {first: Math.floor(slice), end: slice < end ? end : all.end}
                     : {first: slice > first ? first : all.first, end: Math.ceil(slice)}, all);
    if (window) return this.change({window, range: null});
    byId("range").textContent =
      `Type a time from ${this.clock.time(data.from, 3)} to ${this.clock.time(data.until, 3)}`;
    byId("range").className = "error";
  }

  /** @returns {void} */
  save() {
    const copy = /** @type {HTMLElement} */ (this.blank.cloneNode(true));
    copy.dataset.view = formatView(this.view);
    const link = document.createElement("a");
    link.href = URL.createObjectURL(
      new Blob(["<!DOCTYPE html>\n", copy.outerHTML], {type: "text/html"}));
    link.download = "perftape-view.html";
    link.click();
  }

  /** @returns {(name: string) => boolean} */
  matcher() {
    const {search, isRegex} = this.view, lower = search.toLowerCase();
    this.searchError = "";
    if (!search) return () => false;
    if (!isRegex)
      return name => [name, shorten(name, name.length - 1)].some(
        text => text.toLowerCase().includes(lower));
    try {
      const pattern = new RegExp(search, "i");
      return name => pattern.test(name);
    } catch {
      this.searchError = "Not a valid regular expression";
      return () => false;
    }
  }

  /** @returns {void} */
  draw() {
    const {data, view} = this;
    const event = data.events.find(({name}) => name === view.event);
    if (event && event !== this.profile?.event) this.profile = new Profile(data, event);
    inputById("event").value = view.event;
    inputById("search").value = view.search;
    byId("regex").ariaPressed = String(view.isRegex);
    byId("invert").ariaPressed = String(view.isInverted);
    this.profile?.search(this.matcher());
    this.timeline.draw(this.profile, view.window);
    this.drawRange();
  }

  /** @returns {void} */
  drawRange() {
    const {data, profile, view} = this, range = view.range ?? view.window;
    const name = data.filters.join(" ") || "all";
    const root =
      new Frame({id: -1, name, detail: "", kind: "root", isMatch: false}, null, view.isInverted);
    for (const stack of profile?.weigh(range) ?? []) root.add(stack);
    const zoomed = root.descend(view.zoom);
    this.timeline.drawSelection(view.range);
    this.drawTimes(range);
    byId("notes").replaceChildren(...this.notes(range).map(note => textElement("p", note)));
    if (profile) this.drawFigures(profile, zoomed, root);
    this.graph.draw(zoomed);
  }

  /**
   * @param {Slices} range
   * @returns {void}
   */
  drawTimes({first, end}) {
    const {data, clock, timeline} = this;
    const from = Math.max(timeline.timeOf(first), Math.floor(data.from * 1e3) / 1e3);
    const until = Math.min(timeline.timeOf(end), Math.ceil(data.until * 1e3) / 1e3);
    const /** @type {(time: number) => string} */ format = time =>
      data.until - data.from < DAY ? clock.time(time, 6) : clock.dateAndTime(time, 6);
    for (const [id, time] of Object.entries({since: from, until}))
      Object.assign(inputById(id), {value: format(time), size: format(time).length});
    byId("range").className = "";
    byId("range").textContent =
      `${formatDuration((until - from) * 1e6)}${this.view.range ? " selected" : ""}`;
  }

  /**
   * Shares are of the zoomed frame.
   * @param {Profile} profile
   * @param {Frame} zoomed
   * @param {Frame} root
   * @returns {void}
   */
  drawFigures(profile, zoomed, root) {
    const {unit} = profile.event, whole = zoomed.tally.weight;
    const /** @type {(test: (stack: Stack) => boolean) => string} */ share = test =>
      formatShare(tallyOf(zoomed.stacks.filter(test)).weight, whole);
    byId("total").textContent = formatTally(zoomed.tally, unit);
    const least = share(stack => stack.isMatch);
    const most = share(stack => stack.isMatch || stack.isPruned);
    byId("matched").className = this.searchError && "error";
    byId("matched").textContent = this.searchError || (this.view.search &&
      (least === most ? `${least} matches` : `at least ${least} matches, at most ${most}`));
    for (const order of ["self", "total"])
      byId(`by-${order}`).ariaPressed = String(order === this.order);
    drawTable(profile, zoomed, this.order, search => this.change({search, isRegex: false}));

    const isPruned = root.stacks.some(stack => stack.isPruned);
    this.graph.describe = ({label, tally, depth}) => {
      const bound = isPruned && this.view.isInverted && depth ? "at least " : "";
      const shares = [`${formatShare(tally.weight, root.tally.weight)} of the range`];
      if (zoomed.depth && depth >= zoomed.depth)
        shares.unshift(`${formatShare(tally.weight, whole)} of this view`);
      return [label.name, label.detail, bound + formatTally(tally, unit), bound + shares.join(", ")]
        .filter(Boolean);
    };
  }

  /**
   * @param {Slices} range
   * @returns {string[]} what the picture lacks
   */
  notes(range) {
    const {leastSamples, sliceWidth} = this.data;
    const gaps = this.timeline.gapsIn(range), notes = describeGaps(gaps, this.profile?.event);
    if (!notes.length) notes.push("No gaps.");
    if (!this.profile) return notes;
    const {samples, withStacks, truncated, remedy, borrowed} = this.profile.event;
    if (truncated >= withStacks / 100 && truncated)
      notes.push(`${formatShare(truncated, withStacks)} of the whole page's stacks are ` +
                 `truncated. ${remedy}`);
    if (borrowed)
      notes.push(`${formatShare(borrowed, samples)} of the whole page's stacks are borrowed ` +
                 "from the reference.");
    if (leastSamples > 1)
      notes.push(`Frames with fewer than ${leastSamples} samples are drawn as [rare frames], ` +
                 "so the shares of functions are lower bounds.");
    if (sliceWidth >= 1e5)
      notes.push(`Times are kept in steps of ${formatDuration(sliceWidth)}. ` +
                 "The page of a shorter window has finer ones.");
    return notes;
  }
}

new Page(JSON.parse(byId("data").textContent ?? "")).start();
