// The tree of agents under a session's root.

import { refresher } from "../connection.js";
import { may, sessionRoute } from "../context.js";
import { button, every, h, keyed, report, scroller } from "../dom.js";
import { cost, listed, oneLine, titled } from "../text/units.js";

/** @import { Session } from "#protocol" */
/** @import { Context } from "../context.js" */
/** @import { Panel } from "../pages/session.js" */

/** An agent's steps are no events of its root, so the tree is read again while any works. */
const REFRESH_MS = 2000;
const MOST_AGENTS = 1000;

/**
 * @param {Context} context
 * @param {string} sessionId
 * @param {AbortSignal} signal
 * @returns {Panel}
 */
export function agentsPanel(context, sessionId, signal) {
  const [tree, remark] = [h("ul.tree", { "aria-label": "Agents" }), h("p.empty")];
  const update = keyed(tree);
  let isAtWork = false;

  /**
   * @param {Session} session
   * @param {number} depth
   */
  function row(session, depth) {
    const { agent, status, turn, usage, title } = session;
    const [call] = turn?.calls ?? [];
    const state = status === "closed" ? "finished" : status;
    const about = listed(
      agent?.agentType,
      state,
      call && oneLine(`${call.name} ${call.summary}`, 80),
    );
    const [name, spent] = [agent?.name ?? titled(title), cost(usage.costUsd)];
    const stop = () =>
      agent &&
      context.connection.call("task/stop", { sessionId: agent.parentId, taskId: agent.name });
    const draw = () => {
      const item = h(
        "li",
        { "data-state": status, "aria-level": depth + 1 },
        h("span.dot"),
        h("a", { href: sessionRoute(session.sessionId) }, name),
        h("span.text.faint", about),
        h("span.faint", spent),
        agent && status !== "closed" && may(context, "control") && button("Stop", stop, "quiet"),
      );
      item.style.setProperty("--depth", `${depth}`);
      return item;
    };
    return { key: session.sessionId, version: [name, about, spent].join(), draw };
  }

  const draw = refresher(async () => {
    const params = { sessionId, limit: MOST_AGENTS };
    const { root, agents, nextCursor } = await context.connection.insist(
      "session/tree",
      params,
      signal,
    );
    const children = Map.groupBy(agents, (it) => it.agent?.parentId);
    /** @type {(session: Session, depth: number) => ReturnType<typeof row>[]} */
    const branch = (session, depth) => [
      row(session, depth),
      ...(children.get(session.sessionId) ?? []).flatMap((it) => branch(it, depth + 1)),
    ];
    update(branch(root, 0));
    isAtWork = agents.some(({ turn }) => turn);
    remark.textContent = nextCursor
      ? "`claudectl tree` shows the rest."
      : agents.length
        ? ""
        : "This session has started no agents.";
  }, report);
  every(REFRESH_MS, () => isAtWork && !document.hidden && draw(), signal);
  return { element: scroller(h("div.column", tree, remark)), draw };
}
