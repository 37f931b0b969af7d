// One worker of a Hedgerow group. Start as many as you like: each event goes to one of them.
//
// The environment gives HEDGEROW_URL, HEDGEROW_TOKEN_FILE and, if needed, HEDGEROW_CA.

import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

/**
 * One line of a subscription. Which keys it has depends on its kind.
 * @typedef {object} Envelope
 * @property {string} kind
 * @property {string} [feed] With seq, it identifies an event.
 * @property {number} [seq]
 * @property {Record<string, unknown>} [data]
 * @property {number} [ack] The number by which to answer for an event or a gap.
 * @property {number} [try]
 * @property {number} [worker] The number by which to leave the group.
 * @property {string} [error]
 * @property {string} [code]
 */

/**
 * Does the work for one event; put your own here. If it throws, the event is tried again, and in the end
 * becomes a dead letter. A crash can also bring back an event that was done, so make it safe to repeat.
 * @param {Envelope} event
 */
async function handle({ data }) {
  if (typeof data?.place !== "string") throw new Error("the quake has no place");
  console.log(`magnitude ${data.mag} at ${data.place}`);
}

// The node sends a heartbeat every 15 seconds, so a longer silence means that it has gone.
const SILENCE_MS = 45_000;
const RETRY_MS = 1_000;

const [type, group, filter = ""] = process.argv.slice(2);
const { HEDGEROW_URL, HEDGEROW_TOKEN_FILE, HEDGEROW_CA } = process.env;
if (!type || !group || !HEDGEROW_URL || !HEDGEROW_TOKEN_FILE) {
  quit("usage: HEDGEROW_URL=URL HEDGEROW_TOKEN_FILE=FILE node worker.mjs TYPE GROUP [FILTER]");
}
const url = HEDGEROW_URL.replace(/\/$/, "");
const { protocol, hostname } = new URL(url);
if (protocol !== "https:" && !["localhost", "127.0.0.1", "[::1]"].includes(hostname)) {
  quit("refused: the URL needs https://, or the token would travel unencrypted");
}
const options = {
  headers: { Authorization: `Bearer ${readFileSync(HEDGEROW_TOKEN_FILE, "utf8").trim()}` },
  ca: HEDGEROW_CA ? readFileSync(HEDGEROW_CA) : undefined,
  timeout: SILENCE_MS,
};
const groupPath = `/v1/durable/${encodeURIComponent(group)}`;

/** @type {number | undefined} The node's number for this worker, while it is connected. */
let worker;
/** Settles once the node has the answer for the envelope in hand. */
let inHand = Promise.resolve();
let stopping = false;

/**
 * Ends the program over something that trying again would not mend.
 * @param {string} reason
 * @returns {never}
 */
function quit(reason) {
  console.error(reason);
  process.exit(1);
}

/**
 * @param {string} method
 * @param {string} path
 */
async function request(method, path) {
  /** @type {http.IncomingMessage} */
  const response = await new Promise((resolve, reject) => {
    const outgoing = (protocol === "https:" ? https : http).request(url + path, { ...options, method }, resolve);
    outgoing.on("timeout", () => outgoing.destroy(new Error("the node is silent")));
    outgoing.on("error", reject).end();
  });
  const status = response.statusCode ?? 0;
  if (status < 300) return response;
  const reason = `${status} ${(await text(response)).trim()}`;
  if (status === 409 || status === 429 || status >= 500) throw new Error(reason);
  quit(`refused: ${reason}`);
}

/** @param {string} action */
async function tellGroup(action) {
  (await request("POST", `${groupPath}/${action}`)).resume();
}

/**
 * Splits at line feeds only. Newer versions of readline also split at U+2028, which an event may contain.
 * @param {http.IncomingMessage} stream
 * @returns {AsyncGenerator<Envelope>}
 */
async function* envelopes(stream) {
  let partial = "";
  for await (const chunk of stream.setEncoding("utf8")) {
    const lines = chunk.split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop();
    for (const line of lines) yield JSON.parse(line);
  }
}

/** @param {Envelope} envelope An event or a gap, either of which needs an answer. */
async function answer(envelope) {
  let verdict = "ack";
  try {
    if (envelope.kind === "event") await handle(envelope);
    else console.error(`events may be missing: ${JSON.stringify(envelope)}`);
  } catch (error) {
    console.error(`try ${envelope.try} of ${envelope.feed}/${envelope.seq} failed: ${error}`);
    verdict = "nak";
  }
  await tellGroup(`${verdict}/${envelope.ack}`);
}

/** Works for as long as one connection lasts. */
async function work() {
  // This worker does one event at a time, so it leaves the others for workers that are free.
  const query = new URLSearchParams({ filter, group, max_unacked: "1", ack_wait: "30s", max_deliver: "5" });
  for await (const envelope of envelopes(await request("GET", `/v1/subscribe/${encodeURIComponent(type)}?${query}`))) {
    if (stopping) continue; // To close the stream before leaving would cost its events a try.
    if (envelope.kind === "ready") {
      worker = envelope.worker;
      console.error(`connected: ${JSON.stringify(envelope)}`);
    } else if (envelope.kind === "event" || envelope.kind === "gap") {
      inHand = answer(envelope);
      await inHand;
    } else if (envelope.kind === "error") {
      if (envelope.code === "denied" || envelope.code === "invalid") quit(`refused: ${envelope.error}`);
      throw new Error(envelope.error);
    }
  }
  throw new Error("the stream ended");
}

/** Finishes the event in hand, and gives back any that the node has sent since. */
async function stop() {
  stopping = true;
  console.error("stopping");
  try {
    await inHand;
    if (worker) await tellGroup(`leave/${worker}`);
  } catch (error) {
    console.error(`could not leave, so an event may lose a try: ${error}`);
  }
  process.exit(0);
}

// The same signal a second time ends the program at once.
process.once("SIGTERM", stop).once("SIGINT", stop);
while (!stopping) {
  try {
    await work();
  } catch (error) {
    worker = undefined;
    inHand = Promise.resolve();
    if (!stopping) console.error(`disconnected, and trying again: ${error}`);
    await sleep(RETRY_MS);
  }
}
