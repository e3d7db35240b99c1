// One session: its heading, and one of its tabs.

import { messageOf } from "../connection.js";
import { may, sessionRoute } from "../context.js";
import { fill, h, report, sentence, setText } from "../dom.js";
import { agentsPanel } from "../session/agents.js";
import { changesPanel } from "../session/changes.js";
import { chatPanel } from "../session/chat.js";
import { tasksPanel } from "../session/tasks.js";
import { inOrder } from "../text/hidden.js";
import { cost, listed, place, titled } from "../text/units.js";
import { SessionLog } from "../transcript/log.js";
import { backLink } from "./frame.js";

/** @import { Context } from "../context.js" */

/** @typedef {{ element: HTMLElement, draw: () => void }} Panel */

const TABS = { "": "Chat", changes: "Changes", agents: "Agents", tasks: "Tasks" };

/**
 * @param {Context} context
 * @param {string} id
 * @param {string} tab
 * @param {number} wanted The event to show first, or 0 for the end.
 * @param {AbortSignal} signal
 */
export function sessionPage(context, id, tab, wanted, signal) {
  const [title, facts, parent] = [h("h1"), h("span"), h("a", { hidden: true }, "Its parent")];
  const tabs = Object.entries(TABS).filter(
    ([name]) => name !== "changes" || may(context, "control"),
  );
  const links = tabs.map(([name, label]) =>
    h(
      "a",
      {
        href: sessionRoute(id, name && `/${name}`),
        "aria-current": name === tab ? "page" : undefined,
      },
      label,
    ),
  );
  const header = h(
    "header",
    backLink(),
    h("div.heading", title, h("p.faint", parent, facts)),
    h("nav.tabs", { "aria-label": "Parts of the session" }, links),
  );
  const page = h("div.page", header);
  /** @type {Panel | undefined} */
  let panel;
  let isDue = false;

  /** @param {string} text */
  const end = (text) => fill(page, header, h("p.empty", { role: "alert" }, text));

  function draw() {
    isDue = false;
    const { session } = log;
    if (signal.aborted || !session) return;
    if (log.isDeleted) return end("This session was deleted.");
    const { agent, contextTokens, contextWindow } = session;
    const name = agent ? `Agent ${agent.name}` : inOrder(titled(session.title));
    const filled =
      !!contextWindow && `context ${Math.ceil((100 * contextTokens) / contextWindow)}%`;
    setText(title, name);
    setText(facts, listed(place(session.cwd), filled, cost(session.usage.costUsd)));
    facts.title = session.cwd;
    if (agent) Object.assign(parent, { hidden: false, href: sessionRoute(agent.parentId) });
    context.named(name);
    setText(links[0], listed(TABS[""], tab !== "" && session.approvals.length > 0 && "waiting"));
    panel?.draw();
  }

  function makePanel() {
    if (tab === "agents") return agentsPanel(context, id, signal);
    if (tab === "tasks") return tasksPanel(context, id, log, signal);
    if (tab === "changes") return changesPanel(context, id, log, signal);
    return chatPanel(context, id, log, wanted, signal);
  }

  const changed = () => {
    if (!isDue) requestAnimationFrame(draw);
    isDue = true;
  };
  const log = new SessionLog(context.connection, id, { changed, failed: report }, signal);
  // A turn that ends with a client subscribed counts as read, and nobody reads a hidden tab.
  const follow = () => (document.hidden ? log.pause() : log.resume());
  log.open(wanted).then(
    () => {
      panel = makePanel();
      page.append(panel.element);
      draw();
      if (document.activeElement === page.parentElement) {
        // On a touch screen the box would raise the keyboard over the transcript.
        const box = !matchMedia("(pointer: coarse)").matches && page.querySelector("textarea");
        (box || /** @type {HTMLElement} */ (page.querySelector(".scroller"))).focus();
      }
      follow();
      document.addEventListener("visibilitychange", follow, { signal });
    },
    (error) => end(sentence(messageOf(error))),
  );
  return page;
}
