/** Rates are averages over this many milliseconds. */
const WINDOW = 8000;

/** A Meter turns counters into rates. */
export class Meter {
  /** @type {{time: number, counts: Map<string, number>}[]} */
  #samples = [];

  /** @param {number} time */
  startSample(time) {
    this.#samples = this.#samples.filter((sample) => time - sample.time <= WINDOW);
    this.#samples.push({ time, counts: new Map() });
  }

  /**
   * @param {string} id
   * @param {number | undefined} count
   * @returns {number | undefined} events a second, which is unknown until there have been two counts.
   */
  rate(id, count) {
    if (count === undefined) return undefined;
    const now = this.#samples[this.#samples.length - 1];
    now.counts.set(id, count);
    // A publisher's count starts again with each feed.
    const then = this.#samples.find(({ counts }) => (counts.get(id) ?? Infinity) <= count) ?? now;
    return then === now ? undefined : (1000 * (count - (then.counts.get(id) ?? 0))) / (now.time - then.time);
  }
}
