// This browser's token: getting it, keeping it, and opening the WebSocket with it.

import { messageOf } from "./connection.js";
import { h, sentence } from "./dom.js";

/** @import { Dial } from "./connection.js" */

const TOKEN_KEY = "clauded.token";
const REVOKED = 1008;

export const savedToken = () => localStorage.getItem(TOKEN_KEY);

/** @param {string} token Another tab may have signed in anew, and its token stays. */
export function forgetToken(token) {
  if (savedToken() === token) localStorage.removeItem(TOKEN_KEY);
}

/** Takes a login link's code out of the address bar and the tab's history. */
export function takeCode() {
  const code = new URLSearchParams(location.hash.slice(1)).get("login");
  if (code !== null) history.replaceState(null, "", location.pathname);
  return code;
}

/**
 * Trades a code for a token, which replaces any earlier one.
 * @param {string} code
 */
export async function pair(code) {
  const response = await post("/pair", { code, name: browserName() });
  if (!response.ok) throw new Error(await refusal(response));
  const earlier = savedToken();
  localStorage.setItem(TOKEN_KEY, (await response.json()).token);
  if (earlier) await revoke(earlier).catch(() => {});
}

/** @param {string} token */
export async function revoke(token) {
  const { error } = await (await rpc(token, "device/revoke")).json();
  if (error) throw new Error(error.message);
}

/**
 * @param {string} token
 * @returns {Dial}
 */
export function browserDial(token) {
  return ({ opened, received, closed }) => {
    const url = `${location.origin.replace(/^http/, "ws")}/rpc`;
    const socket = new WebSocket(url, ["clauded", `bearer.${token}`]);
    let hasOpened = false;
    socket.onopen = () => {
      hasOpened = true;
      opened();
    };
    socket.onmessage = ({ data }) => received(data);
    socket.onclose = async ({ code }) => {
      if (code === REVOKED) return closed("this browser was signed out", true);
      if (hasOpened) return closed("the connection was lost");
      // A browser does not tell a page why its socket was refused.
      const response = await rpc(token, "device/self").catch(() => null);
      if (!response || response.ok) return closed("it does not answer");
      closed(await refusal(response), response.status === 401);
    };
    return socket;
  };
}

/**
 * @param {string} problem
 * @param {() => void} signedIn
 */
export function signInPage(problem, signedIn) {
  const alert = h("p.problem", { role: "alert" }, sentence(problem));
  const code = h("input", { required: true, autocomplete: "one-time-code", spellcheck: false });
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const typed = code.value.trim().replace(/^.*#login=/, "");
    pair(typed).then(signedIn, (error) => alert.replaceChildren(sentence(messageOf(error))));
  };
  return h(
    "main.sign-in",
    h("h1.brand", "clauded"),
    alert,
    h(
      "p",
      [
        "On the daemon's machine, ",
        h("code", "claudectl web"),
        " gives a link that signs you in. ",
      ],
      ["For another device, use ", h("code", "claudectl pair"), "."],
    ),
    h("form", { onsubmit }, h("label.field", "Code or link", code), h("button.primary", "Sign in")),
  );
}

/**
 * @param {string} token
 * @param {string} method
 */
function rpc(token, method) {
  const call = { jsonrpc: "2.0", id: 1, method };
  return post("/rpc", call, { authorization: `Bearer ${token}` });
}

/**
 * @param {string} path
 * @param {unknown} body
 */
function post(path, body, headers = {}) {
  const json = { "content-type": "application/json", ...headers };
  return fetch(path, { method: "POST", headers: json, body: JSON.stringify(body) });
}

/** @param {Response} response */
async function refusal(response) {
  const text = (await response.text()).trim();
  try {
    return String(JSON.parse(text).error);
  } catch {
    return text || `HTTP ${response.status}`;
  }
}

/** For `claudectl devices`. The order matters, since browsers name each other. */
function browserName() {
  const first = (/** @type {string[]} */ names) =>
    names.find((name) => navigator.userAgent.includes(name));
  const browser = first(["Firefox", "Edg", "Chrome", "Safari"])?.replace("Edg", "Edge");
  const system = first(["iPhone", "iPad", "Android", "Mac", "Windows", "Linux"]);
  return [browser ?? "Browser", system].filter(Boolean).join(" on ");
}
