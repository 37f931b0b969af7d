// Writes numbers and times for people.

/**
 * @param {number} n
 * @param {string} noun
 */
export const nounFor = (n, noun) => (n === 1 ? noun : noun + "s");

/**
 * @param {number} n
 * @param {string} noun
 */
export const count = (n, noun) => `${n.toLocaleString("en")} ${nounFor(n, noun)}`;

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 2 });

/** @param {number} rate Events a second. */
export const formatRate = (rate) => compact.format(rate < 1 ? Math.round(rate * 10) / 10 : rate);

/** @param {Date} time */
export const formatTime = (time) => time.toLocaleTimeString("en-GB");

/** @param {(string | false | undefined)[]} parts Those that are not text, or are empty, are left out. */
export const joinFacts = (parts) => parts.filter(Boolean).join(" · ");
