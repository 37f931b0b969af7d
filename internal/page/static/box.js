import { setAttributes, setText, svg } from "./dom.js";
import { formatRate } from "./format.js";
import { HOLDER_FONT, LABEL_FONT, measure, shorten } from "./text.js";

/** @import { Look } from "./look.js" */
/** @import { Item } from "./model.js" */

/** @typedef {{x: number, y: number}} Point */

/**
 * Where a box goes.
 * @typedef {object} Place
 * @property {number} x Of its left side.
 * @property {number} y Of its middle.
 * @property {number} width
 * @property {string} edge The path by which events come to a seat, or leave a publisher.
 * @property {Point} rateAt Where the rate is written, from x and y.
 */

/**
 * Where a whole tree goes. The places are in the order in which the arrow keys visit them, and the junction is where
 * the publishers' edges meet.
 * @typedef {{places: Map<Item, Place>, junction: Point | undefined, width: number, height: number}} Scene
 */

/** The width of a tree's seats, and of its publishers. @typedef {{seat: number, publisher: number}} Widths */

export const BOX_HEIGHT = 34;
const PADDING = 10;
const MIN_WIDTH = 76;
const MAX_WIDTH = 200;
/** How long a change stays marked, and a box that has gone lingers, as in drawing.css. */
const NEWS_TIME = 5000;
const VANISH_TIME = 1200;

/**
 * The width at which boxes show their text, within limits.
 * @param {Look[]} looks
 */
export function widthFor(looks) {
  const widths = [...looks.map((l) => measure(l.label, LABEL_FONT)), ...looks.map((l) => measure(l.holder, HOLDER_FONT))];
  const widest = widths.reduce((a, b) => Math.max(a, b), 0);
  return Math.min(MAX_WIDTH, Math.max(MIN_WIDTH, Math.ceil(widest) + 2 * PADDING));
}

/** A Box draws a seat or a publisher, and the edge that belongs to it. */
export class Box {
  #line = svg("path");
  #pulse = svg("path", { class: "pulse" });
  #title = svg("title");
  #halo = svg("rect", { class: "halo", x: -3, y: -BOX_HEIGHT / 2 - 3, height: BOX_HEIGHT + 6 });
  #body = svg("rect", { class: "body", y: -BOX_HEIGHT / 2, height: BOX_HEIGHT });
  #label = svg("text", { class: "label", x: PADDING, y: -2.5 });
  #holder = svg("text", { class: "holder", x: PADDING, y: 11 });
  #rate = svg("text", { class: "rate" });
  #badge = svg("g", { class: "badge" }, svg("circle", { r: 7.5 }), svg("text", { y: 4 }, "?"));
  #written = "";
  #newsTimer = 0;

  edge = svg("g", { class: "edge" }, this.#line, this.#pulse);
  element = svg("g", { class: "box", role: "treeitem", tabindex: -1 },
    this.#title, this.#halo, this.#body, this.#label, this.#holder, this.#rate, this.#badge);

  /**
   * @param {Item} item
   * @param {Look} look
   * @param {Place} place
   */
  show(item, look, { x, y, width, edge, rateAt }) {
    const seat = item.kind === "seat" ? item : undefined;
    setAttributes(this.element, {
      "data-id": item.id, "data-peer": item.peer, "data-parent": seat?.parent?.id ?? "",
      "aria-level": seat?.depth ?? 1, "aria-selected": look.boxClasses.selected,
    });
    this.element.style.transform = `translate(${x}px, ${y}px)`;
    for (const [name, on] of Object.entries(look.boxClasses)) this.element.classList.toggle(name, on);
    // Edges share their trunks, and the last one is drawn on top.
    if (look.edgeClasses.traced && !this.edge.matches(".traced")) this.edge.parentNode?.append(this.edge);
    for (const [name, on] of Object.entries(look.edgeClasses)) this.edge.classList.toggle(name, on);
    for (const path of [this.#line, this.#pulse]) setAttributes(path, { d: edge });
    setAttributes(this.edge, { "stroke-width": Math.min(3.2, 1.2 + Math.log10(1 + (item.rate ?? 0)) * 1.2).toFixed(1) });
    setAttributes(this.#rate, rateAt);
    setText(this.#rate, seat?.rate ? formatRate(seat.rate) : "");
    setText(this.#title, look.description);
    this.#write(look, width);
  }

  /**
   * Scrolls to the box.
   * @param {ScrollLogicalPosition} position
   */
  reveal(position) {
    // A box that is gliding would otherwise be sought where it will not stay.
    for (const animation of this.element.getAnimations()) animation.finish();
    this.#halo.scrollIntoView({ block: position, inline: position });
  }

  /** @param {"joined" | "moved"} news */
  flash(news) {
    const parts = [this.element, this.edge];
    for (const part of parts) part.classList.add(news);
    clearTimeout(this.#newsTimer);
    this.#newsTimer = setTimeout(() => parts.forEach((part) => part.classList.remove("joined", "moved")), NEWS_TIME);
  }

  remove() {
    this.edge.remove();
    this.element.classList.add("gone");
    this.element.removeAttribute("tabindex");
    setAttributes(this.element, { "aria-hidden": true });
    setTimeout(() => this.element.remove(), VANISH_TIME);
  }

  /**
   * Measuring text is slow, so it is done only after a change.
   * @param {Look} look
   * @param {number} width
   */
  #write({ label, holder }, width) {
    const written = [label, holder, width].join("\n");
    if (written === this.#written) return;
    this.#written = written;
    setAttributes(this.#body, { width });
    setAttributes(this.#halo, { width: width + 6 });
    setAttributes(this.#badge, { transform: `translate(${width})` });
    setText(this.#label, shorten(label, LABEL_FONT, width - 2 * PADDING));
    setText(this.#holder, shorten(holder, HOLDER_FONT, width - 2 * PADDING));
  }
}
