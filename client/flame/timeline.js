// The timeline: weight over time, with findings, gaps, triggers and counters, and the range that is
// dragged.

const PLOT_TOP = 18;
const PLOT_BOTTOM = 112;
const TICK_STEPS = [1e-3, 2e-3, 5e-3, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5,
                    1, 2, 5, 10, 20, 50, 100, 200, 500, 1e3, 2e3, 5e3, 1e4, 15e3, 3e4, 6e4, 12e4,
                    3e5, 6e5, 9e5, 18e5, 36e5, 72e5, 216e5, 432e5];
const LABEL_HEIGHT = 16;
const LONGEST_LABEL = 28;
const MOST_LABEL_ROWS = 6;

/**
 * @typedef {object} TimelineActions
 * @property {(range: Interval | null, isFinal: boolean) => void} select
 * @property {(window: Interval) => void} move
 * @property {(number: number) => void} chooseFinding
 */

class Timeline {
  /**
   * @param {PageData} data
   * @param {Clock} clock
   * @param {TimelineActions} actions
   */
  constructor(data, clock, actions) {
    this.data = data;
    this.clock = clock;
    this.actions = actions;
    this.svg = byId("timeline");
    this.width = 0;
    this.window = intervalOf(data.from, data.until);
    /** @type {EventData[]} */
    this.events = [];
    /** @type {Series[]} those that are drawn */
    this.series = [];
    /** @type {(time: number) => string} */
    this.describeBar = () => "";
    /** @type {{left: number, right: number, row: number}[]} */
    this.labelled = [];
    this.listen(this.svg, x => this.describe(x));
  }

  /**
   * Lets an element of the timeline's width be dragged over, zoomed and pointed at.
   * @param {HTMLElement} element
   * @param {(x: number, y: number) => string[]} describe
   * @returns {void}
   */
  listen(element, describe) {
    let /** @type {number | null} */ pressedAt = null;
    const {select} = this.actions;
    const /** @type {(pointer: MouseEvent) => number} */ place = pointer =>
      Math.min(Math.max(pointer.clientX - element.getBoundingClientRect().left, 0), this.width);
    const /** @type {(from: number, to: number) => Interval | null} */ between = (from, to) =>
      Math.abs(to - from) < 3 ? null : {first: Math.floor(this.timeAt(Math.min(from, to))),
                                        end: Math.ceil(this.timeAt(Math.max(from, to)))};
    element.addEventListener("pointerdown", pointer => {
      if (/** @type {Element} */ (pointer.target).closest(".finding")) return;
      pressedAt = place(pointer);
      element.setPointerCapture(pointer.pointerId);
    });
    element.addEventListener("pointermove", pointer => {
      if (pressedAt !== null) select(between(pressedAt, place(pointer)), false);
      const y = pointer.clientY - element.getBoundingClientRect().top;
      showTooltip(pointer, pressedAt === null ? describe(place(pointer), y) : []);
    });
    element.addEventListener("pointerup", pointer => {
      if (pressedAt !== null) select(between(pressedAt, place(pointer)), true);
      pressedAt = null;
    });
    element.addEventListener("pointerleave", pointer => showTooltip(pointer, []));
    element.addEventListener("wheel", wheel => {
      const isZoom = wheel.ctrlKey || wheel.metaKey;
      if (!isZoom && !wheel.shiftKey && Math.abs(wheel.deltaX) <= Math.abs(wheel.deltaY)) return;
      wheel.preventDefault();
      if (isZoom) this.zoom(1.005 ** wheel.deltaY, place(wheel) / this.width);
      else this.pan((wheel.deltaX || wheel.deltaY) / this.width);
    }, {passive: false});
  }

  /**
   * @param {number} first
   * @param {number} length
   * @returns {void}
   */
  move(first, length) {
    const all = intervalOf(this.data.from, this.data.until);
    first = Math.max(Math.min(Math.round(first), all.end - length), all.first);
    this.actions.move({first, end: Math.min(first + length, all.end)});
  }

  /**
   * @param {number} factor of the window's length
   * @param {number} pivot what stays in place, from 0 to 1
   * @returns {void}
   */
  zoom(factor, pivot = 0.5) {
    const {first, end} = this.window;
    const length = Math.max((factor > 1 ? Math.ceil : Math.floor)((end - first) * factor), 1);
    this.move(first + (end - first - length) * pivot, length);
  }

