// What runs in the chat's webview: the web console's pages, over the relay.

import { Connection } from "../../../daemon/server/console/connection.js";
import { type Context, parseRoute } from "../../../daemon/server/console/context.js";
import { fill, h, report } from "../../../daemon/server/console/dom.js";
import { linkBanner } from "../../../daemon/server/console/link-banner.js";
import { newSessionPage } from "../../../daemon/server/console/pages/new-session.js";
import { sessionPage } from "../../../daemon/server/console/pages/session.js";
import type { FromPage, ToPage } from "./chat";
import { webviewEnd } from "./relay";

declare function acquireVsCodeApi(): {
  postMessage(message: FromPage): void;
  setState(state: { route: string }): void;
};

const host = acquireVsCodeApi();
const relay = webviewEnd((message) => host.postMessage(message));
const connection = new Connection(relay.dial);
const device = connection.insist("device/self", {});
const main = h("main");
let shown = { route: "", life: new AbortController() };

async function show(route: string, isFocused: boolean) {
  const { scope } = await device;
  const { page, id, tab, query } = parseRoute(route);
  // The host adds to the draft of the route's directory, which the user may have changed since.
  const directory = main.querySelector<HTMLInputElement>("input[list]")?.value;
  if (route !== shown.route || (directory && directory !== query.get("cwd"))) {
    shown.life.abort();
    shown = { route, life: new AbortController() };
    host.setState({ route });
    const context: Context = {
      connection,
      scope,
      go: (route) => host.postMessage({ type: "go", route }),
      named: (title) => title !== document.title && rename(title),
      openDiff: ({ approvalId }) => host.postMessage({ type: "openDiff", approvalId }),
    };
    const { signal } = shown.life;
    if (page === "session") fill(main, sessionPage(context, id, tab, 0, signal));
    else fill(main, newSessionPage(context, query.get("cwd") ?? "", signal));
    // The page that had the focus is gone, as after a new session's first prompt.
    if (document.hasFocus()) focusPromptBox(signal);
  }
  if (isFocused) focusPromptBox(shown.life.signal);
}

function rename(title: string) {
  document.title = title;
  host.postMessage({ type: "named", title });
}

/** A session's box appears once its log has loaded. */
function focusPromptBox(signal: AbortSignal) {
  const attempt = () => {
    const box = main.querySelector<HTMLElement>(".composer textarea");
    if (box || signal.aborted) observer.disconnect();
    if (!signal.aborted) box?.focus();
  };
  const observer = new MutationObserver(attempt);
  observer.observe(main, { childList: true, subtree: true });
  attempt();
}

addEventListener("message", ({ data, origin }: MessageEvent<ToPage>) => {
  if (origin !== window.origin) return;
  if (data.type === "show") show(data.route, data.isFocused).catch(report);
  else relay.receive(data);
});
// A webview can't navigate, so the host is asked for the page.
document.addEventListener("click", (event) => {
  const route = (event.target as Element).closest("a")?.getAttribute("href");
  if (!route?.startsWith("#/")) return;
  event.preventDefault();
  event.stopPropagation();
  host.postMessage({ type: "go", route });
});
fill(document.body, linkBanner(connection, new AbortController().signal), main);
host.postMessage({ type: "ready" });
