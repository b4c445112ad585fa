// What the list of schedules, a schedule's page and the builder all show of one.

import { post, remove } from "./api.js";
import { button } from "./controls.js";
import { confirmFirst } from "./dialogs.js";
import { h } from "./dom.js";
import { count, few, fromNow, spoken } from "./format.js";
import { addressOf } from "./router.js";
import { session } from "./session.js";
import { toast } from "./toast.js";
import { badge } from "./widgets.js";
import { words } from "./words.js";

/**
 * The API looks for the caller's own schedule of a name before it looks for an id. A name of dots
 * would be taken out of a path.
 * @param {ScheduleView} schedule
 */
export function referenceTo({ key, name, id }) {
  return key === session.key && !/^\.\.?$/.test(name) ? name : String(id);
}

/** @param {ScheduleView} schedule */
export const scheduleAddress = (schedule) => addressOf("schedules", referenceTo(schedule));

/** @param {ScheduleView} schedule */
export function scheduleBadge({ paused, next_at }) {
  const say = words.schedules;
  if (paused) return badge("warn", say.paused);
  return next_at ? badge("good", say.active) : badge("plain", say.stopped);
}

/** @param {ScheduleView} schedule */
export function recipients({ deliver = {} }) {
  const { email = [], email_column, webhook } = deliver;
  const say = words.schedules;
  const all = [few(email, 2), email_column && say.eachContact, webhook && "Webhook"];
  return all.filter(Boolean).join(", ") || h("span", { class: "muted" }, say.notSent);
}

/** @param {Occurrences} occurrences */
export function comingRuns({ times, timezone }) {
  return [
    h("small", {}, times.length ? words.schedules.comingIn(timezone) : words.schedules.noneComing),
    h(
      "ol",
      { class: "runs" },
      times.map((time) =>
        h(
          "li",
          {},
          h("time", { datetime: time }, spoken(time, timezone)),
          h("small", {}, fromNow(time)),
        ),
      ),
    ),
  ];
}

/**
 * @param {ScheduleView} schedule
 * @param {{look?: "bare", onChanged: () => unknown, onDeleted: () => unknown}} options
 */
export function scheduleActions(schedule, { look, onChanged, onDeleted }) {
  const say = words.schedules;
  const path = `schedules/${encodeURIComponent(referenceTo(schedule))}`;
  const toggle = () => post(`${path}/${schedule.paused ? "resume" : "pause"}`).then(onChanged);
  async function run() {
    const { reports } = await post(`${path}/run`);
    toast(say.started(count(reports)));
    await onChanged();
  }
  // Mail cannot be called back.
  const askToRun = () => confirmFirst(say.confirmRun(schedule.name), run, false);
  const askToDelete = () =>
    confirmFirst(say.confirmDelete(schedule.name), () => remove(path).then(onDeleted));
  return [
    button(say.runNow, schedule.deliver ? askToRun : run, { icon: "again", look }),
    button(schedule.paused ? say.resume : say.pause, toggle, {
      icon: schedule.paused ? "play" : "pause",
      look,
    }),
    button(words.delete, askToDelete, { icon: "trash", look }),
  ];
}
