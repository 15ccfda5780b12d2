// The timeline: weight over time, with gaps, triggers and counters, and the range that is dragged.

const PLOT_TOP = 18;
const PLOT_BOTTOM = 112;
const SERIES_COLOURS = ["#1c7ed6", "#099268", "#495fc7", "#66a80f", "#0c8599", "#a9743b"];
const SERIES_SHOWN_AT_FIRST = 2;
const TICK_STEPS = [1e-3, 2e-3, 5e-3, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5,
                    1, 2, 5, 10, 20, 50, 100, 200, 500, 1e3, 2e3, 5e3, 1e4, 15e3, 3e4, 6e4, 12e4,
                    3e5, 6e5, 9e5, 18e5, 36e5, 72e5, 216e5, 432e5];
const LABEL_HEIGHT = 13;
const LONGEST_LABEL = 28;
const MOST_LABEL_ROWS = 6;

/**
 * @param {Element} parent
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {string} text
 * @returns {Element}
 */
function addShape(parent, tag, attributes, text = "") {
  const shape = document.createElementNS(byId("timeline").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, String(value));
  shape.textContent = text;
  return parent.appendChild(shape);
}

class Timeline {
  /**
   * @param {PageData} data
   * @param {Clock} clock
   * @param {(range: Slices | null, isFinal: boolean) => void} onSelect
   * @param {(window: Slices) => void} onMove
   */
  constructor(data, clock, onSelect, onMove) {
    this.data = data;
    this.clock = clock;
    this.svg = byId("timeline");
    this.width = 0;
    this.window = allSlices(data);
    this.onMove = onMove;
    /** @type {EventData | undefined} */
    this.event = undefined;
    this.series = (data.series ?? []).map((series, index) => ({
      ...series,
      colour: SERIES_COLOURS[index % SERIES_COLOURS.length],
      isShown: index < SERIES_SHOWN_AT_FIRST,
    }));
    /** @type {(slice: number) => string} */
    this.describeBar = () => "";
    /** @type {{left: number, right: number, row: number}[]} */
    this.labelled = [];
    this.listen(onSelect);
  }

