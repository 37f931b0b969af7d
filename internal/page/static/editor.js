// Adds and kills the nodes of a test network.
import { byID, html, setAttributes, setText } from "./dom.js";
import { addNode, killNode, Refusal } from "./server.js";

/** @import { NodeJSON } from "./server.js" */

export class Editor {
  /** @type {Set<string>} */
  #killable = new Set();
  /** The selected peer, and how far its killing has come. */
  #target = { peer: "", progress: /** @type {"Kill" | "Killing…" | "Killed"} */ ("Kill") };
  #adding = false;

  constructor() {
    const form = /** @type {HTMLFormElement} */ (byID("add"));
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      if (!this.#adding) this.#add(form);
    });
    byID("kill").addEventListener("click", () => {
      if (this.#target.progress === "Kill") this.#kill();
    });
  }

  /**
   * @param {boolean} editable
   * @param {NodeJSON[] | undefined} nodes Those that can be killed, if the page is logged in.
   */
  allow(editable, nodes) {
    byID("controls").hidden = !editable;
    byID("locked").hidden = nodes !== undefined;
    byID("add").hidden = nodes === undefined;
    this.#killable = new Set(nodes?.map(({ peer }) => peer));
    this.#showKill();
  }

  /** @param {string} peer */
  select(peer) {
    if (peer === this.#target.peer) return;
    this.#target = { peer, progress: "Kill" };
    setText(byID("kill-error"), "");
    this.#showKill();
  }

  /** @param {HTMLFormElement} form */
  async #add(form) {
    this.#showAdding(true);
    setText(byID("added"), "");
    byID("refusal").replaceChildren();
    try {
      const { name, filter } = await addNode(new FormData(form));
      form.reset();
      setText(byID("added"), `Added ${name}, which takes ${filter ?? "every event"}.`);
    } catch (error) {
      showRefusal(messageOf(error));
    }
    this.#showAdding(false);
  }

  /** @param {boolean} adding */
  #showAdding(adding) {
    this.#adding = adding;
    showButton("add-node", adding ? "Adding…" : "Add", adding);
  }

  async #kill() {
    const target = this.#target;
    target.progress = "Killing…";
    setText(byID("kill-error"), "");
    this.#showKill();
    try {
      await killNode(target.peer);
      target.progress = "Killed";
    } catch (error) {
      target.progress = "Kill";
      if (target === this.#target) setText(byID("kill-error"), messageOf(error));
    }
    this.#showKill();
  }

  #showKill() {
    const { peer, progress } = this.#target;
    byID("kill").hidden = progress === "Kill" && !this.#killable.has(peer);
    showButton("kill", progress, progress !== "Kill");
  }
}

/**
 * A button that is really disabled would lose the focus.
 * @type {(id: string, text: string, disabled: boolean) => void}
 */
function showButton(id, text, disabled) {
  setText(byID(id), text);
  setAttributes(byID(id), { "aria-disabled": disabled });
}

/** @param {unknown} error */
const messageOf = (error) => (error instanceof Refusal ? error.message : "The test network does not answer.");

/**
 * An error in a filter goes on with the filter, and a caret under the place. Those lines must not wrap, so they scroll.
 * @param {string} message
 */
function showRefusal(message) {
  const [reason, ...quoted] = message.split("\n");
  byID("refusal").replaceChildren(html("p", {}, reason));
  const lastLine = quoted.pop();
  if (lastLine === undefined) return;
  const caret = html("span", {}, lastLine.trimStart());
  const indent = lastLine.slice(0, lastLine.length - lastLine.trimStart().length);
  byID("refusal").append(html("pre", { tabindex: 0 }, [...quoted, indent].join("\n"), caret));
  caret.scrollIntoView({ block: "nearest", inline: "center" });
}
