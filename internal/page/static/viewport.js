import { byID, html, setAttributes } from "./dom.js";

/** @import { Point } from "./box.js" */

/** @typedef {{clientX: number, clientY: number}} ScreenPoint */

const MIN_SCALE = 0.2;
const MAX_SCALE = 4;
/** A mouse that moves fewer pixels than this has clicked, not dragged. */
const DRAG_THRESHOLD = 4;

/**
 * A Viewport zooms a picture. Panning is the browser's own scrolling: sideways in the viewport, and up and down in the
 * page. So it has momentum under a finger, and works for the keyboard and for scrollIntoView.
 */
export class Viewport {
  element = html("div", { class: "viewport" });
  #picture;
  #page = byID("page");
  #width = 1;
  #height = 1;
  #scale = 1;

  /** @param {SVGElement} picture */
  constructor(picture) {
    this.#picture = picture;
    this.element.append(picture);
    this.element.addEventListener("wheel", (event) => this.#onWheel(event), { passive: false });
    this.element.addEventListener("touchstart", (event) => this.#pinch(event), { passive: true });
    picture.addEventListener("pointerdown", (event) => this.#drag(event));
  }

  /**
   * @param {number} width
   * @param {number} height
   */
  setSize(width, height) {
    this.#width = width;
    this.#height = height;
    setAttributes(this.#picture, { viewBox: `0 0 ${width} ${height}`, width: width * this.#scale, height: height * this.#scale });
  }

  /** Goes back to the natural size or, from there, shrinks a tree that is too wide until it fits. */
  reset() {
    const fitting = Math.min(1, this.element.clientWidth / this.#width);
    const natural = Math.abs(this.#scale - 1) < 0.01;
    this.zoomBy((natural ? fitting : 1) / this.#scale);
  }

  /**
   * @param {number} factor
   * @param {ScreenPoint} [fixed] What is here stays here.
   */
  zoomBy(factor, fixed = this.#corner()) {
    this.#zoomTo(this.#scale * factor, this.#pointUnder(fixed), fixed);
  }

  /**
   * @param {number} scale
   * @param {Point} point Of the picture, at its natural size.
   * @param {ScreenPoint} to Where that is to be, as far as the picture can be panned.
   */
  #zoomTo(scale, point, to) {
    this.#scale = Math.min(Math.max(scale, MIN_SCALE), MAX_SCALE);
    this.setSize(this.#width, this.#height);
    const { left, top } = this.#picture.getBoundingClientRect();
    this.#panBy(left + point.x * this.#scale - to.clientX, top + point.y * this.#scale - to.clientY);
  }

  /** @param {ScreenPoint} at */
  #pointUnder({ clientX, clientY }) {
    const { left, top } = this.#picture.getBoundingClientRect();
    return { x: (clientX - left) / this.#scale, y: (clientY - top) / this.#scale };
  }

  /** The top left of what is on the screen, since that is where a tree begins. */
  #corner() {
    const { left, top } = this.element.getBoundingClientRect();
    return { clientX: left, clientY: Math.max(top, this.#page.getBoundingClientRect().top) };
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  #panBy(x, y) {
    this.element.scrollBy(x, 0);
    this.#page.scrollBy(0, y);
  }

  /** @param {WheelEvent} event */
  #onWheel(event) {
    // A pinch on a touchpad comes as a wheel with Ctrl.
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    this.zoomBy(Math.exp(-Math.min(Math.max(event.deltaY, -25), 25) / 100), event);
  }

  /** @param {TouchEvent} start */
  #pinch(start) {
    if (start.touches.length !== 2) return;
    const first = spanOf(start.touches);
    const [scale, held] = [this.#scale, this.#pointUnder(first)];
    const pinching = new AbortController();
    const options = { signal: pinching.signal, passive: false };
    this.element.addEventListener("touchmove", (event) => {
      if (event.cancelable) event.preventDefault();
      const now = spanOf(event.touches);
      this.#zoomTo((scale * now.length) / first.length, held, now);
    }, options);
    for (const end of ["touchend", "touchcancel"]) addEventListener(end, () => pinching.abort(), options);
  }

  /** @param {PointerEvent} start */
  #drag(start) {
    if (start.pointerType !== "mouse" || start.button !== 0) return;
    let last = start;
    const dragging = new AbortController();
    const options = { signal: dragging.signal };
    addEventListener("pointermove", (event) => {
      if (last === start && Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) < DRAG_THRESHOLD) return;
      // Capturing also keeps the release from counting as a click on a seat.
      this.#picture.setPointerCapture(event.pointerId);
      this.#panBy(last.clientX - event.clientX, last.clientY - event.clientY);
      last = event;
    }, options);
    for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => dragging.abort(), options);
  }
}

/**
 * The middle between two fingers, and how far apart they are.
 * @param {TouchList} touches
 */
function spanOf([a, b]) {
  return {
    clientX: (a.clientX + b.clientX) / 2,
    clientY: (a.clientY + b.clientY) / 2,
    length: Math.max(1, Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY)),
  };
}
