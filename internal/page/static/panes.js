// A narrow screen shows either the trees or the side panel. On a wide one, the button only skips to the panel.
import { byID, setAttributes } from "./dom.js";

/** As in page.css. */
const narrow = matchMedia("(max-width: 820px)");

/** @param {boolean} side */
function show(side) {
  document.body.classList.toggle("side-pane", side);
  setAttributes(byID("to-side"), { "aria-pressed": side });
}

export const showTreesPane = () => show(false);

/** The list of troubles and the details together would leave a phone no room for the trees. */
export function makeRoomForDetails() {
  if (narrow.matches) byID("troubles").removeAttribute("open");
}

/**
 * Moves the focus to the pane in view, if an update has removed or hidden what had it.
 * @param {Element | null} focused Before the update.
 */
export function rescueFocus(focused) {
  const lost = document.activeElement === document.body || !document.activeElement?.checkVisibility();
  if (lost && focused !== document.body) (byID("page").checkVisibility() ? byID("page") : byID("side")).focus();
}

export function offerSidePane() {
  byID("to-side").addEventListener("click", () => {
    if (narrow.matches) show(!document.body.classList.contains("side-pane"));
    else byID("side").focus();
  });
}
