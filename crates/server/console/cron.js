// Between a cron and the few rhythms that people pick from.

import { words } from "./words.js";

/**
 * @typedef {object} Rhythm
 * @property {string} frequency A name in `words.frequencies`.
 * @property {string} time As `06:00`. An hourly rhythm has only its minutes.
 * @property {string} weekday From 0 for Sunday.
 * @property {string} monthDay Or `L` for the last.
 * @property {string} cron What a custom rhythm is.
 */

/**
 * @param {string} cron
 * @returns {Rhythm}
 */
export function rhythmOf(cron) {
  const custom = { frequency: "custom", time: "06:00", weekday: "1", monthDay: "1", cron };
  const simple = /^(\d\d?) (\d\d?|\*) (\d\d?|L|\*) \* ([0-7]|1-5|\*)$/.exec(cron.trim());
  if (!simple) return custom;
  const [, minute, hour, monthDay, weekday] = simple;
  const time = `${hour.replace("*", "0").padStart(2, "0")}:${minute.padStart(2, "0")}`;
  const timed = { ...custom, time };
  if (monthDay === "*" && weekday === "*") {
    return { ...timed, frequency: hour === "*" ? "hourly" : "daily" };
  }
  if (hour === "*" || (monthDay !== "*" && weekday !== "*")) return custom;
  if (monthDay !== "*")
    return { ...timed, frequency: "monthly", monthDay: monthDay.replace(/^0/, "") };
  if (weekday === "1-5") return { ...timed, frequency: "weekdays" };
  return { ...timed, frequency: "weekly", weekday: String(Number(weekday) % 7) };
}

/** @param {Rhythm} rhythm */
export function cronOf({ frequency, time, weekday, monthDay, cron }) {
  const [hour, minute] = time.split(":").map(Number);
  switch (frequency) {
    case "hourly":
      return `${minute} * * * *`;
    case "daily":
      return `${minute} ${hour} * * *`;
    case "weekdays":
      return `${minute} ${hour} * * 1-5`;
    case "weekly":
      return `${minute} ${hour} * * ${weekday}`;
    case "monthly":
      return `${minute} ${hour} ${monthDay} * *`;
    default:
      return cron;
  }
}

/** @param {string} cron */
export function cronInWords(cron) {
  const { frequency, time, weekday, monthDay } = rhythmOf(cron);
  const say = words.cron;
  if (cron === "* * * * *") return say.everyMinute;
  switch (frequency) {
    case "hourly":
      return say.hourly(time.slice(3));
    case "daily":
      return say.daily(time);
    case "weekdays":
      return say.weekdays(time);
    case "weekly":
      return say.weekly(words.weekdays[Number(weekday)], time);
    case "monthly":
      return monthDay === "L" ? say.monthEnd(time) : say.monthly(monthDay, time);
    default:
      return `cron ${cron}`;
  }
}
