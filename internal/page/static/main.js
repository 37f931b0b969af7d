// Joins the parts of the page.
import { changesBetween, listChanges } from "./activity.js";
import { showCharts } from "./chart.js";
import { showDetails } from "./details.js";
import { Editor } from "./editor.js";
import { Forest } from "./forest.js";
import { showHeader } from "./header.js";
import { Meter } from "./meter.js";
import { forgetRates, readNetwork } from "./model.js";
import { showOutage } from "./outage.js";
import { offerSidePane, rescueFocus, showTreesPane } from "./panes.js";
import { keepPolling } from "./poll.js";
import { Search } from "./search.js";
import { Selection } from "./selection.js";
import { offerThemes } from "./theme.js";
import { showTroubles } from "./troubles.js";

/** @import { Network } from "./model.js" */
/** @import { Outage } from "./poll.js" */
/** @import { Match } from "./search.js" */
/** @import { NodeJSON, TopologyJSON } from "./server.js" */

/** @type {Network | undefined} */
let network;
let meter = new Meter();

const forest = new Forest();
const editor = new Editor();
const selection = new Selection(draw);
const search = new Search({ redraw: draw, reveal: revealMatch, choose: chooseMatch });

/**
 * @param {TopologyJSON} json
 * @param {NodeJSON[] | undefined} nodes
 */
function onAnswer(json, nodes) {
  const [before, focused] = [network, document.activeElement];
  network = readNetwork(json, meter);
  showOutage(undefined, network);
  showHeader(network, false);
  showTroubles(network);
  showCharts(network);
  editor.allow(network.editable, nodes);
  draw();
  rescueFocus(focused);

  const changes = before ? changesBetween(before, network) : [];
  listChanges(changes);
  for (const { kind, seats } of changes) {
    if (kind !== "joined" && kind !== "moved") continue;
    for (const seat of seats) forest.drawing(seat.tree)?.box(seat.id)?.flash(kind);
  }
}

/** @param {Outage} outage */
function onOutage(outage) {
  showOutage(outage, network);
  if (!network) return;
  meter = new Meter();
  forgetRates(network);
  showHeader(network, true);
  draw();
}

/** Draws all that depends on the selection and the search. */
function draw() {
  if (!network) return;
  const trees = forest.inOrder(network.trees);
  const matches = search.update(trees);
  forest.show(trees, { peer: selection.peer, matches, currentMatch: search.current?.item.id });
  showDetails(selection.peer, network);
  editor.select(selection.peer);
}

/** @param {Match} match */
function revealMatch({ tree, item }) {
  showTreesPane();
  forest.drawing(tree)?.box(item.id)?.reveal("center");
}

/** @param {Match} match */
function chooseMatch({ tree, item }) {
  showTreesPane();
  selection.selectBox(forest.drawing(tree)?.box(item.id)?.element);
  forest.drawing(tree)?.focus(item.id);
}

offerThemes();
offerSidePane();
addEventListener("resize", draw);
keepPolling(onAnswer, onOutage);
