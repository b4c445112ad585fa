import { get, post } from "./api.js";
import { button, field, input } from "./controls.js";
import { cronInWords } from "./cron.js";
import { confirmFirst, openDialog } from "./dialogs.js";
import { h } from "./dom.js";
import { count, day, duration, fromNow, moment, NOTHING, secondsBetween } from "./format.js";
import { icon } from "./icons.js";
import { live, pagedList } from "./live.js";
import { isUnfinished } from "./report-table.js";
import { addressOf } from "./router.js";
import {
  backTo,
  card,
  emptyState,
  errorText,
  facts,
  pageHeader,
  relativeTime,
  STATE_TONES,
  stateBadge,
  table,
  twoLines,
} from "./widgets.js";
import { wordFor, words } from "./words.js";

/** @param {Visit} visit */
export const pipelinesPage = (visit) => (visit.subject ? oneRun(visit) : allPipelines(visit));

/** @param {Visit} visit */
function allPipelines({ signal, query }) {
  const say = words.pipelines;
  const only = query.get("pipeline") ?? "";
  /** @returns {Promise<Page<PipelineView>>} */
  const load = () => get("pipelines", { signal });
  const pipelines = live(signal, 3, load, ({ items }) =>
    items.length
      ? items.filter(({ name }) => !only || name === only).map(pipelineCard)
      : h("div", { class: "card" }, emptyState("pipelines", say.none, say.noneHint)),
  );
  const runs = pagedList({
    signal,
    seconds: 3,
    path: "runs",
    query: () => ({ pipeline: only }),
    draw: runTable,
    empty: () => emptyState("play", say.noRuns),
  });
  return [
    only && backTo("pipelines"),
    pageHeader(words.pages.pipelines, say.lead),
    pipelines.element,
    h("h2", {}, say.runs),
    runs.element,
  ];
}

/** @param {PipelineView} pipeline */
function triggerOf({ cron, files, after, next_at }) {
  const say = words.pipelines;
  if (cron) return cronInWords(cron) + (next_at ? ` · ${say.next(fromNow(next_at))}` : "");
  if (files) return say.onFiles(files);
  return after ? say.after(after) : say.byHand;
}

/** @param {PipelineView} pipeline */
function pipelineCard(pipeline) {
  const { name, latest } = pipeline;
  const say = words.pipelines;
  const steps = stepsOf(pipeline.steps, latest).map(({ name, step }) =>
    h("li", {}, marker(step), name),
  );
  return card(
    name,
    [
      h(
        "a",
        { class: "button small", href: addressOf("pipelines", "", { pipeline: name }) },
        say.runs,
      ),
      button(say.run, () => askToRun(name), { icon: "play", look: "small" }),
    ],
    h(
      "div",
      { class: "card-content" },
      h("ol", { class: "flow" }, steps),
      h(
        "small",
        {},
        triggerOf(pipeline),
        latest && [
          " · ",
          h(
            "a",
            { href: addressOf("pipelines", latest.id) },
            say.latest(fromNow(latest.created_at)),
          ),
        ],
      ),
    ),
  );
}

/**
 * A run knows only the steps that it has reached, and may have some that are no longer defined.
 * @param {string[]} defined
 * @param {RunView | null} run
 */
function stepsOf(defined, run) {
  const reached = run?.steps ?? [];
  const names = new Set([...defined, ...reached.map(({ name }) => name)]);
  return [...names].map((name) => ({ name, step: reached.findLast((step) => step.name === name) }));
}

/** @param {StepView} [step] */
function marker(step) {
  const label = step ? words.states[step.state] : words.pipelines.notRun;
  return h(
    "span",
    {
      class: `marker ${step ? STATE_TONES[step.state] : ""}`,
      role: "img",
      "aria-label": label,
      title: label,
    },
    step?.state === "succeeded" && icon("check"),
    step?.state === "dead" && icon("close"),
  );
}

/**
 * @param {string} pipeline
 * @param {{date?: string, file?: string | null, from?: string}} body
 */
async function startRun(pipeline, body) {
  /** @type {RunView} */
  const run = await post(`pipelines/${encodeURIComponent(pipeline)}/runs`, { body });
  location.hash = addressOf("pipelines", run.id);
}

