// A session's list of tasks, and the work that it runs in the background.

import { refresher } from "../connection.js";
import { may, sessionRoute } from "../context.js";
import { button, fill, h, keyed, report, scroller } from "../dom.js";
import { inOrder, terminalLines } from "../text/hidden.js";
import { checklist } from "../transcript/call.js";

/** @import { ChecklistItem, Task } from "#protocol" */
/** @import { Context } from "../context.js" */
/** @import { Panel } from "../pages/session.js" */
/** @import { SessionLog } from "../transcript/log.js" */

const OUTPUT_LINES = 500;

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
  // TodoWrite keeps to the session's own list, also beside a shared one.
  const lists = [list, { own: sessionId }];
  const output = h("div.task-output");
  const showRunning = keyed(running);
  const load = refresher(async () => {
    const [used, own] = await Promise.all(
      lists.map((list) => connection.insist("checklist/list", { list }, signal)),
    );
    const { items } = used.items.length > 0 ? used : own;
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
  for (const list of lists) {
    const start = () => ({ list, afterRevision: 0 });
    connection.follow("checklist", { start, event: load, failed: report }, signal);
  }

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

  /** @param {string} taskId */
  async function showOutput(taskId) {
    const { text } = await connection.call("task/output", { sessionId, taskId });
    const lines = terminalLines(text);
    const shown = h("pre.output.command", { tabIndex: 0 }, lines.slice(-OUTPUT_LINES).join("\n"));
    const part = lines.length > OUTPUT_LINES ? `The last ${OUTPUT_LINES} lines` : "The output";
    const heading = h("h2", `${part} of ${taskId}`);
    fill(output, heading, text.trim() ? shown : h("p.faint", "It has printed nothing."));
    shown.scrollTop = shown.scrollHeight;
  }

  /**
   * @param {Task} task
   * @param {string} state
   */
  const row = ({ taskId, description, agentId }, state) =>
    h(
      "li",
      { "data-state": state },
      h("span.dot"),
      agentId ? h("a", { href: sessionRoute(agentId) }, taskId) : h("strong", taskId),
      h("span.text", inOrder(description)),
      state !== "running" && h("span.faint", state),
      !agentId && button("Output", () => showOutput(taskId), "quiet"),
      state === "running" &&
        may(context, "control") &&
        button("Stop", () => connection.call("task/stop", { sessionId, taskId }), "quiet"),
    );
  const none = { key: "", draw: () => h("li.faint", "Nothing runs in the background.") };
  const draw = () => {
    const rows = [...tasksOf(log).values()].map(({ task, state }) => ({
      key: task.taskId,
      version: state,
      draw: () => row(task, state),
    }));
    showRunning(rows.length > 0 ? rows : [none]);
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
    output,
  );
  return { element: scroller(column), draw };
}

/**
 * Those that run, and those that began and ended in the latest stretch of the log.
 * @param {SessionLog} log
 */
function tasksOf({ session, events }) {
  /** @type {Map<string, { task: Task, state: string }>} */
  const found = new Map();
  for (const event of events) {
    if (event.type === "task.started") found.set(event.taskId, { task: event, state: "ended" });
    if (event.type !== "task.completed") continue;
    const known = found.get(event.taskId);
    if (known) known.state = event.status;
  }
  for (const task of session?.tasks ?? []) found.set(task.taskId, { task, state: "running" });
  return found;
}
