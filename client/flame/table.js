// The table of top functions.

const TABLE_ROWS = 25;
const KINDS_OF_KEYS = ["group", "blocked", "runnable"];

/** @typedef {{label: Label, self: Tally, total: Tally}} FunctionRow with only weights and bases */

/**
 * @param {Label[]} labels
 * @param {Stack[]} stacks
 * @returns {FunctionRow[]} recursion counts once
 */
function sumFunctions(labels, stacks) {
  const [self, selfBase, total, totalBase] =
    [0, 0, 0, 0].map(() => new Float64Array(labels.length));
  const lastStack = new Int32Array(labels.length).fill(-1);
  stacks.forEach(({path, leaf, tally: {weight, base}}, index) => {
    if (leaf >= 0) {
      self[leaf] += weight;
      selfBase[leaf] += base;
    }
    for (let depth = 0; depth < path.length; depth++) {
      const id = path[depth];
      if (lastStack[id] === index) continue;
      lastStack[id] = index;
      total[id] += weight;
      totalBase[id] += base;
    }
  });
  const /** @type {(weight: number, base: number) => Tally} */ tally = (weight, base) =>
    Object.assign(new Tally(), {weight, base});
  return labels
    .filter(({id, kind}) => (total[id] || totalBase[id]) && !KINDS_OF_KEYS.includes(kind))
    .map(label => ({label, self: tally(self[label.id], selfBase[label.id]),
                    total: tally(total[label.id], totalBase[label.id])}));
}

/**
 * During a search it lists the matches, however narrow they are in the graph.
 * @param {Label[]} labels
 * @param {Frame} zoomed
 * @param {Comparison | null} comparison
 * @param {"self" | "total"} order
 * @param {(name: string) => void} onChoose
 * @returns {void}
 */
function drawTable(labels, zoomed, comparison, order, onChoose) {
  const all = sumFunctions(labels, zoomed.stacks), matches = all.filter(row => row.label.isMatch);
  const /** @type {(row: FunctionRow) => number} */ rank = row =>
    Math.abs(row[order].weight - row[order].base);
  const rows = (matches.length ? matches : all)
    .sort((a, b) => rank(b) - rank(a) || b.total.weight - a.total.weight).slice(0, TABLE_ROWS);
  const isPruned = zoomed.stacks.some(stack => stack.isPruned);
  byId("subject").textContent =
    comparison ? `Change, ${RATE_UNITS[comparison.unit].replace(/^(?!a )/, "in ")}` : "Function";
  byId("functions").replaceChildren(...rows.map(({label, self, total}) => {
    const row = document.createElement("tr"), isBound = isPruned && label.kind !== "rare";
    for (const tally of [self, total]) {
      const cell = row.appendChild(textElement("td", comparison
        ? (isBound ? "≈" : "") + comparison.formatChange(tally.weight - tally.base)
        : (isBound ? "≥" : "") + formatShare(tally.weight, zoomed.width)));
      comparison?.paint(cell, tally);
      if (comparison && tally.weight + tally.base) cell.title = comparison.describe(tally);
    }
    const button =
      textElement("button", shorten(label.name, 30), `key ${comparison ? "bare" : label.kind}`);
    button.title = `${label.name}\n${label.detail}`;
    button.addEventListener("click", () => onChoose(label.name));
    row.insertCell().append(button);
    return row;
  }));
}
