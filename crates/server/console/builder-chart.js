// Chooses a chart for a preview. It plots the rows as they are and never adds them up, since a
// ratio or a distinct count has no sum.

import { headingOf, TIME_FIELDS } from "./fields.js";
import { count, digits } from "./format.js";
import { words } from "./words.js";

const MOST_LINES = 6;
const MOST_BARS = 10;

/**
 * @param {Preview} preview
 * @param {DatasetView} dataset
 * @param {string} metric
 * @returns {{figure: Figure, note: string} | undefined}
 */
export function chartOf({ columns, rows, is_cut }, dataset, metric) {
  /** @param {string} name */
  const indexOf = (name) => columns.findIndex((column) => column.name === name);
  const dimensions = [...columns.keys()].filter((index) => columns[index].is_dimension);
  const [value, previous] = [indexOf(metric), indexOf(`${metric}_previous`)];
  if (!dimensions.length || value < 0) return undefined;

  const label = headingOf(dataset, metric);
  const grain = dataset.has_time ? TIME_FIELDS.find((name) => indexOf(name) >= 0) : undefined;
  const categories = dimensions.filter((at) => !grain || !TIME_FIELDS.includes(columns[at].name));
  /** @param {string[]} row */
  const nameOf = (row) => categories.map((at) => row[at] || words.builder.blank).join(" · ");

  /**
   * @param {string[]} x
   * @param {(string[] | undefined)[]} points
   * @returns {Series[]}
   */
  function withPrevious(x, points) {
    const series = [seriesOf(label, "series-1", x, points, value)];
    if (previous < 0) return series;
    const name = headingOf(dataset, columns[previous].name);
    return [...series, { ...seriesOf(name, "faint", x, points, previous), isDotted: true }];
  }

  const cutNote = is_cut ? words.builder.chartIsCut(count(rows.length)) : "";
  /** @param {number} shown @param {number} all */
  const noteOf = (shown, all) =>
    cutNote || (all > shown ? words.builder.largest(shown, count(all)) : "");

  if (!grain) {
    const largest = rows
      .toSorted((a, b) => Number(b[value]) - Number(a[value]))
      .slice(0, MOST_BARS);
    const series = withPrevious(largest.map(nameOf), largest);
    return { figure: { kind: "bars", label, series }, note: noteOf(MOST_BARS, rows.length) };
  }

  const time = indexOf(grain);
  const dated = rows.filter((row) => row[time]);
  const times = [...new Set(dated.map((row) => row[time]))].sort();
  const groups = largestFirst(dated, value, (row) =>
    JSON.stringify(categories.map((at) => row[at])),
  );
  const series = groups.slice(0, MOST_LINES).flatMap((group, index) => {
    const byTime = new Map(group.map((row) => [row[time], row]));
    const points = times.map((at) => byTime.get(at));
    if (!categories.length) return withPrevious(times, points);
    return seriesOf(nameOf(group[0]), `series-${index + 1}`, times, points, value);
  });
  const spansYears = Date.parse(times.at(-1) ?? "") - Date.parse(times[0]) > 300 * 86_400_000;
  const formats = words.chartTimes;
  const timeFormat =
    grain === "month"
      ? formats.month
      : grain === "hour"
        ? formats.hour
        : spansYears
          ? formats.date
          : formats.day;
  return {
    figure: { kind: "lines", label, series, timeFormat },
    note: noteOf(MOST_LINES, groups.length),
  };
}

/**
 * @param {string} name
 * @param {string} colour
 * @param {string[]} x
 * @param {(string[] | undefined)[]} points
 * @param {number} column
 * @returns {Series}
 */
function seriesOf(name, colour, x, points, column) {
  const cells = points.map((row) => row?.[column] ?? "");
  return {
    name,
    colour,
    x,
    y: cells.map((cell) => (cell ? Number(cell) : null)),
    shown: cells.map(digits),
  };
}

/**
 * @param {string[][]} rows
 * @param {number} column
 * @param {(row: string[]) => string} keyOf
 */
function largestFirst(rows, column, keyOf) {
  /** @type {Map<string, {rows: string[][], size: number}>} */
  const groups = new Map();
  for (const row of rows) {
    const group = groups.get(keyOf(row)) ?? { rows: [], size: 0 };
    group.rows.push(row);
    group.size += Math.abs(Number(row[column]));
    groups.set(keyOf(row), group);
  }
  return [...groups.values()].sort((a, b) => b.size - a.size).map((group) => group.rows);
}
