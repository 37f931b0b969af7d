// @ts-check
import { Box, widthFor } from "./box.js";
import { count, formatRate, html, setAttributes, setText, svg } from "./dom.js";
import { layOut } from "./layout.js";
import { isAdrift } from "./model.js";
import { Viewport } from "./viewport.js";

/** @typedef {import("./model.js").Seat} Seat */
/** @typedef {import("./model.js").Tree} Tree */
/** @typedef {import("./model.js").Publisher} Publisher */
/** @typedef {import("./box.js").Look} Look */
/** @typedef {{x: number, y: number}} Point */
/** @typedef {{peer: string, query: string}} Focus */

const ROW = 39;
const GAP = 56;
const MARGIN = 16;
/** Wide enough for any rate, so that the tree does not shift as rates change. */
const MIN_PUBLISHER_WIDTH = 94;
const CORNER = 6;
const BEND = 16;
/** Moving dots on more edges than this would only cost a processor. */
const MAX_LIVELY_SEATS = 120;
const ZOOM_STEP = 1.4;

/** A Drawing is the card of one tree. It keeps its boxes, so that they glide. */
export class Drawing {
  element = html("section");
  #summary = html("p");
  #edges = svg("g");
  #junction = svg("circle", { class: "junction", r: 3.5 });
  #scene = svg("g");
  #viewport;
  /** @type {Map<string, Box>} */
  #boxes = new Map();

