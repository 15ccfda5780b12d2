// The page's data, and the tree of frames that a range of it makes.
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
 * @property {number[][]} stacks each a group, a node, and then pairs of a slice and a weight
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
 * @property {number} duration
 * @property {boolean} isTimed otherwise times show only an order
 * @property {number} slices
 * @property {number} leastSamples frames with fewer were merged into their callers
 * @property {EventData[]} events
 * @property {string[]} keys
 * @property {string[][]} groups a value for each key
 * @property {number[]} nodes pairs of a caller and a function; node 0 is the empty stack
 * @property {[string, string, string][]} functions name, file and kind
 * @property {number} gapCount
 * @property {{cause: string, host: string, from: number, until: number, lost?: number}[]} gaps
 * @property {{name: string, note: string, time: number}[]} triggers
 * @property {Series[]} [series]
 */

/** @typedef {{name: string, detail: string, kind: string}} Label */
/** @typedef {{first: number, end: number}} Slices */

/** A box of the graph. */
class Frame {
  /**
   * @param {Label} label
   * @param {Frame | null} parent
   */
  constructor(label, parent) {
    this.label = label;
    this.parent = parent;
    /** @type {Map<Label, Frame>} */
    this.children = new Map();
    this.total = 0;
    this.self = 0;
    this.isMatch = false;
    this.isInMatch = false;
  }
}

/** One event's frames. They are made once, and weighed again for each range. */
class Profile {
  /**
   * @param {PageData} data
   * @param {EventData} event
   */
  constructor(data, event) {
    this.data = data;
    this.event = event;
    /** @type {Map<string, Label>} */
    this.keyLabels = new Map();
    this.functions = data.functions.map(([name, detail, kind]) => ({name, detail, kind}));
    this.root = new Frame({name: "all", detail: "", kind: "root"}, null);
    /** Parents come before their children. */
    this.frames = [this.root];
    this.leaves = event.stacks.map(([group, node]) => this.add(this.path(group, node)));
  }

  /**
   * @param {string} name
   * @param {string} detail
   * @param {string} kind
   * @returns {Label}
   */
  keyLabel(name, detail, kind) {
    const id = `${detail} ${name}`;
    const label = this.keyLabels.get(id) ?? {name, detail, kind};
    this.keyLabels.set(id, label);
    return label;
  }

  /**
   * @param {number} group
   * @param {number} node
   * @returns {Label[]} outermost first: the keys, the functions, and how a wait ended
   */
  path(group, node) {
    const {keys, groups, nodes} = this.data;
    const /** @type {Label[]} */ before = [], /** @type {Label[]} */ after = [], calls = [];
    groups[group].forEach((value, index) => {
      const key = keys[index];
      if (this.event.unit !== "wait" || (key !== "state" && key !== "waker")) {
        const name = /^\d+$/.test(value) ? `${key} ${value}` : value || `[no ${key}]`;
        before.push(this.keyLabel(name, key, "group"));
      } else if (value) {
        const isWaker = key === "waker" && value !== "[still waiting]";
        after.push(this.keyLabel(isWaker ? `woken by ${value}` : value, key, "wait"));
      }
    });
    for (; node; node = nodes[2 * node]) calls.push(this.functions[nodes[2 * node + 1]]);
    return before.concat(calls.reverse(), after);
  }

  /**
   * @param {Label[]} path
   * @returns {Frame} its last
   */
  add(path) {
    let frame = this.root;
    for (const label of path) {
      let child = frame.children.get(label);
      if (!child) {
        frame.children.set(label, child = new Frame(label, frame));
        this.frames.push(child);
      }
      frame = child;
    }
    return frame;
  }

  /**
   * @param {Slices} range
   * @returns {void}
   */
  weigh({first, end}) {
    for (const frame of this.frames) frame.total = frame.self = 0;
    this.event.stacks.forEach((stack, index) => {
      for (let at = 2; at < stack.length && stack[at] < end; at += 2)
        if (stack[at] >= first) this.leaves[index].self += stack[at + 1];
    });
    for (let index = this.frames.length - 1; index >= 0; index--) {
      const frame = this.frames[index];
      frame.total += frame.self;
      if (frame.parent) frame.parent.total += frame.total;
    }
  }

  /**
   * Marks the frames whose names hold the text, or match it as a regular expression.
   * @param {string} text
   * @returns {void}
   */
  search(text) {
    let /** @type {RegExp | null} */ pattern = null;
    try {
      pattern = new RegExp(text, "i");
    } catch {
      // Half of an expression is still text to look for.
    }
    const lower = text.toLowerCase();
    for (const frame of this.frames) {
      const {name} = frame.label;
      frame.isMatch = Boolean(text && frame.parent &&
                              (name.toLowerCase().includes(lower) || pattern?.test(name)));
      frame.isInMatch = frame.isMatch || Boolean(frame.parent?.isInMatch);
    }
  }

  /** @returns {number} the weight of stacks with a match, each counted once */
  matchedWeight() {
    return this.frames.reduce((sum, frame) => sum + (frame.isInMatch ? frame.self : 0), 0);
  }

  /**
   * @param {boolean} onlyMatches
   * @returns {Float64Array} the weight in each slice
   */
  overTime(onlyMatches) {
    const weights = new Float64Array(this.data.slices);
    this.event.stacks.forEach((stack, index) => {
      if (onlyMatches && !this.leaves[index].isInMatch) return;
      for (let at = 2; at < stack.length; at += 2) weights[stack[at]] += stack[at + 1];
    });
    return weights;
  }
}
