// What the picture lacks, in sentences.

const COARSE_STEP = 100; // in microseconds

/**
 * @param {EventData} event
 * @param {string} whose
 * @returns {string[]}
 */
function describeFlaws({samples, withStacks, truncated, remedy, borrowed, doubts}, whose) {
  const notes = [...doubts];
  if (truncated >= withStacks / 100 && truncated)
    notes.push(`${formatShare(truncated, withStacks)} of ${whose} are truncated. ${remedy}`);
  if (borrowed)
    notes.push(`${formatShare(borrowed, samples)} of ${whose} are borrowed from the reference.`);
  return notes;
}

/**
 * @param {PageData} data
 * @param {Profile} profile
 * @param {Gap[]} gaps those in the range
 * @param {Frame} root
 * @returns {string[]}
 */
function writeNotes({leastSamples, base}, {events, bases, step}, gaps, root) {
  const notes = describeGaps(gaps, events);
  if (!notes.length) notes.push("No gaps.");
  if (base && bases.length) notes.push(...base.gaps.map(gap => `In the base: ${gap}`));
  for (const event of events) {
    const kind = events.length === 1 ? "" : event.name === OFF_CPU ? "off-CPU " : "CPU ";
    notes.push(...describeFlaws(event, `the whole page's ${kind}stacks`));
  }
  if (root.tally().unrecordedWaits)
    notes.push("Short waits are sampled, so their time and number are estimates.");
  if (root.stacks.some(stack => stack.isPruned))
    notes.push(`Frames with fewer than ${leastSamples} samples are drawn as [rare frames], so ` +
               (bases.length ? "a function's change leaves out its part in those."
                             : "the shares of functions are lower bounds."));
  if (step >= COARSE_STEP)
    notes.push(`Times are kept in steps of ${formatDuration(step * 1e3)}. ` +
               "The page of a shorter window has finer ones.");
  return notes;
}
