// A list of reports, for the page of all of them and for a schedule's history.

import { remove } from "./api.js";
import { builderAddress } from "./builder-draft.js";
import { button, iconLink } from "./controls.js";
import { confirmFirst } from "./dialogs.js";
import { h } from "./dom.js";
import { bytes, count, days, few } from "./format.js";
import { errorText, relativeTime, stateBadge, table, twoLines } from "./widgets.js";
import { words } from "./words.js";

/** @param {{state: State}} work */
export const isUnfinished = ({ state }) => ["waiting", "queued", "running"].includes(state);

/** @param {ReportView} report */
export const fileAddress = (report) => `/v1/reports/${report.id}/file`;

/**
 * @param {ReportView[]} reports
 * @param {() => Promise<void>} refresh
 */
export function reportTable(reports, refresh) {
  const say = words.reports;
  /** @param {ReportView} report */
  function actions(report) {
    const question = (isUnfinished(report) ? say.confirmCancel : say.confirmDelete)(report.id);
    const discard = () => remove(`reports/${report.id}`).then(refresh);
    return [
      report.state === "succeeded" &&
        iconLink(words.download, "download", fileAddress(report), { download: true, key: "file" }),
      iconLink(words.openInBuilder, "edit", builderAddress(report.request)),
      button(question.confirm, () => confirmFirst(question, discard), {
        icon: isUnfinished(report) ? "close" : "trash",
        look: "bare",
      }),
    ];
  }
  return table(
    [
      { title: words.report, kind: "main", cell: summary },
      { title: words.state, cell: (report) => stateBadge(report.state) },
      {
        title: words.period,
        cell: ({ days: range, accounts }) =>
          twoLines(days(range), accounts ? words.accountsNamed(few(accounts)) : words.allAccounts),
      },
      {
        title: words.rows,
        kind: "number",
        cell: ({ rows, bytes: size, request }) =>
          twoLines(
            count(rows),
            size !== null && `${(request.format ?? "csv").toUpperCase()} · ${bytes(size)}`,
          ),
      },
      { title: words.created, cell: (report) => relativeTime(report.created_at) },
      { title: words.actions, kind: "actions", cell: actions },
    ],
    reports,
    (report) => report.id,
  );
}

/** @param {ReportView} report */
function summary({ id, schedule, request, waiting_for, error }) {
  return [
    twoLines(
      [
        h("strong", {}, schedule ?? words.reports.onDemand),
        " ",
        h("span", { class: "muted" }, `#${id}`),
      ],
      `${request.dataset}: ${few(request.fields, 4)}`,
    ),
    waiting_for && h("small", {}, words.reports.waitingFor(waiting_for)),
    errorText(error),
  ];
}
