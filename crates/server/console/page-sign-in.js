import { hasStatus, messageOf } from "./api.js";
import { field } from "./controls.js";
import { h, patch } from "./dom.js";
import { signIn } from "./session.js";
import { switches } from "./switches.js";
import { banner, brand } from "./widgets.js";
import { words } from "./words.js";

/**
 * @param {() => void} onSignedIn
 * @param {string} [notice]
 */
export function signInPage(onSignedIn, notice) {
  const say = words.signIn;
  document.title = `${say.title} · Shukei`;
  const problem = h("div", { class: "slot" }, notice && banner("bad", notice));
  const key = /** @type {HTMLInputElement} */ (
    h("input", {
      type: "password",
      required: true,
      placeholder: "shk_…",
      autocomplete: "current-password",
    })
  );

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await signIn(key.value.trim());
      onSignedIn();
    } catch (error) {
      patch(problem, banner("bad", hasStatus(error, 401) ? say.refused : messageOf(error)));
      key.select();
    }
  }

  return h(
    "main",
    { class: "sign-in" },
    brand(),
    h(
      "form",
      { class: "card", onsubmit },
      h("div", {}, h("h1", {}, say.title), h("p", { class: "muted" }, say.lead)),
      problem,
      field(say.key, key),
      h("button", { class: "button primary" }, say.title),
      h("small", {}, say.hint, " ", h("code", {}, "shukei keys create")),
    ),
    switches(),
  );
}
