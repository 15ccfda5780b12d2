// The page's data, and what its stacks weigh in a range.
// Times are milliseconds after the origin.

/** @typedef {"cpu" | "wait" | "count"} Unit */

/**
 * @typedef {object} EventData
 * @property {string} name
 * @property {Unit} unit the first two weigh nanoseconds
 * @property {number} samples
 * @property {number} withStacks
 * @property {number} truncated
 * @property {number} borrowed
 * @property {string} remedy for truncated stacks
 * @property {string} recorder
 * @property {[number, number][]} spans when it was recorded, on each host
 * @property {number[][]} stacks each a group, a node, and cells: pairs of a slice and a weight.
 *   A stack that was pruned below node N has -1 - N. See unpack().
 * @property {number} weightStep
 * @property {number[]} counts the samples or waits of each cell
 * @property {number[]} waits for each cell: how many more slices it lasts, its lead (see grid.h),
 *   and its longest wait
 */

/**
 * @typedef {object} Series
 * @property {string} name
 * @property {string} [description]
 * @property {[number, number, number | null][]} points from, until and value
 */

/**
 * @typedef {object} PageData
 * @property {string} host the first
 * @property {number} hosts
 * @property {string} origin
 * @property {number} from
 * @property {number} until
 * @property {string[]} filters the options that chose the samples
 * @property {boolean} isTimed otherwise times show only an order
 * @property {number} sliceWidth in nanoseconds; slice 0 begins at the origin
 * @property {number} leastSamples frames with fewer were merged into their callers
 * @property {EventData[]} events
 * @property {string[]} keys
 * @property {string[][]} groups a value for each key
 * @property {number[]} nodes pairs of a caller and a function; node 0 is the empty stack
 * @property {[string, string, string][]} functions name, file and kind
 * @property {Gap[]} gaps
 * @property {{name: string, note: string, time: number}[]} triggers
 * @property {Series[]} [series]
 */

/**
 * @typedef {object} Label
 * @property {number} id its place among the profile's labels
 * @property {string} name
 * @property {string} detail
 * @property {string} kind
 * @property {boolean} isMatch
 */

/** @typedef {{first: number, end: number}} Slices */

/**
 * To keep the page small, a cell's slice is written as the distance from the cell before, and its
 * weight in steps; and the counts are left out if each step is one sample. This undoes all that.
 * @param {EventData} event
 * @returns {void}
 */
function unpack({stacks, counts, weightStep}) {
  const lacksCounts = counts.length === 0;
  for (const cells of stacks)
    for (let at = 2; at < cells.length; at += 2) {
      if (at > 2) cells[at] += cells[at - 2];
      if (lacksCounts) counts.push(cells[at + 1]);
      cells[at + 1] *= weightStep;
    }
}

/** What some samples or waits come to. */
class Tally {
  weight = 0;
  samples = 0;
  /** The longest wait is between these: of waits that share a cell, an edge may cut any. */
  longest = 0;
  longestAtMost = 0;

  /**
   * @param {Tally} other
   * @returns {Tally} this
   */
  add(other) {
    this.weight += other.weight;
    this.samples += other.samples;
    this.longest = Math.max(this.longest, other.longest);
    this.longestAtMost = Math.max(this.longestAtMost, other.longestAtMost);
    return this;
  }
}

/**
 * @typedef {object} Stack
 * @property {Label[]} path outermost first: the keys, the functions, and how a wait ended
 * @property {Label | undefined} leaf the innermost function
 * @property {boolean} isPruned
 * @property {boolean} isMatch
 * @property {number[]} cells as in EventData.stacks
 * @property {number} firstCell its place in EventData.counts
 * @property {Tally} tally in the range that was last weighed
 */

/**
 * @param {Stack[]} stacks
 * @returns {Tally}
 */
function tallyOf(stacks) {
  return stacks.reduce((sum, stack) => sum.add(stack.tally), new Tally());
}

/** One event's stacks. They are made once, and weighed again for each range. */
class Profile {
  /**
   * @param {PageData} data
   * @param {EventData} event
   */
  constructor(data, event) {
    this.data = data;
    this.event = event;
    /** @type {Label[]} the functions come first */
    this.labels =
      data.functions.map(([name, detail, kind], id) => ({id, name, detail, kind, isMatch: false}));
    /** @type {Map<string, Label>} */
    this.keyLabels = new Map();
    let cellCount = 0;
    this.stacks = event.stacks.map(cells => {
      const stack = this.makeStack(cells, cellCount);
      cellCount += cells.length / 2 - 1;
      return stack;
    });
  }

  /**
   * @param {string} name
   * @param {string} detail
   * @param {string} kind
   * @returns {Label}
   */
  keyLabel(name, detail, kind) {
    let label = this.keyLabels.get(`${detail} ${name}`);
    if (!label) {
      this.labels.push(label = {id: this.labels.length, name, detail, kind, isMatch: false});
      this.keyLabels.set(`${detail} ${name}`, label);
    }
    return label;
  }