  /**
   * @param {number} share of the window's length
   * @returns {void}
   */
  pan(share) {
    const {first, end} = this.window;
    this.move(first + Math.sign(share) * Math.ceil(Math.abs(share) * (end - first)), end - first);
  }

  /**
   * @param {number} x
   * @returns {number} in microseconds, with a fraction
   */
  timeAt(x) {
    return this.window.first + x / this.width * (this.window.end - this.window.first);
  }

  /**
   * @param {number} time in milliseconds
   * @returns {number} held within the plot
   */
  x(time) {
    const {first, end} = this.window;
    return Math.min(Math.max((time * 1e3 - first) / (end - first), 0), 1) * this.width;
  }

  /**
   * @template {{from: number, until: number}} T
   * @param {T[]} things
   * @param {Interval} interval
   * @returns {T[]} those that touch it
   */
  touching(things, {first, end}) {
    return things.filter(({from, until}) => from < end / 1e3 && until >= first / 1e3);
  }

  /** @returns {PageData["triggers"]} those in the window */
  triggers() {
    const {first, end} = this.window;
    return this.data.triggers.filter(({time}) => {
      const held = Math.min(Math.max(time, this.data.from), this.data.until) * 1e3;
      return first <= held && held <= end;
    });
  }

  /**
   * @param {number} x
   * @returns {string[]} all that is there
   */
  describe(x) {
    const {data, window} = this, time = this.timeAt(x) / 1e3;
    const decimals = window.end - window.first < 1e6 ? 6 : 3;
    const lines = [`${this.clock.time(time, decimals)} ${this.clock.zone}`,
                   this.describeBar(Math.min(this.timeAt(x), window.end - 1))];
    for (const {name, points} of this.series) {
      const value = points.find(([from, until]) => from <= time && time < until)?.[2];
      if (typeof value === "number") lines.push(`${name}: ${formatNumber(value)}`);
    }
    const near = {first: this.timeAt(x - 3), end: this.timeAt(x + 3)};
    lines.push(...describeGaps(this.touching(data.gaps, near), this.events));
    for (const {name, note} of this.triggers().filter(mark => Math.abs(this.x(mark.time) - x) < 8))
      lines.push(`Trigger ${name}${note ? `: ${note}` : ""}`);
    for (const finding of this.touching(data.findings ?? [], near))
      lines.push(`Finding ${(data.findings?.indexOf(finding) ?? 0) + 1}: ${finding.summary}`);
    return lines.filter(Boolean);
  }

  /**
   * @param {Profile} profile
   * @param {View} view
   * @returns {void}
   */
  draw(profile, {window, finding, series}) {
    this.series = series.map(index => this.data.series[index]);
    this.window = window;
    this.events = profile.events;
    this.width = this.svg.getBoundingClientRect().width;
    this.svg.replaceChildren();
    this.labelled = [];
    this.drawAxis();
    if (profile.events.length) this.drawWeights(profile);
    this.series.forEach((curve, place) => this.drawSeries(curve, seriesColour(place)));
    addShape(this.svg, "g", {id: "selection"});
    this.drawFindings(finding);
    this.drawTriggers();
    this.drawGaps();
    const moreRows = Math.max(0, ...this.labelled.map(label => label.row));
    this.svg.style.marginTop = `${moreRows * LABEL_HEIGHT + 10}px`;
  }

  /** @returns {void} */
  drawAxis() {
    const from = this.window.first / 1e3, until = this.window.end / 1e3;
    const least = (until - from) * 110 / this.width;
    const step = TICK_STEPS.find(size => size >= least) ?? Math.ceil(least / DAY) * DAY;
    const offset = step < 1e3 ? 0 : this.clock.origin % step;
    for (let tick = Math.ceil((from + offset) / step); tick * step - offset < until; tick++) {
      const time = tick * step - offset, x = this.x(time);
      const label = step < DAY ? this.clock.time(time, step < 1 ? 6 : step < 1e3 ? 3 : 0)
                               : this.clock.dateAndTime(time, 0).slice(0, 10);
      addShape(this.svg, "path", {class: "rule", d: `M${x} ${PLOT_TOP}V${PLOT_BOTTOM + 4}`});
      if (x > 46 && x < this.width - 46)
        addShape(this.svg, "text", {x, y: PLOT_BOTTOM + 17, "text-anchor": "middle"}, label);
    }
    addShape(this.svg, "path", {class: "rule", d: `M0 ${PLOT_BOTTOM + 0.5}H${this.width}`});
  }

