// Modal dialogs. The browser's own keep the focus inside, close on Escape and give the focus back.

import { button, whileBusy } from "./controls.js";
import { h, patch } from "./dom.js";
import { banner } from "./widgets.js";
import { words } from "./words.js";

/**
 * @typedef {object} DialogOptions
 * @property {string} title
 * @property {Child} content
 * @property {string} confirm The label of the main button.
 * @property {(closed: AbortSignal) => unknown} [action] The dialog closes once it succeeds, unless
 *   it gives `false`, and shows why if it fails. Without one there is nothing to cancel.
 * @property {boolean} [isDestructive]
 */

/** @param {DialogOptions} options */
export function openDialog({ title, content, confirm, action, isDestructive }) {
  const closed = new AbortController();
  const problem = h("div", { class: "slot" });
  const submit = h("button", { class: `button ${isDestructive ? "danger" : "primary"}` }, confirm);

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    const act = async () => {
      patch(problem);
      if ((await action?.(closed.signal)) !== false) dialog.close();
    };
    whileBusy(submit, act, (why) => {
      patch(problem, banner("bad", why));
      problem.scrollIntoView({ block: "nearest" });
    });
  }

  function onclose() {
    closed.abort();
    dialog.remove();
  }

  const cancel = action && button(words.cancel, () => dialog.close());
  const dialog = /** @type {HTMLDialogElement} */ (
    h(
      "dialog",
      { "aria-label": title, onclose },
      h(
        "form",
        { onsubmit },
        h("h2", {}, title),
        h("div", { class: "dialog-content" }, content),
        problem,
        h("div", { class: "actions" }, cancel, submit),
      ),
    )
  );
  document.body.append(dialog);
  dialog.showModal();
  return closed.signal;
}

/**
 * Asks before something that is hard to take back.
 * @param {{title: string, text: string, confirm: string}} question
 * @param {() => Promise<unknown>} action
 */
export function confirmFirst({ title, text, confirm }, action, isDestructive = true) {
  openDialog({ title, content: h("p", {}, text), confirm, action, isDestructive });
}
