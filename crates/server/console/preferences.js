// The language and the theme, which follow the system until they are chosen.

/** @typedef {"system" | "light" | "dark"} Theme */

/** @param {string} name */
function recall(name) {
  try {
    return localStorage.getItem(`shukei.${name}`);
  } catch {
    return null;
  }
}

/**
 * @param {string} name
 * @param {string} value
 */
function remember(name, value) {
  try {
    localStorage.setItem(`shukei.${name}`, value);
  } catch {
    // Where storage is blocked, the choice lasts as long as the page.
  }
}

/** @type {Language} */
export let language = (recall("language") ?? navigator.language).startsWith("ja") ? "ja" : "en";

/** @type {Theme[]} */
export const THEMES = ["system", "light", "dark"];

export let theme = THEMES.find((known) => known === recall("theme")) ?? "system";

/** @param {Language} chosen */
export function setLanguage(chosen) {
  language = document.documentElement.lang = chosen;
  remember("language", chosen);
  dispatchEvent(new Event("wordschange"));
}

/** @param {Theme} chosen */
export function setTheme(chosen) {
  theme = document.documentElement.dataset.theme = chosen;
  remember("theme", chosen);
  dispatchEvent(new Event("themechange"));
}

document.documentElement.lang = language;
document.documentElement.dataset.theme = theme;
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () =>
  dispatchEvent(new Event("themechange")),
);
