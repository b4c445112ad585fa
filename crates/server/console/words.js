// The words of the chosen language.

import { language } from "./preferences.js";
import { en } from "./words-en.js";
import { ja } from "./words-ja.js";

export let words = { en, ja }[language];

addEventListener("wordschange", () => (words = { en, ja }[language]));

/**
 * The word for one of the API's names, or the name itself if the console does not know it.
 * @param {Record<string, string>} known
 * @param {string} name
 */
export const wordFor = (known, name) => (Object.hasOwn(known, name) ? known[name] : name);
