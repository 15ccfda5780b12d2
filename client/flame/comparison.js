// How a range differs from the base. As in `report`, the two are compared as rates.

const LEAST_NOISES = 2; // a change of fewer standard errors means little, and is drawn grey

class Comparison {
  /**
   * @param {Profile} profile
   * @param {Interval} range
   * @param {Tally} all that is in it
   */
  constructor(profile, range, all) {
    this.unit = profile.unit;
    this.recorded = profile.recorded(range) || Infinity;
    this.meanWeight = all.weight / (all.samples + all.waits) || 0;
    this.meanBase = all.base / all.baseCount || 0;
  }

  /**
   * @param {Tally} tally
   * @returns {number} the standard error that sampling leaves in its change of weight
   */
  noise({weight, base}) {
    return Math.sqrt(weight * this.meanWeight + base * this.meanBase);
  }

  /**
   * @param {number} weight
   * @returns {string} its rate, without the unit
   */
  formatRate(weight) {
    const rate = Math.abs(rateOf(weight, this.recorded, this.unit));
    return rate < 10 ? rate.toFixed(3) : rate < 1000 ? rate.toFixed(1) : formatNumber(rate);
  }

  /**
   * @param {number} change of weight
   * @returns {string}
   */
  formatChange(change) {
    return `${change < 0 ? "−" : "+"}${this.formatRate(change)}`;
  }

  /**
   * @param {Tally} tally
   * @returns {string}
   */
  describe(tally) {
    const {weight, base} = tally, change = weight - base;
    const relative = !base ? "new" : !weight ? "gone"
      : `${change < 0 ? "−" : "+"}${formatShare(Math.abs(change), base)}`;
    return `${this.formatChange(change)} ± ${this.formatRate(this.noise(tally))} ` +
           `${RATE_UNITS[this.unit]} (${relative}): ` +
           `from ${this.formatRate(base)} to ${this.formatRate(weight)}`;
  }

  /**
   * @param {HTMLElement} element gets the colour of the change, deeper as that is relatively larger
   * @param {Tally} tally
   * @returns {void}
   */
  paint(element, tally) {
    const {weight, base} = tally, size = Math.abs(weight - base);
    element.classList.add(size <= LEAST_NOISES * this.noise(tally) ? "same"
                          : weight > base ? "more" : "less");
    element.style.setProperty("--shade", String(Math.sqrt(size / Math.max(weight, base) || 0)));
  }
}