  /**
   * A bar takes in enough steps to be more than noise, until samples are few enough to tell apart.
   * @param {Profile} profile
   * @returns {void}
   */
  drawWeights(profile) {
    const range = profile.widen(this.window), {first, end} = range, {unit, step} = profile;
    const {samples} = tallyOf(profile.weigh(range)), hasWaits = unit === "wait" || unit === "wall";
    const isSparse = !hasWaits && samples < this.width / 5;
    const most = hasWaits || isSparse ? this.width / 4
                                      : Math.max(30, Math.min(this.width / 5, samples / 16));
    const width = Math.ceil((end - first) / most / step) * step;
    const /** @type {(bar: number) => Interval} */ extent = bar =>
      ({first: first + bar * width, end: Math.min(first + (bar + 1) * width, end)});
    const weights = profile.overTime(range, width, () => true);
    const recorded = weights.map((_, bar) => profile.recorded(extent(bar)));
    // A rate over a sliver of recorded time would be noise, and would set the scale.
    const hasRate = Array.from(recorded, time => this.data.isTimed && !isSparse &&
                                                 time >= width / 2e3);
    const times = recorded.map(time => isSparse ? 1 : Math.max(time, width / 2e3));
    const heights = weights.map((weight, bar) => weight / times[bar]);
    const peak = Math.max(...heights) || 1;

    /** @type {[string, (stack: Stack) => boolean][]} each is drawn over those before it */
    const parts = [["runnable", stack => hasWaits && stack.state !== "blocked"],
                   ["running", stack => hasWaits && stack.state === "running"],
                   ["matching", stack => stack.isMatch]];
    this.drawBars(heights.map(height => height / peak), extent, hasWaits ? "blocked" : "running");
    for (const [kind, isWanted] of parts)
      this.drawBars(profile.overTime(range, width, isWanted)
        .map((weight, bar) => weight / times[bar] / peak), extent, kind);
    byId("peak").className = `key ${hasWaits ? "blocked" : "running"}`;
    byId("peak").textContent =
      hasRate[heights.indexOf(peak)] ? `peak ${formatRate(peak, 1, unit)}` : "";
    this.describeBar = time => {
      const bar = Math.floor((time - first) / width);
      const hasLoss = this.touching(this.data.gaps, extent(bar)).some(
        gap => isOfEvents(gap, this.events) && !CAUSES_WITHOUT_LOSS.includes(gap.cause));
      if (!weights[bar]) return hasLoss || !recorded[bar] ? "Not recorded" : "No samples";
      return (hasLoss ? "at least " : "") +
             (hasRate[bar] ? formatRate(heights[bar], 1, unit) : formatWeight(weights[bar], unit));
    };
  }

  /**
   * @param {Float64Array} heights from 0 to 1
   * @param {(bar: number) => Interval} extent
   * @param {string} kind
   * @returns {void}
   */
  drawBars(heights, extent, kind) {
    const outlines = Array.from(heights, (height, bar) => {
      const left = this.x(extent(bar).first / 1e3), right = this.x(extent(bar).end / 1e3);
      return !height ? "" : `M${left} ${PLOT_BOTTOM}v${height * (PLOT_TOP - PLOT_BOTTOM)}` +
                            `H${Math.max(right - 1, left)}V${PLOT_BOTTOM}z`;
    });
    addShape(this.svg, "path", {class: `bars ${kind}`, d: outlines.join("")});
  }

  /**
   * Each has a scale of its own, from zero to its peak.
   * @param {Series} series
   * @param {string} colour
   * @returns {void}
   */
  drawSeries({points}, colour) {
    const values = points.map(point => point[2] ?? 0);
    const low = Math.min(0, ...values), range = Math.max(...values) - low || 1;
    let outline = "", joinsUntil = -Infinity;
    for (const [from, until, value] of points) {
      if (value === null || this.x(from) === this.x(until)) continue;
      const y = PLOT_BOTTOM - 1 - (value - low) / range * (PLOT_BOTTOM - PLOT_TOP - 2);
      if (from >= joinsUntil) outline += `M${this.x(from)} ${y}`;
      outline += `L${this.x((from + until) / 2)} ${y}`;
      if (this.x(until) === this.width) outline += `H${this.width}`;
      joinsUntil = until + (until - from) / 2;
    }
    addShape(this.svg, "path", {class: "series", stroke: colour, d: outline});
  }

