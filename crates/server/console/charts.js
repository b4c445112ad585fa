// Charts, drawn by plotly. It is large, so it is fetched when the first chart is shown.

import { h, patch } from "./dom.js";
import { emptyState } from "./widgets.js";
import { words } from "./words.js";

const CONFIG = { displayModeBar: false, showTips: false, doubleClick: false };

/** @param {Figure} figure */
export function chart(figure) {
  const legend = figure.series.map(({ name, colour, isDotted }) => {
    const look = isDotted && figure.kind === "lines" && "dotted";
    return h("li", {}, h("i", { class: look, style: `color: var(--${colour})` }), name);
  });
  return h(
    "div",
    { class: "chart" },
    h("shukei-chart", { figure, role: "img", "aria-label": figure.label }),
    h("ul", { class: "legend" }, legend),
  );
}

/** @type {Promise<unknown> | undefined} */
let loading;

function loadPlotly() {
  loading ??= new Promise((onload, onerror) => {
    document.head.append(h("script", { src: "/console/plotly.js", onload, onerror }));
  }).catch((error) => {
    loading = undefined;
    throw error;
  });
  return loading;
}

/** An element of its own, so that it survives a `patch` and frees its plot when it is removed. */
class Chart extends HTMLElement {
  /** @type {Figure | undefined} */
  #figure;
  #drawn = "";
  #plot = h("div");
  #draw = () => void this.#drawIfChanged();
  #resizes = new ResizeObserver(this.#draw);

  /** @param {Figure} figure */
  set figure(figure) {
    this.#figure = figure;
    if (this.isConnected) this.#draw();
  }

