import { get } from "./api.js";
import { chart } from "./charts.js";
import { segmented } from "./controls.js";
import { h } from "./dom.js";
import { count, duration, moment, NOTHING, rate, secondsBetween } from "./format.js";
import { live } from "./live.js";
import { figuresOf, summaryOf } from "./overview-charts.js";
import { addressOf, rememberInAddress } from "./router.js";
import {
  badge,
  card,
  emptyState,
  facts,
  pageHeader,
  relativeTime,
  statistic,
  table,
} from "./widgets.js";
import { wordFor, words } from "./words.js";

const EARLIER_BURSTS = 5;

/** @param {Visit} visit */
export function overviewPage({ signal, query }) {
  const say = words.overview;
  const spans = Object.entries(say.spans).map(([value, label]) => ({ value, label }));
  let span = (spans.find(({ value }) => value === query.get("seconds")) ?? spans[0]).value;

  /** @returns {Promise<[Overview, string]>} */
  const load = () => Promise.all([get("overview", { signal, query: { seconds: span } }), span]);
  // A longer span costs the server more, and changes less.
  const pause = () => (Number(span) > 3600 ? 15 : Number(span) > 300 ? 5 : 1);
  const board = live(signal, pause, load, ([overview, shown]) => [
    tiles(overview, wordFor(say.spans, shown)),
    bursts(overview),
    h("div", { class: "halves", key: "charts" }, charts(overview, Number(shown))),
    h("div", { class: "halves", key: "work" }, queues(overview), workers(overview)),
  ]);

  /** @param {string} chosen */
  function chooseSpan(chosen) {
    span = chosen;
    rememberInAddress({ seconds: span });
    board.refresh();
  }

  return [
    pageHeader(words.pages.overview, say.lead, segmented(say.span, spans, span, chooseSpan)),
    board.element,
  ];
}

/** @param {Unfinished} work */
const unfinishedOf = ({ waiting, queued, running }) => waiting + queued + running;

/**
 * @param {Overview} overview
 * @param {string} span
 */
function tiles({ activity, queues, dead }, span) {
  const say = words.overview;
  const { jobs, meanSeconds } = summaryOf(activity);
  const unfinished = queues.reduce((total, queue) => total + unfinishedOf(queue), 0);
  const lag = Math.max(0, ...queues.map((queue) => queue.lag_seconds));
  return h(
    "div",
    { class: "tiles" },
    h("div", { class: "tile" }, statistic(say.finished, count(jobs), say.inLast(span))),
    h(
      "div",
      { class: "tile" },
      statistic(say.meanLatency, jobs ? duration(meanSeconds) : NOTHING, say.inLast(span)),
    ),
    h(
      "div",
      { class: "tile" },
      statistic(say.lag, duration(lag), say.unfinished(count(unfinished))),
    ),
    h(
      "a",
      { class: `tile ${dead ? "bad" : ""}`, key: "dead", href: addressOf("jobs") },
      statistic(words.pages.jobs, count(dead), dead ? say.review : say.nothingDead),
    ),
  );
}

/**
 * @param {Burst} burst
 * @param {string} now
 */
function progressOf(burst, now) {
  const [done, left] = [burst.succeeded + burst.dead, unfinishedOf(burst)];
  const end = left ? now : (burst.finished_at ?? now);
  const seconds = burst.started_at ? Math.max(0, secondsBetween(burst.started_at, end)) : 0;
  return { done, left, all: done + left, seconds, perSecond: seconds ? done / seconds : 0 };
}

/** @param {Burst} burst */
function burstBadge({ queued, running, waiting, dead }) {
  const say = words.overview;
  if (queued + running) return badge("busy", words.states.running);
  if (waiting) return badge("warn", words.states.waiting);
  return dead ? badge("bad", say.someFailed(count(dead))) : badge("good", say.complete);
}

/** @type {("succeeded" | "dead" | "running" | "queued" | "waiting")[]} */
const BURST_PARTS = ["succeeded", "dead", "running", "queued", "waiting"];

/** @param {Burst} burst */
function progressBar(burst) {
  const done = burst.succeeded + burst.dead;
  return h(
    "div",
    {
      class: "progress",
      role: "progressbar",
      "aria-label": words.overview.due(moment(burst.due_at)),
      "aria-valuenow": done,
      "aria-valuemax": done + unfinishedOf(burst),
    },
    BURST_PARTS.map((part) =>
      h("i", { class: part, style: `flex-grow: ${burst[part]}; min-width: ${burst[part] && 3}px` }),
    ),
  );
}

