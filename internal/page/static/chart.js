// Draws the last minutes of each type as rows of bars. Each row has a scale of its own, since one gap matters as much
// as a million events.
import { byID, html, patch, setText, svg } from "./dom.js";
import { formatTime } from "./format.js";
import { itemsOf } from "./model.js";

/** @import { Network } from "./model.js" */
/** @import { HistoryJSON, IntervalJSON } from "./server.js" */

/** @typedef {"published" | "received" | "recovered" | "gaps"} Measure */
/** @typedef {{start: number, watched: boolean}} Step */

/** The milliseconds that a history covers. */
const SPAN = 5 * 60_000;
const BAR_PITCH = 5;
const HEIGHT = 18;
/** Anything at all is drawn at least this high. */
const MIN_BAR = 2;

/** @param {Network} network */
export function showCharts({ scope, trees, publishers, history }) {
  setText(byID("chart-title"), `The last 5 minutes, at ${scope === "testnet" ? "all nodes" : "this node"}`);
  const intervals = Map.groupBy(history?.intervals ?? [], ({ type }) => type);
  const seated = trees.filter((tree) => itemsOf(tree).some(({ local }) => local));
  const types = new Set([...intervals.keys(), ...[...seated, ...publishers.filter(({ local }) => local)].map(({ type }) => type)]);
  if (!history || types.size === 0) {
    patch(byID("charts"), [html("p", { class: "hint" }, "It handles no events, and other members do not share their counts.")]);
    return;
  }
  const steps = stepsOf(history);
  patch(byID("charts"), [...types].sort().map((type) => chart(type, intervals.get(type) ?? [], steps)));
}

/**
 * @param {HistoryJSON} history
 * @returns {Step[]} oldest first. Those before the process started were not watched.
 */
function stepsOf(history) {
  const length = history.step_seconds * 1000;
  const first = (Math.floor(Date.parse(history.to) / length) + 1) * length - SPAN;
  return Array.from({ length: SPAN / length }, (_, i) => {
    const start = first + i * length;
    return { start, watched: start + length > Date.parse(history.from) };
  });
}

/**
 * @param {string} type
 * @param {IntervalJSON[]} intervals
 * @param {Step[]} steps
 */
function chart(type, intervals, steps) {
  const byStart = new Map(intervals.map((interval) => [Date.parse(interval.start), interval]));
  /** @type {Measure[]} */
  const measures = ["received", "recovered", "gaps"];
  if (intervals.some(({ published }) => published)) measures.unshift("published");
  const rows = measures.map((measure) => row(measure, steps.map(({ start }) => byStart.get(start)?.[measure] ?? 0), steps));
  return html("figure", {}, html("figcaption", {}, type), ...rows);
}

/**
 * @param {Measure} measure
 * @param {number[]} counts One for each step.
 * @param {Step[]} steps
 */
function row(measure, counts, steps) {
  const peak = Math.max(1, ...counts);
  const bars = counts.flatMap((n, i) => {
    if (n === 0) return [];
    const height = Math.max(MIN_BAR, Math.round((n / peak) * (HEIGHT - 1)));
    const title = svg("title", {}, `${n.toLocaleString("en")} from ${formatTime(new Date(steps[i].start))}`);
    return [svg("rect", { x: i * BAR_PITCH, y: HEIGHT - 1 - height, width: BAR_PITCH - 1, height }, title)];
  });
  const width = steps.length * BAR_PITCH;
  const began = steps.findIndex(({ watched }) => watched) * BAR_PITCH;
  const picture = svg("svg", { viewBox: `0 0 ${width} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": true },
    svg("path", { class: "unwatched", d: `M0 ${HEIGHT - 0.5}H${began}` }),
    svg("path", { d: `M${began} ${HEIGHT - 0.5}H${width}` }),
    ...bars);
  const total = counts.reduce((sum, n) => sum + n, 0);
  return html("div", { class: measure }, html("span", {}, measure), picture, html("b", {}, total.toLocaleString("en")));
}
