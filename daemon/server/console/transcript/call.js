// A tool call: a line for a success, and what is needed to understand anything else.

import { inputFields } from "../approvals/subject.js";
import { sessionRoute } from "../context.js";
import { button, fill, h, sentence } from "../dom.js";
import { changeCounts, diffView } from "../text/code.js";
import { revealed, terminalLines } from "../text/hidden.js";
import { cost, count, duration, listed, oneLine } from "../text/units.js";
import { fromBase64, mediaOf } from "./media.js";

/** @import { ChecklistLine, ToolResult } from "#protocol" */
/** @import { Child } from "../dom.js" */
/** @import { Call } from "./entries.js" */
/** @import { Blobs } from "./media.js" */

const LABELS = {
  pending: "Next",
  waiting: "Asks",
  running: "Runs",
  ok: "Done",
  error: "Failed",
  denied: "Denied",
  cancelled: "Stopped",
  unknown: "Lost",
};
const SUMMARY_CHARS = 200;
const FAILURE_LINES = 8;
const OUTPUT_LINES = 100;
const DIFF_LINES = 40;

/** @param {Call} call */
export const callVersion = ({ result, state, summary, tail }) =>
  result ?? [state, summary, tail].join();

/**
 * @param {Call} call
 * @param {Blobs} blobs
 * @param {HTMLElement} [old]
 */
export function callCard(call, blobs, old) {
  const { name, result, tail } = call;
  const state = result?.outcome ?? call.state;
  const isWorthReading = result
    ? state !== "ok" || call.isUsers || ["diff", "checklist"].includes(result.detail?.type ?? "")
    : Boolean(tail);
  const card =
    old instanceof HTMLDetailsElement ? old : h("details.call", h("summary"), h("div.body"));
  const [summary, body] = card.children;
  card.dataset.state = state;
  fill(
    summary,
    h("span.state", LABELS[state]),
    h("strong", revealed(name)),
    h("span.subject", revealed(oneLine(result?.refusal?.summary ?? call.summary, SUMMARY_CHARS))),
    result && h("span.facts", facts(result)),
  );
  // A folded card has no body, which keeps long transcripts light.
  const drawBody = () => fill(body, card.open && bodyOf(call, blobs));
  // What the reader has opened or folded stays so.
  summary.addEventListener("click", noteChoice);
  if (!card.dataset.chosen) card.open = Boolean(isWorthReading);
  card.ontoggle = () => card.open !== body.hasChildNodes() && drawBody();
  drawBody();
  return card;
}

/** @param {ChecklistLine[]} lines */
export function checklist(lines) {
  const marks = {
    pending: "To do",
    in_progress: "In progress",
    completed: "Done",
    deleted: "Gone",
  };
  const item = (/** @type {ChecklistLine} */ { status, text, owner, waitsFor }) =>
    h(
      "li",
      { "data-status": status },
      h("span.check", { role: "img", "aria-label": marks[status] }),
      h("span.text", text),
      h("span.faint", listed(owner, !!waitsFor?.length && `waits for #${waitsFor.join(", #")}`)),
    );
  return h("ul.checklist", lines.map(item));
}

/** @this {HTMLElement} */
function noteChoice() {
  this.parentElement?.setAttribute("data-chosen", "yes");
}

/**
 * @param {Call} call
 * @param {Blobs} blobs
 * @returns {Child}
 */
function bodyOf({ input, summary, result, tail, isUsers }, blobs) {
  const detail = result?.detail;
  if (detail?.type === "diff") return diffView(detail, DIFF_LINES);
  if (detail?.type === "checklist") return checklist(detail.lines);
  const saysMore = Object.values(input ?? {}).some((value) => value !== summary);
  const fields =
    (saysMore || summary.length > 60 || summary.includes("\n")) && inputFields(input ?? summary);
  if (!result)
    return tail
      ? h("pre.output", terminalLines(tail).join("\n"))
      : fields || h("p.faint", "No output yet.");
  // The rest of a refusal is advice for the model.
  if (result.refusal) return [fields, h("p", sentence(revealed(result.refusal.ruling.reason)))];
  return [
    fields,
    output(result, result.outcome === "ok" || isUsers ? OUTPUT_LINES : FAILURE_LINES, blobs),
    mediaOf(result.content, blobs),
    detail?.type === "agent" &&
      h("p", h("a", { href: sessionRoute(detail.sessionId) }, `Open ${detail.name}`)),
  ];
}

/**
 * Its last lines, and the rest on demand.
 * @param {ToolResult} result
 * @param {number} limit
 * @param {Blobs} blobs
 */
function output({ content, fullResult }, limit, blobs) {
  const text = content.flatMap((block) => (block.type === "text" ? [block.text] : [])).join("\n");
  // The heading has the exit code.
  const lines = terminalLines(text.replace(/\[The command ended with exit code \d+\.\]$/, ""));
  const shown = h("pre.output", lines.slice(-limit).join("\n"));
  const showAll = async () => {
    const whole = fullResult ? new TextDecoder().decode(fromBase64(await blobs(fullResult))) : text;
    shown.textContent = terminalLines(whole).join("\n");
    more.remove();
  };
  const more = button(
    fullResult ? "Show all of it" : `Show all ${lines.length} lines`,
    showAll,
    "quiet",
  );
  return text.trim() && [(lines.length > limit || !!fullResult) && more, shown];
}

/**
 * @param {ToolResult} result
 * @returns {Child}
 */
function facts({ detail, durationMs }) {
  const time = durationMs >= 1000 && duration(durationMs);
  switch (detail?.type) {
    case "diff":
      return changeCounts(detail);
    case "checklist":
      return `${detail.completed} of ${detail.total} done`;
    case "agent":
      return (
        detail.calls > 0 && listed(count(detail.calls, "call"), cost(detail.usage.costUsd), time)
      );
    case "command": {
      const end =
        typeof detail.exitCode === "number"
          ? detail.exitCode !== 0 && `exit ${detail.exitCode}`
          : "killed";
      return listed(detail.timedOut ? "timed out" : end, time);
    }
    default:
      return time;
  }
}
