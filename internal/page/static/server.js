// @ts-check
// The page's requests.

const TOPOLOGY_TIMEOUT = 30_000;
const TOKEN_KEY = "token";

// The login URL has set a cookie, which is good for reading. The token itself
// is taken out of the address bar and the history.
const loginToken = new URLSearchParams(location.search).get("token");
if (loginToken) history.replaceState(null, "", location.pathname);

/** Reports whether the page may act, and keeps the token for this tab if so. */
export function unlock() {
  if (loginToken) sessionStorage.setItem(TOKEN_KEY, loginToken);
  return sessionStorage.getItem(TOKEN_KEY) !== null;
}

/**
 * @param {string} url
 * @param {RequestInit} init
 */
async function request(url, init) {
  const response = await fetch(url, init).catch(() => {
    throw new Error("The process does not answer.");
  });
  if (response.ok) return response;
  if (response.status === 401) throw new Error("This login is no longer good. Open the login URL that `hedgerow status` prints.");
  const body = await response.json().catch(() => ({}));
  throw new Error(body.error ?? `The process answered ${response.status}.`);
}

/** @returns {Promise<import("./model.js").TopologyJSON>} */
export async function fetchTopology() {
  return (await request("topology", { signal: AbortSignal.timeout(TOPOLOGY_TIMEOUT) })).json();
}

const authorization = () => ({ Authorization: `Bearer ${sessionStorage.getItem(TOKEN_KEY)}` });

/** @param {FormData} form */
export const addNode = (form) =>
  request("/v1/nodes", { method: "POST", headers: authorization(), body: JSON.stringify(Object.fromEntries(form)) });

/** @param {string} peer */
export const killNode = (peer) => request(`/v1/nodes/${encodeURIComponent(peer)}`, { method: "DELETE", headers: authorization() });