  /**
   * Writes above the plot, in the lowest row that has room.
   * @param {Element} parent
   * @param {number} x
   * @param {string} text
   * @param {number} leastWidth to keep clear
   * @param {number} shift downward
   * @returns {number} the row
   */
  addLabel(parent, x, text, leastWidth = 0, shift = 0) {
    if (text.length > LONGEST_LABEL) text = `${text.slice(0, LONGEST_LABEL - 1)}…`;
    const width = CHARACTER_WIDTH * text.length + 8;
    const left = Math.max(Math.min(x, this.width - width), 0);
    const right = Math.max(left + width, x + leastWidth);
    const taken =
      this.labelled.filter(other => left < other.right - 1 && other.left < right - 1);
    let row = 0;
    while (taken.some(other => other.row === row)) row++;
    if (row >= MOST_LABEL_ROWS) return 0;
    this.labelled.push({left, right, row});
    addShape(parent, "text", {x: left, y: 11 + shift - row * LABEL_HEIGHT}, text);
    return row;
  }

  /**
   * @param {number} chosen its number, or 0
   * @returns {void}
   */
  drawFindings(chosen) {
    const findings = this.data.findings ?? [];
    for (const finding of this.touching(findings, this.window)) {
      const number = findings.indexOf(finding) + 1;
      const group = addShape(this.svg, "g", {class: "finding"});
      group.classList.toggle("chosen", number === chosen);
      const width = Math.max(this.x(finding.until) - this.x(finding.from), 4);
      const x = Math.min(this.x(finding.from), this.width - width);
      const row = this.addLabel(group, x, `${number} ${finding.cause}`, width, -2);
      addShape(group, "rect", {x, width, y: PLOT_TOP - 6 - row * LABEL_HEIGHT, height: 3, rx: 1.5});
      group.addEventListener("click", () => this.actions.chooseFinding(number));
    }
  }

  /** @returns {void} */
  drawGaps() {
    // In one translucent group, so that gaps which overlap are no darker.
    const shading = addShape(this.svg, "g", {class: "gaps"});
    const /** @type {Map<string, number>} */ labelledUntil = new Map();
    // Unsampled time is a total for a whole run, and is at no place in it. The notes give it.
    const gaps =
      this.touching(this.data.gaps, this.window).filter(({cause}) => cause !== "unsampled");
    for (const gap of gaps.filter(gap => isOfEvents(gap, this.events))) {
      const group = addShape(this.svg, "g", {class: "gap"});
      const width = Math.max(this.x(gap.until) - this.x(gap.from), 2);
      const x = Math.min(this.x(gap.from), this.width - width);
      addShape(shading, "rect", {x, width, y: PLOT_TOP, height: PLOT_BOTTOM - PLOT_TOP});
      addShape(group, "rect", {x, width, y: PLOT_TOP - 2, height: 2});
      if (x < (labelledUntil.get(gap.cause) ?? 0)) continue;
      labelledUntil.set(gap.cause, x + LONGEST_LABEL * CHARACTER_WIDTH);
      this.addLabel(group, x, `gap: ${gap.cause}`);
    }
  }

  /** @returns {void} */
  drawTriggers() {
    for (const {name, time} of this.triggers()) {
      const group = addShape(this.svg, "g", {class: "trigger"});
      const x = Math.round(Math.min(this.x(time), this.width - 1)) + 0.5;
      addShape(group, "path", {d: `M${x} ${PLOT_BOTTOM}V11l-4 -8h8l-4 8`});
      this.addLabel(group, x + 9, name);
    }
  }

  /**
   * @param {Interval | null} range
   * @returns {void}
   */
  drawSelection(range) {
    const group = byId("selection");
    group.replaceChildren();
    if (!range) return;
    const left = this.x(range.first / 1e3), right = this.x(range.end / 1e3);
    const box = {y: PLOT_TOP - 1, height: PLOT_BOTTOM - PLOT_TOP + 1};
    addShape(group, "rect", {class: "shade", x: 0, width: left, ...box});
    addShape(group, "rect", {class: "shade", x: right, width: this.width - right, ...box});
    addShape(group, "rect", {class: "selection", x: left, width: right - left, rx: 3, ...box});
  }
}