/** @param {string} pipeline */
function askToRun(pipeline) {
  const say = words.pipelines;
  let date = "";
  openDialog({
    title: say.runTitle(pipeline),
    content: field(
      say.date,
      input(date, (chosen) => (date = chosen), { type: "date" }),
      say.dateHint,
    ),
    confirm: say.run,
    action: () => startRun(pipeline, { date: date || undefined }),
  });
}

/** @param {RunView} run */
function causeOf({ file, cause }) {
  const say = words.pipelines;
  const [, earlier] = /^after run (\d+)$/.exec(cause) ?? [];
  return file ?? (earlier ? say.after(`#${earlier}`) : wordFor(say.causes, cause));
}

/** @param {RunView} run */
function timeTaken({ created_at, finished_at }) {
  return finished_at ? duration(secondsBetween(created_at, finished_at)) : NOTHING;
}

/** @param {RunView[]} runs */
function runTable(runs) {
  const say = words.pipelines;
  return table(
    [
      {
        title: say.runColumn,
        kind: "main",
        cell: (run) => [
          twoLines(
            h("a", { href: addressOf("pipelines", run.id) }, `${run.pipeline} #${run.id}`),
            causeOf(run),
          ),
          errorText(run.error ?? run.steps.at(-1)?.error ?? null),
        ],
      },
      { title: words.state, cell: (run) => stateBadge(run.state) },
      { title: say.date, cell: (run) => h("time", {}, day(run.date)) },
      { title: say.lastStep, cell: (run) => run.steps.at(-1)?.name ?? NOTHING },
      { title: words.took, kind: "number", cell: timeTaken },
      { title: say.started, cell: (run) => relativeTime(run.created_at) },
    ],
    runs,
    (run) => run.id,
  );
}

/** @param {Visit} visit */
function oneRun({ signal, subject }) {
  const say = words.pipelines;
  /** @returns {Promise<[RunView, Page<PipelineView>]>} */
  const load = () =>
    Promise.all([
      get(`runs/${encodeURIComponent(subject)}`, { signal }),
      get("pipelines", { signal }),
    ]);
  const details = live(signal, 2, load, ([run, pipelines]) => {
    const defined = pipelines.items.find(({ name }) => name === run.pipeline)?.steps ?? [];
    const steps = stepsOf(defined, run).map(({ name, step }) =>
      stepItem(run, name, step, defined.includes(name)),
    );
    return [
      pageHeader(`${run.pipeline} #${run.id}`, stateBadge(run.state)),
      h(
        "div",
        { class: "card" },
        facts([
          [say.date, day(run.date)],
          [say.cause, causeOf(run)],
          [say.started, moment(run.created_at)],
          [words.took, timeTaken(run)],
        ]),
      ),
      !run.steps.some((step) => step.error) && errorText(run.error),
      card(say.steps, null, h("ol", { class: "steps" }, steps)),
    ];
  });
  return [backTo("pipelines"), details.element];
}

/**
 * @param {RunView} run
 * @param {string} name
 * @param {StepView | undefined} step
 * @param {boolean} isDefined
 */
function stepItem(run, name, step, isDefined) {
  const say = words.pipelines;
  const notes = step
    ? [
        words.states[step.state],
        step.rows !== null && words.rowCount(count(step.rows)),
        step.seconds !== null && duration(step.seconds),
        step.attempts > 1 && say.attempts(step.attempts),
        step.note,
      ]
    : [say.notRun];
  const rerun = () => startRun(run.pipeline, { date: run.date, file: run.file, from: name });
  const askToRerun = () => confirmFirst(say.confirmRerun(name, day(run.date)), rerun, false);
  return h(
    "li",
    { key: name },
    marker(step),
    h(
      "div",
      {},
      twoLines(h("strong", {}, name), notes.filter(Boolean).join(" · ")),
      errorText(step?.error ?? null),
    ),
    isDefined &&
      !isUnfinished(run) &&
      button(say.rerun, askToRerun, { icon: "again", look: "small" }),
  );
}
