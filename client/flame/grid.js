// What the stacks of one grid weigh in a range of time. A page can have millions of cells, so they
// stay in typed arrays.

/** What some samples and waits come to. */
class Tally {
  weight = 0;
  waited = 0; // the part of the weight that is off the CPU
  samples = 0;
  waits = 0; // that were recorded
  unrecordedWaits = 0; // an estimate: short waits are sampled
  /** The longest wait is between these: of waits that share a cell, an edge may cut any. */
  longest = 0;
  longestAtMost = 0;
  /** In a comparison, the base's weight as if it had been recorded for as long as the range. */
  base = 0;
  baseCount = 0;

  /**
   * @param {Tally} other
   * @returns {Tally} this
   */
  add(other) {
    this.weight += other.weight;
    this.waited += other.waited;
    this.samples += other.samples;
    this.waits += other.waits;
    this.unrecordedWaits += other.unrecordedWaits;
    this.longest = Math.max(this.longest, other.longest);
    this.longestAtMost = Math.max(this.longestAtMost, other.longestAtMost);
    this.base += other.base;
    this.baseCount += other.baseCount;
    return this;
  }
}

/**
 * @typedef {object} Stack
 * @property {Int32Array} path labels, outermost first: keys, functions, and how a wait ended
 * @property {number} leaf the label of the innermost function, or -1
 * @property {string} state "running", "runnable" or "blocked"
 * @property {boolean} isPruned
 * @property {boolean} isMatch
 * @property {number} firstCell
 * @property {number} endCell
 * @property {Tally} tally in the range that was last weighed
 */

/**
 * @param {Stack[]} stacks
 * @returns {Tally}
 */
function tallyOf(stacks) {
  return stacks.reduce((sum, stack) => sum.add(stack.tally), new Tally());
}

/** The places of a cell's numbers in GridData.waits. */
const EXTENT = 0, LEAD = 1, LONGEST = 2, UNRECORDED = 3, WAIT_NUMBERS = 4;
const RARE_FRAMES = 0; // a label

class Grid {
  /**
   * @param {PageData} page
   * @param {Float64Array} nodes the page's, unpacked
   * @param {GridData} data
   */
  constructor(page, nodes, data) {
    this.unit = data.unit;
    this.sliceWidth = data.sliceWidth;
    this.step = data.sliceWidth / 1e3; // in microseconds
    this.weightStep = data.weightStep;
    this.slices = unpack(data.slices);
    this.weights = data.weights ? unpack(data.weights) : this.slices.slice().fill(1);
    this.counts = data.counts ? unpack(data.counts) : this.weights;
    this.waits = unpack(data.waits);
    this.stacks = this.makeStacks(page, nodes, unpack(data.stacks));
    for (const {firstCell, endCell} of this.stacks)
      for (let cell = firstCell + 1; cell < endCell; cell++)
        this.slices[cell] += this.slices[cell - 1];
  }

  /**
   * @param {PageData} page
   * @param {Float64Array} nodes
   * @param {Float64Array} numbers as in GridData.stacks
   * @returns {Stack[]}
   */
  makeStacks({groups, labels}, nodes, numbers) {
    const /** @type {Stack[]} */ stacks = [];
    let pool = new Int32Array(0), used = 0, firstCell = 0;
    for (let at = 0; at < numbers.length; at += 3) {
      const [before, after] = groups[numbers[at]];
      const innermost = numbers[at + 1] >> 1, isPruned = numbers[at + 1] % 2 === 1;
      let depth = before.length + Number(isPruned) + after.length;
      for (let node = innermost; node; node = nodes[2 * node]) depth++;
      if (used + depth > pool.length) [pool, used] = [new Int32Array(depth + 2 ** 16), 0];
      const path = pool.subarray(used, used += depth);
      for (let index = after.length; index--;) path[--depth] = after[index];
      const leaf = isPruned ? RARE_FRAMES : innermost ? nodes[2 * innermost + 1] : -1;
      if (isPruned) path[--depth] = RARE_FRAMES;
      for (let node = innermost; node; node = nodes[2 * node]) path[--depth] = nodes[2 * node + 1];
      while (depth--) path[depth] = before[depth];
      const endCell = firstCell + numbers[at + 2];
      stacks.push({path, leaf, state: after.length ? labels[after[0]][2] : "running", isPruned,
                   isMatch: false, firstCell, endCell, tally: new Tally()});
      firstCell = endCell;
    }
    return stacks;
  }

