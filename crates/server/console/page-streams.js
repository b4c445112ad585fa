import { get } from "./api.js";
import { button } from "./controls.js";
import { h } from "./dom.js";
import { bytes, clock, count, digits, moment, NOTHING } from "./format.js";
import { live } from "./live.js";
import { addressOf } from "./router.js";
import {
  badge,
  card,
  emptyState,
  errorText,
  grid,
  pageHeader,
  relativeTime,
  table,
} from "./widgets.js";
import { wordFor, words } from "./words.js";

const SHOWN_PANES = 50;
const PANE_MEMBERS = ["window_start", "window_end", "timing", "index", "retraction"];

/** @typedef {Record<string, unknown>} Pane */

/** A number as the server wrote it: as a float, 9.60 would lose a digit and a long id several. */
class Exact {
  /** @param {string} text */
  constructor(text) {
    this.text = text;
  }
}

/**
 * @param {string} _name
 * @param {unknown} value
 * @param {{source: string}} [context]
 */
function keepDigits(_name, value, context) {
  return typeof value === "number" ? new Exact(context?.source ?? String(value)) : value;
}

/** @param {Visit} visit */
export function streamsPage({ signal, subject }) {
  const say = words.streams;
  /**
   * The panes that are held still to be read.
   * @type {Pane[] | undefined}
   */
  let held;

  async function load() {
    /** @type {Page<StreamView>} */
    const { items: streams } = await get("streams", { signal });
    const chosen = subject || streams[0]?.name;
    if (!chosen || held) return { streams, chosen, panes: held ?? [] };
    /** @type {Page<Pane>} */
    const { items } = await get(`streams/${encodeURIComponent(chosen)}/panes`, {
      signal,
      reviver: keepDigits,
    });
    return { streams, chosen, panes: newestOf(inRankOrder(items)) };
  }

  const board = live(signal, 2, load, ({ streams, chosen, panes }) => {
    if (!chosen) return h("div", { class: "card" }, emptyState("streams", say.none, say.noneHint));
    /** @returns {Promise<void>} */
    function toggleHold() {
      held = held ? undefined : panes;
      return board.refresh();
    }
    return [
      h("div", { class: "card" }, streamTable(streams, chosen)),
      card(
        say.panesOf(chosen),
        [
          held ? badge("plain", say.held) : badge("busy", say.live),
          button(held ? say.follow : say.hold, toggleHold, {
            icon: held ? "play" : "pause",
            look: "small",
          }),
        ],
        panes.length ? paneGrid(panes) : emptyState("streams", say.noPanes, say.noPanesHint),
      ),
    ];
  });
  return [pageHeader(words.pages.streams, say.lead), board.element];
}

/**
 * @param {StreamView[]} streams
 * @param {string} chosen
 */
function streamTable(streams, chosen) {
  const say = words.streams;
  return table(
    [
      {
        title: words.name,
        kind: "main",
        cell: ({ name, error }) => [
          h(
            "a",
            { href: addressOf("streams", name), "aria-current": name === chosen && "true" },
            name,
          ),
          errorText(error),
        ],
      },
      { title: say.watermark, cell: (stream) => relativeTime(stream.watermark) },
      { title: say.lag, kind: "number", cell: (stream) => count(stream.lag) },
      { title: say.openWindows, kind: "number", cell: (stream) => count(stream.open_windows) },
      { title: say.late, kind: "number", cell: (stream) => count(stream.late_events) },
      { title: say.failed, kind: "number", cell: (stream) => count(stream.failed_events) },
      { title: say.stateSize, kind: "number", cell: (stream) => bytes(stream.state_bytes) },
    ],
    streams,
    ({ name }) => name,
  );
}

/**
 * Panes come newest first, which turns the ranking that a window closes with upside down.
 * @param {Pane[]} panes
 */
function inRankOrder(panes) {
  /** @type {Pane[][]} */
  const firings = [];
  for (const pane of panes) {
    const firing = firings.at(-1);
    const [other] = firing ?? [];
    const areOnTime = pane.timing === "on_time" && other?.timing === "on_time";
    if (firing && areOnTime && other.window_end === pane.window_end) firing.unshift(pane);
    else firings.push([pane]);
  }
  return firings.flat();
}

/**
 * Panes come partition by partition. If they are too many, the latest windows of all are shown.
 * @param {Pane[]} panes
 */
function newestOf(panes) {
  if (panes.length <= SHOWN_PANES) return panes;
  /** @param {Pane} pane */
  const end = (pane) => Date.parse(String(pane.window_end)) || 0;
  return panes.toSorted((a, b) => end(b) - end(a)).slice(0, SHOWN_PANES);
}

/** @param {Pane[]} panes */
function paneGrid(panes) {
  const say = words.streams;
  const names = [...new Set(panes.flatMap(Object.keys))].filter(
    (name) => !PANE_MEMBERS.includes(name),
  );
  const classes = names.map(
    (name) => panes.some((pane) => pane[name] instanceof Exact) && "is-number",
  );
  const windows = panes.map(windowOf);
  /** @type {(pane: Pane, row: number) => Child} */
  const line = (pane, row) =>
    h(
      "tr",
      {},
      h("td", { class: windows[row] === windows[row - 1] ? "muted" : "opening" }, windows[row]),
      names.map((name, at) => h("td", { class: classes[at] }, cellOf(pane[name]))),
      h("td", {}, timingOf(pane)),
    );
  return grid(
    say.panes,
    h(
      "thead",
      {},
      h(
        "tr",
        {},
        h("th", { scope: "col" }, say.window),
        names.map((name, at) => h("th", { scope: "col", class: classes[at] }, name)),
        h("th", { scope: "col" }, say.timing),
      ),
    ),
    h("tbody", {}, panes.map(line)),
  );
}

/**
 * Nothing tells a pane's ids from its figures, so only decimals have their thousands grouped.
 * @param {unknown} value
 */
function cellOf(value) {
  if (value instanceof Exact) return value.text.includes(".") ? digits(value.text) : value.text;
  return value === null || value === undefined ? NOTHING : String(value);
}

/** @param {Pane} pane */
function windowOf({ window_start: start, window_end: end }) {
  if (typeof start !== "string" || typeof end !== "string") return NOTHING;
  const isRecent =
    Date.now() - Date.parse(start) < 43_200_000 && Date.parse(end) - Date.now() < 43_200_000;
  const show = isRecent ? clock : moment;
  return words.span(show(start), show(end));
}

/** @param {Pane} pane */
function timingOf({ timing, retraction }) {
  if (retraction) return badge("bad", words.streams.retraction);
  if (typeof timing !== "string") return NOTHING;
  const tone = timing === "on_time" ? "good" : timing === "late" ? "warn" : "plain";
  return badge(tone, wordFor(words.streams.timings, timing));
}
