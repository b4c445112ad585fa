// The dialog that saves a report as a schedule.

import { get, hasStatus, messageOf, post } from "./api.js";
import { fileFields } from "./builder-download.js";
import { checkbox, field, input, select } from "./controls.js";
import { cronInWords, cronOf, rhythmOf } from "./cron.js";
import { openDialog } from "./dialogs.js";
import { h, patch } from "./dom.js";
import { itemsOf } from "./format.js";
import { debounced } from "./live.js";
import { comingRuns, scheduleAddress } from "./schedule-parts.js";
import { session } from "./session.js";
import { toast } from "./toast.js";
import { banner } from "./widgets.js";
import { words } from "./words.js";

/** @import { Rhythm } from "./cron.js" */

/**
 * @param {ReportRequest} report
 * @param {ScheduleView} [edited] What the dialog has no field for is kept as this has it.
 */
export function openSchedule(report, edited) {
  const say = words.scheduling;
  const { id, key, paused, next_at, ...kept } = edited ?? {};
  let choices = {
    report,
    name: edited?.name ?? "",
    rhythm: rhythmOf(edited?.cron ?? "0 6 * * *"),
    timezone: edited?.timezone ?? "",
    email: edited?.deliver?.email?.join(", ") ?? "",
    isForEach: Boolean(edited?.for_each),
    skipsEmpty: Boolean(edited?.skip_when_empty),
  };
  /** The name that the user has been warned is taken. */
  let taken = "";
  let latest = 0;
  const form = h("div", { class: "stack" });
  const coming = h("div", { class: "coming", role: "status" });

  /** @returns {ScheduleRequest} */
  function definition() {
    const { report, name, rhythm, timezone, isForEach, skipsEmpty } = choices;
    const deliver = { ...edited?.deliver, email: itemsOf(choices.email) };
    const delivers = Boolean(deliver.email.length || deliver.webhook || deliver.email_column);
    return {
      ...kept,
      name: name.trim(),
      cron: cronOf(rhythm),
      timezone: timezone || undefined,
      // A report that is sent out must say whose rows it holds.
      report: delivers ? { ...report, accounts: report.accounts ?? "all" } : report,
      deliver: delivers ? deliver : undefined,
      for_each: isForEach ? "account" : undefined,
      skip_when_empty: skipsEmpty,
    };
  }

  async function showComingRuns() {
    const turn = ++latest;
    // A name or an address that is half typed is no reason to withhold the times.
    const body = { ...definition(), name: "draft", deliver: undefined };
    const content = await post("occurrences", { body }).then(
      (occurrences) => [h("strong", {}, cronInWords(body.cron)), comingRuns(occurrences)],
      (error) => h("p", { class: "error-text" }, messageOf(error)),
    );
    if (turn === latest) patch(coming, content);
  }

  /** @param {Partial<typeof choices>} changes */
  function change(changes) {
    choices = { ...choices, ...changes };
    draw();
    if (changes.rhythm || "timezone" in changes) showComingRunsSoon();
  }

  function draw() {
    const { report, name, rhythm, timezone, email, isForEach, skipsEmpty } = choices;
    patch(
      form,
      field(
        words.name,
        input(name, (name) => change({ name }), { required: true, placeholder: say.nameExample }),
      ),
      taken !== "" && taken === name.trim() && banner("warn", say.nameTaken),
      Boolean(report.from || report.to) && banner("warn", say.fixedDates),
      h(
        "div",
        { class: "pair", key: "when" },
        rhythmFields(rhythm, (changes) => change({ rhythm: { ...rhythm, ...changes } })),
        field(
          say.timezone,
          select(zones(timezone), timezone, (timezone) => change({ timezone })),
        ),
      ),
      fileFields(report, (changes) => change({ report: { ...report, ...changes } })),
      session.can_mail &&
        field(
          say.email,
          input(email, (email) => change({ email }), {
            inputmode: "email",
            placeholder: "team@example.com",
          }),
          say.emailHint,
        ),
      email !== "" && checkbox(say.skipEmpty, skipsEmpty, (skipsEmpty) => change({ skipsEmpty })),
      session.accounts?.length !== 1 &&
        checkbox(say.forEach, isForEach, (isForEach) => change({ isForEach })),
    );
  }

  async function save() {
    const body = definition();
    const isKnown = body.name === taken || (body.name === edited?.name && key === session.key);
    // Saving under a name replaces what has it, which should not come as a surprise.
    if (!isKnown && (await isTaken(body.name))) {
      taken = body.name;
      draw();
      form.querySelector("input")?.focus();
      return false;
    }
    location.hash = scheduleAddress(await post("schedules", { body }));
    toast(say.saved);
  }

  draw();
  const closed = openDialog({
    title: edited ? say.editTitle : say.title,
    content: h("div", { class: "scheduling" }, form, coming),
    confirm: say.save,
    action: save,
  });
  const showComingRunsSoon = debounced(closed, showComingRuns);
  showComingRuns();
}

/** @param {string} name */
async function isTaken(name) {
  if (!name) return false;
  try {
    /** @type {ScheduleView} */
    const found = await get(`schedules/${encodeURIComponent(name)}`);
    return found.name === name && found.key === session.key;
  } catch (error) {
    if (hasStatus(error, 404)) return false;
    throw error;
  }
}

/**
 * @param {Rhythm} rhythm
 * @param {(changes: Partial<Rhythm>) => void} change
 */
function rhythmFields(rhythm, change) {
  const say = words.scheduling;
  const { frequency, time, weekday, monthDay, cron } = rhythm;
  /** @type {(length: number, option: (index: number) => [string, string]) => [string, string][]} */
  const options = (length, option) => Array.from({ length }, (_, index) => option(index));
  const weekdays = options(7, (at) => [String((at + 1) % 7), words.weekdays[(at + 1) % 7]]);
  const monthDays = options(31, (at) => [String(at + 1), say.dayNumber(at + 1)]);
  const minutes = options(60, (at) => [String(at).padStart(2, "0"), say.minuteNumber(at)]);
  /** @param {string} frequency */
  const chooseFrequency = (frequency) =>
    change({ frequency, time: time || "06:00", cron: time ? cronOf(rhythm) : cron });
  return [
    field(say.frequency, select(Object.entries(words.frequencies), frequency, chooseFrequency)),
    frequency === "weekly" &&
      field(
        say.weekday,
        select(weekdays, weekday, (weekday) => change({ weekday })),
      ),
    frequency === "monthly" &&
      field(
        say.monthDay,
        select([...monthDays, ["L", say.lastDay]], monthDay, (monthDay) => change({ monthDay })),
      ),
    frequency === "hourly" &&
      field(
        say.minute,
        select(minutes, time.slice(3), (at) => change({ time: time.slice(0, 3) + at })),
      ),
    frequency === "custom" &&
      field(
        "Cron",
        input(cron, (cron) => change({ cron }), { required: true, class: "mono" }),
      ),
    frequency !== "custom" &&
      frequency !== "hourly" &&
      field(
        say.time,
        input(time, (time) => change({ time }), { type: "time", required: true }),
      ),
  ];
}

/**
 * @param {string} chosen
 * @returns {[string, string][]}
 */
function zones(chosen) {
  const here = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const names = new Set([
    "",
    session.timezone,
    here,
    "UTC",
    ...Intl.supportedValuesOf("timeZone"),
    chosen,
  ]);
  return [...names].map((name) => [name, name || words.scheduling.accountZone]);
}
