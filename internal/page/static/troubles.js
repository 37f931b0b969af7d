// Fills the strip of what needs attention.
import { byID, html, patch, setText } from "./dom.js";
import { count } from "./format.js";

/** @import { Network } from "./model.js" */
/** @import { TroubleJSON } from "./server.js" */

const MAX_NAMES = 3;

/** @type {TroubleJSON} */
const PARTIAL = {
  what: "the trees are shown only in part",
  cure: "a limit was reached before everyone had been asked, as when many members are silent; those not asked may be unreachable too",
};

/** @param {Network} network */
export function showTroubles(network) {
  const troubles = network.partial ? [...network.troubles, PARTIAL] : network.troubles;
  byID("troubles").hidden = troubles.length === 0;
  setText(byID("trouble-count"), `${count(troubles.length, "thing")} ${troubles.length === 1 ? "needs" : "need"} attention`);
  patch(byID("trouble-list"), troubles.map(({ members = [], what, cure }) =>
    html("li", {}, html("b", {}, namesOf(members), what), " ", html("span", {}, cure))));
}

/** @param {string[]} members */
function namesOf(members) {
  if (members.length === 0) return "";
  const more = members.length > MAX_NAMES ? ` and ${members.length - MAX_NAMES} more` : "";
  return html("span", {}, html("bdi", {}, members.slice(0, MAX_NAMES).join(", ")), `${more}: `);
}
