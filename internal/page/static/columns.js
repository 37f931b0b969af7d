// Draws a tree for a wide screen: events flow from left to right, with a column for each depth.
import { layOut } from "./grid.js";
import { depthOf } from "./model.js";

/** @import { Point, Scene, Widths } from "./box.js" */
/** @import { Seat, Tree } from "./model.js" */

const ROW = 42;
/** The gap between columns narrows, as far as a rate still fits in it, before a deep tree takes more than the room. */
const MAX_GAP = 56;
const MIN_GAP = 38;
const MARGIN = 16;
const CORNER = 6;
const BEND = 16;
const RATE_AT = { x: -6, y: -6 };

/**
 * @param {Tree} tree
 * @param {Widths} widths
 * @param {number} room The width to fill. A deep tree takes more.
 * @returns {Scene}
 */
export function inColumns({ tops, seats, publishers }, widths, room) {
  const fed = publishers.length > 0;
  const depth = depthOf(seats);
  const spare = room - 2 * MARGIN - depth * widths.seat - (fed ? widths.publisher : 0);
  const gap = Math.min(Math.max(Math.floor(spare / (depth + 0.5)), MIN_GAP), MAX_GAP);
  const left = MARGIN + gap / 2 + (fed ? widths.publisher + gap : 0);
  const pitch = widths.seat + gap;
  const grid = layOut(tops, Math.floor((room - left - MARGIN + gap) / pitch));

  // The publishers stand level with what they feed, and push it down if they need the room.
  const half = Math.max(0, publishers.length - 1) / 2;
  const rowsAbove = Math.max(0, half - grid.middle);
  /** @param {number} row */
  const yOf = (row) => Math.round(MARGIN + (row + rowsAbove + 0.5) * ROW);
  const junction = fed ? { x: left - gap, y: yOf(grid.middle) } : undefined;

  /** @type {Scene["places"]} */
  const places = new Map();
  publishers.forEach((publisher, i) => {
    const outlet = { x: MARGIN + widths.publisher, y: yOf(grid.middle - half + i) };
    const edge = `M${outlet.x} ${outlet.y}${curve(outlet, junction ?? outlet)}`;
    places.set(publisher, { x: MARGIN, y: outlet.y, width: widths.publisher, edge, rateAt: RATE_AT });
  });
  /** @type {Map<Seat | null, Point>} Where the edges to a seat's children start. */
  const outlets = new Map();
  for (const { seat, column, row, rail = 0 } of grid.spots) {
    const at = { x: left + column * pitch, y: yOf(row) };
    const from = seat.root ? junction : outlets.get(seat.parent);
    outlets.set(seat, { x: at.x + widths.seat, y: at.y });
    places.set(seat, { ...at, width: widths.seat, edge: from ? route(from, at, yOf(row - rail), gap) : "", rateAt: RATE_AT });
  }
  return {
    places, junction,
    width: left + grid.columns * pitch - gap + MARGIN,
    height: yOf(Math.max(grid.rows - 1, grid.middle + half)) + ROW / 2 + MARGIN,
  };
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
 * @type {(from: Point, to: Point, railY: number, gap: number) => string}
 */
function route(from, to, railY, gap) {
  const direct = to.x - from.x <= gap;
  const entry = { x: from.x + gap / 2, y: direct ? to.y : railY };
  const corner = direct ? 0 : CORNER;
  const x = direct ? entry.x : to.x - gap / 2 - CORNER / 2;
  return `M${from.x} ${from.y}${curve(from, entry)}L${x - corner} ${entry.y}Q${x} ${entry.y} ${x} ${entry.y + corner}` +
    `L${x} ${to.y - corner}Q${x} ${to.y} ${x + corner} ${to.y}L${to.x} ${to.y}`;
}
