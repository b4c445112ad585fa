// A report that is being put together. It is a request, but one that may be half typed.

import { sourceOf } from "./fields.js";
import { itemsOf } from "./format.js";
import { addressOf } from "./router.js";

/** @param {string} op */
export const takesNoValue = (op) => op === "is_null" || op === "not_null";

/** @param {string} op */
export const takesList = (op) => op === "in" || op === "not_in";

/**
 * @param {DatasetView} dataset
 * @returns {ReportRequest}
 */
export function firstDraft({ name, has_time, dimensions, metrics }) {
  const grouping = dimensions.find((field) => field.name === "day") ?? dimensions[0];
  const fields = [grouping, ...metrics.slice(0, 4)].filter(Boolean).map((field) => field.name);
  return { dataset: name, fields, range: has_time ? "last_30_days" : undefined, totals: true };
}

/**
 * @param {ReportRequest} request
 * @param {Record<string, string>} [more]
 */
export function builderAddress(request, more) {
  return addressOf("build", "", { report: JSON.stringify(request), ...more });
}

/**
 * The draft in an address, unless it is garbled or its dataset is gone.
 * @param {string | null} text
 * @param {DatasetView[]} datasets
 * @returns {ReportRequest | undefined}
 */
export function parseDraft(text, datasets) {
  /** @param {unknown} list */
  const isTexts = (list) => Array.isArray(list) && list.every((item) => typeof item === "string");
  try {
    /** @type {ReportRequest} */
    const draft = JSON.parse(text ?? "");
    const { fields, sort = [], accounts = "all", filters = [] } = draft;
    const isSound =
      datasets.some(({ name }) => name === draft.dataset) &&
      [fields, sort, accounts === "all" ? [] : accounts].every(isTexts) &&
      filters.every(({ field, op, values = [] }) => isTexts([field, op]) && isTexts(values));
    // The form does not show recipients, so a link must not be able to add any.
    return isSound ? { ...draft, deliver: undefined } : undefined;
  } catch {
    return undefined;
  }
}

/**
 * @param {ReportRequest} draft
 * @param {DatasetView} dataset
 * @param {string} name
 * @param {boolean} isChosen
 * @returns {Partial<ReportRequest>}
 */
export function withField(draft, dataset, name, isChosen) {
  if (!isChosen) {
    /** @param {string} column */
    const stays = (column) => sourceOf(dataset, sortedField(column)).field?.name !== name;
    return { fields: draft.fields.filter(stays), sort: draft.sort?.filter(stays) };
  }
  /** @param {string} column */
  const isMetric = (column) => Number(!dataset.dimensions.some((field) => field.name === column));
  return { fields: [...draft.fields, name].sort((a, b) => isMetric(a) - isMetric(b)) };
}

/** @param {string} order */
export const sortedField = (order) => order.replace(/^-/, "");

/** @param {ReportRequest} draft */
export function canCompare({ range, from, to }) {
  return range ? range !== "all_time" : Boolean(from && to);
}

/**
 * The draft without what is unfinished or no longer applies.
 * @param {ReportRequest} draft
 * @param {DatasetView} dataset
 * @returns {ReportRequest}
 */
export function requestOf(draft, dataset) {
  const compare = (canCompare(draft) && draft.compare) || undefined;
  /** @param {string} name */
  const applies = (name) => compare || !sourceOf(dataset, sortedField(name)).comparison;
  const accounts = Array.isArray(draft.accounts) ? itemsOf(draft.accounts.join()) : draft.accounts;
  return {
    ...draft,
    accounts: accounts?.length ? accounts : undefined,
    from: draft.from || undefined,
    to: draft.to || undefined,
    compare,
    fields: draft.fields.filter(applies),
    sort: draft.sort?.filter(applies),
    filters: draft.filters?.filter(({ field }) => applies(field)).flatMap(finished),
  };
}

/**
 * @param {Filter} filter
 * @returns {Filter[]}
 */
function finished({ field, op, values = [] }) {
  if (takesNoValue(op)) return [{ field, op }];
  const given = (takesList(op) ? values.map((value) => value.trim()) : values).filter(Boolean);
  return given.length ? [{ field, op, values: given }] : [];
}
