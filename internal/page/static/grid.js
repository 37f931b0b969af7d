// Places a forest from left to right, in columns and rows. A few children stand
// in a stack. Many stand side by side on shelves, each fed by a rail along its
// top, so that a large forest fills the width at a size that can be read.

/** @import { Seat } from "./model.js" */

/**
 * @typedef {object} Spot
 * @property {Seat} seat
 * @property {number} column
 * @property {number} row
 * @property {number} [rail] How many rows above the seat its edge runs.
 *
 * A Block is some spots and their outline: the least and greatest row in each column.
 * @typedef {{spots: Spot[], top: number[], bottom: number[]}} Block
 */

/** The most leaves, and the most branches, that are stacked rather than shelved. */
const MAX_STACK = 6;
/** The rows between the top of a shelf and its rail. */
const RAIL = 0.6;
/** The extra rows that a shelf keeps free above it. */
const HEADROOM = 0.26;
/** A parent stands level with the middle of its children, but at most this many rows down, so that a root is on the first screen. */
const MAX_DROP = 5;

/**
 * @param {Seat[]} tops
 * @param {number} columns How many fit. A deep tree takes more.
 * @returns {{spots: Spot[], columns: number, rows: number, middle: number}} middle is the row to feed it from.
 */
export function layOut(tops, columns) {
  const { block, middle } = arrange(tops, columns);
  const top = Math.min(...block.top);
  for (const spot of block.spots) spot.row -= top;
  return { spots: block.spots, columns: block.top.length, rows: Math.max(...block.bottom) - top + 1, middle: middle - top };
}

/**
 * @param {Seat} seat
 * @param {number} columns
 * @returns {Block} with the seat's own spot first.
 */
function subtree(seat, columns) {
  if (seat.children.length === 0) return { spots: [{ seat, column: 0, row: 0 }], top: [0], bottom: [0] };
  const { block, middle } = arrange(seat.children, columns - 1);
  const whole = { spots: [{ seat, column: 0, row: middle }], top: [middle], bottom: [middle] };
  paste(whole, block, 1, 0);
  return whole;
}

/**
 * @param {Seat[]} siblings
 * @param {number} columns
 */
function arrange(siblings, columns) {
  const subtrees = siblings.map((seat) => subtree(seat, columns));
  const branches = subtrees.filter(({ spots }) => spots.length > 1);
  const leaves = subtrees.filter(({ spots }) => spots.length === 1);
  const blocks = [branches, leaves].flatMap((group) => (group.length > MAX_STACK ? shelve(group, columns) : group));
  const block = emptyBlock();
  const entries = blocks.map((next) => {
    const overlaps = next.top.slice(0, block.bottom.length).map((top, column) => block.bottom[column] + 1 - top);
    paste(block, next, 0, overlaps.length > 0 ? Math.max(...overlaps) : 0);
    return next.spots[0].row;
  });
  return { block, middle: Math.min((entries[0] + entries[entries.length - 1]) / 2, Math.min(...block.top) + MAX_DROP) };
}

/**
 * @param {Block[]} blocks
 * @param {number} columns
 */
function shelve(blocks, columns) {
  /** @type {Block[][]} */
  const shelves = [];
  /** @param {Block[]} shelf */
  const width = (shelf) => shelf.reduce((sum, block) => sum + block.top.length, 0);
  /** @param {Block} block */
  const height = (block) => Math.max(...block.bottom) - Math.min(...block.top);
  // A handful of leaves reads better as a square than as one long row.
  const limit = Math.min(columns, Math.ceil(width(blocks) / 3));
  for (const block of blocks.toSorted((a, b) => height(b) - height(a))) {
    const shelf = shelves.find((s) => width(s) + block.top.length <= limit);
    if (shelf) shelf.push(block);
    else shelves.push([block]);
  }
  return shelves.map((shelf) => (shelf.length === 1 ? shelf[0] : sideBySide(shelf)));
}

/** @param {Block[]} blocks */
function sideBySide(blocks) {
  const shelf = emptyBlock();
  for (const block of blocks) {
    const column = shelf.top.length;
    paste(shelf, block, column, -Math.min(...block.top));
    block.spots[0].rail = block.spots[0].row + RAIL;
  }
  shelf.top.fill(-HEADROOM);
  return shelf;
}

/** @returns {Block} */
const emptyBlock = () => ({ spots: [], top: [], bottom: [] });

/**
 * Moves the spots of a block into another.
 * @param {Block} into
 * @param {Block} block
 * @param {number} column
 * @param {number} row
 */
function paste(into, block, column, row) {
  for (const spot of block.spots) {
    spot.column += column;
    spot.row += row;
    into.spots.push(spot);
  }
  block.top.forEach((top, i) => {
    into.top[column + i] = Math.min(into.top[column + i] ?? Infinity, top + row);
    into.bottom[column + i] = Math.max(into.bottom[column + i] ?? -Infinity, block.bottom[i] + row);
  });
}
