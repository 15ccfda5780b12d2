// The table of top functions.

const TABLE_ROWS = 25;

/**
 * @param {Profile} profile
 * @param {Stack[]} stacks
 * @returns {{label: Label, self: number, total: number}[]} recursion counts once
 */
function sumFunctions(profile, stacks) {
  const rows = profile.labels.map(label => ({label, self: 0, total: 0, lastStack: -1}));
  stacks.forEach(({path, leaf, tally}, index) => {
    if (leaf) rows[leaf.id].self += tally.weight;
    for (const {id} of path) {
      if (rows[id].lastStack !== index) rows[id].total += tally.weight;
      rows[id].lastStack = index;
    }
  });
  return rows.filter(({label, total}) => total && label.kind !== "group" && label.kind !== "wait");
}

/**
 * During a search it lists the matches, however narrow they are in the graph.
 * @param {Profile} profile
 * @param {Frame} zoomed
 * @param {"self" | "total"} order
 * @param {(name: string) => void} onChoose
 * @returns {void}
 */
function drawTable(profile, zoomed, order, onChoose) {
  const all = sumFunctions(profile, zoomed.stacks), matches = all.filter(row => row.label.isMatch);
  const rows = (matches.length ? matches : all)
    .sort((a, b) => b[order] - a[order] || b.total - a.total).slice(0, TABLE_ROWS);
  const isPruned = zoomed.stacks.some(stack => stack.isPruned);
  byId("functions").replaceChildren(...rows.map(({label, self, total}) => {
    const row = document.createElement("tr");
    const bound = isPruned && label.kind !== "rare" ? "≥" : "";
    for (const weight of [self, total])
      row.append(textElement("td", bound + formatShare(weight, zoomed.tally.weight)));
    const button = textElement("button", shorten(label.name, 30), `key ${label.kind}`);
    button.title = `${label.name}\n${label.detail}`;
    button.addEventListener("click", () => onChoose(label.name));
    row.insertCell().append(button);
    return row;
  }));
}
