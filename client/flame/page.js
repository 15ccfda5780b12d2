// Joins the controls, the findings, the timeline, the graph and the table. Each change makes a new
// view.

/** Changes of one kind that come faster than this, in milliseconds, are one step for Back. */
const SAME_STEP = 1000;

class Page {
  /** @param {PageData} data */
  constructor(data) {
    /** The page as it was before anything was drawn, to save copies of. */
    this.blank = /** @type {HTMLElement} */ (document.documentElement.cloneNode(true));
    this.data = data;
    this.profiles = new Profiles(data);
    this.clock = new Clock(data.origin);
    this.view = this.addressedView();
    this.profile = new Profile([], [], []);
    /** @type {"self" | "total"} */
    this.order = "self";
    this.lastStep = {kind: "", time: 0};
    this.matchNumber = 0;
    this.searchError = "";
    this.timeline = new Timeline(data, this.clock, {
      select: (range, isFinal) => {
        if (isFinal) return this.change({range});
        this.view.range = range;
        this.drawRange();
      },
      move: window => this.change({window, range: null}, "move"),
      chooseFinding: number => this.chooseFinding(number),
    });
    this.lanes = new Lanes(this.timeline, this.profiles);
    this.graph = new Graph(zoom => this.change({zoom}));
  }

  /** @returns {View} */
  addressedView() {
    return parseView(location.hash.slice(1) || (this.blank.dataset.view ?? ""), this.profiles);
  }

  /**
   * @param {Partial<View>} changes
   * @param {string} kind given for changes that come in bursts
   * @returns {void}
   */
  change(changes, kind = "") {
    this.view = settleFinding({...this.view, ...changes}, this.profiles);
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
    if (data.base) {
      const {filters, from, until} = data.base;
      byId("subtitle").append(
        ` · compared with ${filters.length ? `${filters.join(" ")} at ` : ""}` +
        `${clock.dateAndTime(from, 0)}, for ${formatDuration((until - from) * 1e6)}`);
    }
    byId("compare").hidden = !data.base;
    listFindings(data, clock, number => this.chooseFinding(number));
    this.addViewControls();
    this.listen();
    this.draw();
  }

