// Calls the API. The session's cookie stands for the key, which no script keeps.

import { words } from "./words.js";

export class ApiError extends Error {
  /**
   * @param {number} status 0 if there was no answer.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {unknown} error
 * @param {number} status
 */
export const hasStatus = (error, status) => error instanceof ApiError && error.status === status;

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/**
 * @typedef {object} Options
 * @property {Record<string, string | number | null | undefined>} [query] Empty ones are left out.
 * @property {unknown} [body]
 * @property {AbortSignal} [signal]
 * @property {number} [wait] Seconds that the server may wait for a report to finish.
 * @property {(this: unknown, name: string, value: unknown) => unknown} [reviver]
 */

/**
 * @param {string} method
 * @param {string} path
 * @param {Options} [options]
 * @returns {Promise<any>}
 */
async function call(method, path, { query = {}, body, signal, wait, reviver } = {}) {
  const url = new URL(`/v1/${path}`, location.origin);
  for (const [name, value] of Object.entries(query)) {
    if (value) url.searchParams.set(name, String(value));
  }
  // Another site cannot send this header, so the server takes it as proof against forgery.
  const headers = new Headers({ "X-Shukei-Console": "1" });
  if (body !== undefined) headers.set("Content-Type", "application/json");
  if (wait) headers.set("Prefer", `wait=${wait}`);

  let response, text;
  try {
    response = await fetch(url, { method, headers, signal, body: JSON.stringify(body) });
    text = await response.text();
  } catch (error) {
    throw signal?.aborted ? error : new ApiError(0, words.unreachable);
  }
  if (response.ok) return text ? JSON.parse(text, reviver) : null;
  if (response.status === 401 && path !== "session") dispatchEvent(new Event("sessionend"));
  throw new ApiError(response.status, detailOf(text) ?? words.answered(response.status));
}

/**
 * @param {string} text
 * @returns {string | undefined}
 */
function detailOf(text) {
  try {
    return JSON.parse(text).detail;
  } catch {
    // A proxy's error page is not JSON.
    return undefined;
  }
}

export const get = call.bind(null, "GET");
export const post = call.bind(null, "POST");
export const remove = call.bind(null, "DELETE");
