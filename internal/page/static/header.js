// Says whose page this is, whether it is live, and how much it shows.
import { byID, html, patch, setText } from "./dom.js";
import { formatRate, nounFor } from "./format.js";

/** @import { Network } from "./model.js" */

const SCOPES = { node: "its neighbourhood", shared: "links shared with this observer", testnet: "" };

/**
 * @param {Network} network
 * @param {boolean} stale
 */
export function showHeader(network, stale) {
  const name = network.scope === "testnet" ? "Test network" : network.name;
  const warning = stale ? "(stale) " : network.troubles.length > 0 ? `(${network.troubles.length}) ` : "";
  document.title = `${warning}${name} · Hedgerow`;
  setText(byID("name"), name);
  setText(byID("state"), stale ? "stale" : "live");
  setText(byID("scope"), SCOPES[network.scope]);
  document.body.classList.toggle("live", !stale);

  const { peers, trees, seats, publishers } = network;
  const totals = [total(peers.size, "member"), total(trees.length, "tree"), total(seats.size, "seat")];
  // A sum is given only if it is the whole.
  if (publishers.length > 0 && publishers.every(({ rate }) => rate !== undefined)) {
    const sum = publishers.reduce((sum, { rate = 0 }) => sum + rate, 0);
    totals.push(html("li", {}, html("b", {}, formatRate(sum)), " events/s published"));
  }
  patch(byID("totals"), totals);
}

/** @type {(n: number, noun: string) => HTMLElement} */
const total = (n, noun) => html("li", {}, html("b", {}, n.toLocaleString("en")), " " + nounFor(n, noun));
