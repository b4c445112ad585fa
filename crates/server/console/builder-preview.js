// The draft's totals, chart and first rows.

import { hasStatus, messageOf, post } from "./api.js";
import { chartOf } from "./builder-chart.js";
import { chart } from "./charts.js";
import { button } from "./controls.js";
import { h, patch } from "./dom.js";
import { headingOf, sourceOf } from "./fields.js";
import { count, day, days, digits, NOTHING } from "./format.js";
import { banner, card, emptyState, grid, skeleton, statistic } from "./widgets.js";
import { words } from "./words.js";

const FETCHED_ROWS = 1000;
const SHOWN_ROWS = 100;

/** @typedef {{preview: Preview, request: ReportRequest, dataset: DatasetView}} Result */

/**
 * @param {AbortSignal} signal
 * @param {(order: string) => void} onSort
 */
export function previewPane(signal, onSort) {
  const element = h("div", { class: "stack preview" }, skeleton());
  /** @type {Result | undefined} */
  let result;
  let charted = "";
  let latest = 0;
  /** @type {Promise<unknown>} */
  let underWay = Promise.resolve();

  /** Says that what is shown is out of date, and drops the answers that are still to come. */
  function expire() {
    element.setAttribute("aria-busy", "true");
    return ++latest;
  }

  /**
   * @param {ReportRequest} request
   * @param {DatasetView} dataset
   */
  async function show(request, dataset) {
    const turn = expire();
    const isWanted = () => turn === latest && !signal.aborted;
    // The server builds few previews at once for a customer, so each waits for the one before.
    await underWay;
    if (!isWanted()) return;
    const fetching = Promise.allSettled([request.fields.length ? fetchPreview(request) : null]);
    underWay = fetching;
    const [outcome] = await fetching;
    if (!isWanted()) return;
    element.removeAttribute("aria-busy");
    if (outcome.status === "fulfilled") {
      result = outcome.value ? { preview: outcome.value, request, dataset } : undefined;
      return draw();
    }
    const retry =
      !hasStatus(outcome.reason, 422) &&
      button(words.tryAgain, () => show(request, dataset), { look: "link" });
    patch(
      element,
      banner(
        "bad",
        h("strong", {}, words.builder.noPreview),
        " ",
        messageOf(outcome.reason),
        " ",
        retry,
      ),
    );
  }

  function draw() {
    const say = words.builder;
    if (!result) return patch(element, notice(say.noFields, say.noFieldsHint));
    const { preview, dataset } = result;
    if (!preview.rows.length)
      return patch(element, notice(say.noRows, say.noRowsHint, coverage(preview)));
    const metrics = metricsOf(result);
    const metric = metrics.includes(charted) ? charted : metrics[0];
    const plot = chartOf(preview, dataset, metric);
    /** @param {string} name */
    function chartInstead(name) {
      charted = name;
      draw();
    }
    patch(
      element,
      metrics.length > 0 && totals(result, metrics, plot && metric, chartInstead),
      plot && card(say.chart, h("small", {}, plot.note), chart(plot.figure)),
      card(
        say.preview,
        h("small", { role: "status" }, extent(preview)),
        rowsGrid(result, onSort),
        h("small", { class: "card-note" }, coverage(preview)),
      ),
    );
  }

  return { element, expire, show };
}

/**
 * @param {ReportRequest} request
 * @returns {Promise<Preview>}
 */
async function fetchPreview(request) {
  const limit = Math.min(request.limit ?? FETCHED_ROWS, FETCHED_ROWS);
  // Without a language, columns come by name, which is what sorting and the chart need.
  const body = { ...request, limit, totals: true, language: undefined, escape_formulas: false };
  const preview = await post("preview", { body });
  return { ...preview, is_cut: preview.is_cut && limit !== request.limit };
}

/**
 * @param {string} title
 * @param {string} hint
 * @param {string} [note]
 */
function notice(title, hint, note) {
  return h(
    "div",
    { class: "card" },
    emptyState("build", title, hint, note && h("small", {}, note)),
  );
}

/** @param {Result} result */
function metricsOf({ preview, dataset }) {
  return preview.columns
    .filter((column) => !column.is_dimension && column.is_numeric)
    .map(({ name }) => name)
    .filter((name) => !sourceOf(dataset, name).comparison);
}

/** @param {Preview} preview */
function extent({ rows, is_cut }) {
  if (rows.length <= SHOWN_ROWS) return words.rowCount(count(rows.length));
  return (is_cut ? words.builder.firstOfMore : words.builder.firstOf)(
    SHOWN_ROWS,
    count(rows.length),
  );
}

/** @param {Preview} preview */
function coverage({ days: range, timezone, data_through }) {
  const through = data_through && words.builder.dataThrough(day(data_through));
  return [days(range), timezone, through].filter(Boolean).join(" · ");
}

/**
 * @param {Result} result
 * @param {string[]} metrics
 * @param {string | undefined} charted
 * @param {(metric: string) => void} onChoose
 */
function totals({ preview, request, dataset }, metrics, charted, onChoose) {
  // A report with no dimension is its own total.
  const total = preview.total ?? preview.rows[0];
  /** @param {string} name */
  const cell = (name) => total[preview.columns.findIndex((column) => column.name === name)];
  const tiles = metrics.map((name) => {
    const change = request.compare && cell(`${name}_change_pct`);
    const arrow = Number(change) > 0 ? "▲ " : Number(change) < 0 ? "▼ " : "";
    const note = change && `${arrow}${digits(change.replace("-", ""))}%`;
    const content = statistic(headingOf(dataset, name), digits(cell(name)) || NOTHING, note);
    if (!charted) return h("div", { class: "tile" }, content);
    return h(
      "button",
      {
        class: "tile",
        key: name,
        "aria-pressed": String(name === charted),
        onclick: () => onChoose(name),
      },
      content,
    );
  });
  return h(
    "div",
    { class: "tiles", role: "group", "aria-label": words.builder.totalsTitle },
    tiles,
  );
}

/**
 * @param {Result} result
 * @param {(order: string) => void} onSort
 */
function rowsGrid({ preview: { columns, rows, total }, request, dataset }, onSort) {
  const isFigure = columns.map((column) => column.is_numeric && !column.is_dimension);
  const order = request.sort?.[0];
  const headings = columns.map(({ name }, index) => {
    const sorted = order === name ? "ascending" : order === `-${name}` && "descending";
    const descends = sorted ? sorted === "ascending" : isFigure[index];
    return h(
      "th",
      { key: name, scope: "col", class: isFigure[index] && "is-number", "aria-sort": sorted },
      h(
        "button",
        { onclick: () => onSort(descends ? `-${name}` : name) },
        headingOf(dataset, name),
      ),
    );
  });
  /** @param {string[]} cells */
  const line = (cells) =>
    h(
      "tr",
      {},
      cells.map((cell, at) =>
        isFigure[at] ? h("td", { class: "is-number" }, digits(cell)) : h("td", {}, cell),
      ),
    );
  const first = columns.findIndex((column) => column.is_dimension);
  return grid(
    words.builder.rows,
    h("thead", {}, h("tr", {}, headings)),
    h("tbody", {}, rows.slice(0, SHOWN_ROWS).map(line)),
    request.totals &&
      total &&
      first >= 0 &&
      h("tfoot", {}, line(total.with(first, words.builder.total))),
  );
}
