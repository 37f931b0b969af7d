// @ts-check

const MIN_ZOOM = 0.2;
const MAX_ZOOM = 5;
/** A pointer that moves fewer pixels than this has clicked, not dragged. */
const DRAG_THRESHOLD = 4;

/**
 * A Viewport pans and zooms a scene. At zoom 1 the scene fits the width, and the
 * frame is as tall as the scene: a plain wheel scrolls the page.
 */
export class Viewport {
  #frame;
  #scene;
  #width = 1;
  #height = 1;
  #zoom = 1;
  #x = 0;
  #y = 0;

  /**
   * @param {SVGElement} frame
   * @param {SVGElement} scene
   */
  constructor(frame, scene) {
    this.#frame = frame;
    this.#scene = scene;
    new ResizeObserver(() => requestAnimationFrame(() => this.#apply())).observe(frame);
    frame.addEventListener("wheel", (event) => this.#onWheel(event), { passive: false });
    frame.addEventListener("pointerdown", (event) => this.#drag(event));
  }

  /**
   * @param {number} width
   * @param {number} height
   */
  setSceneSize(width, height) {
    this.#width = width;
    this.#height = height;
    this.#apply();
  }

  fit() {
    this.#zoom = 1;
    this.#x = this.#y = 0;
    this.#apply();
  }

  /**
   * @param {number} factor
   * @param {{clientX: number, clientY: number}} [fixed] The default is the middle of what is on the screen.
   */
  zoomBy(factor, fixed) {
    const { left, top, bottom, width } = this.#frame.getBoundingClientRect();
    const x = fixed ? fixed.clientX - left : width / 2;
    const y = (fixed?.clientY ?? (Math.max(top, 0) + Math.min(bottom, innerHeight)) / 2) - top;
    const zoom = clamp(this.#zoom * factor, MIN_ZOOM, MAX_ZOOM);
    this.#x = x - ((x - this.#x) * zoom) / this.#zoom;
    this.#y = y - ((y - this.#y) * zoom) / this.#zoom;
    this.#zoom = zoom;
    this.#apply();
  }

  /** @param {WheelEvent} event */
  #onWheel(event) {
    // A pinch on a touchpad comes as a wheel with Ctrl.
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    this.zoomBy(Math.exp(-clamp(event.deltaY, -25, 25) / 100), event);
  }

  /** @param {PointerEvent} start */
  #drag(start) {
    if (start.button !== 0) return;
    const [x, y] = [this.#x, this.#y];
    const dragging = new AbortController();
    const options = { signal: dragging.signal };
    addEventListener("pointermove", (event) => {
      const [dx, dy] = [event.clientX - start.clientX, event.clientY - start.clientY];
      if (Math.hypot(dx, dy) < DRAG_THRESHOLD) return;
      // Capturing also keeps the release from counting as a click on a seat.
      this.#frame.setPointerCapture(event.pointerId);
      this.#x = x + dx;
      this.#y = y + dy;
      this.#apply();
    }, options);
    addEventListener("pointerup", () => dragging.abort(), options);
    addEventListener("pointercancel", () => dragging.abort(), options);
  }

  #apply() {
    const width = this.#frame.clientWidth;
    const fit = Math.min(1, width / this.#width);
    const scale = fit * this.#zoom;
    const height = this.#height * Math.min(fit, scale);
    const spare = width - this.#width * scale;
    this.#x = clamp(this.#x, Math.min(spare, 0), Math.max(spare, 0));
    this.#y = clamp(this.#y, height - this.#height * scale, 0);
    this.#frame.style.height = `${Math.ceil(height)}px`;
    this.#scene.setAttribute("transform", `translate(${this.#x} ${this.#y}) scale(${scale})`);
  }
}

/** @type {(n: number, low: number, high: number) => number} */
const clamp = (n, low, high) => Math.min(Math.max(n, low), high);
