// What a dataset's fields are called.

import { language } from "./preferences.js";
import { words, wordFor } from "./words.js";

/** Finest first. */
export const TIME_FIELDS = ["hour", "day", "week", "month"];

/** @param {FieldView} field */
export const labelOf = (field) => field.label[language] ?? field.label.en ?? field.name;

/** @param {DatasetView} dataset */
export const fieldsOf = (dataset) => [...dataset.dimensions, ...dataset.metrics];

/**
 * The field behind a column, and for one that a comparison adds, which of the three it is.
 * @param {DatasetView} dataset
 * @param {string} name
 */
export function sourceOf(dataset, name) {
  /** @param {string} wanted */
  const named = (wanted) => fieldsOf(dataset).find((field) => field.name === wanted);
  const compared = named(name) ? null : /^(.+)_(previous|change|change_pct)$/.exec(name);
  return { field: named(compared?.[1] ?? name), comparison: compared?.[2] };
}

/**
 * @param {DatasetView} dataset
 * @param {string} name
 */
export function headingOf(dataset, name) {
  const { field, comparison } = sourceOf(dataset, name);
  if (!field) return name;
  return labelOf(field) + (comparison ? wordFor(words.comparedColumns, comparison) : "");
}
