// A session's list of tasks, and the work that it runs in the background.

import { refresher } from "../connection.js";
import { may, sessionRoute } from "../context.js";
import { button, fill, h, keyed, report } from "../dom.js";
import { checklist } from "../transcript/call.js";

/** @import { ChecklistItem, Task } from "#protocol" */
/** @import { Context } from "../context.js" */
/** @import { Panel } from "../pages/session.js" */
/** @import { SessionLog } from "../transcript/log.js" */

/**
 * @param {Context} context
 * @param {string} sessionId
 * @param {SessionLog} log
 * @param {AbortSignal} signal
 * @returns {Panel}
 */
export function tasksPanel(context, sessionId, log, signal) {
  const { connection } = context;
  const [planned, running, list] = [h("div"), h("ul.tree"), { session: sessionId }];
  const showRunning = keyed(running);
  const load = refresher(async () => {
    const { items } = await connection.insist("checklist/list", { list }, signal);
    const open = new Set(items.filter((it) => it.status !== "completed").map((it) => it.id));
    const line = (/** @type {ChecklistItem} */ { id, status, subject, owner, blockedBy }) => {
      const waitsFor = blockedBy.filter((blocker) => open.has(blocker) && open.has(id));
      return { id, status, text: `#${id} ${subject}`, owner: owner?.name, waitsFor };
    };
    const [value, max] = [items.length - open.size, items.length];
    const progress = h("label.progress", h("progress", { max, value }), `${value} of ${max} done`);
    fill(
      planned,
      max > 0 ? [progress, checklist(items.map(line))] : h("p.faint", "The list is empty."),
    );
  }, report);
  connection.follow(
    "checklist",
    { start: () => ({ list, afterRevision: 0 }), event: load, failed: report },
    signal,
  );

  const subject = h("input", {
    required: true,
    placeholder: "Add a task",
    "aria-label": "New task",
  });
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const added = connection.call("checklist/add", { list, item: { subject: subject.value } });
    added.then(() => subject.form?.reset(), report);
  };

  /** @param {Task} task */
  const row = ({ taskId, description, agentId }) =>
    h(
      "li",
      { "data-state": "running" },
      h("span.dot"),
      agentId ? h("a", { href: sessionRoute(agentId) }, taskId) : h("strong", taskId),
      h("span.text", description),
      may(context, "control") &&
        button("Stop", () => connection.call("task/stop", { sessionId, taskId }), "quiet"),
    );
  const none = { key: "", draw: () => h("li.faint", "Nothing runs in the background.") };
  const draw = () => {
    const rows = log.session?.tasks.map((task) => ({ key: task.taskId, draw: () => row(task) }));
    showRunning(rows?.length ? rows : [none]);
  };
  const form =
    may(context, "control") && h("form.inline", { onsubmit }, subject, h("button", "Add"));
  const column = h(
    "div.column",
    h("h2", "Task list"),
    planned,
    form,
    h("h2", "In the background"),
    running,
  );
  return { element: h("div.scroller", column), draw };
}
