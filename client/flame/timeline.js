// The timeline: weight over time, with gaps, triggers and counters, and the range that is dragged.

const PLOT_TOP = 18;
const PLOT_BOTTOM = 112;
const SERIES_COLOURS = ["#1c7ed6", "#099268", "#495fc7", "#66a80f", "#0c8599", "#a9743b"];
const SERIES_SHOWN_AT_FIRST = 2;
const TICK_STEPS = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1e3, 2e3, 5e3, 1e4, 15e3, 3e4, 6e4, 12e4,
                    3e5, 6e5, 9e5, 18e5, 36e5, 72e5, 216e5, 432e5];
const DAY = 864e5;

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

/**
 * @param {Float64Array} weights
 * @param {number} span how many make one
 * @returns {number[]}
 */
function joinSlices(weights, span) {
  return Array.from({length: weights.length / span}, (_, bar) =>
    weights.subarray(bar * span, (bar + 1) * span).reduce((sum, weight) => sum + weight));
}

class Timeline {
  /**
   * @param {PageData} data
   * @param {Clock} clock
   * @param {(range: Slices | null) => void} onSelect
   */
  constructor(data, clock, onSelect) {
    this.data = data;
    this.clock = clock;
    this.svg = byId("timeline");
    this.width = 0;
    this.series = (data.series ?? []).map((series, index) => ({
      ...series,
      colour: SERIES_COLOURS[index % SERIES_COLOURS.length],
      isShown: index < SERIES_SHOWN_AT_FIRST,
    }));
    /** @type {(slice: number) => string} */
    this.describeBar = () => "";
    /** @type {[number, number][]} */
    this.labelled = [];
    this.listen(onSelect);
  }

  /**
   * @param {(range: Slices | null) => void} onSelect
   * @returns {void}
   */
  listen(onSelect) {
    let /** @type {number | null} */ pressedAt = null;
    const /** @type {(pointer: MouseEvent) => number} */ place = pointer =>
      Math.min(Math.max(pointer.clientX - this.svg.getBoundingClientRect().left, 0), this.width);
    const /** @type {(from: number, to: number) => void} */ select = (from, to) => {
      const scale = this.data.slices / this.width;
      const first = Math.floor(Math.min(from, to) * scale);
      const end = Math.min(Math.ceil(Math.max(from, to) * scale), this.data.slices);
      onSelect(Math.abs(to - from) < 3 ? null : {first, end});
    };
    this.svg.addEventListener("pointerdown", pointer => {
      pressedAt = place(pointer);
      this.svg.setPointerCapture(pointer.pointerId);
    });
    this.svg.addEventListener("pointermove", pointer => {
      if (pressedAt !== null) select(pressedAt, place(pointer));
      showTooltip(pointer, pressedAt === null ? this.describe(place(pointer)) : []);
    });
    this.svg.addEventListener("pointerup", pointer => {
      if (pressedAt !== null) select(pressedAt, place(pointer));
      pressedAt = null;
    });
    this.svg.addEventListener("pointerleave", pointer => showTooltip(pointer, []));
  }

  /**
   * @param {number} time
   * @returns {number}
   */
  x(time) {
    return Math.min(Math.max(time / this.data.duration, 0), 1) * this.width;
  }

  /**
   * @param {number} x
   * @returns {string[]} all that is there
   */
  describe(x) {
    const {duration, slices, gaps, triggers} = this.data;
    const time = x / this.width * duration;
    const lines = [`${this.clock.time(time, true)} ${this.clock.zone}`,
                   this.describeBar(Math.min(Math.floor(x / this.width * slices), slices - 1))];
    for (const {name, points, isShown} of this.series) {
      const value = points.find(([from, until]) => from <= time && time < until)?.[2];
      if (isShown && typeof value === "number") lines.push(`${name}: ${formatNumber(value)}`);
    }
    const near = gaps.filter(gap => this.x(gap.from) - 3 <= x && x <= this.x(gap.until) + 3);
    for (const {cause, host, lost} of near.slice(0, 4))
      lines.push(`Gap on ${host}: ${cause}${lost ? `, ${formatNumber(lost)} lost` : ""}`);
    for (const {name, note} of triggers.filter(mark => Math.abs(this.x(mark.time) - x) < 8))
      lines.push(`Trigger ${name}${note ? `: ${note}` : ""}`);
    return lines;
  }

  /**
   * @param {Profile | null} profile
   * @param {boolean} isSearching
   * @returns {void}
   */
  draw(profile, isSearching) {
    this.width = this.svg.getBoundingClientRect().width;
    this.svg.replaceChildren();
    this.labelled = [];
    this.drawAxis();
    if (profile) this.drawWeights(profile, isSearching);
    for (const series of this.series) if (series.isShown) this.drawSeries(series, series.colour);
    addShape(this.svg, "g", {id: "selection"});
    this.drawTriggers();
    this.drawGaps();
  }

