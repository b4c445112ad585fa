// The switches of language and theme.

import { segmented } from "./controls.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";
import { language, setLanguage, setTheme, theme, THEMES } from "./preferences.js";
import { words } from "./words.js";

export function switches() {
  /** @type {{value: Language, label: string}[]} */
  const languages = [
    { value: "en", label: "EN" },
    { value: "ja", label: "日本語" },
  ];
  const themes = THEMES.map((value) => ({
    value,
    label: words.themes[value],
    picture: icon(value),
  }));
  return h(
    "div",
    { class: "switches" },
    h("div", { class: "languages" }, segmented(words.language, languages, language, setLanguage)),
    segmented(words.theme, themes, theme, setTheme),
  );
}
