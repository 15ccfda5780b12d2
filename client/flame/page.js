// Joins the controls, the timeline and the graph.

class Page {
  /** @param {PageData} data */
  constructor(data) {
    this.data = data;
    this.clock = new Clock(data.origin);
    this.chooser = /** @type {HTMLSelectElement} */ (byId("event"));
    this.query = /** @type {HTMLInputElement} */ (byId("search"));
    /** @type {Profile | null} */
    this.profile = null;
    /** @type {Frame | null} */
    this.zoomed = null;
    /** @type {Slices | null} */
    this.range = null;
    this.timeline = new Timeline(data, this.clock, range => {
      this.range = range;
      this.drawRange();
    });
    this.graph = new Graph(frame => {
      this.zoomed = frame;
      this.drawRange();
    });
  }

  /** @returns {void} */
  start() {
    const {data, clock} = this;
    const title = data.hosts > 1 ? `${formatNumber(data.hosts)} hosts` : data.host;
    document.title = `${title} · perftape`;
    byId("title").textContent = title;
    byId("subtitle").textContent = !data.isTimed ? "No timestamps: the timeline shows only an order"
      : `${clock.date} ${clock.time(0, false)} ${clock.zone}, ` +
        `for ${formatDuration(data.duration * 1e6)}`;
    this.chooser.append(...data.events.map(event => new Option(event.name)));
    this.chooser.hidden = data.events.length === 0;
    this.chooser.addEventListener("change", () => this.chooseEvent());
    this.query.addEventListener("input", () => this.draw());
    byId("reset").addEventListener("click", () => this.reset());
    addEventListener("resize", () => this.draw());
    addEventListener("keydown", key => {
      if (key.key === "Escape") this.reset();
      if (key.key !== "/" || document.activeElement === this.query) return;
      key.preventDefault();
      this.query.focus();
    });
    this.addSeriesButtons();
    this.chooseEvent();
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

  /** @returns {void} */
  chooseEvent() {
    const event = this.data.events[this.chooser.selectedIndex];
    this.profile = event ? new Profile(this.data, event) : null;
    this.zoomed = null;
    this.draw();
  }

  /** @returns {void} */
  reset() {
    this.zoomed = this.range = null;
    this.query.value = "";
    this.draw();
  }

  /** @returns {void} */
  draw() {
    this.profile?.search(this.query.value);
    this.timeline.draw(this.profile, this.query.value !== "");
    this.drawRange();
  }

  /** @returns {void} */
  drawRange() {
    const {data, clock, profile, range} = this;
    const {first, end} = range ?? {first: 0, end: data.slices};
    const from = first / data.slices * data.duration;
    const until = end / data.slices * data.duration;
    profile?.weigh({first, end});
    let shown = this.zoomed ?? profile?.root ?? null;
    while (shown?.parent && !shown.total) shown = shown.parent;
    this.timeline.drawSelection(range);
    this.graph.draw(profile, shown);

    byId("range").replaceChildren(
      textElement("strong", `${clock.time(from, true)} to ${clock.time(until, true)}`),
      range ? ` · ${formatDuration((until - from) * 1e6)} selected`
            : " · drag to select a range");
    byId("total").textContent = profile ? formatWeight(profile.root.total, profile.event.unit) : "";
    byId("matched").textContent = profile && this.query.value
      ? `${formatShare(profile.matchedWeight(), profile.root.total)} matches` : "";
    byId("reset").toggleAttribute("disabled", !range && !shown?.parent && !this.query.value);
    byId("notes").replaceChildren(...this.notes().map(note => textElement("p", note)));
  }

  /** @returns {string[]} what the picture lacks */
  notes() {
    const {gaps, gapCount, leastSamples} = this.data;
    const causes = [...new Set(gaps.map(gap => gap.cause))].join(", ");
    const notes = [gapCount ? `Gaps: ${formatNumber(gapCount)} (${causes}).` : "No gaps."];
    if (!this.profile) return notes;
    const {samples, withStacks, truncated, remedy, borrowed, unit} = this.profile.event;
    notes[0] = `${formatNumber(samples)} ${unit === "wait" ? "waits" : "samples"}. ${notes[0]}`;
    if (truncated >= withStacks / 100 && truncated)
      notes.push(`${formatShare(truncated, withStacks)} of stacks are truncated. ${remedy}`);
    if (borrowed)
      notes.push(`${formatShare(borrowed, samples)} of stacks are borrowed from the reference.`);
    if (leastSamples > 1)
      notes.push(`Frames with fewer than ${leastSamples} samples are merged into their callers.`);
    return notes;
  }
}

new Page(JSON.parse(byId("data").textContent ?? "")).start();
