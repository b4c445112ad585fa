import { get, post } from "./api.js";
import { button } from "./controls.js";
import { confirmFirst } from "./dialogs.js";
import { h } from "./dom.js";
import { bytes, count, day, moment, NOTHING, secondsBetween, wallTime } from "./format.js";
import { live, pagedList } from "./live.js";
import { addressOf } from "./router.js";
import { toast } from "./toast.js";
import {
  backTo,
  badge,
  emptyState,
  facts,
  pageHeader,
  relativeTime,
  table,
  twoLines,
} from "./widgets.js";
import { words } from "./words.js";

/** @param {Visit} visit */
export const tablesPage = (visit) => (visit.subject ? oneTable(visit) : allTables(visit));

/**
 * A table is up to date if yesterday, in the project's zone, is complete.
 * @param {TableView} table
 */
function freshness({ version, complete_through }) {
  const say = words.tables;
  if (version === null) return badge("plain", say.neverLoaded);
  if (!complete_through) return badge("plain", say.loaded);
  const today = wallTime(Date.now()).slice(0, 10);
  const behind = secondsBetween(complete_through, today) / 86400 - 1;
  return behind > 0 ? badge("warn", say.behind(count(behind))) : badge("good", say.upToDate);
}

/** @param {TableView} table */
const completeThrough = ({ complete_through }) =>
  complete_through ? day(complete_through) : NOTHING;

/** @param {Visit} visit */
function allTables({ signal }) {
  const say = words.tables;
  /** @returns {Promise<Page<TableView>>} */
  const load = () => get("tables", { signal });
  const list = live(signal, 5, load, ({ items }) =>
    h(
      "div",
      { class: "card" },
      items.length
        ? table(
            [
              {
                title: words.name,
                kind: "main",
                cell: ({ name }) => h("a", { href: addressOf("tables", name) }, name),
              },
              { title: say.freshness, cell: freshness },
              { title: say.completeThrough, cell: completeThrough },
              { title: say.changed, cell: (each) => relativeTime(each.changed_at) },
              { title: words.rows, kind: "number", cell: (each) => count(each.rows) },
              { title: say.size, kind: "number", cell: (each) => bytes(each.bytes) },
              { title: say.version, kind: "number", cell: (each) => count(each.version) },
            ],
            items,
            ({ name }) => name,
          )
        : emptyState("tables", say.none, say.noneHint),
    ),
  );
  return [pageHeader(words.pages.tables, say.lead), list.element];
}

/** @param {Visit} visit */
function oneTable({ signal, subject }) {
  const say = words.tables;
  const path = `tables/${encodeURIComponent(subject)}`;
  /** @returns {Promise<Page<TableView>>} */
  const load = () => get("tables", { signal });
  const details = live(signal, 5, load, ({ items }) => {
    const found = items.find(({ name }) => name === subject);
    return [pageHeader(subject, found && freshness(found)), found && summary(found)];
  });
  const history = pagedList({
    signal,
    seconds: 5,
    path: `${path}/versions`,
    draw: versionTable,
    empty: () => emptyState("tables", say.neverLoaded, say.neverLoadedHint),
  });

  /** @param {number} version */
  async function restore(version) {
    await post(`${path}/restore`, { body: { version } });
    toast(say.restored(version));
    await Promise.all([details.refresh(), history.restart()]);
  }

  /**
   * @param {VersionView[]} versions
   * @param {boolean} isFirstPage
   * @returns {Child}
   */
  function versionTable(versions, isFirstPage) {
    /** @param {VersionView} each */
    const action = ({ version }) =>
      isFirstPage && version === versions[0].version
        ? badge("good", say.current)
        : button(
            say.restore,
            () => confirmFirst(say.confirmRestore(subject, version), () => restore(version)),
            { icon: "again", look: "small" },
          );
    return table(
      [
        { title: say.version, cell: (each) => h("strong", {}, each.version) },
        { title: say.change, kind: "main", cell: (each) => each.what },
        { title: words.rows, kind: "number", cell: (each) => count(each.rows) },
        { title: say.changed, cell: (each) => twoLines(relativeTime(each.at), moment(each.at)) },
        { title: words.actions, kind: "actions", cell: action },
      ],
      versions,
      (each) => each.version,
    );
  }

  return [backTo("tables"), details.element, h("h2", {}, say.history), history.element];
}

/** @param {TableView} table */
function summary(table) {
  const say = words.tables;
  return h(
    "div",
    { class: "card" },
    facts([
      [say.completeThrough, completeThrough(table)],
      [say.changed, relativeTime(table.changed_at)],
      [words.rows, count(table.rows)],
      [say.size, bytes(table.bytes)],
    ]),
    h(
      "ul",
      { class: "chips card-content", "aria-label": say.columns },
      table.columns.map((column) => {
        const end = column.lastIndexOf(" ");
        const type = h("span", { class: "muted" }, column.slice(end));
        return h("li", {}, h("code", {}, column.slice(0, end), type));
      }),
    ),
  );
}
