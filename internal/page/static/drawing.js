import { itemAfterKey } from "./arrows.js";
import { Box, widthFor } from "./box.js";
import { inColumns } from "./columns.js";
import { html, setAttributes, setText, svg } from "./dom.js";
import { count, joinFacts } from "./format.js";
import { looksOf } from "./look.js";
import { depthOf } from "./model.js";
import { inOutline } from "./outline.js";
import { Viewport } from "./viewport.js";

/** @import { Emphasis, Look } from "./look.js" */
/** @import { Item, Tree } from "./model.js" */

/** With less room than this, a tree is drawn as an outline. */
const MIN_COLUMNS_ROOM = 560;
/** Wide enough for any rate, so that the tree does not shift as rates change. */
const MIN_PUBLISHER_WIDTH = 102;
const ZOOM_STEP = 1.4;

/**
 * A Drawing is the card of one tree. It keeps its boxes, so that they glide. One box at a time is the tree's Tab stop,
 * and the zoom buttons have keys in place of stops of their own.
 */
export class Drawing {
  element = html("section", { class: "tree" });
  #summary = html("p");
  #edges = svg("g", { "aria-hidden": true });
  #junction = svg("circle", { class: "junction", r: 3.5 });
  #picture = svg("svg", { role: "tree", "aria-describedby": "keys" }, this.#edges, this.#junction);
  #viewport = new Viewport(this.#picture);
  /** @type {Map<string, Box>} */
  #boxes = new Map();
  /** @type {Item[]} In the order of the drawing. */
  #items = [];
  #stopID = "";

  /** @param {Tree} tree */
  constructor({ title }) {
    setAttributes(this.#picture, { "aria-label": title });
    const header = html("header", {}, html("hgroup", {}, html("h2", {}, title), this.#summary),
      button("−", "Zoom out", () => this.#zoom("-")),
      button("+", "Zoom in", () => this.#zoom("+")),
      button("Fit", "Fit the width, or go back to the natural size", () => this.#zoom("0")));
    this.element.append(header, this.#viewport.element);
    this.#picture.addEventListener("keydown", (event) => this.#onKey(event));
    this.element.addEventListener("focusin", ({ target }) => this.#onFocus(target));
  }

  /**
   * @param {Tree} tree
   * @param {number} room The width of the page's drawings.
   * @param {Emphasis} emphasis
   */
  show(tree, room, emphasis) {
    const looks = looksOf(tree, emphasis);
    const lookOf = (/** @type {Item} */ item) => /** @type {Look} */ (looks.get(item));
    const widths = {
      seat: widthFor(tree.seats.map(lookOf)),
      publisher: Math.max(MIN_PUBLISHER_WIDTH, widthFor(tree.publishers.map(lookOf))),
    };
    const { places, junction, width, height } = (room < MIN_COLUMNS_ROOM ? inOutline : inColumns)(tree, widths, room);
    for (const [item, place] of places) this.#boxFor(item.id).show(item, lookOf(item), place);
    this.#setItems([...places.keys()]);

    this.#junction.style.display = junction ? "" : "none";
    if (junction) this.#junction.style.transform = `translate(${junction.x}px, ${junction.y}px)`;
    this.element.style.flexBasis = `${width + 2}px`;
    this.#viewport.setSize(width, height);
    setText(this.#summary, summaryOf(tree));
  }

  /**
   * @param {string} id
   * @returns {Box | undefined}
   */
  box(id) {
    return this.#boxes.get(id);
  }

  /**
   * Moves the focus to a box, and scrolls no more than is needed to show it.
   * @param {string} [id] The default is the first.
   */
  focus(id = this.#items[0].id) {
    this.box(id)?.element.focus({ preventScroll: true });
    this.box(id)?.reveal("nearest");
  }

  /** @param {string} id */
  #boxFor(id) {
    let box = this.box(id);
    if (!box) {
      this.#boxes.set(id, (box = new Box()));
      this.#edges.append(box.edge);
      this.#picture.append(box.element);
    }
    return box;
  }

  /**
   * Removes the boxes of all other items. If one of those is the Tab stop, the item now in its place takes over.
   * @param {Item[]} items
   */
  #setItems(items) {
    const present = new Set(items.map(({ id }) => id));
    if (!present.has(this.#stopID)) {
      const focused = this.box(this.#stopID)?.element === document.activeElement;
      const index = this.#items.findIndex(({ id }) => id === this.#stopID);
      this.#setStop(items[Math.min(Math.max(index, 0), items.length - 1)].id);
      if (focused) this.focus(this.#stopID);
    }
    this.#items = items;
    for (const [id, box] of this.#boxes) {
      if (present.has(id)) continue;
      box.remove();
      this.#boxes.delete(id);
    }
  }

  /** @param {string} id */
  #setStop(id) {
    this.box(this.#stopID)?.element.setAttribute("tabindex", "-1");
    this.box((this.#stopID = id))?.element.setAttribute("tabindex", "0");
  }

  /** @param {EventTarget | null} target */
  #onFocus(target) {
    if (!(target instanceof SVGElement) || !target.dataset.id) return;
    this.#setStop(target.dataset.id);
    // The browser may leave the box under the card's header. Scrolling during a click would move it from the pointer.
    if (target.matches(":focus-visible")) this.box(this.#stopID)?.reveal("nearest");
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const from = this.#items.find(({ id }) => id === this.#stopID);
    if (!from || event.ctrlKey || event.metaKey || event.altKey) return;
    const to = itemAfterKey(event.key, from, this.#items);
    if (!to && !this.#zoom(event.key)) return;
    event.preventDefault();
    this.focus((to ?? from).id);
  }

  /**
   * @param {string} key
   * @returns {boolean} whether the key is one for zooming.
   */
  #zoom(key) {
    if (key === "+" || key === "=") this.#viewport.zoomBy(ZOOM_STEP);
    else if (key === "-") this.#viewport.zoomBy(1 / ZOOM_STEP);
    else if (key === "0") this.#viewport.reset();
    else return false;
    return true;
  }
}

/** @type {(text: string, purpose: string, act: () => void) => HTMLElement} */
function button(text, purpose, act) {
  const element = html("button", { type: "button", tabindex: -1, title: purpose, "aria-label": purpose }, text);
  element.addEventListener("click", act);
  return element;
}

/** @param {Tree} tree */
function summaryOf({ seats }) {
  const roots = seats.filter((seat) => seat.root && !seat.unreachable);
  return joinFacts([count(seats.length, "seat"), count(roots.length, "root"), `depth ${depthOf(seats)}`]);
}