  connectedCallback() {
    this.#resizes.observe(this);
    addEventListener("themechange", this.#draw);
  }

  disconnectedCallback() {
    this.#resizes.disconnect();
    removeEventListener("themechange", this.#draw);
    if (this.#drawn) window.Plotly.purge(this.#plot);
    this.#drawn = "";
  }

  async #drawIfChanged() {
    try {
      await loadPlotly();
    } catch {
      return patch(this, emptyState("problem", words.chartNotLoaded));
    }
    if (!this.isConnected || !this.#figure) return;
    const figure = this.#figure;
    const traces = figure.series.map((series) => traceOf(series, figure));
    const layout = layoutOf(figure, this.clientWidth, this.clientHeight);
    const wanted = JSON.stringify([traces, layout]);
    if (wanted === this.#drawn) return;
    this.#drawn = wanted;
    if (this.firstChild !== this.#plot) this.replaceChildren(this.#plot);
    await window.Plotly.react(this.#plot, traces, layout, CONFIG);
  }
}

customElements.define("shukei-chart", Chart);

/**
 * Plotly reads tags and entities in every label, links among them.
 * @param {string} text
 */
const plain = (text) =>
  text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/**
 * Leaves out the middle, since labels that start alike often differ at their ends.
 * @param {string} text
 * @param {number} most
 */
function shortened(text, most) {
  const letters = [...text];
  if (letters.length <= most) return text;
  const tail = Math.floor(most * 0.4);
  return [...letters.slice(0, most - tail - 1), "…", ...letters.slice(-tail)].join("");
}

/**
 * A colour of the style sheet, as the present theme resolves it.
 * @param {string} name
 */
function colourOf(name) {
  const probe = document.body.appendChild(h("i", { hidden: true, style: `color: var(--${name})` }));
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

/**
 * @param {Series} series
 * @param {Figure} figure
 */
function traceOf({ name, x, y, shown, colour, isDotted }, figure) {
  const color = colourOf(colour);
  /** @param {number} index */
  const subject = (index) => shortened(figure.kind === "bars" ? `${x[index]} · ${name}` : name, 60);
  // No `<b>`: plotly makes it a style attribute, which the content security policy refuses.
  const hovertext = shown.map((value, index) => plain(`${subject(index)}: ${value}`));
  const common = { hovertext, hovertemplate: "%{hovertext}<extra></extra>", marker: { color } };
  if (figure.kind === "columns") return { ...common, type: "bar", x, y };
  // By position, since plotly would merge equal labels and read some as dates.
  if (figure.kind === "bars")
    return { ...common, type: "bar", orientation: "h", x: y, y: [...x.keys()] };
  const isAlone = !isDotted && figure.series.filter((other) => !other.isDotted).length === 1;
  // A point between two gaps has no line, and would not be seen without its marker.
  /** @param {number} at */
  const isGap = (at) => (y[at] ?? null) === null;
  const size = y.map((_, at) => (y.length < 15 || (isGap(at - 1) && isGap(at + 1)) ? 5 : 0));
  return {
    ...common,
    type: "scatter",
    x,
    y,
    mode: size.some(Boolean) ? "lines+markers" : "lines",
    marker: { color, size, opacity: 1, line: { width: 0 } },
    line: { color, width: isDotted ? 1.5 : 2.25, dash: isDotted ? "dot" : "solid" },
    fill: isAlone && !y.includes(null) ? "tozeroy" : "none",
    fillcolor: color.replace("rgb(", "rgba(").replace(")", ", 0.09)"),
  };
}

/**
 * @param {Figure} figure
 * @param {number} width
 * @param {number} height
 */
function layoutOf(figure, width, height) {
  const [line, family] = [colourOf("line"), getComputedStyle(document.body).fontFamily];
  const axis = {
    fixedrange: true,
    automargin: true,
    gridcolor: line,
    zerolinecolor: line,
    ticklabelstandoff: 6,
  };
  const values = {
    ...axis,
    rangemode: "tozero",
    nticks: 6,
    ticksuffix: figure.unit,
    separatethousands: true,
    exponentformat: "B",
    minexponent: 4,
  };
  const isBars = figure.kind === "bars";
  const places = {
    ...axis,
    showgrid: false,
    zeroline: false,
    ...(isBars ? categoryAxis : timeAxis)(figure, width),
  };
  return {
    width,
    height,
    margin: { l: 8, r: 20, t: 8, b: 8 },
    paper_bgcolor: "rgba(0,0,0,0)",
    // If it were clear, the line under the pointer would be edged in white.
    plot_bgcolor: colourOf("surface"),
    font: { family, size: 12, color: colourOf("muted") },
    showlegend: false,
    dragmode: false,
    barmode: isBars ? "group" : "stack",
    bargap: isBars ? 0.35 : 0.15,
    barcornerradius: isBars ? 3 : 2,
    hovermode: isBars ? "closest" : "x unified",
    hoverlabel: {
      bgcolor: colourOf("surface"),
      bordercolor: line,
      font: { family, color: colourOf("text") },
    },
    xaxis: isBars ? values : { ...places, spikecolor: colourOf("muted"), spikethickness: 1 },
    yaxis: isBars ? places : values,
  };
}

/**
 * @param {Figure} figure
 * @param {number} width
 */
function categoryAxis({ series: [{ x }] }, width) {
  const ticktext = x.map((label) => plain(shortened(label, width < 500 ? 22 : 32)));
  return { tickvals: [...x.keys()], ticktext, autorange: "reversed" };
}

/**
 * @param {Figure} figure
 * @param {number} width
 */
function timeAxis({ series, span, timeFormat }, width) {
  const nticks = Math.max(3, Math.floor(width / 90));
  const times = [...new Set(series.flatMap(({ x }) => x))];
  // Left to itself, plotly puts ticks between a few days or months, and so repeats their labels.
  const isFew = !span && times.length <= nticks * 2;
  const tickvals = isFew
    ? times.sort().filter((_, at) => times.length <= nticks || at % 2 === 0)
    : undefined;
  return {
    type: "date",
    range: span,
    nticks,
    tickvals,
    tickangle: 0,
    tickformat: timeFormat,
    hoverformat: timeFormat,
  };
}
