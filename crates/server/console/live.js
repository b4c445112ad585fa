// Regions that load their own data and keep it fresh.

import { get, hasStatus, messageOf } from "./api.js";
import { button } from "./controls.js";
import { h, patch } from "./dom.js";
import { banner, emptyState, skeleton } from "./widgets.js";
import { words } from "./words.js";

const PAGE_ITEMS = 50;

/** @typedef {{element: HTMLElement, refresh: () => Promise<void>}} Live */
/** @typedef {Live & {restart: () => Promise<void>}} PagedList */

/**
 * Loads again some seconds after each answer, so that a slow server is never asked twice at once,
 * and not at all while the tab is hidden. If that fails, what was last loaded stays in view.
 * @template Data
 * @param {AbortSignal} signal
 * @param {number | (() => number)} seconds 0 loads only on `refresh`.
 * @param {() => Promise<Data>} load
 * @param {(data: Data) => Child} draw
 * @returns {Live}
 */
export function live(signal, seconds, load, draw) {
  const element = h("div", { class: "stack" }, skeleton());
  /** @type {Data | undefined} */
  let data;
  let latest = 0;
  let timer = 0;
  let isOverdue = false;

  async function refresh() {
    clearTimeout(timer);
    isOverdue = false;
    const turn = ++latest;
    const [outcome] = await Promise.allSettled([load()]);
    if (signal.aborted || turn !== latest) return;
    const pause = typeof seconds === "number" ? seconds : seconds();
    if (pause) timer = setTimeout(refreshIfSeen, pause * 1000);
    if (outcome.status === "fulfilled") patch(element, draw((data = outcome.value)));
    else showFailure(outcome.reason);
  }

  function refreshIfSeen() {
    if (document.hidden) isOverdue = true;
    else refresh();
  }

  /** @param {unknown} error */
  function showFailure(error) {
    if (data === undefined || hasStatus(error, 404)) {
      const retry = button(words.tryAgain, refresh, { icon: "again" });
      patch(
        element,
        h(
          "div",
          { class: "card" },
          emptyState("problem", words.notLoaded, messageOf(error), retry),
        ),
      );
    } else {
      patch(element, banner("warn", words.stale, " ", messageOf(error)), draw(data));
    }
  }

  document.addEventListener("visibilitychange", () => isOverdue && refreshIfSeen(), { signal });
  signal.addEventListener("abort", () => clearTimeout(timer));
  refresh();
  return { element, refresh };
}

/**
 * A live list that holds one page at a time, however long it is.
 * @template Item
 * @param {object} options
 * @param {AbortSignal} options.signal
 * @param {number} options.seconds
 * @param {string} options.path
 * @param {() => Record<string, string>} [options.query]
 * @param {(items: Item[], isFirstPage: boolean) => Child} options.draw
 * @param {() => Child} options.empty
 * @returns {PagedList}
 */
export function pagedList({ signal, seconds, path, query, draw, empty }) {
  /**
   * Of each page after the first, up to the one that is shown.
   * @type {string[]}
   */
  let cursors = [];

  /** @returns {Promise<Page<Item> & {trail: string[]}>} */
  async function load() {
    const trail = cursors;
    const page = await get(path, {
      signal,
      query: { ...query?.(), cursor: trail.at(-1), limit: PAGE_ITEMS },
    });
    if (page.items.length || !trail.length || trail !== cursors) return { ...page, trail };
    // Its last item has gone.
    cursors = trail.slice(0, -1);
    return load();
  }

  /** @param {string[]} trail */
  async function turnTo(trail) {
    cursors = trail;
    await list.refresh();
    if (list.element.getBoundingClientRect().top < 0) list.element.scrollIntoView();
  }

  /**
   * @param {string[]} trail
   * @param {string | null} next
   */
  function pager(trail, next) {
    if (!next && !trail.length) return null;
    return h(
      "div",
      { class: "pager" },
      h("span", { class: "muted" }, words.pageNumber(trail.length + 1)),
      button(words.newer, () => turnTo(trail.slice(0, -1)), {
        look: "small",
        disabled: !trail.length,
      }),
      button(words.older, () => next && turnTo([...trail, next]), {
        look: "small",
        disabled: !next,
      }),
    );
  }

  const list = live(signal, seconds, load, ({ items, next, trail }) =>
    h(
      "div",
      { class: "card" },
      items.length ? [draw(items, !trail.length), pager(trail, next)] : empty(),
    ),
  );
  return { ...list, restart: () => turnTo([]) };
}

/**
 * Runs `work` once calls have stopped for a moment.
 * @param {AbortSignal} signal
 * @param {() => void} work
 */
export function debounced(signal, work, milliseconds = 250) {
  let timer = 0;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(() => signal.aborted || work(), milliseconds);
  };
}
