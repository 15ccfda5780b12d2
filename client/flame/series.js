// The controls that choose which counters and formulas the timeline draws.

const SERIES_COLOURS = ["#1c7ed6", "#099268", "#495fc7", "#66a80f", "#0c8599", "#a9743b"];

/**
 * @param {number} place among those that are drawn
 * @returns {string}
 */
function seriesColour(place) {
  return SERIES_COLOURS[place % SERIES_COLOURS.length];
}

/**
 * Each that is drawn has a key, which gives its scale and removes it. The rest are in a menu.
 * @param {Series[]} all
 * @param {number[]} drawn
 * @param {(drawn: number[]) => void} onChange
 * @returns {void}
 */
function drawSeriesControls(all, drawn, onChange) {
  const menu = /** @type {HTMLSelectElement} */ (byId("more-series"));
  byId("series").replaceChildren(...drawn.map((index, place) => {
    const {name, description, points} = all[index];
    const peak = Math.max(...points.map(point => point[2] ?? 0));
    const button = textElement("button", `${name}, peak ${formatNumber(peak)}`, "key");
    button.title = `${description ?? name}\nClick to remove it`;
    button.style.setProperty("--fill", seriesColour(place));
    button.addEventListener("click", () => {
      onChange(drawn.filter(other => other !== index));
      menu.focus();
    });
    return button;
  }));
  menu.replaceChildren(new Option("Add a counter", ""), ...all.flatMap(
    ({name}, index) => drawn.includes(index) ? [] : [new Option(name, String(index))]));
  menu.hidden = menu.length === 1;
  menu.onchange = () => onChange([...drawn, Number(menu.value)]);
}
