// Throughput and latency over time.

import { count, duration, rate, wallTime } from "./format.js";
import { wordFor, words } from "./words.js";

/** A kind keeps its colour whichever others have been at work. */
const KINDS = [
  "report.scheduled",
  "report.on_demand",
  "delivery.mail",
  "delivery.webhook",
  "pipeline.step",
];

/** The server's steps are joined into about this many, or a burst would be a hairline. */
const COLUMNS = 60;

/**
 * @param {Activity[]} activity
 * @param {(item: Activity) => number} amount
 */
const sum = (activity, amount) => activity.reduce((total, item) => total + amount(item), 0);

/** @param {Activity} item */
const finished = (item) => item.succeeded + item.failed;

/** @param {Activity[]} activity */
export function summaryOf(activity) {
  const jobs = sum(activity, finished);
  const meanSeconds = jobs ? sum(activity, (item) => item.mean_seconds * finished(item)) / jobs : 0;
  return { jobs, failed: sum(activity, (item) => item.failed), meanSeconds };
}

/**
 * @param {Overview} overview
 * @param {number} seconds
 * @returns {{throughput: Figure, latency: Figure, stepSeconds: number}}
 */
export function figuresOf({ now, activity, step_seconds }, seconds) {
  const say = words.overview;
  const stepSeconds = step_seconds * Math.ceil(seconds / step_seconds / COLUMNS);
  const step = stepSeconds * 1000;
  const last = Math.floor(Date.parse(now) / step);
  const first = last - Math.ceil(seconds / stepSeconds);
  // The server leaves out the steps in which nothing finished. Charts need them, as gaps.
  /** @type {Activity[][]} */
  const steps = Array.from({ length: last - first + 1 }, () => []);
  for (const item of activity) steps[Math.floor(Date.parse(item.at) / step) - first]?.push(item);
  const x = steps.map((_, index) => wallTime((first + index) * step));

  /** @type {(name: string, colour: string, amount: (item: Activity) => number) => Series} */
  const perSecond = (name, colour, amount) => {
    const jobs = steps.map((items) => sum(items, amount));
    const shown = jobs.map((each) => `${say.perSecond(rate(each / stepSeconds))} (${count(each)})`);
    return { name, colour, x, y: jobs.map((each) => each / stepSeconds || null), shown };
  };
  const throughput = [
    ...KINDS.map((kind, index) =>
      perSecond(wordFor(words.kinds, kind), `series-${index + 1}`, (item) =>
        item.kind === kind ? item.succeeded : 0,
      ),
    ),
    perSecond(say.otherKinds, "faint", (item) => (KINDS.includes(item.kind) ? 0 : item.succeeded)),
    perSecond(words.states.dead, "bad", (item) => item.failed),
  ].filter(({ y }) => y.some(Boolean));

  const isQuick = activity.every((item) => item.most_seconds < 2);
  /** @type {(name: string, colour: string, measure: (items: Activity[]) => number) => Series} */
  const timed = (name, colour, measure) => {
    const values = steps.map((items) => (items.length ? measure(items) : null));
    const y = values.map((value) => value && value * (isQuick ? 1000 : 1));
    return { name, colour, x, y, shown: values.map((value) => duration(value ?? 0)) };
  };
  const slowest = timed(say.slowest, "series-3", (items) =>
    Math.max(...items.map((item) => item.most_seconds)),
  );
  const mean = timed(say.mean, "series-1", (items) => summaryOf(items).meanSeconds);

  /** @type {Pick<Figure, "span" | "timeFormat">} */
  const axis = {
    span: [wallTime((first - 0.6) * step), wallTime((last + 0.6) * step)],
    timeFormat: stepSeconds < 60 ? "%H:%M:%S" : "%H:%M",
  };
  const unit = isQuick ? words.units.millisecond : words.units.second;
  return {
    stepSeconds,
    throughput: { ...axis, kind: "columns", label: say.throughput, series: throughput },
    latency: {
      ...axis,
      kind: "lines",
      label: say.latency,
      unit,
      series: [{ ...slowest, isDotted: true }, mean],
    },
  };
}
