// Who is signed in.

import { get, post, remove } from "./api.js";

/**
 * Pages are only shown once there is one.
 * @type {SessionView}
 */
export let session;

export async function resumeSession() {
  session = await get("session");
}

/** @param {string} key */
export async function signIn(key) {
  session = await post("session", { body: { key } });
}

export async function signOut() {
  await remove("session");
  // Loading anew leaves nothing of this key's data in memory.
  history.replaceState(null, "", location.pathname);
  location.reload();
}
