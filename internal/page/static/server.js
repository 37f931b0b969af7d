// The page's requests, and the JSON of their answers. That of the topology is package report's.

/**
 * @typedef {{id: string, peer: string, name?: string, credential?: string, parent: string | null, relay?: boolean,
 *   detached?: boolean, received?: number, local?: boolean, unreachable?: boolean, children_unknown?: boolean}} SeatJSON
 * @typedef {{type: string, peer: string, name?: string, published?: number, local?: boolean,
 *   unreachable?: boolean}} PublisherJSON
 * @typedef {{members?: string[], what: string, cure: string}} TroubleJSON
 * @typedef {{start: string, type: string, published?: number, received?: number, recovered?: number,
 *   gaps?: number}} IntervalJSON
 * @typedef {{from: string, to: string, step_seconds: number, intervals?: IntervalJSON[]}} HistoryJSON
 * @typedef {{name?: string, scope?: "node" | "shared" | "testnet", editable?: boolean, partial?: boolean,
 *   trees: {type: string, attribute: string, seats: SeatJSON[]}[], publishers: PublisherJSON[],
 *   troubles?: TroubleJSON[], history?: HistoryJSON}} TopologyJSON
 * @typedef {{name: string, peer: string, filter?: string}} NodeJSON
 */

/** A request that only reads is given up, and can be made afresh, after this many milliseconds. */
const READ_TIMEOUT = 15_000;
const TOKEN_KEY = "token";

// The login URL has set a cookie, which is good for reading. The token itself is taken out of the address bar and the
// history, and is kept only by a test network's page, which needs it to add and kill nodes.
let loginToken = new URLSearchParams(location.search).get("token");
if (loginToken) history.replaceState(null, "", location.pathname);

/** A Refusal is an answer that reports a failure. Any other error of a request means that there was no answer. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string} url
 * @param {RequestInit} init
 * @returns {Promise<unknown>}
 */
async function request(url, init) {
  const response = await fetch(url, init);
  if (response.ok) return response.json();
  const body = await response.json().catch(() => ({}));
  throw new Refusal(response.status, body.error ?? `the answer has the status ${response.status}`);
}

export const fetchTopology = () =>
  /** @type {Promise<TopologyJSON>} */ (request("topology", { signal: AbortSignal.timeout(READ_TIMEOUT) }));

const authorization = () => ({ Authorization: `Bearer ${sessionStorage.getItem(TOKEN_KEY)}` });

/** @returns {Promise<NodeJSON[] | undefined>} the nodes that can be killed, or nothing without a good login. */
export async function fetchNodes() {
  if (loginToken) sessionStorage.setItem(TOKEN_KEY, loginToken);
  loginToken = null;
  if (sessionStorage.getItem(TOKEN_KEY) === null) return undefined;
  try {
    const init = { headers: authorization(), signal: AbortSignal.timeout(READ_TIMEOUT) };
    return /** @type {NodeJSON[]} */ (await request("/v1/nodes", init));
  } catch (error) {
    // Both statuses mean a wrong token, and the second that there have been many.
    if (!(error instanceof Refusal && [401, 429].includes(error.status))) throw error;
    sessionStorage.removeItem(TOKEN_KEY);
    return undefined;
  }
}

/** @param {FormData} form */
export function addNode(form) {
  const init = { method: "POST", headers: authorization(), body: JSON.stringify(Object.fromEntries(form)) };
  return /** @type {Promise<NodeJSON>} */ (request("/v1/nodes", init));
}

/** @param {string} peer */
export const killNode = (peer) => request(`/v1/nodes/${encodeURIComponent(peer)}`, { method: "DELETE", headers: authorization() });
