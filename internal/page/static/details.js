// Fills the panel about the selected member.
import { byID, html, patch, setText } from "./dom.js";
import { count, formatRate, joinFacts } from "./format.js";

/** @import { Network, Peer, Seat } from "./model.js" */

const MAX_NAMES = 4;

/**
 * A member that is no longer there keeps its panel, with its name, until the user closes it.
 * @param {string} id Empty if nobody is selected.
 * @param {Network} network
 */
export function showDetails(id, network) {
  byID("details").hidden = id === "";
  const peer = network.peers.get(id);
  if (peer) setText(byID("peer-name"), peer.name);
  setText(byID("peer-id"), id);
  setText(byID("peer-state"), stateOf(peer, network));
  setText(byID("peer-roles"), peer ? rolesOf(peer) : "");
  patch(byID("peer-seats"), [
    ...(peer?.feeds ?? []).map((feed) => entry(`publishes ${feed.type}`, traffic(feed.published, "in this feed", feed.rate))),
    ...(peer?.seats ?? []).map((seat) =>
      entry(seat.credential || "credential not known here", place(seat), family(seat), traffic(seat.received, "received", seat.rate))),
  ]);
}

/**
 * @param {Peer | undefined} peer
 * @param {Network} network
 */
function stateOf(peer, { scope }) {
  if (!peer) return scope === "testnet" ? "It is gone." : "It has gone out of view.";
  return peer.unreachable ? "It does not answer. These were its last places." : "";
}

/** @param {Peer} peer */
function rolesOf({ seats, feeds }) {
  return joinFacts([
    feeds.length > 0 && "publisher",
    seats.some((seat) => seat.relay) && "relay",
    seats.some((seat) => seat.root) && "root",
    count(seats.length, "seat"),
  ]);
}

/** @type {(heading: string, ...lines: string[]) => HTMLElement} */
const entry = (heading, ...lines) => html("li", {}, html("b", {}, heading), ...lines.map((line) => html("p", {}, line)));

/** @param {Seat} seat */
function place({ tree, parent, root, depth }) {
  if (parent) return joinFacts([tree.title, `depth ${depth}, under ${parent.name}`]);
  return joinFacts([tree.title, root ? "root" : "no parent"]);
}

/** @param {Seat} seat */
function family({ children, childrenUnknown }) {
  const names = [...new Set(children.map((child) => child.name))];
  if (names.length === 0) return childrenUnknown ? "whom it feeds is not known here" : "";
  return `feeds ${names.length <= MAX_NAMES ? names.join(", ") : count(names.length, "member")}${childrenUnknown ? ", and perhaps others" : ""}`;
}

/** @type {(total: number | undefined, what: string, rate: number | undefined) => string} */
function traffic(total, what, rate) {
  if (total === undefined) return "traffic not known here";
  return joinFacts([`${count(total, "event")} ${what}`, rate !== undefined && `${formatRate(rate)}/s`]);
}
