// The navigation, and the page that the address names.

import { button } from "./controls.js";
import { h, patch } from "./dom.js";
import { few } from "./format.js";
import { icon } from "./icons.js";
import { builderPage } from "./page-builder.js";
import { jobsPage } from "./page-jobs.js";
import { keysPage } from "./page-keys.js";
import { overviewPage } from "./page-overview.js";
import { pipelinesPage } from "./page-pipelines.js";
import { reportsPage } from "./page-reports.js";
import { schedulesPage } from "./page-schedules.js";
import { streamsPage } from "./page-streams.js";
import { tablesPage } from "./page-tables.js";
import { addressOf, currentRoute } from "./router.js";
import { session, signOut } from "./session.js";
import { switches } from "./switches.js";
import { brand, emptyState, pageHeader } from "./widgets.js";
import { words } from "./words.js";

/** @typedef {{name: keyof typeof words.pages, draw: (visit: Visit) => Child}} Destination */

/** @type {Destination[]} */
const REPORTING = [
  { name: "build", draw: builderPage },
  { name: "schedules", draw: schedulesPage },
  { name: "reports", draw: reportsPage },
];

/** @type {Destination[]} */
const OPERATIONS = [
  { name: "overview", draw: overviewPage },
  { name: "jobs", draw: jobsPage },
  { name: "pipelines", draw: pipelinesPage },
  { name: "tables", draw: tablesPage },
  { name: "streams", draw: streamsPage },
  { name: "keys", draw: keysPage },
];

/** @param {AbortSignal} signal */
export function shell(signal) {
  const destinations = session.admin ? [...OPERATIONS, ...REPORTING] : REPORTING;
  const nav = h("nav", { "aria-label": words.navigation });
  const main = h("main", { tabindex: -1 });
  let visit = new AbortController();

  function showPage() {
    visit.abort();
    visit = new AbortController();
    const { page, subject, query } = currentRoute();
    const current = page ? destinations.find(({ name }) => name === page) : destinations[0];
    if (current && !page) history.replaceState(null, "", addressOf(current.name));
    document.title = `${current ? words.pages[current.name] : words.notFound.title} · Shukei`;
    patch(
      nav,
      session.admin && navGroup(words.operations, OPERATIONS, current),
      navGroup(words.reporting, REPORTING, current),
    );
    const content = current?.draw({ subject, query, signal: visit.signal }) ?? notFound();
    main.replaceChildren(h("div", { class: "page" }, content));
    // On a phone the navigation is a strip that scrolls.
    requestAnimationFrame(() => {
      const link = nav.querySelector("[aria-current]");
      if (link instanceof HTMLElement) nav.scrollLeft = link.offsetLeft - nav.clientWidth / 3;
    });
  }

  function navigate() {
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    showPage();
    scrollTo(0, 0);
    main.focus({ preventScroll: true });
  }

  addEventListener("hashchange", navigate, { signal });
  signal.addEventListener("abort", () => visit.abort());
  showPage();
  return h(
    "div",
    { class: "shell" },
    h("button", { class: "button primary skip", onclick: () => main.focus() }, words.skip),
    h("header", { class: "sidebar" }, brand(), nav, switches(), identity()),
    main,
  );
}

/**
 * @param {string} title
 * @param {Destination[]} destinations
 * @param {Destination} [current]
 */
function navGroup(title, destinations, current) {
  return h(
    "div",
    { class: "nav-group", role: "group", "aria-label": title },
    h("span", { class: "nav-title", "aria-hidden": "true" }, title),
    destinations.map(({ name }) =>
      h(
        "a",
        { href: addressOf(name), "aria-current": name === current?.name && "page" },
        icon(name),
        words.pages[name],
      ),
    ),
  );
}

function identity() {
  const scope = session.accounts ? words.accountsNamed(few(session.accounts, 2)) : words.admin;
  return h(
    "div",
    { class: "identity" },
    h(
      "div",
      {},
      h("strong", {}, session.name ?? words.keyNumber(session.key)),
      h("small", {}, scope),
      h("small", {}, words.timesIn(session.timezone)),
    ),
    button(words.signOut, signOut, { icon: "leave", look: "bare" }),
  );
}

function notFound() {
  const { title, hint, home } = words.notFound;
  return [
    pageHeader(title),
    emptyState("search", hint, "", h("a", { class: "button", href: "#/" }, home)),
  ];
}
