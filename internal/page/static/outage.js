// Says why the page has no news, and what to do about it.
import { byID, html, patch } from "./dom.js";
import { formatTime } from "./format.js";

/** @import { Network } from "./model.js" */
/** @import { Outage } from "./poll.js" */

/**
 * @param {Outage | undefined} outage
 * @param {Network | undefined} network As it was last seen.
 */
export function showOutage(outage, network) {
  document.body.classList.toggle("stale", outage !== undefined);
  if (!outage) {
    patch(byID("outage"), []);
    return;
  }
  const [what, cure] = explain(outage, network);
  const age = network ? ` What you see is stale: it is from ${formatTime(network.seen)}.` : "";
  patch(byID("outage"), [html("p", {}, html("b", {}, what), age), html("p", {}, cure)]);
}

/**
 * @param {Outage} outage
 * @param {Network | undefined} network
 * @returns {[what: string, cure: string]}
 */
function explain(outage, network) {
  const testnet = network?.scope === "testnet";
  const who = testnet ? "The test network" : network?.name || "The process";
  switch (outage.kind) {
    case "waiting":
      return ["Waiting for an answer.", "The first takes some seconds if other members are silent."];
    case "silent":
      return [`${who} does not answer.`, "It may be frozen or overloaded, or the way to it cut. This page goes on when it answers."];
    case "down":
      return [
        `${who} has stopped, or cannot be reached.`,
        testnet
          ? "Run “hedgerow testnet” again, and open the URL that it prints."
          : "Start it again, and this page will notice. If its last words say that it was revoked, ask the administrator for a new invite.",
      ];
    case "logged out":
      return [
        `${who} has restarted, which ended this login.`,
        "Run “hedgerow status” in its folder, and open the login URL that it prints. This tab then goes on by itself.",
      ];
    case "refused":
      return [`${who} refuses this page: ${outage.message}.`, "This page keeps trying."];
  }
}
