// Draws a tree for a narrow screen: each box has a row of its own, and children are indented under their parent.
import { BOX_HEIGHT } from "./box.js";
import { depthOf } from "./model.js";

/** @import { Scene, Widths } from "./box.js" */
/** @import { Tree } from "./model.js" */

const ROW = 44;
const INDENT = 20;
const MARGIN = 12;
const CORNER = 6;
/** The room to the right of a box, for its badge and its rate. */
const TRAIL = 44;
/** A deep tree gets narrower boxes, down to this, before it takes more than the room. */
const MIN_WIDTH = 140;

/**
 * @param {Tree} tree
 * @param {Widths} widths
 * @param {number} room
 * @returns {Scene}
 */
export function inOutline({ publishers, seats }, widths, room) {
  /** @param {number} depth */
  const xOf = (depth) => MARGIN + depth * INDENT;
  /** @param {number} row */
  const yOf = (row) => MARGIN + (row + 0.5) * ROW;
  const deepest = xOf(depthOf(seats));
  const width = Math.min(Math.max(widths.seat, widths.publisher), Math.max(MIN_WIDTH, room - deepest - TRAIL));
  const rateAt = { x: width + TRAIL - 6, y: 4 };
  const junction = publishers.length > 0 ? { x: MARGIN + INDENT / 4, y: yOf(publishers.length - 0.5) } : undefined;

  /** @type {Scene["places"]} */
  const places = new Map();
  for (const publisher of publishers) {
    const [x, y, trunk] = [xOf(1), yOf(places.size), junction?.x ?? 0];
    const edge = `M${x} ${y}H${trunk + CORNER}Q${trunk} ${y} ${trunk} ${y + CORNER}V${junction?.y}`;
    places.set(publisher, { x, y, width, edge, rateAt });
  }
  for (const seat of seats) {
    const [x, y] = [xOf(seat.depth), yOf(places.size)];
    const above = seat.parent && places.get(seat.parent);
    const from = above ? { x: above.x + INDENT / 2 - 2, y: above.y + BOX_HEIGHT / 2 } : seat.root && junction;
    const edge = from ? `M${from.x} ${from.y}V${y - CORNER}Q${from.x} ${y} ${from.x + CORNER} ${y}H${x}` : "";
    places.set(seat, { x, y, width, edge, rateAt });
  }
  return { places, junction, width: deepest + width + TRAIL, height: places.size * ROW + 2 * MARGIN };
}