  /** @returns {void} */
  listen() {
    const {timeline} = this;
    /** @type {Record<string, () => void>} */
    const buttons = {
      "reset": () => this.reset(),
      "compare": () => this.change({isPlain: !this.view.isPlain}),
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

  /**
   * CPU, off-CPU and wall time have buttons, if the page has more than one of them.
   * @returns {void}
   */
  addViewControls() {
    const timeViews = this.profiles.timeViews(), buttons = timeViews.length > 1 ? timeViews : [];
    for (const event of buttons) {
      const title = event === WALL ? "Wall" : event === OFF_CPU ? "Off CPU" : "CPU";
      const button = byId("views").appendChild(textElement("button", title));
      button.dataset.event = event;
      // These views have the same frames, so the zoom carries over.
      button.addEventListener("click", () => this.change({event}));
    }
    const others = [...this.profiles.views.keys()].filter(name => !buttons.includes(name));
    byId("event").append(...others.map(name => new Option(name, name)));
    byId("event").hidden = others.length === 0;
    byId("event").addEventListener(
      "change", () => this.change({event: inputById("event").value, zoom: []}));
  }

  /** @returns {void} */
  reset() {
    const first = parseView("", this.profiles);
    this.change({...first, event: this.view.finding ? first.event : this.view.event});
  }

  /**
   * Choosing it again lets it go.
   * @param {number} number
   * @returns {void}
   */
  chooseFinding(number) {
    const finding = this.data.findings?.[number - 1];
    if (!finding || number === this.view.finding) return this.reset();
    const window = intervalOf(...finding.extent), {from, until} = finding;
    const event = this.profiles.timeViews().at(-1) ?? this.view.event;
    const range = until > from ? intersect(intervalOf(from, until), window) : null;
    this.change({finding: number, event, window, range, zoom: []});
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
    const {data, view} = this, {first, end} = view.range ?? view.window;
    const all = intervalOf(data.from, data.until);
    const typed = this.clock.parse(inputById(id).value, (data.from + data.until) / 2);
    const time = Math.round(typed * 1e6) / 1e3;
    const window = intersect(
      id === "since" ? {first: Math.floor(time), end: time < end ? end : all.end}
                     : {first: time > first ? first : all.first, end: Math.ceil(time)}, all);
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
    const {data, profiles, view} = this, finding = data.findings?.[view.finding - 1];
    this.profile = finding ? profiles.ofFinding(view.event, finding)
                           : profiles.ofView(view.event, !view.isPlain);
    // Above a finding's lanes, the timeline shows what all the CPUs were doing.
    const overTime = profiles.ofView(finding ? profiles.timeViews()[0] : view.event, false);
    const matches = this.matcher();
    for (const label of profiles.labels)
      label.isMatch = label.kind !== "rare" && matches(label.name);
    this.profile.markMatches(profiles.labels);
    if (finding) overTime.markMatches(profiles.labels);
    this.drawControls();
    this.timeline.draw(overTime, view);
    this.lanes.draw(finding);
    this.drawRange();
  }

  /** @returns {void} */
  drawControls() {
    const {view} = this;
    for (const button of byId("views").querySelectorAll("button"))
      button.ariaPressed = String(button.dataset.event === view.event);
    inputById("event").value = view.event;
    inputById("event").value ||= "";
    inputById("search").value = view.search;
    byId("regex").ariaPressed = String(view.isRegex);
    byId("invert").ariaPressed = String(view.isInverted);
    byId("compare").ariaPressed = String(this.profile.bases.length > 0);
    markChosenFinding(view.finding);
    drawSeriesControls(this.data.series, view.series, series => this.change({series}));
  }

  /** @returns {void} */
  drawRange() {
    const {data, profile, timeline, view} = this, range = profile.widen(view.range ?? view.window);
    const name = view.finding ? `threads of finding ${view.finding}`
                              : data.filters.join(" ") || "all";
    const root = new Frame({id: -1, name, detail: "", kind: "root", isMatch: false}, null,
                           {labels: this.profiles.labels, isInverted: view.isInverted});
    for (const stack of profile.weigh(range)) root.add(stack);
    const zoomed = root.descend(view.zoom);
    timeline.drawSelection(view.range && range);
    this.lanes.drawRange(range);
    this.drawTimes(range);
    const notes = writeNotes(data, profile, timeline.touching(data.gaps, range), root);
    byId("notes").replaceChildren(...notes.map(note => textElement("p", note)));
    this.graph.comparison =
      profile.bases.length ? new Comparison(profile, range, root.tally()) : null;
    if (profile.events.length) this.drawFigures(zoomed, root, this.graph.comparison);
    this.graph.draw(zoomed);
  }

  /**
   * @param {Interval} range
   * @returns {void}
   */
  drawTimes(range) {
    const {data, clock} = this;
    const from = Math.max(range.first, Math.floor(data.from * 1e3)) / 1e3;
    const until = Math.min(range.end, Math.ceil(data.until * 1e3)) / 1e3;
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
   * @param {Frame} zoomed
   * @param {Frame} root
   * @param {Comparison | null} comparison
   * @returns {void}
   */
  drawFigures(zoomed, root, comparison) {
    const {unit} = this.profile, whole = zoomed.tally(), all = root.tally();
    byId("total").textContent = comparison?.describe(whole) ?? formatTally(whole, unit);
    byId("matched").className = this.searchError && "error";
    byId("matched").textContent =
      this.searchError || (this.view.search && this.describeMatches(zoomed, comparison));
    for (const order of ["self", "total"])
      byId(`by-${order}`).ariaPressed = String(order === this.order);
    drawTable(this.profiles.labels, zoomed, comparison, this.order,
              search => this.change({search, isRegex: false}));

    const isPruned = root.stacks.some(stack => stack.isPruned);
    this.graph.describe = frame => {
      const {label, depth} = frame, tally = frame.tally();
      const bound = isPruned && this.view.isInverted && depth ? "at least " : "";
      const shares = [`${formatShare(tally.weight, all.weight)} of the range`];
      if (zoomed.depth && depth >= zoomed.depth)
        shares.unshift(`${formatShare(tally.weight, whole.weight)} of this view`);
      return [label.name, label.detail, comparison?.describe(tally) ?? "",
              bound + formatTally(tally, unit), bound + shares.join(", ")].filter(Boolean);
    };
  }

  /**
   * @param {Frame} zoomed
   * @param {Comparison | null} comparison
   * @returns {string}
   */
  describeMatches({stacks, width}, comparison) {
    const matches = tallyOf(stacks.filter(stack => stack.isMatch));
    const hidden = tallyOf(stacks.filter(stack => stack.isPruned && !stack.isMatch));
    if (comparison)
      return !(matches.weight + matches.base) ? "No matches"
        : `Matches${hidden.weight + hidden.base ? " outside [rare frames]" : ""}: ` +
          comparison.describe(matches);
    const least = formatShare(matches.weight, width);
    const most = formatShare(matches.weight + hidden.weight, width);
    return least === most ? `${least} matches` : `at least ${least} matches, at most ${most}`;
  }
}

new Page(JSON.parse(byId("data").textContent ?? "")).start();
