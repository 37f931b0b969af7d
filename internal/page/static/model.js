// @ts-check
// Turns answers of /debug/topology into linked trees, with rates of traffic.

/**
 * The JSON of package api.
 * @typedef {{id: string, peer: string, name?: string, credential?: string, parent: string | null,
 *   relay?: boolean, detached?: boolean, received?: number}} SeatJSON
 * @typedef {{type: string, peer: string, name?: string, published?: number}} PublisherJSON
 * @typedef {{scope?: "node" | "shared" | "testnet", editable?: boolean, partial?: boolean,
 *   trees: {type: string, attribute: string, seats: SeatJSON[]}[], publishers?: PublisherJSON[]}} TopologyJSON
 */

/**
 * @typedef {object} Seat
 * @property {string} id
 * @property {string} peer Empty if the holder is not known.
 * @property {string} name
 * @property {string} credential Empty if not known.
 * @property {Tree} tree
 * @property {Seat | null} parent
 * @property {Seat[]} children
 * @property {number} depth
 * @property {boolean} root
 * @property {boolean} relay
 * @property {number | undefined} received
 * @property {number} rate
 *
 * @typedef {{id: string, type: string, peer: string, name: string, published?: number, rate: number}} Publisher
 *
 * @typedef {object} Tree
 * @property {string} key
 * @property {string} title
 * @property {Seat[]} seats
 * @property {Seat[]} tops The roots, and the seats that are adrift.
 * @property {Publisher[]} publishers
 *
 * @typedef {{name: string, seats: Seat[], feeds: Publisher[]}} Peer
 * @typedef {{trees: Tree[], seats: Map<string, Seat>, peers: Map<string, Peer>, publishers: Publisher[]}} Network
 */

/** Rates are averages over this many milliseconds. */
const RATE_WINDOW = 8000;

/** A Meter turns counters into rates. */
export class Meter {
  /** @type {{time: number, counts: Map<string, number>}[]} */
  #samples = [];

  /** @param {number} time */
  startSample(time) {
    while (this.#samples.length > 1 && time - this.#samples[0].time > RATE_WINDOW) this.#samples.shift();
    this.#samples.push({ time, counts: new Map() });
  }

  /**
   * @param {string} id
   * @param {number | undefined} count
   */
  rate(id, count) {
    if (count === undefined) return 0;
    const now = this.#samples[this.#samples.length - 1];
    now.counts.set(id, count);
    // A publisher's count starts again with each feed.
    const then = this.#samples.find(({ counts }) => (counts.get(id) ?? Infinity) <= count) ?? now;
    return then === now ? 0 : (1000 * (count - (then.counts.get(id) ?? 0))) / (now.time - then.time);
  }
}

/** @param {Seat} seat */
export const isAdrift = (seat) => !seat.root && !seat.parent;

const { compare } = new Intl.Collator("en", { numeric: true });

/** @param {{name?: string, peer: string}} holder */
const nameOf = ({ name, peer }) => name || (peer ? "…" + peer.slice(-8) : "unknown member");

/**
 * @param {TopologyJSON} json
 * @param {Meter} meter
 * @returns {Network}
 */
export function readNetwork(json, meter) {
  meter.startSample(performance.now());
  const publishers = (json.publishers ?? []).map((p) => {
    const id = `${p.type}/${p.peer}`;
    return { ...p, id, name: nameOf(p), rate: meter.rate(id, p.published) };
  });
  publishers.sort((a, b) => compare(a.name, b.name));

  const trees = json.trees.map(({ type, attribute, seats }) => {
    /** @type {Tree} */
    const tree = {
      key: `${type}/${attribute}`,
      title: titleOf(type, attribute),
      publishers: publishers.filter((p) => p.type === type),
      seats: [],
      tops: [],
    };
    plant(tree, seats, meter);
    return tree;
  });
  const seats = trees.flatMap((tree) => tree.seats);

  /** @type {Map<string, Peer>} */
  const peers = new Map();
  /** @param {Seat | Publisher} holder */
  const peerOf = ({ peer, name }) => {
    const known = peers.get(peer) ?? { name, seats: [], feeds: [] };
    peers.set(peer, known);
    return known;
  };
  for (const seat of seats) if (seat.peer) peerOf(seat).seats.push(seat);
  for (const publisher of publishers) peerOf(publisher).feeds.push(publisher);
  return { trees, publishers, peers, seats: new Map(seats.map((seat) => [seat.id, seat])) };
}

/**
 * Links seats, in an order that is the same from one answer to the next. Views
 * taken at different moments can form a cycle, which is cut where first met.
 * @param {Tree} tree
 * @param {SeatJSON[]} listed
 * @param {Meter} meter
 */
function plant(tree, listed, meter) {
  listed.sort((a, b) => compare(a.credential ?? "", b.credential ?? "") || compare(nameOf(a), nameOf(b)) || compare(a.id, b.id));
  const pending = new Set(listed.map((s) => s.id));
  const byParent = Map.groupBy(listed, (s) => (s.parent !== null && pending.has(s.parent) ? s.parent : null));

  /** @type {(s: SeatJSON, parent: Seat | null) => void} */
  const descend = (s, parent) => {
    if (!pending.delete(s.id)) return;
    /** @type {Seat} */
    const seat = {
      id: s.id, peer: s.peer, name: nameOf(s), credential: s.credential ?? "",
      tree, parent, children: [], depth: (parent?.depth ?? 0) + 1,
      root: s.parent === null && !s.detached, relay: s.relay ?? false,
      received: s.received, rate: meter.rate(s.id, s.received),
    };
    tree.seats.push(seat);
    (parent?.children ?? tree.tops).push(seat);
    for (const child of byParent.get(s.id) ?? []) descend(child, seat);
  };
  for (const s of [...(byParent.get(null) ?? []), ...listed]) descend(s, null);
}

/** What the grant tree has in place of an attribute's name. */
const GRANT_TREE = "(grants)";

/**
 * @param {string} type
 * @param {string} attribute
 * @returns {string} what a tree is called
 */
function titleOf(type, attribute) {
  if (attribute === GRANT_TREE) return `${type}, grant tree`;
  return attribute ? `${type} by ${attribute}` : type;
}
