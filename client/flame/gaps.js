// Which gaps bear on an event, and what they come to.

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
 * @param {EventData | undefined} event
 * @returns {boolean}
 */
function isOfRecorder(gap, event) {
  return !event || gap.recorder === undefined || gap.recorder === event.recorder;
}

/**
 * @param {Gap} gap
 * @param {EventData | undefined} event
 * @returns {boolean}
 */
function isOfEvent(gap, event) {
  // Waits are made from several events.
  return isOfRecorder(gap, event) &&
         (!event || !gap.event || event.unit === "wait" || gap.event === event.name);
}

/**
 * @param {Gap[]} gaps of one cause
 * @returns {string} as ", 1,644 lost", or nothing if they have no count
 */
function formatLoss(gaps) {
  const lost = gaps.reduce((sum, gap) => sum + (gap.lost ?? 0), 0);
  if (!lost) return "";
  return `, ${gaps.some(gap => gap.isAtMost) ? "at most " : ""}${lost.toLocaleString("en-US")} ` +
         (gaps[0].cause === "stacks-cut" ? "cut short" : "lost") +
         (gaps.some(gap => gap.lost === undefined) ? " and an unknown number" : "");
}

/**
 * @param {Gap[]} gaps
 * @param {EventData | undefined} event
 * @returns {string[]} a line for each cause that bears on the event, with all its recorder lost
 */
function describeGaps(gaps, event) {
  const own = gaps.filter(gap => isOfEvent(gap, event));
  return [...new Set(own.map(gap => gap.cause))].map(cause => {
    const alike = gaps.filter(gap => gap.cause === cause && isOfRecorder(gap, event));
    const hosts = [...new Set(alike.map(gap => gap.host))];
    const place = hosts.length > 1 ? ` on ${hosts.length} hosts` : hosts[0] && ` on ${hosts[0]}`;
    const loss = formatLoss(alike), ownLoss = formatLoss(own.filter(gap => gap.cause === cause));
    return `Gap${place ?? ""}: ${cause}${loss}` +
           (ownLoss && ownLoss !== loss ? `; of this event${ownLoss}` : "");
  });
}
