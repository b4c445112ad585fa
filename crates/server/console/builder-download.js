// The choice of a file, and the download of one.

import { get, post } from "./api.js";
import { field, select } from "./controls.js";
import { openDialog } from "./dialogs.js";
import { h, patch } from "./dom.js";
import { count } from "./format.js";
import { fileAddress, isUnfinished } from "./report-table.js";
import { toast } from "./toast.js";
import { words } from "./words.js";

const WAIT_SECONDS = 10;

/** @type {[string, string][]} */
const FORMATS = [
  ["csv", "CSV"],
  ["xlsx", "Excel"],
  ["tsv", "TSV"],
  ["json", "JSON"],
  ["jsonl", "JSON Lines"],
  ["xml", "XML"],
  ["parquet", "Parquet"],
  ["arrow", "Arrow"],
];

/** @param {string} format */
const takesEncoding = (format) => ["csv", "tsv", "xml"].includes(format);

/**
 * @param {FileOptions} options
 * @param {(changes: FileOptions) => void} change
 */
export function fileFields(
  { format = "csv", encoding = "utf-8", language = "", compression = "" },
  change,
) {
  const say = words.file;
  /** @param {string} format */
  const chooseFormat = (format) =>
    change(takesEncoding(format) ? { format } : { format, encoding: undefined });
  return h(
    "div",
    { class: "pair", key: "file" },
    field(say.format, select(FORMATS, format, chooseFormat)),
    field(
      say.encoding,
      select(Object.entries(say.encodings), encoding, (encoding) => change({ encoding }), {
        disabled: !takesEncoding(format),
      }),
    ),
    field(
      say.headings,
      select(
        [
          ["", say.fieldNames],
          ["en", "English"],
          ["ja", "日本語"],
        ],
        language,
        (chosen) => change({ language: chosen || undefined }),
      ),
    ),
    field(
      say.compression,
      select(
        [
          ["", words.none],
          ["zip", "ZIP"],
          ["gzip", "gzip"],
        ],
        compression,
        (chosen) => change({ compression: chosen || undefined }),
      ),
    ),
  );
}

/**
 * @param {ReportRequest} request
 * @param {(changes: FileOptions) => void} remember
 */
export function openDownload(request, remember) {
  const content = h("div");
  /** @param {FileOptions} changes */
  function change(changes) {
    request = { ...request, ...changes };
    remember(changes);
    patch(content, fileFields(request, change));
  }
  patch(content, fileFields(request, change));
  openDialog({
    title: words.file.title,
    content: [content, h("small", {}, words.file.hint)],
    confirm: words.download,
    action: (closed) => download(request, closed),
  });
}

/**
 * @param {ReportRequest} body
 * @param {AbortSignal} signal
 */
async function download(body, signal) {
  /** @type {ReportView} */
  let report = await post("reports", { body, signal, wait: WAIT_SECONDS });
  while (isUnfinished(report))
    report = await get(`reports/${report.id}`, { signal, wait: WAIT_SECONDS });
  if (report.state !== "succeeded") throw new Error(report.error ?? words.states[report.state]);
  // The browser streams it to disk, so its size does not matter to the page.
  h("a", { href: fileAddress(report), download: true }).click();
  toast(words.file.ready(words.rowCount(count(report.rows))));
}
