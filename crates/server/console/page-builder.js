import { get } from "./api.js";
import { openDownload } from "./builder-download.js";
import { firstDraft, parseDraft, requestOf } from "./builder-draft.js";
import { builderForm } from "./builder-form.js";
import { previewPane } from "./builder-preview.js";
import { openSchedule } from "./builder-schedule.js";
import { button } from "./controls.js";
import { h, patch } from "./dom.js";
import { debounced, live } from "./live.js";
import { language } from "./preferences.js";
import { rememberInAddress } from "./router.js";
import { session } from "./session.js";
import { emptyState, pageHeader } from "./widgets.js";
import { words } from "./words.js";

/**
 * By key, the draft to come back to after a look at another page.
 * @type {Map<number, string>}
 */
const lastDrafts = new Map();

/** @param {Visit} visit */
export function builderPage(visit) {
  const { signal, query } = visit;
  const edited = query.get("schedule");
  /** @returns {Promise<[Page<DatasetView>, ScheduleView | undefined]>} */
  const load = () =>
    Promise.all([
      get("datasets", { signal }),
      edited ? get(`schedules/${encodeURIComponent(edited)}`, { signal }) : undefined,
    ]);
  return live(signal, 0, load, ([{ items }, schedule]) => {
    if (items.length) return builder(visit, items, schedule);
    const { noDatasets, noDatasetsHint } = words.builder;
    return [
      pageHeader(words.pages.build),
      h("div", { class: "card" }, emptyState("tables", noDatasets, noDatasetsHint)),
    ];
  }).element;
}

/**
 * @param {Visit} visit
 * @param {DatasetView[]} datasets
 * @param {ScheduleView} [schedule] The one that is being edited.
 */
function builder({ signal, query }, datasets, schedule) {
  const say = words.builder;
  /** @type {ReportRequest} */
  let draft = parseDraft(query.get("report") ?? lastDrafts.get(session.key) ?? null, datasets) ?? {
    ...firstDraft(datasets[0]),
    language,
  };
  const dataset = () => datasets.find(({ name }) => name === draft.dataset) ?? datasets[0];
  const request = () => requestOf(draft, dataset());

  const header = h("div", { key: "header" });
  const form = h("section", { class: "card builder-form", "aria-label": say.choices });
  const preview = previewPane(signal, (order) => change({ sort: [order] }));

  function remember() {
    lastDrafts.set(session.key, JSON.stringify(draft));
    rememberInAddress({ report: JSON.stringify(draft), schedule: query.get("schedule") ?? "" });
  }

  const settleSoon = debounced(signal, () => {
    remember();
    preview.show(request(), dataset());
  });

  /** @param {ReportRequest} next */
  function replace(next) {
    draft = next;
    draw();
    preview.expire();
    settleSoon();
  }

  /** @param {Partial<ReportRequest>} changes */
  function change(changes) {
    replace({ ...draft, ...changes });
  }

  /** @param {FileOptions} changes */
  function chooseFile(changes) {
    draft = { ...draft, ...changes };
    remember();
  }

  function draw() {
    const disabled = !draft.fields.length;
    patch(
      header,
      pageHeader(
        words.pages.build,
        schedule ? say.editing(schedule.name) : say.lead,
        button(
          schedule ? say.updateSchedule : say.schedule,
          () => openSchedule(request(), schedule),
          { icon: "schedules", disabled },
        ),
        button(words.download, () => openDownload(request(), chooseFile), {
          icon: "download",
          look: "primary",
          disabled,
        }),
      ),
    );
    const editing = { draft, dataset: dataset(), change };
    patch(
      form,
      builderForm(editing, datasets, (first) => replace({ ...first, language })),
    );
  }

  draw();
  preview.show(request(), dataset());
  return [header, h("div", { class: "builder" }, form, preview.element)];
}
