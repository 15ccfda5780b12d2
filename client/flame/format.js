// Numbers and times as people read them, and elements whose content is only ever text.

const DAY = 864e5;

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
  if (unit === "count") return `${weight.toLocaleString("en-US")} event${weight === 1 ? "" : "s"}`;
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

/**
 * @param {Tally} tally
 * @param {Unit} unit
 * @returns {string}
 */
function formatTally({weight, samples, longest, longestAtMost}, unit) {
  const noun = `${unit === "wait" ? "wait" : "sample"}${samples === 1 ? "" : "s"}`;
  const text = `${formatWeight(weight, unit)}, ${samples.toLocaleString("en-US")} ${noun}`;
  if (unit !== "wait" || !samples) return text;
  const bound = longestAtMost > longest ? "at most " : "";
  return `${text}, longest ${bound}${formatDuration(longestAtMost)}`;
}

/**
 * Shortens a C++ or Rust name: first its arguments go, and then its outer scopes.
 * @param {string} name
 * @param {number} room in characters
 * @returns {string}
 */
function shorten(name, room) {
  if (name.length <= room || !/::|</.test(name)) return name;
  const tokens = /operator(?:\(\)|<=>|<<=?|>>=?|->\*?|[<>]=?)|->|::(?!\{|operator\(\))|::\{?|[^]/g;
  const scopes = [""];
  let depth = 0;
  for (const {0: token, index = 0} of name.matchAll(tokens)) {
    // A closure has no name of its own, so it stays with its function.
    const isScope = token === "::" && !name.startsWith("::operator()", index);
    if (token === "<" || token === "(") depth++;
    else if (depth) depth -= Number(token === ">" || token === ")");
    else if (isScope) scopes.push("");
    else scopes[scopes.length - 1] += token;
  }
  const named = scopes.filter(Boolean);
  while (named.length > 1 && named.join("::").length > room) named.shift();
  return named.join("::") || name;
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
   * @param {number} decimals up to 6
   * @returns {string} as "2026-03-01 04:12:00.091"
   */
  dateAndTime(after, decimals) {
    const microseconds = Math.round(after * 1e3);
    const second = new Date(this.origin + Math.floor(microseconds / 1e6) * 1e3).toISOString();
    const fraction = String(microseconds % 1e6).padStart(6, "0").slice(0, decimals);
    return `${second.slice(0, 10)} ${second.slice(11, 19)}${fraction && "."}${fraction}`;
  }

  /**
   * @param {number} after
   * @param {number} decimals
   * @returns {string}
   */
  time(after, decimals) {
    return this.dateAndTime(after, decimals).slice(11);
  }

  /**
   * @param {string} text a time of day, perhaps after a date
   * @param {number} near without a date, the day is the one that comes closest to this
   * @returns {number} milliseconds from the origin, or NaN
   */
  parse(text, near) {
    const parts = /^(?:(\d{4}-\d\d-\d\d)[ T]+)?(\d\d?):(\d\d)(?::([0-5]\d(?:[.,]\d*)?))?$/
      .exec(text.replace(this.zone, "").trim());
    if (!parts) return NaN;
    const [, date, hour, minute, second = "0"] = parts;
    const after = Date.parse(`${date ?? this.date}T${hour.padStart(2, "0")}:${minute}Z`) -
                  this.origin + Number(second.replace(",", ".")) * 1e3;
    return date ? after : after + Math.round((near - after) / DAY) * DAY;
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
 * @param {{clientX: number, clientY: number}} pointer
 * @param {string[]} lines none to hide it
 * @returns {void}
 */
function showTooltip(pointer, lines) {
  const tooltip = byId("tooltip");
  tooltip.replaceChildren(...lines.map(line => textElement("div", line)));
  tooltip.hidden = lines.length === 0;
  tooltip.style.left = "0"; // near the right edge it would be measured as narrower
  const {width, height} = tooltip.getBoundingClientRect();
  const below = pointer.clientY + 18;
  tooltip.style.left = `${Math.max(4, Math.min(pointer.clientX + 12, innerWidth - width - 20))}px`;
  const top = below + height < innerHeight ? below : pointer.clientY - height - 10;
  tooltip.style.top = `${Math.max(4, Math.min(top, innerHeight - height - 4))}px`;
}
