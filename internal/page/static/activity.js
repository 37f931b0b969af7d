// Finds what changed between two looks at the network, and lists it.
import { byID, html } from "./dom.js";
import { count, formatTime } from "./format.js";
import { isAdrift } from "./model.js";

/** @import { Network, Seat } from "./model.js" */

/** @typedef {{kind: "joined" | "left" | "moved" | "adrift", name: string, what: string, seats: Seat[]}} Change */

const MAX_ENTRIES = 100;

/**
 * @param {Network} before
 * @param {Network} after
 * @returns {Change[]} Causes come before their effects.
 */
export function changesBetween(before, after) {
  // Only a test network has all members in view, so that one who is not has gone.
  const whole = after.scope === "testnet";
  /** @type {Change[]} */
  const changes = [];
  for (const [id, { name, seats, unreachable }] of after.peers) {
    const was = before.peers.get(id)?.unreachable ?? false;
    if (unreachable && !was) changes.push({ kind: "left", name, what: "does not answer", seats });
    else if (was && !unreachable) changes.push({ kind: "joined", name, what: "answers again", seats });
  }
  for (const [id, { name, seats }] of before.peers) {
    const now = after.peers.get(id);
    const given = seats.filter((seat) => !after.seats.has(seat.id));
    if (!now) changes.push({ kind: "left", name, what: whole ? "is gone" : "went out of view", seats });
    else if (given.length > 0) changes.push({ kind: "left", name, what: `left ${count(given.length, "seat")}`, seats: given });
  }
  for (const [id, { name, seats, unreachable }] of after.peers) {
    const taken = seats.filter((seat) => !before.seats.has(seat.id));
    if (unreachable) continue;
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
export function listChanges(changes) {
  const entries = byID("activity");
  const time = formatTime(new Date());
  for (const { kind, name, what, seats } of changes.slice(-MAX_ENTRIES)) {
    const where = new Set(seats.map((seat) => (seats.length === 1 && seat.credential) || seat.tree.title));
    const sentence = html("span", {}, html("b", {}, name), " " + what);
    entries.prepend(html("li", { class: kind }, sentence, html("small", {}, [...where].join(", ")), html("time", {}, time)));
  }
  while (entries.children.length > MAX_ENTRIES) entries.lastElementChild?.remove();
}
