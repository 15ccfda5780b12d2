// Numbers and times as people read them.

const DAY = 864e5;
/** @type {Record<Unit, string>} */
const RATE_UNITS = {cpu: "cores", wait: "threads", wall: "threads", count: "a second"};
const SMALL_NUMBERS = new Intl.NumberFormat("en-US", {maximumSignificantDigits: 3});
const WHOLE_NUMBERS = new Intl.NumberFormat("en-US", {maximumFractionDigits: 0});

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
  return (Math.abs(value) < 1000 ? SMALL_NUMBERS : WHOLE_NUMBERS).format(value);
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
 * @param {number} count
 * @param {string} noun
 * @returns {string}
 */
function formatCount(count, noun) {
  return `${WHOLE_NUMBERS.format(count)} ${noun}${Math.round(count) === 1 ? "" : "s"}`;
}

/**
 * @param {number} weight
 * @param {Unit} unit
 * @returns {string}
 */
function formatWeight(weight, unit) {
  if (unit === "count") return formatCount(weight, "event");
  const what = {cpu: "of CPU time", wait: "off CPU", wall: "of wall time"};
  return `${formatDuration(weight)} ${what[unit]}`;
}

/**
 * @param {number} weight
 * @param {number} milliseconds
 * @param {Unit} unit
 * @returns {number} in that unit's RATE_UNITS
 */
function rateOf(weight, milliseconds, unit) {
  return weight * (unit === "count" ? 1e3 : 1e-6) / milliseconds;
}

/**
 * @param {number} weight
 * @param {number} milliseconds
 * @param {Unit} unit
 * @returns {string}
 */
function formatRate(weight, milliseconds, unit) {
  const rate = formatNumber(rateOf(weight, milliseconds, unit));
  return `${rate} ${rate === "1" ? RATE_UNITS[unit].replace(/s$/, "") : RATE_UNITS[unit]}`;
}

/**
 * @param {Tally} tally
 * @param {Unit} unit
 * @returns {string}
 */
function formatTally({weight, waited, samples, waits, unrecordedWaits, longest, longestAtMost},
                     unit) {
  const sampled = `${formatWeight(weight - waited, unit === "wall" ? "cpu" : unit)}, ` +
                  formatCount(samples, "sample");
  const waiting = `${formatWeight(waited, "wait")}, ${unrecordedWaits ? "about " : ""}` +
                  formatCount(waits + unrecordedWaits, "wait") +
                  (waits ? `, longest ${longestAtMost > longest ? "at most " : ""}` +
                           formatDuration(longestAtMost) : "");
  if (samples && waits) return `${formatWeight(weight, unit)}: ${sampled}; ${waiting}`;
  return waits || unit === "wait" ? waiting : sampled;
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
