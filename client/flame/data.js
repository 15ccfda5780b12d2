// The page's data, as page_data.c writes it. Times are milliseconds after the origin.

/** @typedef {"cpu" | "wait" | "wall" | "count"} Unit all but the last weigh nanoseconds */

/**
 * Whole numbers in base 31, with the most significant digit first. A number's last digit is a
 * character from "]" on, and any others are from "=" on. `flame --json` has arrays instead.
 * @typedef {string} Packed
 */

/**
 * The cells of one grid (see grid.h), in order of stack and then of time.
 * @typedef {object} GridData
 * @property {Unit} unit
 * @property {number} sliceWidth in nanoseconds; slice 0 begins at the origin
 * @property {Packed} stacks for each: its group, twice its node (plus one if it was pruned below
 *   that), and how many cells it has
 * @property {Packed} slices of each cell, as the distance from the stack's cell before
 * @property {number} weightStep
 * @property {Packed} weights in steps; none if each is one step
 * @property {Packed} counts of samples or waits; none if each step of weight is one
 * @property {Packed} waits for each cell: how many more slices it lasts, its lead, its longest wait
 *   (0 if that is its weight), and the thousandths of unrecorded waits that it also stands for
 */

/**
 * @typedef {object} EventData
 * @property {string} name
 * @property {string} recorder
 * @property {string} [source] the event that it is made from, unless there are several
 * @property {number} samples
 * @property {number} withStacks
 * @property {number} truncated
 * @property {number} borrowed
 * @property {string} remedy for truncated stacks
 * @property {string[]} doubts what else limits it
 * @property {[number, number][]} spans when it was recorded, on each host
 * @property {GridData} grid
 * @property {GridData} [base] what it is compared with
 * @property {number} [baseRecorded] for how long that was recorded, summed over hosts
 */

/**
 * A time in a thread's life: its start and end, the time of it that the thread is known to have
 * been running, runnable and blocked, its description if it was one state, and the lane that woke
 * it at the end, or -1.
 * @typedef {[number, number, number, number, number, string, number]} Stretch
 */

/**
 * @typedef {object} Lane
 * @property {string} role
 * @property {number} label that of its stacks' first frame
 * @property {Stretch[]} stretches in order
 */

/**
 * @typedef {object} Finding
 * @property {string} cause
 * @property {string} summary
 * @property {string} host
 * @property {number} from
 * @property {number} until
 * @property {number} duration in nanoseconds
 * @property {boolean} isOpen its beginning or its end was not seen
 * @property {boolean} isEstimate
 * @property {[number, number]} extent the time for which the page has its lanes and grids
 * @property {Lane[]} lanes
 * @property {GridData[]} grids the CPU samples and the waits of those threads
 */

/**
 * @typedef {object} Series
 * @property {string} name
 * @property {string} [description]
 * @property {boolean} isOnRequest so it is not drawn at first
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
 * @property {number} leastSamples frames with fewer were merged into their callers
 * @property {string} opensOn the name of the first view, or ""
 * @property {EventData[]} events
 * @property {string} [clock] the event that makes wall time, with the waits
 * @property {{from: number, until: number, filters: string[], gaps: string[]}} [base]
 * @property {Finding[]} [findings] none if nothing could be looked for
 * @property {number} moreFindings that are not listed
 * @property {string[]} unknowns what the findings could not take into account
 * @property {[string, string, string][]} labels name, detail and kind; the first is [rare frames]
 * @property {[number[], number[]][]} groups the labels that go before and after a stack's functions
 * @property {Packed} nodes pairs of a caller and a label; node 0 is the empty stack
 * @property {Gap[]} gaps
 * @property {{name: string, note: string, time: number}[]} triggers
 * @property {Series[]} series
 */

const PACKED_BASE = 31;
const FIRST_LEADING_DIGIT = "=".charCodeAt(0);
const FIRST_LAST_DIGIT = "]".charCodeAt(0);

/**
 * @param {Packed} text
 * @returns {Float64Array}
 */
function unpack(text) {
  const numbers = new Float64Array(text.length);
  let count = 0, value = 0;
  for (let at = 0; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code < FIRST_LAST_DIGIT) {
      value = (value + code - FIRST_LEADING_DIGIT) * PACKED_BASE;
    } else {
      numbers[count++] = value + code - FIRST_LAST_DIGIT;
      value = 0;
    }
  }
  return numbers.subarray(0, count);
}

/** @typedef {{first: number, end: number}} Interval whole microseconds after the origin */

/**
 * @param {number} from in milliseconds
 * @param {number} until
 * @returns {Interval} the least that holds both
 */
function intervalOf(from, until) {
  return {first: Math.floor(Math.round(from * 1e6) / 1e3),
          end: Math.floor(Math.round(until * 1e6) / 1e3) + 1};
}

/**
 * @param {Interval} wanted
 * @param {Interval} limits
 * @returns {Interval | null} what they share
 */
function intersect(wanted, limits) {
  const first = Math.max(wanted.first, limits.first), end = Math.min(wanted.end, limits.end);
  return first < end ? {first, end} : null;
}
