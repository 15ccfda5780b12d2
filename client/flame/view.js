// What the page is showing, and how that is written in its address.

/**
 * @typedef {object} View
 * @property {string} event
 * @property {Slices} window what the timeline shows
 * @property {Slices | null} range the part of it that is selected
 * @property {number[]} zoom the ids of the labels from the root to the widest frame
 * @property {string} search
 * @property {boolean} isRegex
 * @property {boolean} isInverted
 */

/**
 * @param {PageData} data
 * @returns {Slices}
 */
function allSlices({from, until, sliceWidth}) {
  return {first: Math.floor(Math.round(from * 1e6) / sliceWidth),
          end: Math.floor(Math.round(until * 1e6) / sliceWidth) + 1};
}

/**
 * @param {Slices} wanted
 * @param {Slices} limits
 * @returns {Slices | null} what they share
 */
function intersect(wanted, limits) {
  const first = Math.max(wanted.first, limits.first), end = Math.min(wanted.end, limits.end);
  return first < end ? {first, end} : null;
}

/**
 * @param {string} address what follows the "#"; whatever makes no sense in it is left out
 * @param {PageData} data
 * @returns {View}
 */
function parseView(address, data) {
  const fields = new URLSearchParams(address), all = allSlices(data);
  const /** @type {(name: string) => number[]} */ numbers = name =>
    (fields.get(name)?.match(/\d+/g) ?? []).map(Number);
  const /** @type {(name: string, limits: Slices) => Slices | null} */ slices = (name, limits) =>
    intersect({first: numbers(name)[0], end: numbers(name)[1]}, limits);
  const event = data.events.find(({name}) => name === fields.get("event")) ?? data.events[0];
  const window = slices("window", all) ?? all;
  return {event: event?.name ?? "", window, range: slices("range", window), zoom: numbers("zoom"),
          search: fields.get("search") ?? "", isRegex: fields.has("regex"),
          isInverted: fields.has("inverted")};
}

/**
 * @param {View} view
 * @returns {string}
 */
function formatView({event, window, range, zoom, search, isRegex, isInverted}) {
  const fields = {event, window: `${window.first}-${window.end}`,
                  range: range ? `${range.first}-${range.end}` : "", zoom: zoom.join("."), search,
                  regex: isRegex ? "1" : "", inverted: isInverted ? "1" : ""};
  return String(new URLSearchParams(Object.entries(fields).filter(([, value]) => value)));
}
