// Brief word of how an action went.

import { h } from "./dom.js";
import { icon } from "./icons.js";

const SECONDS = { good: 5, bad: 12 };

/**
 * @param {string} message
 * @param {"good" | "bad"} [tone]
 */
export function toast(message, tone = "good") {
  const note = h(
    "div",
    { class: `toast ${tone}`, onclick: () => note.remove() },
    icon(tone === "good" ? "check" : "problem"),
    message,
  );
  document.getElementById("toasts")?.replaceChildren(note);
  setTimeout(() => note.remove(), SECONDS[tone] * 1000);
}
