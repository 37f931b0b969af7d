// @ts-check
import { formatRate, setAttributes, setText, svg } from "./dom.js";

export const BOX_HEIGHT = 32;
const PADDING = 10;
const MIN_WIDTH = 76;
const MAX_WIDTH = 200;
/** How long a change stays marked, and a box that has gone lingers, as in drawing.css. */
const NEWS_TIME = 5000;
const VANISH_TIME = 1200;

/**
 * @typedef {object} Look
 * @property {string} peer
 * @property {string} label
 * @property {string} holder
 * @property {number} rate
 * @property {Record<string, boolean>} classes
 */

const ruler = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));
const family = getComputedStyle(document.documentElement).fontFamily;
const LABEL_FONT = `600 11.5px ${family}`;
const HOLDER_FONT = `10px ${family}`;

/** @type {(text: string, font: string) => number} */
function measure(text, font) {
  if (ruler.font !== font) ruler.font = font;
  return ruler.measureText(text).width;
}

/**
 * Cuts out the middle, since similar credentials differ at their ends.
 * @type {(text: string, font: string, width: number) => string}
 */
function shorten(text, font, width) {
  const letters = [...text];
  for (let keep = Math.min(letters.length >> 1, 20); keep > 0 && measure(text, font) > width; keep--) {
    text = letters.slice(0, keep).join("") + "…" + letters.slice(-keep).join("");
  }
  return text;
}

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
  element = svg("g", { class: "box", tabindex: 0, role: "button" });
  edge = svg("g", { class: "edge" });
  #line = svg("path");
  #pulse = svg("path", { class: "pulse" });
  #title = svg("title");
  #halo = svg("rect", { class: "halo", x: -3, y: -BOX_HEIGHT / 2 - 3, height: BOX_HEIGHT + 6 });
  #body = svg("rect", { class: "body", y: -BOX_HEIGHT / 2, height: BOX_HEIGHT });
  #label = svg("text", { class: "label", x: PADDING, y: -2 });
  #holder = svg("text", { class: "holder", x: PADDING, y: 10.5 });
  #rate = svg("text", { class: "rate", x: -6, y: -6 });
  #written = "";
  #newsTimer = 0;

  /** @param {string} id */
  constructor(id) {
    this.element.dataset.id = id;
    this.edge.append(this.#line, this.#pulse);
    this.element.append(this.#title, this.#halo, this.#body, this.#label, this.#holder, this.#rate);
  }

  /**
   * @param {Look} look
   * @param {{x: number, y: number, width: number}} place Of the middle of its left side.
   */
  show({ peer, label, holder, rate, classes }, { x, y, width }) {
    setAttributes(this.element, { "data-peer": peer });
    this.element.style.transform = `translate(${x}px, ${y}px)`;
    for (const [name, on] of Object.entries(classes)) this.element.classList.toggle(name, on);
    setText(this.#rate, rate > 0 && !classes.publisher ? formatRate(rate) : "");
    this.edge.classList.toggle("busy", rate > 0);
    setAttributes(this.edge, { "stroke-width": Math.min(3.2, 1.1 + Math.log10(1 + rate) * 1.2).toFixed(1) });

    const written = [label, holder, width].join("\n");
    if (written === this.#written) return;
    this.#written = written;
    setAttributes(this.#body, { width });
    setAttributes(this.#halo, { width: width + 6 });
    setText(this.#title, `${label}\n${holder}`);
    setText(this.#label, shorten(label, LABEL_FONT, width - 2 * PADDING));
    setText(this.#holder, shorten(holder, HOLDER_FONT, width - 2 * PADDING));
  }

  /** @param {string} d The path of the edge. */
  route(d) {
    for (const path of [this.#line, this.#pulse]) setAttributes(path, { d });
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
    setTimeout(() => this.element.remove(), VANISH_TIME);
  }
}
