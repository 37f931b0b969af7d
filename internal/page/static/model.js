// Turns answers of /debug/topology into linked trees, with rates of traffic.

/** @import { Meter } from "./meter.js" */
/** @import { HistoryJSON, SeatJSON, TopologyJSON, TroubleJSON } from "./server.js" */

/**
 * @typedef {object} Seat
 * @property {"seat"} kind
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
 * @property {boolean} local
 * @property {boolean} unreachable
 * @property {boolean} childrenUnknown
 * @property {number | undefined} received
 * @property {number | undefined} rate
 */

/**
 * @typedef {object} Publisher
 * @property {"publisher"} kind
 * @property {string} id
 * @property {string} peer
 * @property {string} name
 * @property {string} type
 * @property {boolean} local
 * @property {boolean} unreachable
 * @property {number | undefined} published
 * @property {number | undefined} rate
 */

/** @typedef {Seat | Publisher} Item What a box stands for. */

/**
 * @typedef {object} Tree
 * @property {string} key
 * @property {string} type
 * @property {string} title
 * @property {Seat[]} seats Parents come before their children.
 * @property {Seat[]} tops The roots, and the seats that are adrift.
 * @property {Publisher[]} publishers
 */

/** @typedef {{name: string, unreachable: boolean, seats: Seat[], feeds: Publisher[]}} Peer */

/**
 * @typedef {object} Network
 * @property {string} name Of the node whose view this is.
 * @property {"node" | "shared" | "testnet"} scope
 * @property {boolean} partial
 * @property {boolean} editable
 * @property {Date} seen
 * @property {Tree[]} trees
 * @property {Map<string, Seat>} seats
 * @property {Map<string, Peer>} peers
 * @property {Publisher[]} publishers
 * @property {TroubleJSON[]} troubles
 * @property {HistoryJSON | undefined} history
 */

/** What the grant tree has in place of an attribute's name. */
const GRANT_TREE = "(grants)";

const { compare } = new Intl.Collator("en", { numeric: true });

/** @param {Seat} seat */
export const isAdrift = (seat) => !seat.root && !seat.parent;

/** @param {Seat[]} seats */
export const depthOf = (seats) => seats.reduce((deepest, seat) => Math.max(deepest, seat.depth), 0);

/** @param {Tree} tree */
export const itemsOf = (tree) => /** @type {Item[]} */ ([...tree.publishers, ...tree.seats]);

/** @param {{name?: string, peer: string}} holder */
const nameOf = ({ name, peer }) => name || (peer ? "…" + peer.slice(-8) : "unknown member");

/**
 * @param {TopologyJSON} json
 * @param {Meter} meter
 * @returns {Network}
 */
export function readNetwork(json, meter) {
  meter.startSample(performance.now());
  /** @type {Publisher[]} */
  const publishers = json.publishers.map((p) => {
    const id = `${p.type}/${p.peer}`;
    return {
      kind: "publisher", id, peer: p.peer, name: nameOf(p), type: p.type,
      local: p.local ?? false, unreachable: p.unreachable ?? false, published: p.published, rate: meter.rate(id, p.published),
    };
  });
  publishers.sort((a, b) => compare(a.name, b.name));

  const trees = json.trees.map(({ type, attribute, seats }) => {
    /** @type {Tree} */
    const tree = {
      key: `${type}/${attribute}`, type, title: titleOf(type, attribute),
      publishers: publishers.filter((p) => p.type === type), seats: [], tops: [],
    };
    linkSeats(tree, seats, meter);
    return tree;
  });
  const seats = trees.flatMap((tree) => tree.seats);
  return {
    name: json.name ?? "", scope: json.scope ?? "node", partial: json.partial ?? false, editable: json.editable ?? false,
    seen: new Date(), trees, publishers, peers: groupByPeer([...seats, ...publishers]),
    seats: new Map(seats.map((seat) => [seat.id, seat])), troubles: json.troubles ?? [], history: json.history,
  };
}

/**
 * Makes all rates unknown, for when there is no news of them.
 * @param {Network} network
 */
export function forgetRates(network) {
  for (const item of [...network.seats.values(), ...network.publishers]) item.rate = undefined;
}

/**
 * Links seats, in an order that is the same from one answer to the next. Views
 * taken at different moments can form a cycle, which is cut where first met.
 * @param {Tree} tree
 * @param {SeatJSON[]} listed
 * @param {Meter} meter
 */
function linkSeats(tree, listed, meter) {
  listed.sort((a, b) => compare(a.credential ?? "", b.credential ?? "") || compare(nameOf(a), nameOf(b)) || compare(a.id, b.id));
  const pending = new Set(listed.map((s) => s.id));
  const byParent = Map.groupBy(listed, (s) => (s.parent !== null && pending.has(s.parent) ? s.parent : null));

  /** @type {(s: SeatJSON, parent: Seat | null) => void} */
  const descend = (s, parent) => {
    if (!pending.delete(s.id)) return;
    /** @type {Seat} */
    const seat = {
      kind: "seat", id: s.id, peer: s.peer, name: nameOf(s), credential: s.credential ?? "",
      tree, parent, children: [], depth: (parent?.depth ?? 0) + 1,
      root: s.parent === null && !s.detached, relay: s.relay ?? false, local: s.local ?? false,
      unreachable: s.unreachable ?? false, childrenUnknown: s.children_unknown ?? false,
      received: s.received, rate: meter.rate(s.id, s.received),
    };
    tree.seats.push(seat);
    (parent?.children ?? tree.tops).push(seat);
    for (const child of byParent.get(s.id) ?? []) descend(child, seat);
  };
  for (const s of [...(byParent.get(null) ?? []), ...listed]) descend(s, null);
}

/** @param {Item[]} items */
function groupByPeer(items) {
  /** @type {Map<string, Peer>} */
  const peers = new Map();
  for (const [id, held] of Map.groupBy(items.filter((item) => item.peer), (item) => item.peer)) {
    peers.set(id, {
      name: held[0].name,
      unreachable: held.some((item) => item.unreachable),
      seats: held.filter((item) => item.kind === "seat"),
      feeds: held.filter((item) => item.kind === "publisher"),
    });
  }
  return peers;
}

/**
 * @param {string} type
 * @param {string} attribute
 */
function titleOf(type, attribute) {
  if (attribute === GRANT_TREE) return `${type}, grant tree`;
  return attribute ? `${type} by ${attribute}` : type;
}