  /**
   * @param {(range: Slices | null, isFinal: boolean) => void} onSelect
   * @returns {void}
   */
  listen(onSelect) {
    let /** @type {number | null} */ pressedAt = null;
    const /** @type {(pointer: MouseEvent) => number} */ place = pointer =>
      Math.min(Math.max(pointer.clientX - this.svg.getBoundingClientRect().left, 0), this.width);
    const /** @type {(from: number, to: number) => Slices | null} */ between = (from, to) =>
      Math.abs(to - from) < 3 ? null : {first: Math.floor(this.sliceAt(Math.min(from, to))),
                                        end: Math.ceil(this.sliceAt(Math.max(from, to)))};
    this.svg.addEventListener("pointerdown", pointer => {
      pressedAt = place(pointer);
      this.svg.setPointerCapture(pointer.pointerId);
    });
    this.svg.addEventListener("pointermove", pointer => {
      if (pressedAt !== null) onSelect(between(pressedAt, place(pointer)), false);
      showTooltip(pointer, pressedAt === null ? this.describe(place(pointer)) : []);
    });
    this.svg.addEventListener("pointerup", pointer => {
      if (pressedAt !== null) onSelect(between(pressedAt, place(pointer)), true);
      pressedAt = null;
    });
    this.svg.addEventListener("pointerleave", pointer => showTooltip(pointer, []));
    this.svg.addEventListener("wheel", wheel => {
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
    const all = allSlices(this.data);
    first = Math.max(Math.min(Math.round(first), all.end - length), all.first);
    this.onMove({first, end: Math.min(first + length, all.end)});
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
   * @returns {number} with a fraction
   */
  sliceAt(x) {
    return this.window.first + x / this.width * (this.window.end - this.window.first);
  }

  /**
   * @param {number} slice
   * @returns {number}
   */
  timeOf(slice) {
    return slice * this.data.sliceWidth / 1e6;
  }

  /**
   * @param {number} time
   * @returns {number} held within the plot
   */
  x(time) {
    const from = this.timeOf(this.window.first), until = this.timeOf(this.window.end);
    return Math.min(Math.max((time - from) / (until - from), 0), 1) * this.width;
  }

  /**
   * @param {Slices} slices
   * @returns {Gap[]} those that touch them, of any event
   */
  gapsIn({first, end}) {
    return this.data.gaps.filter(
      gap => gap.from < this.timeOf(end) && gap.until >= this.timeOf(first));
  }

  /** @returns {PageData["triggers"]} those in the window */
  triggers() {
    const {first, end} = this.window;
    return this.data.triggers.filter(({time}) => {
      const held = Math.min(Math.max(time, this.data.from), this.data.until);
      return this.timeOf(first) <= held && held <= this.timeOf(end);
    });
  }

  /**
   * @param {number} x
   * @returns {string[]} all that is there
   */
  describe(x) {
    const time = this.timeOf(this.sliceAt(x));
    const decimals = this.timeOf(this.window.end - this.window.first) < 1e3 ? 6 : 3;
    const lines = [`${this.clock.time(time, decimals)} ${this.clock.zone}`,
                   this.describeBar(Math.min(this.sliceAt(x), this.window.end - 1))];
    for (const {name, points, isShown} of this.series) {
      const value = points.find(([from, until]) => from <= time && time < until)?.[2];
      if (isShown && typeof value === "number") lines.push(`${name}: ${formatNumber(value)}`);
    }
    const near = this.gapsIn({first: this.sliceAt(x - 3), end: this.sliceAt(x + 3)});
    lines.push(...describeGaps(near, this.event));
    for (const {name, note} of this.triggers().filter(mark => Math.abs(this.x(mark.time) - x) < 8))
      lines.push(`Trigger ${name}${note ? `: ${note}` : ""}`);
    return lines;
  }

  /**
   * @param {Profile | null} profile
   * @param {Slices} window
   * @returns {void}
   */
  draw(profile, window) {
    this.window = window;
    this.event = profile?.event;
    this.width = this.svg.getBoundingClientRect().width;
    this.svg.replaceChildren();
    this.labelled = [];
    this.drawAxis();
    if (profile) this.drawWeights(profile);
    for (const series of this.series) if (series.isShown) this.drawSeries(series, series.colour);
    addShape(this.svg, "g", {id: "selection"});
    this.drawTriggers();
    this.drawGaps();
    const moreRows = Math.max(0, ...this.labelled.map(label => label.row));
    this.svg.style.marginTop = `${moreRows * LABEL_HEIGHT}px`;
  }

  /** @returns {void} */
  drawAxis() {
    const from = this.timeOf(this.window.first), until = this.timeOf(this.window.end);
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
   * A bar takes in enough slices to be more than noise, until samples are few enough to tell apart.
   * @param {Profile} profile
   * @returns {void}
   */
  drawWeights(profile) {
    const {first, end} = this.window, {unit} = profile.event, {isTimed} = this.data;
    const stacks = profile.weigh(this.window), {samples} = tallyOf(stacks);
    const isSparse = unit !== "wait" && samples < this.width / 5;
    const most = unit === "wait" || isSparse ? this.width / 4
                                             : Math.max(30, Math.min(this.width / 5, samples / 16));
    const span = Math.ceil((end - first) / most);
    const /** @type {(bar: number) => Slices} */ slicesOf = bar =>
      ({first: first + bar * span, end: Math.min(first + (bar + 1) * span, end)});
    const weights = profile.overTime(stacks, this.window, span);
    const recorded = weights.map((_, bar) =>
      profile.recorded(this.timeOf(slicesOf(bar).first), this.timeOf(slicesOf(bar).end)));
    // A rate over a sliver of recorded time would be noise, and would set the scale.
    const hasRate = Array.from(recorded, time => isTimed && !isSparse &&
                                                 time >= this.timeOf(span) / 2);
    const times = recorded.map(time => isSparse ? 1 : Math.max(time, this.timeOf(span) / 2));
    const heights = weights.map((weight, bar) => weight / times[bar]);
    const peak = Math.max(...heights) || 1;
    this.drawBars(heights, span, peak, "bars");
    const matching = profile.overTime(stacks.filter(stack => stack.isMatch), this.window, span);
    this.drawBars(matching.map((weight, bar) => weight / times[bar]), span, peak, "bars matching");
    byId("peak").textContent =
      hasRate[heights.indexOf(peak)] ? `peak ${formatRate(peak, 1, unit)}` : "";
    this.describeBar = slice => {
      const bar = Math.floor((slice - first) / span);
      const hasLoss = this.gapsIn(slicesOf(bar)).some(
        gap => isOfEvent(gap, this.event) && !CAUSES_WITHOUT_LOSS.includes(gap.cause));
      if (!weights[bar]) return hasLoss || !recorded[bar] ? "Not recorded" : "No samples";
      return (hasLoss ? "at least " : "") +
             (hasRate[bar] ? formatRate(heights[bar], 1, unit) : formatWeight(weights[bar], unit));
    };
  }

  /**
   * @param {Float64Array} heights
   * @param {number} span how many slices make a bar
   * @param {number} peak
   * @param {string} kind
   * @returns {void}
   */
  drawBars(heights, span, peak, kind) {
    const width = this.width * span / (this.window.end - this.window.first);
    const scale = (PLOT_BOTTOM - PLOT_TOP) / peak;
    const outlines = Array.from(heights, (height, bar) => !height ? "" :
      `M${bar * width} ${PLOT_BOTTOM}v${-height * scale}` +
      `H${Math.min((bar + 1) * width - 1, this.width)}V${PLOT_BOTTOM}z`);
    addShape(this.svg, "path", {class: kind, d: outlines.join("")});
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
   * @returns {void}
   */
  addLabel(parent, x, text) {
    if (text.length > LONGEST_LABEL) text = `${text.slice(0, LONGEST_LABEL - 1)}…`;
    const width = CHARACTER_WIDTH * text.length + 8;
    const left = Math.max(Math.min(x, this.width - width), 0), right = left + width;
    const taken = this.labelled.filter(other => left < other.right && other.left < right);
    let row = 0;
    while (taken.some(other => other.row === row)) row++;
    if (row >= MOST_LABEL_ROWS) return;
    this.labelled.push({left, right, row});
    addShape(parent, "text", {x: left, y: 11 - row * LABEL_HEIGHT}, text);
  }

  /** @returns {void} */
  drawGaps() {
    // In one translucent group, so that gaps which overlap are no darker.
    const shading = addShape(this.svg, "g", {class: "gaps"});
    const /** @type {Map<string, number>} */ labelledUntil = new Map();
    for (const gap of this.gapsIn(this.window).filter(gap => isOfEvent(gap, this.event))) {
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
   * @param {Slices | null} range
   * @returns {void}
   */
  drawSelection(range) {
    const group = byId("selection");
    group.replaceChildren();
    if (!range) return;
    const left = this.x(this.timeOf(range.first));
    const right = this.x(this.timeOf(range.end));
    const box = {y: PLOT_TOP - 1, height: PLOT_BOTTOM - PLOT_TOP + 1};
    addShape(group, "rect", {class: "shade", x: 0, width: left, ...box});
    addShape(group, "rect", {class: "shade", x: right, width: this.width - right, ...box});
    addShape(group, "rect", {class: "selection", x: left, width: right - left, rx: 3, ...box});
  }
}
