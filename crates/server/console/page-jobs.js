import { post } from "./api.js";
import { button } from "./controls.js";
import { confirmFirst } from "./dialogs.js";
import { h, patch } from "./dom.js";
import { count } from "./format.js";
import { pagedList } from "./live.js";
import { addressOf } from "./router.js";
import { toast } from "./toast.js";
import { emptyState, errorText, pageHeader, relativeTime, table, twoLines } from "./widgets.js";
import { wordFor, words } from "./words.js";

/** @param {Visit} visit */
export function jobsPage({ signal }) {
  const say = words.jobs;
  const actions = h("div", { class: "slot" });
  const list = pagedList({
    signal,
    seconds: 5,
    path: "jobs",
    query: () => ({ state: "dead" }),
    draw: jobTable,
    empty() {
      patch(actions);
      return emptyState("check", say.none, say.noneHint);
    },
  });

  /** @param {JobView} job */
  async function resend(job) {
    await post(`jobs/${job.id}/retry`);
    toast(say.resentOne(job.id));
    await list.refresh();
  }

  async function resendAll() {
    const { jobs } = await post("jobs/retry-dead");
    toast(say.resent(count(jobs)));
    await list.restart();
  }

  /**
   * @param {JobView[]} jobs
   * @returns {Child}
   */
  function jobTable(jobs) {
    const askToResendAll = () => confirmFirst(say.confirmAll, resendAll, false);
    patch(actions, button(say.resendAll, askToResendAll, { icon: "again" }));
    return table(
      [
        {
          title: say.job,
          cell: (job) => twoLines(h("strong", {}, wordFor(words.kinds, job.kind)), origin(job)),
        },
        { title: say.error, kind: "main", cell: (job) => [errorText(job.error), payloadOf(job)] },
        { title: words.attempts, kind: "number", cell: (job) => count(job.attempts) },
        { title: say.died, cell: (job) => relativeTime(job.finished_at) },
        {
          title: words.actions,
          kind: "actions",
          cell: (job) => button(say.resend, () => resend(job), { icon: "again", look: "small" }),
        },
      ],
      jobs,
      (job) => job.id,
    );
  }

  return [pageHeader(words.pages.jobs, say.lead, actions), list.element];
}

/** @param {JobView} job */
function origin({ id, kind, parent }) {
  const say = words.jobs;
  if (parent && kind.startsWith("delivery.")) return `#${id} · ${say.ofReport(parent)}`;
  if (parent && kind.startsWith("pipeline."))
    return [`#${id} · `, h("a", { href: addressOf("pipelines", parent) }, say.ofRun(parent))];
  return `#${id}`;
}

/** @param {JobView} job */
function payloadOf(job) {
  return h(
    "details",
    {},
    h("summary", {}, words.jobs.payload),
    h("pre", { tabindex: 0 }, JSON.stringify(job.payload, null, 2)),
  );
}
