// Asks for the topology again and again, and notices when the answers stop.
import { fetchNodes, fetchTopology, Refusal } from "./server.js";

/** @import { NodeJSON, TopologyJSON } from "./server.js" */

/**
 * Why the page has no news. A silent process has taken a request and not answered it, and one that is down has not
 * even taken it.
 * @typedef {{kind: "silent" | "down" | "logged out"} | {kind: "refused", message: string}} Outage
 */

const INTERVAL = 1000;
/** A process answers a page that polls within half a second, so this many milliseconds are a silence. */
const PATIENCE = 2000;
/** For a first answer it calls other members, and waits some seconds for those that are silent. */
const FIRST_PATIENCE = 4500;

/**
 * Polls for as long as the page is open, except while nobody can see it.
 * @param {(topology: TopologyJSON, nodes: NodeJSON[] | undefined) => void} onAnswer
 * @param {(outage: Outage) => void} onOutage
 */
export async function keepPolling(onAnswer, onOutage) {
  for (let patience = FIRST_PATIENCE; ; patience = PATIENCE) {
    if (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
      patience = FIRST_PATIENCE;
    }
    const watchdog = setTimeout(() => onOutage({ kind: "silent" }), patience);
    // A fault in drawing is the page's own. It goes to the console, and is no outage.
    await ask()
      .finally(() => clearTimeout(watchdog))
      .then(({ topology, nodes }) => onAnswer(topology, nodes), (error) => onOutage(outageOf(error)))
      .catch(reportError);
    await new Promise((resolve) => setTimeout(resolve, INTERVAL));
  }
}

async function ask() {
  const topology = await fetchTopology();
  return { topology, nodes: topology.editable ? await fetchNodes() : undefined };
}

/**
 * @param {unknown} error
 * @returns {Outage}
 */
function outageOf(error) {
  if (error instanceof DOMException && error.name === "TimeoutError") return { kind: "silent" };
  // A proxy answers 502 or 503 for a process that has stopped.
  if (!(error instanceof Refusal) || [502, 503].includes(error.status)) return { kind: "down" };
  return error.status === 401 ? { kind: "logged out" } : { kind: "refused", message: error.message };
}
