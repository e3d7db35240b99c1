// The page's start: signs in, connects, and shows the console for as long as the token holds.

import { Connection, messageOf } from "./connection.js";
import { report } from "./dom.js";
import {
  browserDial,
  forgetToken,
  pair,
  revoke,
  savedToken,
  signInPage,
  takeCode,
} from "./login.js";
import { shell } from "./shell.js";

let life = new AbortController();

/** @param {string | null} code */
async function start(code) {
  life.abort();
  life = new AbortController();
  const { signal } = life;
  const problem = code === null ? "" : await pair(code).then(() => "", messageOf);
  const token = savedToken();
  if (!token) return askToSignIn(problem);

  const connection = new Connection(browserDial(token));
  connection.watch(({ state, cause }) => {
    if (state !== "refused") return;
    forgetToken(token);
    if (savedToken()) start(null);
    else askToSignIn(problem || cause);
  }, signal);
  signal.addEventListener("abort", () => connection.close());
  addEventListener("online", () => connection.hurry(), { signal });
  document.addEventListener("visibilitychange", () => connection.hurry(), { signal });

  const signOut = () => revoke(token).catch((error) => signal.aborted || report(error));
  await shell(connection, signOut, signal);
  if (problem) report(`${problem}. This browser is still signed in as before`);
}

/** @param {string} problem */
function askToSignIn(problem) {
  life.abort();
  document.title = "clauded";
  document.body.replaceChildren(signInPage(problem, () => start(null).catch(report)));
}

// A link that is opened in a tab which already shows the console changes only the fragment.
addEventListener("hashchange", () => {
  const code = takeCode();
  if (code !== null) start(code).catch(report);
});
start(takeCode()).catch(report);