/** @param {Overview} overview */
function bursts({ bursts: all, now }) {
  const say = words.overview;
  if (!all.length)
    return card(say.burst, null, emptyState("schedules", say.noBurst, say.noBurstHint));
  // While a morning's burst runs, a small one that finishes beside it must not take its place.
  const busy = all.filter((burst) => burst.queued + burst.running);
  const [chief = all[0]] = busy.sort((a, b) => unfinishedOf(b) - unfinishedOf(a));
  const others = all.filter((burst) => burst !== chief).slice(0, EARLIER_BURSTS);
  return h(
    "div",
    { class: others.length ? "halves" : "stack", key: "bursts" },
    card(say.burst, burstBadge(chief), chiefBurst(chief, now)),
    others.length > 0 &&
      card(
        say.otherBursts,
        null,
        table(
          [
            { title: say.dueAt, kind: "main", cell: (burst) => moment(burst.due_at) },
            { title: words.state, cell: burstBadge },
            {
              title: say.reports,
              kind: "number",
              cell: (burst) => count(progressOf(burst, now).all),
            },
            {
              title: words.took,
              kind: "number",
              cell: (burst) => duration(progressOf(burst, now).seconds),
            },
          ],
          others,
          (burst) => burst.due_at,
        ),
      ),
  );
}

/**
 * @param {Burst} burst
 * @param {string} now
 */
function chiefBurst(burst, now) {
  const say = words.overview;
  const { done, left, all, seconds, perSecond } = progressOf(burst, now);
  // Reports that wait for data start when it comes, which no rate foretells.
  const canEstimate = left > 0 && perSecond > 0 && !burst.waiting;
  return h(
    "div",
    { class: "burst" },
    h(
      "div",
      { class: "burst-count" },
      h(
        "p",
        {},
        h("strong", {}, count(done)),
        " ",
        h("span", { class: "muted" }, say.ofReports(count(all))),
      ),
      h("b", {}, `${all ? Math.floor((100 * done) / all) : 100}%`),
    ),
    progressBar(burst),
    h(
      "ul",
      { class: "legend" },
      BURST_PARTS.map((part) =>
        h(
          "li",
          {},
          h("i", { class: part }),
          words.states[part],
          " ",
          h("b", {}, count(burst[part])),
        ),
      ),
    ),
    facts([
      [say.dueAt, moment(burst.due_at)],
      [left ? say.elapsed : words.took, duration(seconds)],
      canEstimate
        ? [say.remaining, duration(left / perSecond)]
        : [say.rate, perSecond ? say.perSecond(rate(perSecond)) : NOTHING],
    ]),
  );
}

/** @param {number} seconds */
const roundDuration = (seconds) =>
  seconds % 60 ? seconds + words.units.second : seconds / 60 + words.units.minute;

/**
 * @param {Overview} overview
 * @param {number} seconds
 */
function charts(overview, seconds) {
  const say = words.overview;
  const figures = overview.activity.length ? figuresOf(overview, seconds) : undefined;
  const quiet = () => emptyState("overview", say.quiet, say.quietHint);
  return [
    card(
      say.throughput,
      figures && h("small", {}, say.throughputNote(roundDuration(figures.stepSeconds))),
      figures ? chart(figures.throughput) : quiet(),
    ),
    card(say.latency, h("small", {}, say.latencyNote), figures ? chart(figures.latency) : quiet()),
  ];
}

/** @param {Overview} overview */
function queues({ queues: all }) {
  const say = words.overview;
  if (!all.length) return card(say.queues, null, emptyState("check", say.noQueues));
  return card(
    say.queues,
    null,
    table(
      [
        { title: say.kind, kind: "main", cell: (queue) => wordFor(words.kinds, queue.kind) },
        { title: words.states.waiting, kind: "number", cell: (queue) => count(queue.waiting) },
        { title: words.states.queued, kind: "number", cell: (queue) => count(queue.queued) },
        { title: words.states.running, kind: "number", cell: (queue) => count(queue.running) },
        { title: say.lag, kind: "number", cell: (queue) => duration(queue.lag_seconds) },
      ],
      all,
      (queue) => queue.kind,
    ),
  );
}

/** @param {Overview} overview */
function workers({ workers: all }) {
  const say = words.overview;
  if (!all.length) return card(say.workers, null, emptyState("system", say.noWorkers));
  return card(
    say.workers,
    null,
    table(
      [
        {
          title: words.name,
          kind: "main",
          cell: (worker) => h("span", { class: "mono" }, worker.name),
        },
        { title: words.states.running, kind: "number", cell: (worker) => count(worker.running) },
        { title: say.lastHour, kind: "number", cell: (worker) => count(worker.finished) },
        { title: say.lastFinished, cell: (worker) => relativeTime(worker.last_finished_at) },
      ],
      all,
      (worker) => worker.name,
    ),
  );
}
