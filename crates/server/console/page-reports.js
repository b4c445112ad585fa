import { field, select } from "./controls.js";
import { h } from "./dom.js";
import { pagedList } from "./live.js";
import { reportTable } from "./report-table.js";
import { addressOf, rememberInAddress } from "./router.js";
import { emptyState, pageHeader } from "./widgets.js";
import { words } from "./words.js";

/** @import { PagedList } from "./live.js" */

/** @param {Visit} visit */
export function reportsPage({ signal, query }) {
  const say = words.reports;
  let state = Object.keys(words.states).find((known) => known === query.get("state")) ?? "";
  const build = () =>
    h("a", { class: "button primary", href: addressOf("build") }, words.buildReport);
  /** @type {PagedList} */
  const list = pagedList({
    signal,
    seconds: 5,
    path: "reports",
    query: () => ({ state }),
    /** @type {(reports: ReportView[]) => Child} */
    draw: (reports) => reportTable(reports, list.refresh),
    empty: () =>
      state
        ? emptyState("search", say.noneInState)
        : emptyState("reports", say.none, say.noneHint, build()),
  });

  /** @param {string} chosen */
  function chooseState(chosen) {
    state = chosen;
    rememberInAddress({ state });
    list.restart();
  }

  const states = select([["", words.all], ...Object.entries(words.states)], state, chooseState);
  return [pageHeader(words.pages.reports, say.lead, field(words.state, states)), list.element];
}
