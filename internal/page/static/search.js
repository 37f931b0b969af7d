import { byID, setText } from "./dom.js";
import { itemsOf } from "./model.js";

/** @import { Item, Tree } from "./model.js" */

/** @typedef {{tree: Tree, item: Item}} Match */

/** Peer ids are not drawn, and a few letters occur in most of them. It takes this many to search in them. */
const MIN_PEER_QUERY = 8;

/** Search finds seats and publishers by name, credential or peer id, and steps through them. */
export class Search {
  #input = /** @type {HTMLInputElement} */ (byID("find"));
  /** @type {Match[]} */
  #matches = [];
  /** The id of the item that was last gone to. */
  #currentID = "";

  /**
   * @param {object} actions
   * @param {() => void} actions.redraw Must call update.
   * @param {(match: Match) => void} actions.reveal Brings a match into view.
   * @param {(match: Match) => void} actions.choose Selects a match and moves the focus there.
   */
  constructor({ redraw, reveal, choose }) {
    /** @param {string} [id] The default is the first match. */
    const goTo = (id = "") => {
      this.#currentID = id;
      redraw();
      if (this.current) reveal(this.current);
    };
    /** @param {number} steps */
    const go = (steps) => goTo(this.#matches.at((this.#index() + steps) % this.#matches.length)?.item.id);
    this.#input.addEventListener("input", () => goTo());
    this.#input.addEventListener("keydown", (event) => {
      if (event.key !== "ArrowDown" && event.key !== "ArrowUp") return;
      event.preventDefault();
      go(event.key === "ArrowDown" ? 1 : -1);
    });
    byID("next-match").addEventListener("click", () => go(1));
    byID("previous-match").addEventListener("click", () => go(-1));
    byID("search").addEventListener("submit", (event) => {
      event.preventDefault();
      if (this.current) choose(this.current);
    });
  }

  /** @returns {Match | undefined} */
  get current() {
    return this.#matches[this.#index()];
  }

  /**
   * Searches again, and says how many match.
   * @param {Tree[]} trees In the order of the page.
   * @returns {Set<string> | undefined} the ids of the items that match, or nothing if there is no query.
   */
  update(trees) {
    const query = this.#input.value.trim();
    /** @type {Map<string, Match>} A publisher is in each tree of its type, and counts once. */
    const found = new Map();
    for (const tree of query ? trees : []) {
      for (const item of itemsOf(tree)) if (!found.has(item.id) && matches(item, query)) found.set(item.id, { tree, item });
    }
    // Whoever types "node-1" wants that member before node-10.
    const exact = (/** @type {Match} */ { item }) => Number(item.name.toLowerCase() === query.toLowerCase());
    this.#matches = [...found.values()].sort((a, b) => exact(b) - exact(a));
    this.#currentID = this.current?.item.id ?? "";

    setText(byID("found"), found.size > 0 ? `${this.#index() + 1} of ${found.size}` : query && "no match");
    byID("next-match").hidden = byID("previous-match").hidden = found.size < 2;
    return query ? new Set(found.keys()) : undefined;
  }

  #index() {
    return Math.max(0, this.#matches.findIndex(({ item }) => item.id === this.#currentID));
  }
}

/**
 * @param {Item} item
 * @param {string} query
 */
function matches(item, query) {
  const shown = item.kind === "seat" ? [item.name, item.credential] : [item.name];
  return shown.some((text) => text.toLowerCase().includes(query.toLowerCase())) ||
    (query.length >= MIN_PEER_QUERY && item.peer.includes(query));
}
