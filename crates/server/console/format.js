// Numbers and times as people read them. Times are in the project's zone unless another is given.

import { language } from "./preferences.js";
import { session } from "./session.js";
import { words } from "./words.js";

export const NOTHING = "–";

/**
 * Groups the thousands of a number that is text. It never becomes a float, so every digit stays.
 * @param {string} cell
 */
export function digits(cell) {
  return cell.replace(/^-?\d+(?=\.\d+$|$)/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ","));
}

/** @param {number | null} value */
export const count = (value) => (value === null ? NOTHING : digits(String(Math.round(value))));

/** @param {number} value */
export const rate = (value) => (value < 100 ? value.toFixed(1) : count(value));

/** @param {number | null} value */
export function bytes(value) {
  if (value === null) return NOTHING;
  const units = ["B", "kB", "MB", "GB", "TB"];
  const power = Math.min(Math.floor(Math.log10(Math.max(value, 1)) / 3), units.length - 1);
  return `${(value / 1000 ** power).toFixed(power && 1)} ${units[power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  const { units } = words;
  if (seconds === 0) return `0${units.second}`;
  if (seconds < 1) return `${Math.round(seconds * 1000)}${units.millisecond}`;
  if (seconds < 60) return `${seconds.toFixed(1)}${units.second}`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes}${units.minute} ${Math.floor(seconds % 60)}${units.second}`;
  return `${count(Math.floor(minutes / 60))}${units.hour} ${minutes % 60}${units.minute}`;
}

/**
 * @param {string} from
 * @param {string} to
 */
export const secondsBetween = (from, to) => (Date.parse(to) - Date.parse(from)) / 1000;

/** @type {Record<string, Intl.DateTimeFormatOptions>} */
const STYLES = {
  day: { dateStyle: "medium" },
  moment: { dateStyle: "medium", timeStyle: "short" },
  clock: { timeStyle: "medium" },
  sortable: { dateStyle: "short", timeStyle: "medium" },
  spoken: {
    weekday: "short",
    year: "numeric",
    month: "long",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
  },
};

/**
 * Making a formatter costs far more than using one.
 * @type {Map<string, Intl.DateTimeFormat>}
 */
const formatters = new Map();

/**
 * @param {string} style
 * @param {string} timeZone
 * @param {string} [locale]
 */
function formatter(style, timeZone, locale = language) {
  const key = `${style} ${timeZone} ${locale}`;
  let made = formatters.get(key);
  if (!made) {
    const options = { ...STYLES[style], hourCycle: /** @type {const} */ ("h23") };
    try {
      made = new Intl.DateTimeFormat(locale, { ...options, timeZone });
    } catch {
      // The server may know a zone that this browser does not. UTC is then named as such.
      made = new Intl.DateTimeFormat(locale, {
        timeZone: "UTC",
        dateStyle: "short",
        timeStyle: "long",
      });
    }
    formatters.set(key, made);
  }
  return made;
}

/** @param {string} date */
export const day = (date) => formatter("day", "UTC").format(new Date(date));

/** @param {Days | null} range */
export function days(range) {
  const [hasStart, hasEnd] = [range && range.from > "0001-01-01", range && range.to < "9999"];
  if (!range || (!hasStart && !hasEnd)) return words.ranges.all_time;
  if (range.from === range.to) return day(range.from);
  return words.span(hasStart ? day(range.from) : "", hasEnd ? day(range.to) : "");
}

/** @param {string} time */
export const moment = (time) => formatter("moment", session.timezone).format(new Date(time));

/** @param {string} time */
export const clock = (time) => formatter("clock", session.timezone).format(new Date(time));

/**
 * @param {string} time
 * @param {string} zone
 */
export const spoken = (time, zone) => formatter("spoken", zone).format(new Date(time));

/**
 * As `2026-09-30 06:00:00`, which is how Swedish writes it. Charts know no zones, so they get this.
 * @param {number} milliseconds
 */
export const wallTime = (milliseconds) =>
  formatter("sortable", session.timezone, "sv").format(milliseconds);

/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const UNIT_SECONDS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
];

const RELATIVE = { en: new Intl.RelativeTimeFormat("en"), ja: new Intl.RelativeTimeFormat("ja") };

/** @param {string} time */
export function fromNow(time) {
  const seconds = (Date.parse(time) - Date.now()) / 1000;
  if (Math.abs(seconds) < 2) return words.justNow;
  const [unit, size] = UNIT_SECONDS.find(([, size]) => Math.abs(seconds) >= size) ?? ["second", 1];
  return RELATIVE[language].format(Math.round(seconds / size), unit);
}

/**
 * The first few of a list that may be long.
 * @param {string[]} items
 */
export function few(items, most = 3) {
  const shown = items.slice(0, most).join(", ");
  return items.length > most ? words.andMore(shown, count(items.length - most)) : shown;
}

/**
 * The items of a typed list of ids or addresses.
 * @param {string} text
 */
export const itemsOf = (text) => text.split(/[\s,、;]+/).filter(Boolean);
