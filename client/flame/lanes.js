// The threads of a finding, each as a lane under the timeline. What no stretch covers is unknown.

const LANE_HEIGHT = 42;
const LANE_BAR_TOP = 19;
const LANE_BAR_HEIGHT = 18;
const LANE_STATES = ["running", "runnable", "blocked"];
const LEAST_ARROW_DISTANCE = 14;
const WIDE_WAIT = 30; // in pixels
const LEAST_SHARE = 1e-3; // of a state, for it to be named beside its lane

/**
 * @param {Stretch[]} stretches
 * @param {number} from
 * @param {number} until
 * @returns {string} as "blocked 3.1 s, unknown 20 ms"
 */
function describeLaneTime(stretches, from, until) {
  const times = [0, 0, 0];
  let isEstimate = false;
  for (const stretch of stretches) {
    const [start, end, , , , description] = stretch;
    const share = Math.max(Math.min(end, until) - Math.max(start, from), 0) / (end - start) || 0;
    isEstimate ||= !description && share > 0 && share < 1;
    LANE_STATES.forEach((_, state) => times[state] += Number(stretch[2 + state]) * share);
  }
  const unknown = until - from - times[0] - times[1] - times[2];
  return [...times, unknown]
    .map((time, state) => ({time, name: LANE_STATES[state] ?? "unknown"}))
    .filter(({time}) => time > (until - from) * LEAST_SHARE).sort((a, b) => b.time - a.time)
    .map(({time, name}) => `${name} ${isEstimate ? "about " : ""}${formatDuration(time * 1e6)}`)
    .join(", ");
}

class Lanes {
  /**
   * @param {Timeline} timeline whose times they share
   * @param {Profiles} profiles
   */
  constructor(timeline, profiles) {
    this.timeline = timeline;
    this.profiles = profiles;
    this.svg = byId("lanes");
    /** @type {Lane[]} */
    this.lanes = [];
    timeline.listen(this.svg, (x, y) => this.describe(x, Math.floor(y / LANE_HEIGHT)));
  }

  /**
   * @param {number} x
   * @param {number} index of a lane
   * @returns {string[]}
   */
  describe(x, index) {
    const lane = this.lanes[index], time = this.timeline.timeAt(x) / 1e3;
    if (!lane) return [];
    const {name} = this.profiles.labels[lane.label];
    const stretch = lane.stretches.find(([from, until]) => from <= time && time < until);
    if (!stretch) return [name, "Unknown: no wait and no switch was recorded here"];
    const [from, until, , , , description] = stretch, {clock} = this.timeline;
    const what = description || `In short turns: ${describeLaneTime([stretch], from, until)}`;
    return [name, what, `${formatDuration((until - from) * 1e6)}, ` +
                        `from ${clock.time(from, 6)} to ${clock.time(until, 6)}`];
  }

  /**
   * @param {Finding | undefined} finding
   * @returns {void}
   */
  draw(finding) {
    this.lanes = finding?.lanes ?? [];
    byId("threads").hidden = this.lanes.length === 0;
    this.svg.style.height = `${this.lanes.length * LANE_HEIGHT}px`;
    const drawing = byId("lane-drawing");
    drawing.replaceChildren();
    if (!finding) return;
    const samples = this.profiles.ofFinding(this.profiles.data.clock ?? "", finding);
    this.lanes.forEach((lane, index) => {
      const group = addShape(drawing, "g",
                             {class: "lane", transform: `translate(0 ${index * LANE_HEIGHT})`});
      this.drawStretches(group, lane.stretches);
      this.drawSamples(group, samples, lane.label);
    });
    this.lanes.forEach((_, index) => this.drawWakeups(drawing, finding, index));
    this.lanes.forEach(({label, role}, index) => {
      const title = addShape(drawing, "text",
                             {class: "title", y: index * LANE_HEIGHT + LANE_BAR_TOP - 5});
      addShape(title, "tspan", {class: "name"}, this.profiles.labels[label].name);
      addShape(title, "tspan", {class: "role", dx: 7}, role);
      addShape(title, "tspan", {class: "times", dx: 10});
    });
  }

