// The builder's choices.

import {
  canCompare,
  firstDraft,
  sortedField,
  takesList,
  takesNoValue,
  withField,
} from "./builder-draft.js";
import { button, checkbox, field, input, select } from "./controls.js";
import { h } from "./dom.js";
import { fieldsOf, headingOf, labelOf, sourceOf } from "./fields.js";
import { session } from "./session.js";
import { words } from "./words.js";

const MOST_ACCOUNT_CHIPS = 12;
const MOST_ROWS = 2 ** 32 - 1;

/**
 * @typedef {object} Editing
 * @property {ReportRequest} draft
 * @property {DatasetView} dataset
 * @property {(changes: Partial<ReportRequest>) => void} change
 */

/**
 * @param {Editing} editing
 * @param {DatasetView[]} datasets
 * @param {(draft: ReportRequest) => void} startOver
 */
export function builderForm(editing, datasets, startOver) {
  const { dataset } = editing;
  const say = words.builder;
  /** @param {string} chosen */
  const chooseDataset = (chosen) =>
    startOver(firstDraft(datasets.find(({ name }) => name === chosen) ?? dataset));
  return [
    section(
      "source",
      field(
        words.dataset,
        select(
          datasets.map(({ name }) => [name, name]),
          dataset.name,
          chooseDataset,
        ),
      ),
      accounts(editing),
      dataset.has_time && period(editing),
    ),
    section(
      "fields",
      fieldChips(say.dimensions, dataset.dimensions, editing),
      fieldChips(say.metrics, dataset.metrics, editing),
    ),
    section("filters", filters(editing)),
    section("order", order(editing)),
  ];
}

/**
 * @param {string} key
 * @param {Child[]} content
 */
const section = (key, ...content) => h("div", { class: "form-section", key }, content);

/**
 * @param {string} title
 * @param {Child} chips
 */
function chipGroup(title, chips) {
  return h("fieldset", { key: title }, h("legend", {}, title), h("div", { class: "chips" }, chips));
}

/** @param {Editing} editing */
function accounts({ draft, change }) {
  const covered = session.accounts;
  const chosen = Array.isArray(draft.accounts) ? draft.accounts : [];
  // One from a colleague's link is offered too, or it could not be taken off.
  const offered = [...new Set([...(covered ?? []), ...chosen])];
  if (covered && offered.length === 1) return null;
  if (!covered || covered.length > MOST_ACCOUNT_CHIPS) {
    const props = { placeholder: words.builder.accountsExample };
    return field(
      words.accounts,
      input(chosen.join(), (text) => change({ accounts: text.split(",") }), props),
    );
  }
  /** @param {string} id */
  const toggle = (id) =>
    change({
      accounts: chosen.includes(id) ? chosen.filter((other) => other !== id) : [...chosen, id],
    });
  return chipGroup(words.accounts, [
    checkbox(words.all, !chosen.length, () => change({ accounts: undefined }), "chip"),
    offered.map((id) => checkbox(id, chosen.includes(id), () => toggle(id), "chip")),
  ]);
}

/** @param {Editing} editing */
function period({ draft, change }) {
  const say = words.builder;
  const hasDates = draft.from !== undefined || draft.to !== undefined;
  /** @param {string} range */
  function chooseRange(range) {
    if (range !== "dates") return change({ range, from: undefined, to: undefined });
    /** @param {number} days */
    const ago = (days) => new Date(Date.now() - days * 86_400_000).toISOString().slice(0, 10);
    change({ range: undefined, from: ago(7), to: ago(1) });
  }
  const range = hasDates ? "dates" : (draft.range ?? "all_time");
  const compare = (canCompare(draft) && draft.compare) || "";
  const date = { type: "date", max: "9999-12-31" };
  return [
    h(
      "div",
      { class: "pair", key: "range" },
      field(
        say.range,
        select([...Object.entries(words.ranges), ["dates", say.dates]], range, chooseRange),
      ),
      field(
        say.compare,
        select(
          [["", words.none], ...Object.entries(words.comparisons)],
          compare,
          (compare) => change({ compare }),
          { disabled: !canCompare(draft) },
        ),
      ),
    ),
    hasDates &&
      h(
        "div",
        { class: "pair", key: "dates" },
        field(
          say.from,
          input(draft.from ?? "", (from) => change({ from }), date),
        ),
        field(
          say.to,
          input(draft.to ?? "", (to) => change({ to }), date),
        ),
      ),
  ];
}

