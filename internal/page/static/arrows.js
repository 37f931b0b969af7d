// Moves through a tree by the keys that trees have everywhere: up and down the list, left to the parent, right to a child.

/** @import { Item } from "./model.js" */

/**
 * @param {string} key As in a keyboard event.
 * @param {Item} from
 * @param {Item[]} items All of the tree's: the publishers, and then each seat before its children.
 * @returns {Item | undefined} nothing if the key is not one for moving.
 */
export function itemAfterKey(key, from, items) {
  const index = items.indexOf(from);
  switch (key) {
    case "ArrowDown":
      return items[index + 1] ?? from;
    case "ArrowUp":
      return items[index - 1] ?? from;
    case "ArrowLeft":
      return from.kind === "seat" ? (from.parent ?? from.tree.publishers[0] ?? from) : from;
    case "ArrowRight":
      return items.find((item) => item.kind === "seat" && (from.kind === "seat" ? item.parent === from : item.root)) ?? from;
    case "Home":
      return items[0];
    case "End":
      return items.at(-1);
  }
  return undefined;
}
