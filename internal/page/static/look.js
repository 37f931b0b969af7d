// Decides what a box says and how it is marked.
import { formatRate } from "./format.js";
import { isAdrift } from "./model.js";

/** @import { Item, Publisher, Seat, Tree } from "./model.js" */

/**
 * What the user has picked out.
 * @typedef {object} Emphasis
 * @property {string} peer The selected member, or empty.
 * @property {Set<string> | undefined} matches The ids that the search has found, if there is a search.
 * @property {string | undefined} currentMatch
 */

/**
 * @typedef {object} Look
 * @property {string} label The first line.
 * @property {string} holder The second line.
 * @property {string} description All that the box shows, in words, for a tooltip and a screen reader.
 * @property {Record<string, boolean>} boxClasses
 * @property {Record<string, boolean>} edgeClasses
 */

/**
 * @param {Tree} tree
 * @param {Emphasis} emphasis
 * @returns {Map<Item, Look>}
 */
export function looksOf(tree, emphasis) {
  const traced = pathsTo(tree, emphasis.peer);
  /** @type {(item: Item, look: Look) => [Item, Look]} */
  const mark = (item, look) => {
    const selected = item.peer !== "" && item.peer === emphasis.peer;
    const onPath = item.kind === "seat" ? traced.has(item) : traced.size > 0;
    Object.assign(look.boxClasses, {
      selected,
      unreachable: item.unreachable,
      found: item.id === emphasis.currentMatch,
      dimmed: emphasis.matches !== undefined && !emphasis.matches.has(item.id) && !selected && !onPath,
    });
    Object.assign(look.edgeClasses, { busy: Boolean(item.rate), unknown: item.rate === undefined });
    return [item, look];
  };
  return new Map([
    ...tree.publishers.map((publisher) => mark(publisher, publisherLook(publisher))),
    ...tree.seats.map((seat) => mark(seat, seatLook(seat, traced.has(seat)))),
  ]);
}

/** @type {(seat: Seat, traced: boolean) => Look} */
function seatLook(seat, traced) {
  const { peer, name, credential, root, relay, unreachable, childrenUnknown } = seat;
  const role = relay ? "relay" : root ? "root" : "subscriber";
  const adrift = isAdrift(seat);
  const holder = credential ? name : role;
  return {
    label: credential || name,
    holder: unreachable ? `${holder}, unreachable` : holder,
    description: [name, credential, role, unreachable && "unreachable", adrift && "no parent", childrenUnknown && "may have other children"]
      .filter(Boolean).join(", "),
    boxClasses: { root, relay, adrift, nameless: !peer, "children-unknown": childrenUnknown && !unreachable },
    edgeClasses: { feed: root, traced, broken: unreachable || Boolean(seat.parent?.unreachable) },
  };
}

/** @type {(publisher: Publisher) => Look} */
function publisherLook({ name, rate, unreachable }) {
  return {
    label: name,
    holder: unreachable ? "unreachable" : rate === undefined ? "publisher" : `${formatRate(rate)} events/s`,
    description: `${name}, publisher${unreachable ? ", unreachable" : ""}`,
    boxClasses: { publisher: true },
    edgeClasses: { feed: true, broken: unreachable },
  };
}

/**
 * The seats through which a peer's events come.
 * @param {Tree} tree
 * @param {string} peer
 */
function pathsTo(tree, peer) {
  const path = new Set(tree.seats.filter((seat) => peer !== "" && seat.peer === peer));
  for (const seat of path) if (seat.parent) path.add(seat.parent);
  return path;
}
