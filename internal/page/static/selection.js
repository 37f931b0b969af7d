import { byID } from "./dom.js";
import { makeRoomForDetails } from "./panes.js";

/**
 * The Selection is the member whose details are shown. A click or Space on a box selects its member. Enter also moves
 * the focus to the details, and closing them moves it back.
 */
export class Selection {
  /** Empty if nobody is selected. */
  peer = "";
  /** @type {SVGElement | undefined} */
  #box;
  #onChange;

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.#onChange = onChange;
    byID("trees").addEventListener("click", ({ target }) => this.selectBox(target));
    byID("trees").addEventListener("keydown", (event) => {
      if ((event.key !== "Enter" && event.key !== " ") || !(event.target instanceof SVGElement)) return;
      event.preventDefault();
      if (this.selectBox(event.target) && event.key === "Enter") byID("details").focus();
    });
    byID("deselect").addEventListener("click", () => this.#clear());
    addEventListener("keydown", ({ key }) => {
      if (key === "Escape") this.#clear();
    });
  }

  /**
   * @param {EventTarget | null | undefined} target A box, or a part of one.
   * @returns {boolean} whether it has a known member, who is now selected.
   */
  selectBox(target) {
    const box = target instanceof Element && target.closest(".box");
    if (!(box instanceof SVGElement) || !box.dataset.peer) return false;
    this.peer = box.dataset.peer;
    this.#box = box;
    makeRoomForDetails();
    this.#onChange();
    // On a phone the details have just taken the room where the box may have been.
    box.querySelector(".halo")?.scrollIntoView({ block: "nearest", inline: "nearest" });
    return true;
  }

  #clear() {
    if (byID("details").contains(document.activeElement)) {
      // The member's box may have gone since, or the trees be hidden.
      const places = [this.#box, document.querySelector('.box[tabindex="0"]'), byID("side")];
      const place = places.find((place) => place?.isConnected && place.hasAttribute("tabindex") && place.checkVisibility());
      /** @type {HTMLOrSVGElement | undefined} */ (place)?.focus();
    }
    this.peer = "";
    this.#onChange();
  }
}
