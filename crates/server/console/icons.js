// Outlines on a grid of 24.

const CIRCLE = "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0";

const OUTLINES = {
  overview: "M3 12h4l3-8 4 16 3-8h4",
  build: "M4 4v16h16M9 16v-4M14 16V7M19 16v-6",
  schedules: `${CIRCLE}M12 7v5l3 2`,
  reports: "M6 3h8l5 5v13H6zM14 3v5h5M9.5 13h6M9.5 17h4",
  jobs: "M12 4l9 16H3zM12 10v4M12 17v.01",
  pipelines: "M3 4h7v6H3zM14 14h7v6h-7zM6.5 10v7H14",
  tables: "M4 5h16v14H4zM4 10h16M10 10v9",
  streams: "M3 7q4.5-4 9 0t9 0M3 12q4.5-4 9 0t9 0M3 17q4.5-4 9 0t9 0",
  keys: "M4 15a4 4 0 1 0 8 0a4 4 0 1 0-8 0M11 12l8-8M16 7l3 3",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  plus: "M12 5v14M5 12h14",
  close: "M6 6l12 12M18 6L6 18",
  check: "M5 13l4 4L19 7",
  play: "M7 5l12 7-12 7z",
  pause: "M8 5v14M16 5v14",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  again: "M4 5v5h5M4.5 10a8 8 0 1 1 .5 5.5",
  edit: "M4 20l1-5L16 4l4 4L9 19zM13 7l4 4",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  back: "M14 6l-6 6 6 6",
  problem: `${CIRCLE}M12 8v5M12 16v.01`,
  search: "M4 11a7 7 0 1 0 14 0a7 7 0 1 0-14 0M16 16l5 5",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M19 12H9",
  system: "M3 5h18v11H3zM9 20h6M12 16v4",
  light:
    "M8 12a4 4 0 1 0 8 0a4 4 0 1 0-8 0M12 2v2M12 20v2M2 12h2M20 12h2" +
    "M5 5l1 1M18 18l1 1M5 19l1-1M18 6l1-1",
  dark: "M20 14A8.5 8.5 0 1 1 10 4a7 7 0 0 0 10 10z",
};

/** @typedef {keyof typeof OUTLINES} IconName */

const SVG = "http://www.w3.org/2000/svg";

/** @param {IconName} name */
export function icon(name) {
  const picture = document.createElementNS(SVG, "svg");
  picture.setAttribute("viewBox", "0 0 24 24");
  picture.setAttribute("class", "icon");
  picture.setAttribute("aria-hidden", "true");
  picture.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", OUTLINES[name]);
  return picture;
}