  /**
   * @param {Interval} range
   * @returns {void}
   */
  drawRange({first, end}) {
    this.svg.querySelectorAll(".times").forEach((text, index) =>
      text.textContent = describeLaneTime(this.lanes[index].stretches, first / 1e3, end / 1e3));
  }

  /**
   * A stretch of several short states is divided from the top down, by their shares.
   * @param {Element} group
   * @param {Stretch[]} stretches
   * @returns {void}
   */
  drawStretches(group, stretches) {
    const {timeline} = this, outlines = ["", "", ""];
    addShape(group, "rect", {class: "unknown", y: LANE_BAR_TOP, width: timeline.width,
                             height: LANE_BAR_HEIGHT});
    const bars = addShape(group, "g", {});
    for (const [from, until, running, runnable, blocked, description] of stretches) {
      const left = timeline.x(from), width = timeline.x(until) - left;
      if (width === 0) continue;
      let top = LANE_BAR_TOP;
      [running, runnable, blocked].forEach((time, state) => {
        const height = LANE_BAR_HEIGHT * time / (until - from);
        if (height) outlines[state] += `M${left} ${top}h${width}v${height}h${-width}z`;
        top += height;
      });
      if (description && !running && width > CHARACTER_WIDTH * description.length + 12)
        addShape(group, "text", {class: "state", x: left + 6, y: LANE_BAR_TOP + 13}, description);
    }
    outlines.forEach((d, state) => addShape(bars, "path", {class: LANE_STATES[state], d}));
  }

  /**
   * A CPU sample proves that the thread ran at that instant, whatever else is known.
   * @param {Element} group
   * @param {Profile} samples
   * @param {number} label
   * @returns {void}
   */
  drawSamples(group, samples, label) {
    const {timeline} = this, range = samples.widen(timeline.window);
    const barWidth =
      Math.ceil((range.end - range.first) / timeline.width / samples.step) * samples.step;
    const bars = samples.overTime(range, barWidth, stack => stack.path[0] === label);
    const ticks = Array.from(bars, (weight, bar) => !weight ? "" :
      `M${timeline.x((range.first + (bar + 0.5) * barWidth) / 1e3)} ` +
      `${LANE_BAR_TOP + LANE_BAR_HEIGHT}v-5`);
    addShape(group, "path", {class: "samples", d: ticks.join("")});
  }

  /**
   * Where arrows would crowd, those that end the longest waits are drawn. After a wait that is too
   * narrow to see they are faint, and outside the finding's time left out.
   * @param {Element} parent
   * @param {Finding} finding
   * @param {number} index of the lane that is woken
   * @returns {void}
   */
  drawWakeups(parent, finding, index) {
    const /** @type {number[]} */ drawn = [];
    const woken = finding.lanes[index].stretches.filter(stretch => stretch[6] >= 0);
    for (const [from, until, , , , , waker] of woken.sort((a, b) => b[4] - a[4])) {
      const x = this.timeline.x(until), down = Math.sign(index - waker);
      const isCrowded = drawn.some(other => Math.abs(other - x) < LEAST_ARROW_DISTANCE);
      const isNarrow = x - this.timeline.x(from) < WIDE_WAIT;
      const isOutside = until <= finding.from || from >= finding.until;
      if (x === 0 || x === this.timeline.width || isCrowded || (isNarrow && isOutside)) continue;
      drawn.push(x);
      const middle = LANE_BAR_TOP + LANE_BAR_HEIGHT / 2, start = waker * LANE_HEIGHT + middle;
      const tip = index * LANE_HEIGHT + middle - down * LANE_BAR_HEIGHT / 2;
      addShape(parent, "path", {
        class: isNarrow ? "wakeup faint" : "wakeup",
        d: `M${x - 2} ${start}a2 2 0 1 0 0 -0.01M${x} ${start}V${tip - down * 6}` +
           `m-3 0h6l-3 ${down * 5}z`,
      });
    }
  }
}
