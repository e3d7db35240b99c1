// A list of the approvals that wait. None takes the focus, and no key answers one.

import { kindOf, messageOf } from "../connection.js";
import { may, sessionRoute } from "../context.js";
import { fill, h, keyed, report, sentence } from "../dom.js";
import { inOrder, revealed } from "../text/hidden.js";
import { titled } from "../text/units.js";
import { formFor } from "./forms.js";
import { guardedButtons } from "./guard.js";
import { heading } from "./subject.js";

/** @import { Approval } from "#protocol" */
/** @import { Context } from "../context.js" */
/** @import { Answer } from "./forms.js" */

/**
 * @param {Context} context
 * @param {boolean} namesSessions
 * @param {AbortSignal} signal
 */
export function approvalCards(context, namesSessions, signal) {
  const element = h("div.approvals", { tabIndex: -1 });
  const update = keyed(element);
  /** @type {Map<string, AbortController>} */
  const lives = new Map();

  /** @param {Approval[]} approvals */
  function show(approvals) {
    for (const [id, life] of lives) {
      if (approvals.some(({ approvalId }) => approvalId === id)) continue;
      life.abort();
      lives.delete(id);
    }
    const hadFocus = element.contains(document.activeElement);
    update(
      approvals.map((approval) => ({
        key: approval.approvalId,
        draw() {
          const life = new AbortController();
          lives.set(approval.approvalId, life);
          return card(context, approval, namesSessions, life.signal);
        },
      })),
    );
    // The focus stays near, but never moves on to the next card's buttons.
    if (hadFocus && !element.contains(document.activeElement))
      element.focus({ preventScroll: true });
  }
  signal.addEventListener("abort", () => show([]));
  return { element, show };
}

/**
 * @param {Context} context
 * @param {Approval} approval
 * @param {boolean} namesSession
 * @param {AbortSignal} signal
 */
function card(context, approval, namesSession, signal) {
  const { connection } = context;
  const { approvalId, sessionId, agent } = approval;
  const title = revealed((agent ? `Agent ${agent.name}: ` : "") + heading(approval));
  const element = h(
    "section.approval",
    { "aria-label": title, tabIndex: -1 },
    h("header", h("h2", title)),
  );
  const note = h("input.remark", { placeholder: "A note for the model", "aria-label": "Note" });
  const problem = h("p.problem", { role: "alert" });

  /** @param {() => Answer} read */
  async function answer(read) {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      const params = { approvalId, note: note.value.trim() || undefined, ...read() };
      await connection.call("approval/answer", params);
    } catch (error) {
      element.ariaBusy = null;
      if (kindOf(error) === "already_answered") report("another client answered that first");
      else fill(problem, sentence(messageOf(error)));
    }
  }

  // An agent may work in another directory than its root.
  connection.insist("session/get", { sessionId }, signal).then((session) => {
    const { shown, fields, choices } = formFor(context, approval, session);
    const source =
      namesSession && h("a", { href: sessionRoute(sessionId) }, inOrder(titled(session.title)));
    const buttons = () =>
      guardedButtons(
        choices.map(([label, read, classes]) => [label, () => answer(read), classes]),
        signal,
      );
    fill(
      element,
      h("header", h("h2", title), h("span.where", `in ${revealed(session.cwd)}`), source),
      shown,
      may(context, "approve")
        ? [fields, problem, h("footer", buttons(), note)]
        : h("p.faint", "This device may only watch."),
    );
  }, report);
  return element;
}
