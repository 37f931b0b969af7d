// @ts-check
import { changesBetween, list } from "./activity.js";
import { showDetails } from "./details.js";
import { byID, formatRate, html, setText } from "./dom.js";
import { Drawing } from "./drawing.js";
import { Meter, readNetwork } from "./model.js";
import { addNode, fetchTopology, killNode, unlock } from "./server.js";

/** @typedef {import("./model.js").Network} Network */
/** @typedef {import("./model.js").TopologyJSON} TopologyJSON */

const POLL_INTERVAL = 1000;
const SCOPES = { node: "This node’s neighbourhood", shared: "Links shared with this observer", testnet: "Test network" };

const meter = new Meter();
const focus = { peer: "", query: "" };
/** @type {Map<string, Drawing>} */
const drawings = new Map();
/** @type {Network | undefined} */
let network;

async function poll() {
  try {
    if (!document.hidden) take(await fetchTopology());
    report("trouble");
  } catch (error) {
    report("trouble", error);
  }
  document.body.classList.toggle("stale", !byID("trouble").hidden);
  setTimeout(poll, POLL_INTERVAL);
}

/** @param {TopologyJSON} json */
function take(json) {
  const before = network;
  network = readNetwork(json, meter);
  draw();
  showTotals(network);
  setText(byID("scope"), SCOPES[json.scope ?? "node"] + (json.partial ? ", in part" : ""));
  const unlocked = Boolean(json.editable) && unlock();
  byID("controls").hidden = !json.editable;
  byID("locked").hidden = unlocked;
  byID("add").hidden = byID("kill").hidden = !unlocked;

  const changes = before ? changesBetween(before, network, json.scope === "testnet") : [];
  list(changes);
  for (const { kind, seats } of changes) {
    if (kind !== "joined" && kind !== "moved") continue;
    for (const seat of seats) drawings.get(seat.tree.key)?.flash(seat.id, kind);
  }
}

function draw() {
  if (!network) return;
  const { trees, peers } = network;
  const cards = byID("trees");
  const room = cards.clientWidth;
  for (const [key, drawing] of drawings) {
    if (trees.some((tree) => tree.key === key)) continue;
    drawing.element.remove();
    drawings.delete(key);
  }
  // The largest trees come first, but one that is on the page keeps its place.
  for (const tree of trees.toSorted((a, b) => b.seats.length - a.seats.length)) {
    let drawing = drawings.get(tree.key);
    if (!drawing) {
      drawings.set(tree.key, (drawing = new Drawing(tree)));
      cards.append(drawing.element);
    }
    drawing.show(tree, room, focus);
  }
  byID("empty").hidden = trees.length > 0;
  showDetails(focus.peer, peers.get(focus.peer));
}

/** @param {Network} network */
function showTotals({ trees, seats, peers, publishers }) {
  /** @type {(n: number, noun: string) => HTMLElement} */
  const total = (n, noun) => html("li", "", html("b", n.toLocaleString("en")), html("span", ` ${noun}${n === 1 ? "" : "s"}`));
  const totals = [total(peers.size, "member"), total(trees.length, "tree"), total(seats.size, "seat")];
  const rate = publishers.reduce((sum, publisher) => sum + publisher.rate, 0);
  if (rate > 0) totals.push(html("li", "", html("b", formatRate(rate)), html("span", " events/s published")));
  byID("totals").replaceChildren(...totals);
}

/**
 * Shows an error in an element, or hides the element.
 * @param {string} id
 * @param {unknown} [error]
 */
function report(id, error) {
  byID(id).hidden = !(error instanceof Error);
  if (error instanceof Error) setText(byID(id), error.message);
}

/**
 * @param {string} buttonID
 * @param {() => Promise<unknown>} action
 */
async function act(buttonID, action) {
  byID(buttonID).toggleAttribute("disabled", true);
  await action().then(() => report("refusal"), (error) => report("refusal", error));
  byID(buttonID).toggleAttribute("disabled", false);
}

/** @param {string} peer */
function select(peer) {
  focus.peer = peer;
  draw();
}

/** @param {Event} event */
function selectTarget({ target }) {
  const peer = target instanceof Element && target.closest(".box")?.getAttribute("data-peer");
  if (peer) select(peer);
}

byID("trees").addEventListener("click", selectTarget);
byID("deselect").addEventListener("click", () => select(""));
addEventListener("keydown", (event) => {
  if (event.key === "Enter") selectTarget(event);
  if (event.key === "Escape") select("");
});
addEventListener("resize", draw);

const find = /** @type {HTMLInputElement} */ (byID("find"));
find.addEventListener("input", () => {
  focus.query = find.value.trim();
  draw();
  if (focus.query) document.querySelector(".box:not(.dimmed)")?.scrollIntoView({ block: "center" });
});

byID("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = dark ? "light" : "dark";
});

const form = /** @type {HTMLFormElement} */ (byID("add"));
form.addEventListener("submit", (event) => {
  event.preventDefault();
  act("add-node", () => addNode(new FormData(form)).then(() => form.reset()));
});
byID("kill").addEventListener("click", () => act("kill", () => killNode(focus.peer)));

poll();
