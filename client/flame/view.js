// What the page is showing, and how that is written in its address.

const SERIES_SHOWN_AT_FIRST = 2;

/**
 * @typedef {object} View
 * @property {string} event its name, or OFF_CPU or WALL
 * @property {number} finding the one that is chosen, from 1; or 0
 * @property {Interval} window what the timeline shows
 * @property {Interval | null} range the part of it that is selected
 * @property {number[]} zoom the ids of the labels from the root to the widest frame
 * @property {number[]} series those that are drawn
 * @property {string} search
 * @property {boolean} isRegex
 * @property {boolean} isInverted
 * @property {boolean} isPlain not compared with the base
 */

/**
 * The page has a finding's threads only for some time around it, and only their time.
 * @param {View} view
 * @param {Profiles} profiles
 * @returns {View} without its finding, if it has left those
 */
function settleFinding(view, profiles) {
  const extent = profiles.data.findings?.[view.finding - 1]?.extent;
  const {first, end} = intervalOf(...extent ?? [NaN, NaN]);
  const holds = first <= view.window.first && view.window.end <= end &&
                profiles.timeViews().includes(view.event);
  return holds || !view.finding ? view : {...view, finding: 0, zoom: []};
}

/**
 * @param {string} address what follows the "#"; whatever makes no sense in it is left out
 * @param {Profiles} profiles
 * @returns {View}
 */
function parseView(address, profiles) {
  const {data, views} = profiles, fields = new URLSearchParams(address);
  const /** @type {(name: string) => number[]} */ numbers = name =>
    (fields.get(name)?.match(/\d+/g) ?? []).map(Number);
  const /** @type {(name: string, limits: Interval) => Interval | null} */ within =
    (name, limits) => intersect({first: numbers(name)[0], end: numbers(name)[1]}, limits);
  const all = intervalOf(data.from, data.until), window = within("window", all) ?? all;
  const event = [fields.get("event") ?? "", data.opensOn, ...views.keys()].find(
    name => views.has(name));
  const series = fields.has("series") ? numbers("series").filter(index => data.series[index])
    : data.series.flatMap(({isOnRequest}, index) => isOnRequest ? [] : [index])
      .slice(0, SERIES_SHOWN_AT_FIRST);
  return settleFinding({
    event: event ?? "", finding: numbers("finding")[0] ?? 0, window, range: within("range", window),
    zoom: numbers("zoom"), series, search: fields.get("search") ?? "",
    isRegex: fields.has("regex"), isInverted: fields.has("inverted"), isPlain: fields.has("plain"),
  }, profiles);
}

/**
 * @param {View} view
 * @returns {string}
 */
function formatView(view) {
  const {event, finding, window, range, zoom, series, search, isRegex, isInverted, isPlain} = view;
  const fields = {event, finding: finding ? String(finding) : "",
                  window: `${window.first}-${window.end}`,
                  range: range ? `${range.first}-${range.end}` : "", zoom: zoom.join("."),
                  series: series.join(".") || "none", search,
                  regex: isRegex ? "1" : "", inverted: isInverted ? "1" : "",
                  plain: isPlain ? "1" : ""};
  return String(new URLSearchParams(Object.entries(fields).filter(([, value]) => value)));
}