  /** @returns {void} */
  drawAxis() {
    const {duration} = this.data;
    const least = duration * 110 / this.width;
    const step = TICK_STEPS.find(size => size >= least) ?? Math.ceil(least / DAY) * DAY;
    for (let time = step - this.clock.origin % step; time < duration; time += step) {
      const x = this.x(time);
      const label = step < DAY ? this.clock.time(time, step < 1e3)
                               : new Date(this.clock.origin + time).toISOString().slice(0, 10);
      addShape(this.svg, "path", {class: "rule", d: `M${x} ${PLOT_TOP}V${PLOT_BOTTOM + 4}`});
      if (x > 36 && x < this.width - 36)
        addShape(this.svg, "text", {x, y: PLOT_BOTTOM + 17, "text-anchor": "middle"}, label);
    }
    addShape(this.svg, "path", {class: "rule", d: `M0 ${PLOT_BOTTOM + 0.5}H${this.width}`});
  }

  /**
   * A bar takes in enough slices to be more than noise.
   * @param {Profile} profile
   * @param {boolean} isSearching
   * @returns {void}
   */
  drawWeights(profile, isSearching) {
    const {slices, duration} = this.data;
    const {samples, unit} = profile.event;
    const most = Math.max(30, Math.min(this.width / 5, unit === "wait" ? slices : samples / 16));
    let span = 1;
    while (slices / span > most || slices % span) span++;
    const bars = joinSlices(profile.overTime(false), span);
    const peak = Math.max(...bars) || 1;
    this.drawBars(bars, peak, "bars");
    if (isSearching) this.drawBars(joinSlices(profile.overTime(true), span), peak, "bars matching");
    const barTime = duration / bars.length;
    const {isTimed} = this.data;
    byId("peak").textContent = isTimed ? `peak ${formatRate(peak, barTime, unit)}` : "";
    this.describeBar = slice =>
      isTimed ? formatRate(bars[Math.floor(slice / span)], barTime, unit) : "";
  }

  /**
   * @param {number[]} weights
   * @param {number} peak
   * @param {string} kind
   * @returns {void}
   */
  drawBars(weights, peak, kind) {
    const width = this.width / weights.length, scale = (PLOT_BOTTOM - PLOT_TOP) / peak;
    const outlines = weights.map((weight, bar) =>
      `M${bar * width} ${PLOT_BOTTOM}v${-weight * scale}h${width - 1}V${PLOT_BOTTOM}z`);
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
      if (value === null) continue;
      const y = PLOT_BOTTOM - 1 - (value - low) / range * (PLOT_BOTTOM - PLOT_TOP - 2);
      if (from >= joinsUntil) outline += `M${this.x(from)} ${y}`;
      outline += `L${this.x((from + until) / 2)} ${y}`;
      joinsUntil = until + (until - from) / 2;
    }
    addShape(this.svg, "path", {class: "series", stroke: colour, d: outline});
  }

  /**
   * Writes above the plot, unless another label is in the way.
   * @param {Element} parent
   * @param {number} x
   * @param {string} text
   * @returns {void}
   */
  addLabel(parent, x, text) {
    const width = 6.6 * text.length + 8, left = Math.max(Math.min(x, this.width - width), 0);
    if (this.labelled.some(([from, to]) => left < to && from < left + width)) return;
    this.labelled.push([left, left + width]);
    addShape(parent, "text", {x: left, y: 11}, text);
  }

  /** @returns {void} */
  drawGaps() {
    // In one translucent group, so that gaps which overlap are no darker.
    const shading = addShape(this.svg, "g", {class: "gaps"});
    for (const gap of [...this.data.gaps].sort((a, b) => (b.lost ?? 0) - (a.lost ?? 0))) {
      const group = addShape(this.svg, "g", {class: "gap"});
      const width = Math.max(this.x(gap.until) - this.x(gap.from), 2);
      const x = Math.min(this.x(gap.from), this.width - width);
      addShape(shading, "rect", {x, width, y: PLOT_TOP, height: PLOT_BOTTOM - PLOT_TOP});
      addShape(group, "rect", {x, width, y: PLOT_TOP - 2, height: 2});
      this.addLabel(group, x, `gap: ${gap.cause}`);
    }
  }

  /** @returns {void} */
  drawTriggers() {
    for (const {name, time} of this.data.triggers) {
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
    const left = range.first / this.data.slices * this.width;
    const right = range.end / this.data.slices * this.width;
    const box = {y: PLOT_TOP - 1, height: PLOT_BOTTOM - PLOT_TOP + 1};
    addShape(group, "rect", {class: "shade", x: 0, width: left, ...box});
    addShape(group, "rect", {class: "shade", x: right, width: this.width - right, ...box});
    addShape(group, "rect", {class: "selection", x: left, width: right - left, rx: 3, ...box});
  }
}