  /** @param {Tree} tree */
  constructor(tree) {
    const frame = svg("svg", { role: "group", "aria-label": tree.title });
    this.#viewport = new Viewport(frame, this.#scene);
    this.#scene.append(this.#edges, this.#junction);
    frame.append(this.#scene);
    const header = html("header", "", html("h2", tree.title), this.#summary,
      button("−", "Zoom out", () => this.#viewport.zoomBy(1 / ZOOM_STEP)),
      button("+", "Zoom in", () => this.#viewport.zoomBy(ZOOM_STEP)),
      button("Fit", "Fit to the width", () => this.#viewport.fit()));
    this.element.className = "tree";
    this.element.append(header, frame);
  }

  /**
   * @param {Tree} tree
   * @param {number} room The width of the page's drawings.
   * @param {Focus} focus
   */
  show(tree, room, focus) {
    const seatLooks = new Map(tree.seats.map((seat) => [seat, seatLook(seat, focus)]));
    const publisherLooks = tree.publishers.map((publisher) => publisherLook(publisher, focus));
    const width = widthFor([...seatLooks.values()]);
    const publisherWidth = Math.max(MIN_PUBLISHER_WIDTH, widthFor(publisherLooks));
    const fed = publisherLooks.length > 0;
    const left = MARGIN + (fed ? publisherWidth + GAP / 2 + GAP : GAP / 2);
    const layout = layOut(tree.tops, Math.floor((room - left - MARGIN + GAP) / (width + GAP)));

    // Publishers stand level with what they feed, unless that is far down the page.
    const half = Math.max(0, publisherLooks.length - 1) / 2;
    const rowsAbove = Math.max(0, half - layout.middle);
    /** @param {number} row */
    const yOf = (row) => Math.round(MARGIN + (row + rowsAbove + 0.5) * ROW);
    const feedRow = Math.min(layout.middle, half + 5);
    const junction = { x: left - GAP, y: yOf(feedRow) };
    this.#junction.style.transform = `translate(${junction.x}px, ${junction.y}px)`;
    this.#junction.style.display = fed ? "" : "none";

    tree.publishers.forEach(({ id }, i) => {
      const box = this.#box(id);
      const y = yOf(feedRow - half + i);
      box.show(publisherLooks[i], { x: MARGIN, y, width: publisherWidth });
      box.edge.classList.add("feed");
      const outlet = { x: MARGIN + publisherWidth, y };
      box.route(`M${outlet.x} ${y}${curve(outlet, junction)}`);
    });

    const traced = pathsTo(tree, focus.peer);
    /** @type {Map<Seat | null, Point>} Where the edges to a seat's children start. */
    const outlets = new Map();
    for (const { seat, column, row, rail } of layout.spots) {
      const box = this.#box(seat.id);
      const at = { x: left + column * (width + GAP), y: yOf(row) };
      const from = seat.root && fed ? junction : outlets.get(seat.parent);
      outlets.set(seat, { x: at.x + width, y: at.y });
      box.show(/** @type {Look} */ (seatLooks.get(seat)), { ...at, width });
      box.edge.classList.toggle("feed", seat.root);
      box.edge.classList.toggle("traced", traced.has(seat));
      setAttributes(box.element, { "data-parent": seat.parent?.id ?? "" });
      box.route(from ? route(from, at, yOf(row - (rail ?? 0))) : "");
    }
    this.#removeAllBut(new Set([...tree.seats, ...tree.publishers].map(({ id }) => id)));

    const sceneWidth = left + layout.columns * (width + GAP) - GAP + MARGIN;
    this.element.style.flexBasis = `${sceneWidth + 2}px`;
    this.element.classList.toggle("lively", tree.seats.length <= MAX_LIVELY_SEATS);
    this.#viewport.setSceneSize(sceneWidth, yOf(Math.max(layout.rows - 1, feedRow + half)) + ROW / 2 + MARGIN);
    setText(this.#summary, summary(tree));
  }

  /**
   * @param {string} id
   * @param {"joined" | "moved"} news
   */
  flash(id, news) {
    this.#boxes.get(id)?.flash(news);
  }

  /** @param {string} id */
  #box(id) {
    let box = this.#boxes.get(id);
    if (!box) {
      this.#boxes.set(id, (box = new Box(id)));
      this.#edges.append(box.edge);
      this.#scene.append(box.element);
    }
    return box;
  }

  /** @param {Set<string>} present */
  #removeAllBut(present) {
    for (const [id, box] of this.#boxes) {
      if (present.has(id)) continue;
      box.remove();
      this.#boxes.delete(id);
    }
  }
}

/** @type {(text: string, purpose: string, act: () => void) => HTMLElement} */
function button(text, purpose, act) {
  const element = html("button", text);
  element.title = element.ariaLabel = purpose;
  element.addEventListener("click", act);
  return element;
}

/** @param {Tree} tree */
function summary({ seats }) {
  const depth = seats.reduce((deepest, seat) => Math.max(deepest, seat.depth), 0);
  return `${count(seats.length, "seat")} · ${count(seats.filter((seat) => seat.root).length, "root")} · depth ${depth}`;
}

/** @type {(focus: Focus, peer: string, text: string) => Record<string, boolean>} */
const emphasis = (focus, peer, text) => ({
  selected: peer !== "" && peer === focus.peer,
  dimmed: !`${text}\n${peer}`.toLowerCase().includes(focus.query.toLowerCase()),
});

/** @type {(seat: Seat, focus: Focus) => Look} */
function seatLook(seat, focus) {
  const { peer, name, credential, root, relay, rate } = seat;
  const role = relay ? "relay" : root ? "root" : "subscriber";
  return {
    peer, rate,
    label: credential || name,
    holder: credential ? name : role,
    classes: { root, relay, adrift: isAdrift(seat), unknown: !peer, ...emphasis(focus, peer, `${name}\n${credential}`) },
  };
}

/** @type {(publisher: Publisher, focus: Focus) => Look} */
function publisherLook({ peer, name, rate }, focus) {
  const holder = rate > 0 ? `${formatRate(rate)} events/s` : "publisher";
  return { peer, rate, label: name, holder, classes: { publisher: true, ...emphasis(focus, peer, name) } };
}

/**
 * The seats through which a peer's events come.
 * @param {Tree} tree
 * @param {string} peer
 */
function pathsTo(tree, peer) {
  const path = new Set(tree.seats.filter((seat) => peer !== "" && seat.peer === peer));
  for (const seat of path) if (seat.parent) path.add(seat.parent);
  return path;
}

/**
 * A long curve is straight in the middle, so that many share one trunk.
 * @type {(from: Point, to: Point) => string}
 */
function curve(from, to) {
  const x = (from.x + to.x) / 2;
  const bend = Math.max(-BEND, Math.min(BEND, (to.y - from.y) / 2));
  return `Q${x} ${from.y} ${x} ${from.y + bend}L${x} ${to.y - bend}Q${x} ${to.y} ${to.x} ${to.y}`;
}

/**
 * An edge curves into the next column, and runs along a rail if its end is
 * further on. All have the same commands, so that one can turn into another.
 * @type {(from: Point, to: Point, railY: number) => string}
 */
function route(from, to, railY) {
  const direct = to.x - from.x <= GAP;
  const entry = { x: from.x + GAP / 2, y: direct ? to.y : railY };
  const corner = direct ? 0 : CORNER;
  const x = direct ? entry.x : to.x - GAP / 2 - CORNER / 2;
  return `M${from.x} ${from.y}${curve(from, entry)}L${x - corner} ${entry.y}Q${x} ${entry.y} ${x} ${entry.y + corner}` +
    `L${x} ${to.y - corner}Q${x} ${to.y} ${x + corner} ${to.y}L${to.x} ${to.y}`;
}
