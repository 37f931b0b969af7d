// @ts-check
// Finds what changed between two looks at the network, and lists it.
import { byID, count, html } from "./dom.js";
import { isAdrift } from "./model.js";

/** @typedef {import("./model.js").Network} Network */
/** @typedef {import("./model.js").Seat} Seat */
/** @typedef {{kind: "joined" | "left" | "moved" | "adrift", name: string, what: string, seats: Seat[]}} Change */

const MAX_ENTRIES = 100;

/**
 * @param {Network} before
 * @param {Network} after
 * @param {boolean} whole Whether all members are in view, so that one who is not has gone.
 * @returns {Change[]} Causes come before their effects.
 */
export function changesBetween(before, after, whole) {
  /** @type {Change[]} */
  const changes = [];
  for (const [id, { name, seats }] of before.peers) {
    const now = after.peers.get(id);
    const given = seats.filter((seat) => !after.seats.has(seat.id));
    if (!now) changes.push({ kind: "left", name, what: whole ? "is gone" : "went out of view", seats });
    else if (given.length > 0) changes.push({ kind: "left", name, what: `left ${count(given.length, "seat")}`, seats: given });
  }
  for (const [id, { name, seats }] of after.peers) {
    const taken = seats.filter((seat) => !before.seats.has(seat.id));
    if (!before.peers.has(id)) changes.push({ kind: "joined", name, what: whole ? "joined" : "came into view", seats });
    else if (taken.length > 0) changes.push({ kind: "joined", name, what: `took ${count(taken.length, "seat")}`, seats: taken });
  }
  for (const seat of after.seats.values()) {
    const old = before.seats.get(seat.id);
    if (!old || (old.parent?.id === seat.parent?.id && old.root === seat.root)) continue;
    changes.push({ kind: isAdrift(seat) ? "adrift" : "moved", name: seat.name, what: describeMove(seat), seats: [seat] });
  }
  return changes;
}

/** @param {Seat} seat */
function describeMove(seat) {
  if (seat.parent) return `moved under ${seat.parent.name}`;
  return seat.root ? "became a root" : "lost its parent";
}

/** @param {Change[]} changes */
export function list(changes) {
  const entries = byID("activity");
  const time = new Date().toLocaleTimeString("en-GB");
  for (const { kind, name, what, seats } of changes.slice(-MAX_ENTRIES)) {
    const where = new Set(seats.map((seat) => (seats.length === 1 && seat.credential) || seat.tree.title));
    const sentence = html("span", "", html("b", name), html("span", " " + what));
    const entry = html("li", "", sentence, html("small", [...where].join(", ")), html("time", time));
    entry.className = kind;
    entries.prepend(entry);
  }
  while (entries.children.length > MAX_ENTRIES) entries.lastElementChild?.remove();
}
