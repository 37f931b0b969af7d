// Measures the text of boxes, which SVG neither wraps nor cuts.

const ruler = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));
const family = getComputedStyle(document.documentElement).fontFamily;

/** The fonts of a box's two lines, as in drawing.css. */
export const LABEL_FONT = `600 12px ${family}`;
export const HOLDER_FONT = `11px ${family}`;

/** @type {(text: string, font: string) => number} */
export function measure(text, font) {
  if (ruler.font !== font) ruler.font = font;
  return ruler.measureText(text).width;
}

/**
 * Cuts out the middle, since similar credentials differ at their ends.
 * @type {(text: string, font: string, width: number) => string}
 */
export function shorten(text, font, width) {
  const letters = [...text];
  for (let keep = Math.min(letters.length >> 1, 20); keep > 0 && measure(text, font) > width; keep--) {
    text = letters.slice(0, keep).join("") + "…" + letters.slice(-keep).join("");
  }
  return text;
}
