// Numbers and times as people read them, and elements whose content is only ever text.

/**
 * @param {number} nanoseconds
 * @returns {string}
 */
function formatDuration(nanoseconds) {
  /** @type {[number, string][]} */
  const units = [[3600e9, "h"], [60e9, "min"], [1e9, "s"], [1e6, "ms"], [1e3, "µs"]];
  const [size, name] = units.find(([least]) => nanoseconds >= least) ?? [1, "ns"];
  return `${formatNumber(nanoseconds / size)} ${name}`;
}

/**
 * @param {number} value
 * @returns {string}
 */
function formatNumber(value) {
  const digits =
    Math.abs(value) < 1000 ? {maximumSignificantDigits: 3} : {maximumFractionDigits: 0};
  return value.toLocaleString("en-US", digits);
}

/**
 * @param {number} part
 * @param {number} whole
 * @returns {string}
 */
function formatShare(part, whole) {
  return `${(whole ? 100 * part / whole : 0).toFixed(1)}%`;
}

/**
 * @param {number} weight
 * @param {Unit} unit
 * @returns {string}
 */
function formatWeight(weight, unit) {
  if (unit === "count") return `${weight.toLocaleString("en-US")} events`;
  return `${formatDuration(weight)} ${unit === "cpu" ? "of CPU time" : "off CPU"}`;
}

/**
 * @param {number} weight
 * @param {number} milliseconds
 * @param {Unit} unit
 * @returns {string}
 */
function formatRate(weight, milliseconds, unit) {
  if (unit === "count") return `${formatNumber(weight * 1e3 / milliseconds)} a second`;
  return `${formatNumber(weight / 1e6 / milliseconds)} ${unit === "cpu" ? "cores" : "threads"}`;
}

/** Times of day, in the zone of whoever made the page. */
class Clock {
  /** @param {string} origin as "2026-03-01 04:12:00.091200 CET" */
  constructor(origin) {
    const [date, time, zone] = origin.split(" ");
    this.date = date;
    this.zone = zone;
    this.origin = Date.parse(`${date}T${time.slice(0, 8)}Z`) + Number(time.slice(8)) * 1e3;
  }

  /**
   * @param {number} after milliseconds from the origin
   * @param {boolean} withFraction
   * @returns {string}
   */
  time(after, withFraction) {
    const moment = new Date(Math.round(this.origin + after));
    return moment.toISOString().slice(11, withFraction ? 23 : 19);
  }
}

/**
 * @param {string} id
 * @returns {HTMLElement}
 */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} tag
 * @param {string} text
 * @param {string} className
 * @returns {HTMLElement}
 */
function textElement(tag, text, className = "") {
  return Object.assign(document.createElement(tag), {textContent: text, className});
}

/**
 * @param {MouseEvent} pointer
 * @param {string[]} lines none to hide it
 * @returns {void}
 */
function showTooltip(pointer, lines) {
  const tooltip = byId("tooltip");
  tooltip.replaceChildren(...lines.map(line => textElement("div", line)));
  tooltip.hidden = lines.length === 0;
  const {width, height} = tooltip.getBoundingClientRect();
  const below = pointer.clientY + 18;
  tooltip.style.left = `${Math.max(4, Math.min(pointer.clientX + 12, innerWidth - width - 20))}px`;
  tooltip.style.top = `${below + height < innerHeight ? below : pointer.clientY - height - 10}px`;
}