/**
 * @param {string} title
 * @param {FieldView[]} offered
 * @param {Editing} editing
 */
function fieldChips(title, offered, { draft, dataset, change }) {
  const chosen = draft.fields.map((name) => sourceOf(dataset, name).field);
  const chips = offered.map((each) => {
    /** @param {boolean} isChosen */
    const toggle = (isChosen) => change(withField(draft, dataset, each.name, isChosen));
    return checkbox(labelOf(each), chosen.includes(each), toggle, "chip");
  });
  return chips.length > 0 && chipGroup(title, chips);
}

/** @param {Editing} editing */
function filters({ draft, dataset, change }) {
  const say = words.builder;
  const all = draft.filters ?? [];
  const names = fieldsOf(dataset).map(({ name }) => name);

  const rows = all.map((filter, index) => {
    /** @param {Partial<Filter>} changes */
    function edit(changes, text = filter.values?.join() ?? "") {
      const edited = { ...filter, ...changes };
      change({
        filters: all.with(index, {
          ...edited,
          values: takesList(edited.op) ? text.split(",") : [text],
        }),
      });
    }
    const type = sourceOf(dataset, filter.field).field?.type;
    const ops = Object.entries(words.ops).filter(
      ([op]) => op !== "contains" || type === "text" || op === filter.op,
    );
    return h(
      "div",
      { class: "filter", role: "group", "aria-label": say.filterNumber(index + 1) },
      select(
        headings(dataset, [...names, filter.field]),
        filter.field,
        (field) => edit({ field }),
        { "aria-label": say.field },
      ),
      select(ops, filter.op, (op) => edit({ op }), { "aria-label": say.condition }),
      !takesNoValue(filter.op) &&
        input(filter.values?.join() ?? "", (text) => edit({}, text), {
          "aria-label": say.value,
          placeholder: takesList(filter.op)
            ? say.values
            : type === "date"
              ? "YYYY-MM-DD"
              : say.value,
        }),
      button(say.removeFilter, () => change({ filters: all.toSpliced(index, 1) }), {
        icon: "close",
        look: "bare",
      }),
    );
  });

  const added = { field: dataset.metrics[0]?.name ?? names[0], op: "gt" };
  return h(
    "fieldset",
    {},
    h("legend", {}, say.filters),
    rows,
    button(say.addFilter, () => change({ filters: [...all, added] }), {
      icon: "plus",
      look: "link",
    }),
  );
}

/**
 * @param {DatasetView} dataset
 * @param {string[]} names
 * @returns {[string, string][]}
 */
function headings(dataset, names) {
  return [...new Set(names)].map((name) => [name, headingOf(dataset, name)]);
}

/** @param {Editing} editing */
function order({ draft, dataset, change }) {
  const say = words.builder;
  const [first = "", ...rest] = draft.sort ?? [];
  const [sorted, sign] = [sortedField(first), first.startsWith("-") ? "-" : ""];
  const offered = headings(dataset, [...draft.fields, sorted].filter(Boolean));
  /** @param {string} name */
  const sortBy = (name) => change({ sort: name ? [(sorted ? sign : "-") + name] : [] });
  /** @param {string} text */
  const limitTo = (text) =>
    change({ limit: Math.min(Number(text.replace(/\D/g, "")), MOST_ROWS) || undefined });
  return [
    h(
      "div",
      { class: "pair" },
      field(say.sort, select([["", say.defaultOrder], ...offered], sorted, sortBy)),
      field(
        say.direction,
        select(
          [
            ["", say.ascending],
            ["-", say.descending],
          ],
          sign,
          (sign) => change({ sort: [sign + sorted, ...rest] }),
          { disabled: !sorted },
        ),
      ),
    ),
    h(
      "div",
      { class: "pair" },
      field(
        say.limit,
        input(String(draft.limit ?? ""), limitTo, { inputmode: "numeric", placeholder: words.all }),
      ),
      checkbox(say.totals, Boolean(draft.totals), (totals) => change({ totals })),
    ),
  ];
}