  /**
   * @param {number} cell of waits
   * @returns {number} how many it stands for
   */
  waitsIn(cell) {
    return this.counts[cell] + this.waits[WAIT_NUMBERS * cell + UNRECORDED] / 1e3;
  }

  /**
   * @param {number} cell of waits
   * @param {number} first a slice
   * @param {number} end
   * @returns {number} the part of its weight that is between those
   */
  clip(cell, first, end) {
    const slice = this.slices[cell], last = slice + this.waits[WAIT_NUMBERS * cell + EXTENT];
    const weight = this.weights[cell] * this.weightStep;
    if (slice >= first && last < end) return weight;
    const perSlice = this.waitsIn(cell) * this.sliceWidth;
    const lead = this.waits[WAIT_NUMBERS * cell + LEAD];
    return Math.max((last < end ? lead + weight : (end - slice) * perSlice) -
                    (slice < first ? (first - slice) * perSlice : lead), 0);
  }

  /**
   * @param {Tally} tally
   * @param {number} cell of waits, which begin before the end
   * @param {number} first a slice
   * @param {number} end
   * @returns {void}
   */
  addWaits(tally, cell, first, end) {
    if (this.slices[cell] + this.waits[WAIT_NUMBERS * cell + EXTENT] < first) return;
    const weight = this.weights[cell] * this.weightStep, inside = this.clip(cell, first, end);
    tally.weight += inside;
    tally.waited += inside;
    tally.waits += this.counts[cell];
    tally.unrecordedWaits += this.waitsIn(cell) - this.counts[cell];
    const longest = this.waits[WAIT_NUMBERS * cell + LONGEST] || weight;
    const least = inside === weight ? longest : inside / this.waitsIn(cell);
    const most = this.counts[cell] === 1 ? least
      : Math.min(longest, inside, (end - first) * this.sliceWidth);
    tally.longest = Math.max(tally.longest, least);
    tally.longestAtMost = Math.max(tally.longestAtMost, most);
  }

  /**
   * @param {Interval} range in whole steps
   * @returns {Stack[]} those that have anything in it
   */
  weigh(range) {
    const {slices, weights, counts} = this, hasWaits = this.unit === "wait";
    const first = range.first / this.step, end = range.end / this.step;
    for (const stack of this.stacks) {
      const tally = stack.tally = new Tally();
      for (let cell = stack.firstCell; cell < stack.endCell && slices[cell] < end; cell++) {
        if (hasWaits) {
          this.addWaits(tally, cell, first, end);
        } else if (slices[cell] >= first) {
          tally.weight += weights[cell] * this.weightStep;
          tally.samples += counts[cell];
        }
      }
    }
    return this.stacks.filter(({tally}) => tally.samples || tally.waits);
  }

  /**
   * Weighs the whole grid as the base of a comparison.
   * @param {number} scale
   * @returns {Stack[]}
   */
  weighAsBase(scale) {
    const stacks = this.weigh({first: 0, end: Infinity});
    for (const stack of stacks) {
      const {weight, samples, waits} = stack.tally;
      stack.tally = Object.assign(new Tally(), {base: weight * scale, baseCount: samples + waits});
    }
    return stacks;
  }

  /**
   * Adds the weights of some stacks to bars of equal width.
   * @param {Float64Array} bars
   * @param {Interval} range in whole steps
   * @param {number} barWidth in whole steps
   * @param {(stack: Stack) => boolean} isWanted
   * @returns {void}
   */
  addToBars(bars, range, barWidth, isWanted) {
    const {slices, weights} = this, hasWaits = this.unit === "wait";
    const first = range.first / this.step, end = range.end / this.step, span = barWidth / this.step;
    for (const {firstCell, endCell} of this.stacks.filter(isWanted))
      for (let cell = firstCell; cell < endCell && slices[cell] < end; cell++) {
        const last = slices[cell] + (hasWaits ? this.waits[WAIT_NUMBERS * cell + EXTENT] : 0);
        let bar = Math.floor(Math.max(slices[cell] - first, 0) / span);
        for (let from = first + bar * span; from <= last && from < end; from += span)
          bars[bar++] += hasWaits ? this.clip(cell, from, Math.min(from + span, end))
                                  : weights[cell] * this.weightStep;
      }
  }
}
