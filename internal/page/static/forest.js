import { byID, html, patch } from "./dom.js";
import { Drawing } from "./drawing.js";
import { isAdrift } from "./model.js";
import { showTreesPane } from "./panes.js";

/** @import { Emphasis } from "./look.js" */
/** @import { Tree } from "./model.js" */

/** Moving dots on more edges than this would only cost a processor. */
const MAX_LIVELY_SEATS = 120;

/** The Forest has a drawing for each tree, and the list that leads to them. */
export class Forest {
  #cards = byID("trees");
  /** @type {Map<string, Drawing>} In the order of the page. */
  #drawings = new Map();
  #room = 0;

  constructor() {
    byID("tree-list").addEventListener("click", ({ target }) => {
      const key = target instanceof Element && target.closest("button")?.dataset.tree;
      const drawing = key && this.#drawings.get(key);
      if (!drawing) return;
      showTreesPane();
      drawing.element.scrollIntoView({ block: "start" });
      drawing.focus();
    });
  }

  /**
   * Puts the largest trees first, except that one which is on the page keeps its place.
   * @param {Tree[]} trees
   */
  inOrder(trees) {
    const places = new Map([...this.#drawings.keys()].map((key, i) => [key, i]));
    const placeOf = (/** @type {Tree} */ tree) => places.get(tree.key) ?? places.size;
    return trees.toSorted((a, b) => placeOf(a) - placeOf(b) || b.seats.length - a.seats.length);
  }

  /**
   * @param {Tree[]} trees As inOrder returns them.
   * @param {Emphasis} emphasis
   */
  show(trees, emphasis) {
    // The cards have no width while a phone shows the side panel in their place. Each has a border of a pixel.
    if (this.#cards.clientWidth > 0) this.#room = this.#cards.clientWidth - 2;
    this.#removeAllBut(new Set(trees.map(({ key }) => key)));
    for (const tree of trees) {
      let drawing = this.#drawings.get(tree.key);
      if (!drawing) {
        this.#drawings.set(tree.key, (drawing = new Drawing(tree)));
        this.#cards.append(drawing.element);
      }
      drawing.show(tree, this.#room, emphasis);
    }
    this.#cards.classList.toggle("lively", trees.flatMap(({ seats }) => seats).length <= MAX_LIVELY_SEATS);
    byID("empty").hidden = trees.length > 0;
    patch(byID("tree-list"), trees.map(listEntry));
  }

  /**
   * @param {Tree} tree
   * @returns {Drawing | undefined}
   */
  drawing(tree) {
    return this.#drawings.get(tree.key);
  }

  /** @param {Set<string>} keys */
  #removeAllBut(keys) {
    for (const [key, { element }] of this.#drawings) {
      if (keys.has(key)) continue;
      element.remove();
      this.#drawings.delete(key);
    }
  }
}

/** @param {Tree} tree */
function listEntry({ key, title, seats }) {
  const ailing = seats.filter((seat) => seat.unreachable || isAdrift(seat)).length;
  const warning = html("strong", { title: "Seats that are unreachable or have no parent" }, ` · ${ailing} in trouble`);
  const button = html("button", { type: "button", "data-tree": key }, title, html("span", {}, ` ${seats.length}`), ailing > 0 ? warning : "");
  return html("li", {}, button);
}
