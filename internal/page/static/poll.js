// Asks for the topology again and again, and notices when the answers stop.
import { fetchNodes, fetchTopology, Refusal } from "./server.js";

/** @import { NodeJSON, TopologyJSON } from "./server.js" */

/**
 * Why the page has no news. It may still be waiting for a first answer. A silent process has taken a request and not
 * answered it in time, and one that is down has not even taken it.
 * @typedef {{kind: "waiting" | "silent" | "down" | "logged out"} | {kind: "refused", message: string}} Outage
 */

/** The times are in milliseconds. A hidden page goes on polling, since its title warns of trouble. */
const INTERVAL = 1000;
const HIDDEN_INTERVAL = 20_000;
/** A process answers a page that polls within half a second. */
const PATIENCE = 2000;
/** After a pause it first calls other members, which can take ten seconds. Meanwhile the old picture must not pass as live. */
const PATIENCE_AFTER_PAUSE = 11_000;
const SAY_WAITING_AFTER = 700;

/**
 * Polls for as long as the page is open.
 * @param {(topology: TopologyJSON, nodes: NodeJSON[] | undefined) => void} onAnswer
 * @param {(outage: Outage) => void} onOutage
 */
export async function keepPolling(onAnswer, onOutage) {
  for (let paused = true; ; paused = await rest()) {
    const timers = [setTimeout(() => onOutage({ kind: "silent" }), paused ? PATIENCE_AFTER_PAUSE : PATIENCE)];
    const sayWaiting = () => timers.push(setTimeout(() => onOutage({ kind: "waiting" }), SAY_WAITING_AFTER));
    if (paused && !document.hidden) sayWaiting();
    else if (paused) document.addEventListener("visibilitychange", sayWaiting, { once: true });
    // A fault in drawing is the page's own. It goes to the console, and is no outage.
    await ask()
      .finally(() => {
        timers.forEach(clearTimeout);
        document.removeEventListener("visibilitychange", sayWaiting);
      })
      .then(({ topology, nodes }) => onAnswer(topology, nodes), (error) => onOutage(outageOf(error)))
      .catch(reportError);
  }
}

/**
 * Waits until the next request is due, which is at once when a hidden page is shown.
 * @returns {Promise<boolean>} whether that was a pause, as it also is when the machine has slept.
 */
async function rest() {
  const began = Date.now();
  const resting = new AbortController();
  await new Promise((resolve) => {
    setTimeout(resolve, document.hidden ? HIDDEN_INTERVAL : INTERVAL);
    if (document.hidden) document.addEventListener("visibilitychange", resolve, { signal: resting.signal });
  });
  resting.abort();
  return Date.now() - began > 3 * INTERVAL;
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
