// @ts-check
import { byID, count, formatRate, html, setText } from "./dom.js";

/** @typedef {import("./model.js").Peer} Peer */
/** @typedef {import("./model.js").Seat} Seat */

/**
 * Fills the panel about the selected member.
 * @param {string} id
 * @param {Peer | undefined} peer
 */
export function showDetails(id, peer) {
  byID("selected").hidden = !peer;
  byID("unselected").hidden = Boolean(peer);
  if (!peer) return;
  const { name, seats, feeds } = peer;
  const roles = [
    feeds.length > 0 && "publisher",
    seats.some((seat) => seat.relay) && "relay",
    seats.some((seat) => seat.root) && "root",
    count(seats.length, "seat"),
  ];
  setText(byID("peer-name"), name);
  setText(byID("peer-id"), id);
  setText(byID("peer-roles"), roles.filter(Boolean).join(" · "));
  byID("peer-seats").replaceChildren(
    ...feeds.map((feed) => item(`publishes ${feed.type}`, traffic(feed.published, "in this feed", feed.rate))),
    ...seats.map((seat) => item(seat.credential || "credential not known here", place(seat), family(seat), traffic(seat.received, "received", seat.rate))),
  );
}

/** @type {(heading: string, ...lines: string[]) => HTMLElement} */
const item = (heading, ...lines) => html("li", "", html("b", heading), ...lines.map((line) => html("p", line)));

/** @param {Seat} seat */
function place({ tree, parent, root, depth }) {
  if (parent) return `${tree.title} · depth ${depth}, under ${parent.name}`;
  return `${tree.title} · ${root ? "root" : "no parent"}`;
}

/** @param {Seat} seat */
function family({ children }) {
  const names = [...new Set(children.map((child) => child.name))];
  if (names.length === 0) return "";
  return names.length <= 4 ? `feeds ${names.join(", ")}` : `feeds ${count(names.length, "member")}`;
}

/** @type {(total: number | undefined, what: string, rate: number) => string} */
const traffic = (total, what, rate) => (total === undefined ? "" : `${count(total, "event")} ${what} · ${formatRate(rate)}/s`);
