// Which gaps bear on some events, and what they come to.

/**
 * @typedef {object} Gap
 * @property {string} cause
 * @property {number} from
 * @property {number} until
 * @property {string} [host]
 * @property {string} [recorder] none if it stands for all that were too many to list
 * @property {string} [event] none if it is of the whole recorder
 * @property {number} [lost] none if that is unknown
 * @property {boolean} [isAtMost]
 */

/** These leave the samples' number and weight whole. */
const CAUSES_WITHOUT_LOSS = ["overlap", "stacks-cut", "process-records-lost"];

/**
 * @param {Gap} gap
 * @param {EventData[]} events with none, every gap counts
 * @returns {boolean}
 */
function isOfRecorders(gap, events) {
  return !events.length || gap.recorder === undefined ||
         events.some(({recorder}) => recorder === gap.recorder);
}

/**
 * @param {Gap} gap
 * @param {EventData[]} events
 * @returns {boolean}
 */
function isOfEvents(gap, events) {
  if (!gap.event || !events.length) return isOfRecorders(gap, events);
  return events.some(({recorder, source = gap.event}) =>
    recorder === gap.recorder && source === gap.event);
}

/**
 * @param {Gap[]} gaps of one cause
 * @returns {string} as ", 1,644 lost", or nothing if they have no count
 */
function formatLoss(gaps) {
  const lost = gaps.reduce((sum, gap) => sum + (gap.lost ?? 0), 0);
  if (!lost) return "";
  return `, ${gaps.some(gap => gap.isAtMost) ? "at most " : ""}${WHOLE_NUMBERS.format(lost)} ` +
         (gaps[0].cause === "stacks-cut" ? "cut short" : "lost") +
         (gaps.some(gap => gap.lost === undefined) ? " and an unknown number" : "");
}

/**
 * @param {Gap[]} gaps
 * @param {EventData[]} events
 * @returns {string[]} a line for each cause that bears on them, with all that their recorders lost
 */
function describeGaps(gaps, events) {
  const own = gaps.filter(gap => isOfEvents(gap, events));
  return [...new Set(own.map(gap => gap.cause))].map(cause => {
    const alike = gaps.filter(gap => gap.cause === cause && isOfRecorders(gap, events));
    const hosts = [...new Set(alike.map(gap => gap.host))];
    const place = hosts.length > 1 ? ` on ${hosts.length} hosts` : hosts[0] && ` on ${hosts[0]}`;
    const loss = formatLoss(alike), ownLoss = formatLoss(own.filter(gap => gap.cause === cause));
    return `Gap${place ?? ""}: ${cause}${loss}` +
           (ownLoss && ownLoss !== loss ? `; of this event${ownLoss}` : "");
  });
}
