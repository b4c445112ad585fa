import { get, post } from "./api.js";
import { builderAddress } from "./builder-draft.js";
import { input } from "./controls.js";
import { cronInWords } from "./cron.js";
import { h } from "./dom.js";
import { days, few, moment, NOTHING } from "./format.js";
import { icon } from "./icons.js";
import { debounced, live, pagedList } from "./live.js";
import { reportTable } from "./report-table.js";
import { addressOf, rememberInAddress } from "./router.js";
import {
  comingRuns,
  recipients,
  referenceTo,
  scheduleActions,
  scheduleAddress,
  scheduleBadge,
} from "./schedule-parts.js";
import { session } from "./session.js";
import {
  backTo,
  card,
  emptyState,
  facts,
  pageHeader,
  relativeTime,
  table,
  twoLines,
} from "./widgets.js";
import { wordFor, words } from "./words.js";

/** @import { PagedList } from "./live.js" */

/** @param {Visit} visit */
export const schedulesPage = (visit) => (visit.subject ? oneSchedule(visit) : allSchedules(visit));

/** @param {Visit} visit */
function allSchedules({ signal, query }) {
  const say = words.schedules;
  let prefix = query.get("prefix") ?? "";
  const build = () =>
    h("a", { class: "button primary", href: addressOf("build") }, words.buildReport);
  /** @type {PagedList} */
  const list = pagedList({
    signal,
    seconds: 15,
    path: "schedules",
    query: () => ({ prefix }),
    /** @type {(schedules: ScheduleView[]) => Child} */
    draw: (schedules) => scheduleTable(schedules, list.refresh),
    empty: () =>
      prefix
        ? emptyState("search", say.noMatch(prefix))
        : emptyState("schedules", say.none, say.noneHint, build()),
  });
  const searchSoon = debounced(signal, () => {
    rememberInAddress({ prefix });
    list.restart();
  });

  /** @param {string} text */
  function search(text) {
    prefix = text;
    searchSoon();
  }

  const box = input(prefix, search, {
    type: "search",
    placeholder: say.search,
    "aria-label": say.search,
  });
  return [pageHeader(words.pages.schedules, say.lead, box), list.element];
}

/**
 * @param {ScheduleView[]} schedules
 * @param {() => Promise<void>} refresh
 */
function scheduleTable(schedules, refresh) {
  const say = words.schedules;
  return table(
    [
      {
        title: words.name,
        kind: "main",
        cell: (schedule) =>
          twoLines(
            h("a", { href: scheduleAddress(schedule) }, schedule.name),
            `${schedule.report.dataset} · ${periodOf(schedule.report)}`,
          ),
      },
      { title: words.state, cell: scheduleBadge },
      { title: say.repeats, cell: ({ cron, timezone }) => twoLines(cronInWords(cron), timezone) },
      {
        title: say.next,
        cell: ({ next_at }) =>
          next_at ? twoLines(relativeTime(next_at), moment(next_at)) : NOTHING,
      },
      { title: say.sentTo, cell: recipients },
      {
        title: words.actions,
        kind: "actions",
        cell: (schedule) =>
          scheduleActions(schedule, { look: "bare", onChanged: refresh, onDeleted: refresh }),
      },
    ],
    schedules,
    (schedule) => schedule.id,
  );
}

/** @param {ReportRequest} report */
function periodOf({ range, from = "0001-01-01", to = "9999-12-31" }) {
  return range ? wordFor(words.ranges, range) : days({ from, to });
}

/** @param {Visit} visit */
function oneSchedule({ signal, subject }) {
  const say = words.schedules;
  const path = `schedules/${encodeURIComponent(subject)}`;
  /** @type {PagedList} */
  const history = pagedList({
    signal,
    seconds: 3,
    path: `${path}/reports`,
    /** @type {(reports: ReportView[]) => Child} */
    draw: (reports) => reportTable(reports, history.refresh),
    empty: () => emptyState("reports", say.neverRun, say.neverRunHint),
  });

  async function load() {
    /** @type {[ScheduleView, string[]]} */
    const [schedule, times] = await Promise.all([
      get(path, { signal }),
      get(`${path}/next`, { signal, query: { count: 5 } }),
    ]);
    return { schedule, times, timezone: await zoneOf(schedule, signal) };
  }

  const details = live(signal, 15, load, ({ schedule, times, timezone }) => {
    const actions = scheduleActions(schedule, {
      onChanged: () => Promise.all([details.refresh(), history.restart()]),
      onDeleted: () => (location.hash = addressOf("schedules")),
    });
    return [
      pageHeader(
        schedule.name,
        [scheduleBadge(schedule), " ", cronInWords(schedule.cron)],
        editLink(schedule),
        actions,
      ),
      h(
        "div",
        { class: "halves" },
        card(words.report, null, definitionOf(schedule)),
        card(
          say.coming,
          null,
          h(
            "div",
            { class: "card-content" },
            comingRuns({ times: schedule.next_at ? times : [], timezone }),
          ),
        ),
      ),
    ];
  });
  return [backTo("schedules"), details.element, h("h2", {}, words.pages.reports), history.element];
}

/**
 * The zone in which its times agree with its cron. Unless it names one that is its account's,
 * which only the server knows. Any zone is right, though, since it is shown with the times.
 * @param {ScheduleView} schedule
 * @param {AbortSignal} signal
 * @returns {Promise<string>}
 */
async function zoneOf({ name, cron, report, for_each, timezone }, signal) {
  if (timezone) return timezone;
  const tried = post("occurrences", { body: { name, cron, report, for_each }, signal });
  return (await tried.catch(() => session)).timezone;
}

/**
 * Saving goes by name among one's own, so another owner's schedule can only be copied.
 * @param {ScheduleView} schedule
 */
function editLink(schedule) {
  const isOwn = schedule.key === session.key;
  const href = builderAddress(schedule.report, isOwn ? { schedule: referenceTo(schedule) } : {});
  return h("a", { class: "button", href }, icon("edit"), isOwn ? words.edit : words.openInBuilder);
}

/** @param {ScheduleView} schedule */
function definitionOf(schedule) {
  const { report, key, for_each } = schedule;
  const say = words.schedules;
  const accounts = Array.isArray(report.accounts) ? few(report.accounts, 8) : words.all;
  return facts([
    [words.dataset, report.dataset],
    [words.period, periodOf(report)],
    [words.file.format, (report.format ?? "csv").toUpperCase()],
    [say.sentTo, recipients(schedule)],
    [say.owner, key === null ? say.operator : words.keyNumber(key)],
    [words.accounts, for_each ? say.oneEach(accounts) : accounts, "wide"],
    [say.fields, report.fields.join(", "), "wide"],
  ]);
}
