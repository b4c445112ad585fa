// Shows the sign-in page or the console, whichever the session calls for.

import { hasStatus, messageOf } from "./api.js";
import { signInPage } from "./page-sign-in.js";
import { resumeSession, signIn } from "./session.js";
import { shell } from "./shell.js";
import { words } from "./words.js";

const app = /** @type {HTMLElement} */ (document.getElementById("app"));
let isSignedIn = false;
let screen = new AbortController();

/** @param {string} [notice] Why nobody is signed in. */
function show(notice) {
  screen.abort();
  screen = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  app.replaceChildren(isSignedIn ? shell(screen.signal) : signInPage(enter, notice));
  if (!isSignedIn) app.querySelector("input")?.focus();
}

function enter() {
  isSignedIn = true;
  show();
}

/** A key that is in the address is taken out before anything else, so that history lacks it. */
function takeKeyFromAddress() {
  if (!location.hash.startsWith("#key=")) return null;
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  history.replaceState(null, "", location.pathname);
  return key;
}

async function start() {
  const key = takeKeyFromAddress();
  try {
    // A link never replaces a session, or anyone could swap a customer's key for their own.
    await resumeSession().catch((error) => {
      if (key && hasStatus(error, 401)) return signIn(key);
      throw error;
    });
  } catch (error) {
    if (!hasStatus(error, 401)) return show(messageOf(error));
    return show(key ? words.signIn.refused : undefined);
  }
  enter();
}

addEventListener("hashchange", (event) => {
  if (!location.hash.startsWith("#key=")) return;
  event.stopImmediatePropagation();
  start();
});

addEventListener("sessionend", () => {
  if (!isSignedIn) return;
  isSignedIn = false;
  show(words.signIn.ended);
});

addEventListener("wordschange", () => {
  show();
  /** @type {HTMLElement | null} */ (app.querySelector(".languages [aria-pressed=true]"))?.focus();
});

start();
