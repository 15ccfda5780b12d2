// A profile is what one view shows: the grids of one event, or for wall time those of two.

const OFF_CPU = "off-cpu";
const WALL = "wall";

/**
 * @typedef {object} Label
 * @property {number} id its place among the page's labels
 * @property {string} name
 * @property {string} detail
 * @property {string} kind
 * @property {boolean} isMatch
 */

class Profile {
  /**
   * @param {EventData[]} events any waits come last
   * @param {Grid[]} grids
   * @param {Grid[]} bases none unless it is a comparison
   */
  constructor(events, grids, bases) {
    this.events = events;
    this.grids = grids;
    this.bases = bases;
    /** @type {Unit} */
    this.unit = events.length > 1 ? "wall" : events[0]?.grid.unit ?? "count";
    /** In microseconds. Each grid's step is a multiple of any finer one. */
    this.step = Math.max(1, ...grids.map(grid => grid.step));
  }

  /**
   * @param {Interval} range
   * @returns {Interval} in whole steps
   */
  widen({first, end}) {
    return {first: Math.floor(first / this.step) * this.step,
            end: Math.ceil(end / this.step) * this.step};
  }

  /**
   * @param {Interval} range
   * @returns {number} the milliseconds of it that were recorded, summed over hosts
   */
  recorded({first, end}) {
    return (this.events.at(-1)?.spans ?? []).reduce((sum, [from, until]) =>
      sum + Math.max(Math.min(until, end / 1e3) - Math.max(from, first / 1e3), 0), 0);
  }

  /**
   * @param {Interval} range in whole steps
   * @returns {Stack[]} those that have anything in it, and all of the base's
   */
  weigh(range) {
    const scale = this.recorded(range) / (this.events.at(-1)?.baseRecorded || Infinity);
    return /** @type {Stack[]} */ ([]).concat(...this.grids.map(grid => grid.weigh(range)),
                                              ...this.bases.map(grid => grid.weighAsBase(scale)));
  }

  /**
   * @param {Interval} range in whole steps
   * @param {number} barWidth in whole steps
   * @param {(stack: Stack) => boolean} isWanted
   * @returns {Float64Array} the weight of each bar
   */
  overTime(range, barWidth, isWanted) {
    const bars = new Float64Array(Math.ceil((range.end - range.first) / barWidth));
    for (const grid of this.grids) grid.addToBars(bars, range, barWidth, isWanted);
    return bars;
  }

  /**
   * @param {Label[]} labels
   * @returns {void}
   */
  markMatches(labels) {
    const hasAny = labels.some(label => label.isMatch);
    for (const grid of [...this.grids, ...this.bases])
      for (const stack of grid.stacks)
        stack.isMatch = hasAny && stack.path.some(id => labels[id].isMatch);
  }
}

/** Makes the page's profiles. A grid is unpacked when it is first shown. */
class Profiles {
  /** @param {PageData} data */
  constructor(data) {
    this.data = data;
    this.nodes = unpack(data.nodes);
    /** @type {Label[]} */
    this.labels =
      data.labels.map(([name, detail, kind], id) => ({id, name, detail, kind, isMatch: false}));
    /** @type {Map<GridData, Grid>} */
    this.unpacked = new Map();
    /** @type {Map<string, EventData[]>} by the name of their view */
    this.views = new Map(data.events.map(event => [event.name, [event]]));
    const clock = this.views.get(data.clock ?? ""), waits = this.views.get(OFF_CPU);
    if (clock && waits) this.views.set(WALL, [...clock, ...waits]);
  }

  /**
   * @param {GridData} data
   * @returns {Grid}
   */
  grid(data) {
    const grid = this.unpacked.get(data) ?? new Grid(this.data, this.nodes, data);
    this.unpacked.set(data, grid);
    return grid;
  }

  /**
   * @param {string} view
   * @param {boolean} isCompared with the base, if there is one
   * @returns {Profile}
   */
  ofView(view, isCompared) {
    const events = this.views.get(view) ?? [];
    return new Profile(events, events.map(event => this.grid(event.grid)),
                       events.flatMap(({base}) => base && isCompared ? [this.grid(base)] : []));
  }

  /**
   * @param {string} view
   * @param {Finding} finding
   * @returns {Profile} of its threads alone
   */
  ofFinding(view, finding) {
    const events = this.views.get(view) ?? [];
    const grids = finding.grids.filter(({unit}) => events.some(({grid}) => grid.unit === unit));
    return new Profile(events, grids.map(grid => this.grid(grid)), []);
  }

  /** @returns {string[]} those of CPU, off-CPU and wall time that the page has */
  timeViews() {
    return [this.data.clock ?? "", OFF_CPU, WALL].filter(name => this.views.has(name));
  }
}
