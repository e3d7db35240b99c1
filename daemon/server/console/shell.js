// The frame around the pages: the sidebar, the routes and the keys that work everywhere.

import { may, parseRoute } from "./context.js";
import { button, fill, h, icon, report, setText } from "./dom.js";
import { fleetList } from "./fleet/list.js";
import { followFleet } from "./fleet/rows.js";
import { linkBanner } from "./link-banner.js";
import { costPage } from "./pages/cost.js";
import { inboxPage } from "./pages/inbox.js";
import { newSessionPage } from "./pages/new-session.js";
import { searchPage } from "./pages/search.js";
import { sessionPage } from "./pages/session.js";
import { cost, count } from "./text/units.js";

/** @import { Connection } from "./connection.js" */
/** @import { Context } from "./context.js" */
/** @import { Fleet } from "./fleet/rows.js" */

const THEME_KEY = "clauded.theme";
const THEMES = ["auto", "light", "dark"];

/**
 * @param {Connection} connection
 * @param {() => unknown} signOut
 * @param {AbortSignal} signal
 */
export async function shell(connection, signOut, signal) {
  const banner = linkBanner(connection, signal);
  fill(document.body, banner);
  const device = await connection.insist("device/self", {}, signal).catch((error) => {
    signal.throwIfAborted();
    throw error;
  });
  let [title, waiting, page] = ["", 0, new AbortController()];
  /** @type {Context} */
  const context = {
    connection,
    scope: device.scope,
    go: (route) => location.assign(route),
    named(name) {
      title = name;
      document.title = `${waiting > 0 ? `(${waiting}) ` : ""}${title} · clauded`;
    },
  };
  const [main, badge, today] = [h("main", { tabIndex: -1 }), h("span.badge"), h("span.aside")];
  const [list, announcer] = [fleetList(signal), h("p.unseen", { role: "status" })];
  const links = [
    may(context, "control") && navLink("new", "plus", "New session", "n"),
    navLink("inbox", "inbox", "Inbox", "i", badge),
    navLink("search", "search", "Search", "/"),
    navLink("cost", "chart", "Cost", "c", today),
  ].filter((link) => link !== false);
  const sidebar = h(
    "aside.sidebar",
    button("Skip to the page", focusPage, "skip"),
    h("a.brand", { href: "#/" }, "clauded"),
    h("nav.pages", { "aria-label": "Pages" }, links),
    list.element,
    h(
      "footer",
      h("span", { title: `Signed in as ${device.name}` }, `Scope: ${device.scope}`),
      themeButton(),
      button("Sign out", signOut, "quiet"),
    ),
  );
  const app = h("div.app", sidebar, main, announcer);
  fill(document.body, banner, app);
  offerUpgrade(connection, banner, signal);

  /** @type {Fleet | undefined} */
  let fleet;
  /** @type {((fleet: Fleet) => void) | undefined} */
  let tellPage;
  followFleet(
    connection,
    (latest) => {
      fleet = latest;
      waiting = fleet.rows.reduce((sum, row) => sum + row.approvals, 0);
      setText(badge, waiting > 0 ? `${waiting}` : "");
      setText(announcer, waiting > 0 ? `${count(waiting, "approval")} waiting` : "");
      setText(today, `${cost(fleet.todayUsd)} today`);
      context.named(title);
      list.show(fleet.rows);
      tellPage?.(fleet);
    },
    report,
    signal,
  );

  function route() {
    page.abort();
    page = new AbortController();
    const { page: name, id, tab, query } = parseRoute(location.hash);
    app.dataset.page = name;
    list.select(id);
    for (const link of links)
      link.ariaCurrent = link.hash === `#/${name || "inbox"}` ? "page" : null;
    tellPage = undefined;
    if (name === "session") {
      fill(main, sessionPage(context, id, tab, Number(query.get("seq")), page.signal));
    } else if (name === "new" && may(context, "control")) {
      fill(main, newSessionPage(context, query.get("cwd") ?? "", page.signal));
    } else if (name === "search") {
      fill(main, searchPage(context, query.get("q") ?? "", page.signal));
    } else if (name === "cost") {
      fill(main, costPage(context, page.signal));
    } else {
      const inbox = inboxPage(context, page.signal);
      fill(main, inbox.element);
      tellPage = inbox.show;
      if (fleet) inbox.show(fleet);
    }
    focusPage();
  }

  function focusPage() {
    const scroller = main.querySelector(".scroller");
    (scroller instanceof HTMLElement ? scroller : main).focus();
  }

  /** @param {KeyboardEvent} event */
  function onKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) return;
    if (event.target instanceof Element && event.target.matches("input, textarea, select")) {
      if (event.key === "Escape" && !event.isComposing) focusPage();
      return;
    }
    const link = links.find((link) => link.ariaKeyShortcuts === event.key);
    const row = list.element.querySelector("[aria-current]") ?? list.element.querySelector("a");
    const [p, a] = [".composer textarea", ".approval"].map((it) => main.querySelector(it));
    const target = { s: row, p, a }[event.key];
    if (link) link.click();
    else if (target instanceof HTMLElement) target.focus();
    else return;
    event.preventDefault();
  }

  addEventListener("hashchange", route, { signal });
  addEventListener("keydown", onKey, { signal });
  signal.addEventListener("abort", () => page.abort());
  route();
}

/**
 * @param {string} page
 * @param {Parameters<typeof icon>[0]} picture
 * @param {string} label
 * @param {string} key
 * @param {HTMLElement} [extra]
 */
function navLink(page, picture, label, key, extra) {
  const attributes = { href: `#/${page}`, title: `Key: ${key}`, "aria-keyshortcuts": key };
  return h("a", attributes, icon(picture), label, extra);
}

function themeButton() {
  let theme = localStorage.getItem(THEME_KEY) ?? THEMES[0];
  const apply = () => {
    document.documentElement.dataset.theme = theme;
    element.textContent = `Theme: ${theme}`;
  };
  const next = () => {
    theme = THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length];
    localStorage.setItem(THEME_KEY, theme);
    apply();
  };
  const element = button("", next, "quiet");
  apply();
  return element;
}

/**
 * A daemon serves only its own version of these files, so after an upgrade this one is gone.
 * @param {Connection} connection
 * @param {HTMLElement} banner
 * @param {AbortSignal} signal
 */
function offerUpgrade(connection, banner, signal) {
  const first = connection.status;
  const reload = button("Reload", () => location.reload());
  const offer = h("p.banner", { role: "status" }, "The daemon has a newer console.", reload);
  connection.watch(async (status) => {
    if (status === first || status.state !== "open") return;
    const asked = fetch(import.meta.url, { method: "HEAD", cache: "no-store" });
    if ((await asked.catch(() => null))?.status === 404) banner.after(offer);
  }, signal);
}
