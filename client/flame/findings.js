// The list of what `explain` found.

/**
 * @param {PageData} data
 * @param {Clock} clock
 * @param {(number: number) => void} onChoose
 * @returns {void}
 */
function listFindings({findings, moreFindings, unknowns, hosts, from, until}, clock, onChoose) {
  byId("findings-card").hidden = !findings;
  byId("other-findings").textContent = !findings?.length ? "Nothing unusual was found."
    : moreFindings ? `And ${formatCount(moreFindings, "lesser one")}: see perftape explain.` : "";
  findings?.forEach((finding, index) => {
    const button = document.createElement("button");
    const time = until - from < DAY ? clock.time(finding.from, 3)
                                    : clock.dateAndTime(finding.from, 3);
    const duration = (finding.isOpen ? "≥" : finding.isEstimate ? "≈" : "") +
                     formatDuration(finding.duration);
    button.append(textElement("span", String(index + 1), "number"),
                  textElement("span", time, "time"),
                  textElement("span", duration, "duration"),
                  textElement("span", finding.cause, "cause"),
                  textElement("span", (hosts > 1 ? `${finding.host}: ` : "") + finding.summary,
                              "summary"));
    button.addEventListener("click", () => onChoose(index + 1));
    byId("findings").append(button);
  });
  byId("unknowns").hidden = unknowns.length === 0;
  byId("unknowns").append(...unknowns.map(text => textElement("p", text)));
}

/**
 * @param {number} chosen from 1; or 0
 * @returns {void}
 */
function markChosenFinding(chosen) {
  [...byId("findings").children].forEach(
    (button, index) => button.ariaPressed = String(index + 1 === chosen));
}
