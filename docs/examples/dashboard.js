// Shows the newest event for each value of an attribute, and keeps that up to date.
//
// It uses fetch and not EventSource, which could neither keep the token out of the URL nor say why it was refused.

/**
 * One line of a subscription. Which keys it has depends on its kind.
 * @typedef {object} Envelope
 * @property {string} kind
 * @property {string} publisher
 * @property {string} time
 * @property {Record<string, unknown>} [data]
 * @property {Record<string, unknown>} [attrs] The attributes, if they were published apart from the payload.
 * @property {boolean} [late] Set on an event that is older than one already sent for its value.
 * @property {string} [narrowed_to]
 * @property {string} [waiting]
 * @property {string} [error]
 * @property {string} [code]
 */

/** @typedef {{url: string, type: string, attribute: string, filter: string, token: string}} Settings */

// The node sends a heartbeat every 15 seconds, so a longer silence means that it has gone.
const SILENCE_MS = 45_000;
const RETRY_MS = 1_000;

/** Trying again would not help, as with a wrong token or a bad filter. */
class Refusal extends Error {}

const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const typedIn = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (byId(id)).value.trim();
const asText = (/** @type {unknown} */ value) => (typeof value === "string" ? value : JSON.stringify(value));
const { compare } = new Intl.Collator(undefined, { numeric: true });

/**
 * Makes an element. Strings become text and never markup, so a publisher cannot put a script on the page.
 * @param {string} tag
 * @param {(string | Node)[]} children
 */
function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

/**
 * @param {"waiting" | "live" | "disconnected" | "refused"} state
 * @param {string} message
 */
function say(state, message) {
  document.body.dataset.state = state;
  byId("status").textContent = message;
}

/**
 * Reads a key of an event's data, or a dotted path such as "properties.net".
 * @param {any} data
 * @param {string} field
 * @returns {unknown}
 */
const valueAt = (data, field) => data?.[field] ?? field.split(".").reduce((inner, key) => inner?.[key], data);

/**
 * Fills the row of a value, and reports whether that row is new.
 * @param {Map<string, HTMLElement>} rows
 * @param {string} key
 * @param {Envelope} event
 */
function update(rows, key, event) {
  const known = rows.get(key);
  const row = known ?? element("tr");
  const fields = Object.entries({ ...event.data, ...event.attrs }).map(([name, value]) =>
    element("div", element("dt", name), element("dd", asText(value))),
  );
  row.replaceChildren(
    element("th", key),
    element("td", element("dl", ...fields)),
    element("td", event.publisher),
    element("td", new Date(event.time).toLocaleString()),
  );
  rows.set(key, row);
  return !known;
}

/** @param {Map<string, HTMLElement>} rows */
function showInOrder(rows) {
  const sorted = document.createDocumentFragment();
  for (const [, row] of [...rows].sort(([a], [b]) => compare(a, b))) sorted.append(row);
  byId("rows").replaceChildren(sorted);
}

/**
 * Returns the body of the node's answer, or throws what went wrong.
 * @param {Settings} settings
 * @param {string} path
 * @param {AbortSignal} signal
 */
async function get({ url, token }, path, signal) {
  const request = new Request(url + path, { headers: { Authorization: `Bearer ${token}` }, signal });
  const response = await fetch(request).catch(() => {
    // A browser does not tell a page which of these it was.
    throw new Error(`the node is down, its certificate is not trusted, or it lacks --allow-origin ${location.origin}`);
  });
  if (response.ok && response.body) return response.body;
  const { error } = await response.json().catch(() => ({ error: `status ${response.status}` }));
  throw response.status === 429 || response.status >= 500 ? new Error(error) : new Refusal(error);
}

/**
 * Asks where events keep the attribute, since a schema may give it a field of another name.
 * @param {Settings} settings
 * @returns {Promise<string>}
 */