  /**
   * @param {number[]} cells
   * @param {number} firstCell
   * @returns {Stack}
   */
  makeStack(cells, firstCell) {
    const {keys, groups, nodes} = this.data;
    const /** @type {Label[]} */ before = [], /** @type {Label[]} */ after = [];
    groups[cells[0]].forEach((value, index) => {
      const key = keys[index];
      if (this.event.unit !== "wait" || (key !== "state" && key !== "waker")) {
        const name = /^\d+$/.test(value) ? `${key} ${value}` : value || `[no ${key}]`;
        before.push(this.keyLabel(name, key, "group"));
      } else if (value) {
        const isWaker = key === "waker" && value !== "[still waiting]";
        after.push(this.keyLabel(isWaker ? `woken by ${value}` : value, key, "wait"));
      }
    });
    const isPruned = cells[1] < 0;
    const calls = isPruned ? [this.keyLabel("[rare frames]", "left out of the page", "rare")] : [];
    for (let node = isPruned ? -1 - cells[1] : cells[1]; node; node = nodes[2 * node])
      calls.push(this.labels[nodes[2 * node + 1]]);
    const leaf = calls[0], path = before.concat(calls.reverse(), after);
    return {path, leaf, isPruned, isMatch: false, cells, firstCell, tally: new Tally()};
  }

  /**
   * Visits the cells of a stack that touch a range.
   * @param {Stack} stack
   * @param {Slices} range
   * @param {(cell: number, slice: number, last: number, weight: number) => void} visit
   * @returns {void}
   */
  eachCell({cells, firstCell}, {first, end}, visit) {
    const {waits} = this.event;
    for (let at = 2, cell = firstCell; at < cells.length && cells[at] < end; at += 2, cell++) {
      const last = cells[at] + (waits.length ? waits[3 * cell] : 0);
      if (last >= first) visit(cell, cells[at], last, cells[at + 1]);
    }
  }

  /**
   * @param {number} cell
   * @param {number} slice
   * @param {number} last
   * @param {number} weight
   * @param {Slices} range which the cell touches
   * @returns {number} the part of the weight that is in the range
   */
  clip(cell, slice, last, weight, {first, end}) {
    if (slice >= first && last < end) return weight;
    const step = this.event.counts[cell] * this.data.sliceWidth;
    const lead = this.event.waits[3 * cell + 1];
    return (last < end ? lead + weight : (end - slice) * step) -
           (slice < first ? (first - slice) * step : lead);
  }

  /**
   * @param {Slices} range
   * @returns {Stack[]} those that have samples in it
   */
  weigh(range) {
    const {counts, waits} = this.event;
    for (const stack of this.stacks) {
      const tally = stack.tally = new Tally();
      this.eachCell(stack, range, (cell, slice, last, weight) => {
        const inside = this.clip(cell, slice, last, weight, range);
        tally.weight += inside;
        tally.samples += counts[cell];
        if (!waits.length) return;
        const most = Math.min(waits[3 * cell + 2], inside,
                              (range.end - range.first) * this.data.sliceWidth);
        tally.longest = Math.max(tally.longest, inside === weight ? most : inside / counts[cell]);
        tally.longestAtMost = Math.max(tally.longestAtMost, most);
      });
    }
    return this.stacks.filter(stack => stack.tally.samples);
  }

  /**
   * @param {(name: string) => boolean} matches
   * @returns {void}
   */
  search(matches) {
    for (const label of this.labels) label.isMatch = label.kind !== "rare" && matches(label.name);
    for (const stack of this.stacks) stack.isMatch = stack.path.some(label => label.isMatch);
  }

  /**
   * @param {Stack[]} stacks
   * @param {Slices} range
   * @param {number} span how many slices make a bar
   * @returns {Float64Array} the weight of each bar
   */
  overTime(stacks, range, span) {
    const {first, end} = range;
    const bars = new Float64Array(Math.ceil((end - first) / span));
    for (const stack of stacks)
      this.eachCell(stack, range, (cell, slice, last, weight) => {
        let bar = Math.floor(Math.max(slice - first, 0) / span);
        for (let from = first + bar * span; from <= last && from < end; from += span)
          bars[bar++] +=
            this.clip(cell, slice, last, weight, {first: from, end: Math.min(from + span, end)});
      });
    return bars;
  }

  /**
   * @param {number} from
   * @param {number} until
   * @returns {number} how much of that time was recorded, summed over hosts
   */
  recorded(from, until) {
    return this.event.spans.reduce(
      (sum, span) => sum + Math.max(Math.min(span[1], until) - Math.max(span[0], from), 0), 0);
  }
}
