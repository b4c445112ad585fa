// The pieces that pages are laid out from.

import { h } from "./dom.js";
import { fromNow, moment, NOTHING } from "./format.js";
import { icon } from "./icons.js";
import { addressOf } from "./router.js";
import { words } from "./words.js";

/** @import { IconName } from "./icons.js" */
/** @typedef {"good" | "bad" | "warn" | "busy" | "plain"} Tone */

export function brand() {
  return h(
    "a",
    { class: "brand", href: "#/" },
    h("img", { src: "/console/logo.svg", alt: "" }),
    "Shukei",
  );
}

/**
 * @param {string} title
 * @param {Child} [lead]
 * @param {Child[]} actions
 */
export function pageHeader(title, lead, ...actions) {
  return h(
    "div",
    { class: "page-header" },
    h("div", {}, h("h1", {}, title), lead && h("p", { class: "muted" }, lead)),
    h("div", { class: "actions slot" }, actions),
  );
}

/** @param {keyof typeof words.pages} page */
export function backTo(page) {
  return h("a", { class: "back", href: addressOf(page) }, icon("back"), words.pages[page]);
}

/**
 * @param {string} title
 * @param {Child} aside
 * @param {Child[]} content
 */
export function card(title, aside, ...content) {
  return h(
    "section",
    { class: "card", key: title, "aria-label": title },
    h("div", { class: "card-header" }, h("h2", {}, title), h("div", { class: "actions" }, aside)),
    content,
  );
}

/**
 * @param {string} label
 * @param {Child} value
 * @param {Child} [note]
 */
export function statistic(label, value, note) {
  return [
    h("span", { class: "label" }, label),
    h("strong", {}, value),
    note && h("small", {}, note),
  ];
}

/** @param {[label: string, value: Child, width?: "wide"][]} pairs */
export function facts(pairs) {
  return h(
    "dl",
    { class: "facts" },
    pairs.map(([label, value, width]) =>
      h("div", { class: width }, h("dt", {}, label), h("dd", {}, value)),
    ),
  );
}

/**
 * @param {Tone} tone
 * @param {string} label
 */
export const badge = (tone, label) => h("span", { class: `badge ${tone}` }, label);

/** @type {Record<State, Tone>} */
export const STATE_TONES = {
  waiting: "warn",
  queued: "plain",
  running: "busy",
  succeeded: "good",
  dead: "bad",
  cancelled: "plain",
};

/** @param {State} state */
export const stateBadge = (state) => badge(STATE_TONES[state], words.states[state]);

/**
 * @param {Tone} tone
 * @param {Child[]} content
 */
export function banner(tone, ...content) {
  return h(
    "div",
    { class: `banner ${tone}`, role: tone === "bad" ? "alert" : "status" },
    icon("problem"),
    h("div", {}, content),
  );
}

/** @param {string | null} error */
export const errorText = (error) => error && h("p", { class: "error-text" }, error);

/**
 * @param {IconName} picture
 * @param {string} title
 * @param {string} [hint]
 * @param {Child} [action]
 */
export function emptyState(picture, title, hint, action) {
  return h(
    "div",
    { class: "empty", role: picture === "problem" && "alert" },
    h("span", { class: `empty-picture is-${picture}` }, icon(picture)),
    h("strong", {}, title),
    hint && h("p", { class: "muted" }, hint),
    action,
  );
}

export function skeleton() {
  return h(
    "div",
    { class: "skeleton", role: "status", "aria-label": words.loading },
    h("i"),
    h("i"),
    h("i"),
  );
}

/** @param {string | null} time */
export function relativeTime(time) {
  return time ? h("time", { datetime: time, title: moment(time) }, fromNow(time)) : NOTHING;
}

/**
 * @param {Child} first
 * @param {Child} second
 */
export const twoLines = (first, second) =>
  h("div", { class: "two-lines" }, h("div", {}, first), second && h("small", {}, second));

/**
 * On a phone each row becomes a block, with the columns' titles beside its values.
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {(row: Row) => string | number} keyOf
 */
export function table(columns, rows, keyOf) {
  const headings = columns.map(({ title, kind }) =>
    h("th", { scope: "col", class: kind && `is-${kind}` }, h("span", {}, title)),
  );
  /** @param {Row} row */
  const cells = (row) =>
    columns.map(({ title, kind, cell }) =>
      h("td", { class: kind && `is-${kind}`, "data-title": title }, cell(row)),
    );
  return h(
    "div",
    { class: "scroller" },
    h(
      "table",
      { class: "list" },
      h("thead", {}, h("tr", {}, headings)),
      h(
        "tbody",
        {},
        rows.map((row) => h("tr", { key: keyOf(row) }, cells(row))),
      ),
    ),
  );
}

/**
 * A table of figures, which keeps its shape and scrolls.
 * @param {string} label
 * @param {Child[]} sections
 */
export function grid(label, ...sections) {
  return h(
    "div",
    { class: "scroller tall", tabindex: 0, role: "group", "aria-label": label },
    h("table", { class: "grid" }, sections),
  );
}