async function fieldOf(settings) {
  const { types } = await new Response(await get(settings, "/v1/schema", AbortSignal.timeout(SILENCE_MS))).json();
  return types[settings.type]?.attributes[settings.attribute]?.field ?? settings.attribute;
}

/**
 * Yields the envelopes of one connection.
 * @param {Settings} settings
 * @param {AbortSignal} replaced
 * @returns {AsyncGenerator<Envelope>}
 */
async function* subscribe(settings, replaced) {
  const connection = new AbortController();
  const signal = AbortSignal.any([replaced, connection.signal]);
  const watch = () => setTimeout(() => connection.abort(new Error("the node is silent")), SILENCE_MS);
  let watchdog = watch();
  try {
    const query = new URLSearchParams({ latest: settings.attribute, filter: settings.filter });
    const body = await get(settings, `/v1/subscribe/${encodeURIComponent(settings.type)}?${query}`, signal);
    const reader = body.pipeThrough(new TextDecoderStream()).getReader();
    let partial = "";
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      clearTimeout(watchdog);
      watchdog = watch();
      const lines = chunk.value.split("\n");
      lines[0] = partial + lines[0];
      partial = lines.pop() ?? "";
      for (const line of lines) yield JSON.parse(line);
    }
    throw new Error("the stream ended");
  } finally {
    clearTimeout(watchdog);
    connection.abort();
  }
}

/**
 * Shows one connection. Each starts with all the latest values, so the old rows stay only until those have come.
 * @param {Settings} settings
 * @param {AbortSignal} replaced
 */
async function show(settings, replaced) {
  const field = await fieldOf(settings);
  /** @type {Map<string, HTMLElement>} */
  const rows = new Map();
  let live = false;
  let scope = "";
  let gaps = 0;
  for await (const envelope of subscribe(settings, replaced)) {
    replaced.throwIfAborted();
    switch (envelope.kind) {
      case "ready":
        if (envelope.narrowed_to) scope = ` The token sees only: ${envelope.narrowed_to}`;
        break;
      case "event": {
        const value = envelope.attrs ? envelope.attrs[settings.attribute] : valueAt(envelope.data, field);
        if (envelope.late || value === undefined || value === null) break;
        if (update(rows, asText(value), envelope) && live) showInOrder(rows);
        break;
      }
      case "gap":
        gaps++;
        byId("gaps").textContent = `Events may have been missed (gaps: ${gaps}), so some rows may be out of date.`;
        break;
      case "caught_up":
        live = true;
        showInOrder(rows);
        if (gaps === 0) byId("gaps").replaceChildren();
        say("live", `Live.${scope}`);
        break;
      case "heartbeat":
        if (envelope.waiting) say("waiting", `Waiting for ${envelope.waiting}.`);
        else if (live) say("live", `Live.${scope}`);
        break;
      case "error":
        throw envelope.code === "denied" || envelope.code === "invalid" ? new Refusal(envelope.error) : new Error(envelope.error);
    }
  }
}

/**
 * Connects again and again, until the node refuses or other settings replace these.
 * @param {Settings} settings
 * @param {AbortSignal} replaced
 */
async function follow(settings, replaced) {
  byId("heading").textContent = settings.attribute;
  byId("rows").replaceChildren();
  byId("gaps").replaceChildren();
  say("waiting", "Connecting…");
  while (!replaced.aborted) {
    try {
      await show(settings, replaced);
    } catch (error) {
      if (replaced.aborted) return;
      const reason = error instanceof Error ? error.message : error;
      if (error instanceof Refusal) return say("refused", `Refused: ${reason}`);
      say("disconnected", `Disconnected, and trying again: ${reason}`);
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}

let current = new AbortController();
byId("settings").addEventListener("submit", (submission) => {
  submission.preventDefault();
  const [url, type, attribute, filter, token] = ["url", "type", "attribute", "filter", "token"].map(typedIn);
  current.abort();
  current = new AbortController();
  follow({ url: url.replace(/\/$/, ""), type, attribute, filter, token }, current.signal);
});
