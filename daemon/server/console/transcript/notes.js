// Words for the events that are neither prompts, replies nor calls.

import { sessionRoute } from "../context.js";
import { count, oneLine, tokens, words } from "../text/units.js";

/** @import { Event, GoalChange, HookRun, TransferChange, WorkflowChange } from "#protocol" */

/**
 * @typedef {object} Note
 * @property {string} text
 * @property {"good" | "warn" | "bad"} [tone]
 * @property {string} [quote] Foreign text, which is set off so that it can't pass for the daemon's.
 * @property {string} [route] Where it leads.
 */

/** A smaller cache miss is not worth a line. */
const LARGE_MISS_TOKENS = 10_000;
const LINE_CHARS = 300;

/** @type {(text: string, quote?: string) => Note[]} */
const plain = (text, quote) => [{ text, quote }];
/** @type {(text: string, quote?: string) => Note[]} */
const warning = (text, quote) => [{ text, quote, tone: "warn" }];

/**
 * @param {Event} event
 * @returns {Note[]}
 */
export function notesOn(event) {
  switch (event.type) {
    case "turn.completed":
      if (event.reason === "completed" || event.reason === "withdrawn") return [];
      if (event.reason === "interrupted") return warning("Interrupted.");
      return [
        { text: event.error ?? `The turn ended early: ${words(event.reason)}.`, tone: "bad" },
      ];
    case "turn.paused":
      return warning(`Paused: ${event.message}`);
    case "notice":
      return warning(event.text);
    case "reply.completed": {
      const miss = event.cacheMiss;
      if (!miss || miss.tokens < LARGE_MISS_TOKENS) return [];
      return plain(`The cache missed ${tokens(miss.tokens)} tokens: ${miss.cause}`);
    }
    case "approval.resolved": {
      const answers = Object.entries(event.answers ?? {}).map((it) => ({ text: it.join(" → ") }));
      const verb = event.decision === "allow" ? "Allowed" : "Denied";
      const by = event.device ? ` from ${event.device}` : "";
      if (event.note) return [...answers, ...plain(`${verb}${by}, with a note:`, event.note)];
      return by ? [...answers, ...plain(`${verb}${by}.`)] : answers;
    }
    case "session.updated":
      return [
        ...(event.permissionMode ? plain(`The mode is now ${event.permissionMode}.`) : []),
        ...(event.model ? plain(`The model is now ${event.model}.`) : []),
      ];
    case "session.moved":
      return warning(`${event.originCwd ? "In the worktree" : "Back in"} ${event.cwd}.`);
    case "session.forked":
      return [{ text: "Forked from another session.", route: sessionRoute(event.sourceSessionId) }];
    case "transfer.changed":
      return onTransfer(event);
    case "conversation.rewound":
      return warning("The conversation was rewound.");
    case "files.rewound":
      return warning(`Put ${count(event.paths.length, "file")} back.`);
    case "conversation.cleared":
      return warning("The conversation was cleared.");
    case "conversation.compacted": {
      const what = event.level === "undone" ? "Took the last compaction back" : "Compacted";
      return warning(
        `${what}: ${tokens(event.tokensBefore)} → ${tokens(event.tokensAfter)} tokens.`,
      );
    }
    case "connection.decided":
      if (event.ruling.verdict !== "deny") return [];
      return warning(`Refused a connection to ${event.host}: ${event.ruling.reason}`);
    case "context.added": {
      const found = event.text.split("\n").filter((line) => line.startsWith("- "));
      if (event.kind === "diagnostics") return warning("New diagnostics:", found.join("\n"));
      return event.kind === "monitor" ? plain("A monitor printed:", found.join("\n")) : [];
    }
    case "tools.summarized":
      return plain(event.text);
    case "hooks.completed":
      return event.runs.flatMap(onHook);
    case "task.started": {
      const kind = event.workflow ? "Workflow" : event.agentId ? "Agent" : "Task";
      const route = event.agentId
        ? sessionRoute(event.agentId)
        : sessionRoute(event.sessionId, "/tasks");
      return [{ text: `${kind} ${event.taskId} started: ${event.description}`, route }];
    }
    case "task.reported":
    case "task.completed": {
      const text = `${event.taskId} ${event.status}: ${oneLine(event.summary, LINE_CHARS)}`;
      return [{ text, tone: event.status === "failed" ? "bad" : undefined }];
    }
    case "agent.message": {
      const kind = event.kind === "text" ? "" : `: ${words(event.kind)}`;
      return plain(`${event.from} → ${event.to}${kind}`, event.text);
    }
    case "goal.changed":
      return onGoal(event);
    case "workflow.changed":
      return onWorkflow(event);
    default:
      return [];
  }
}

/**
 * One that passed in silence is left out.
 * @param {HookRun} run
 * @returns {Note[]}
 */
function onHook({ event, name, outcome, detail, message, stderr }) {
  const hasFailed = outcome === "failed" || outcome === "timed_out";
  const quote = [detail, message, hasFailed && stderr].filter(Boolean).join("\n");
  if (outcome === "ok" && !quote) return [];
  const tone = hasFailed ? "bad" : outcome === "ok" ? undefined : "warn";
  return [{ text: `${event} hook ${oneLine(name, 60)}: ${words(outcome)}`, quote, tone }];
}

/**
 * @param {TransferChange} move
 * @returns {Note[]}
 */
function onTransfer(move) {
  switch (move.change) {
    case "started":
      return warning(`Moving to ${move.to}.`);
    case "cancelled":
      return warning("The move was cancelled.");
    case "released":
      return warning(`Moved to ${move.to}.`);
    case "arrived":
      return warning(`Arrived from ${move.from}, in ${move.cwd}.`);
    default:
      return [];
  }
}

/**
 * A goal that is impossible or paused ends its turn, whose error says so.
 * @param {GoalChange} goal
 * @returns {Note[]}
 */
function onGoal(goal) {
  switch (goal.change) {
    case "set":
      return plain(`Goal set: ${oneLine(goal.condition, LINE_CHARS)}`);
    case "unmet":
      return warning(`Goal not met yet: ${oneLine(goal.reason, LINE_CHARS)}`);
    case "met":
      return [{ text: `Goal met: ${goal.reason}`, tone: "good" }];
    case "cleared":
      return plain("The goal was withdrawn.");
    default:
      return [];
  }
}

/**
 * @param {WorkflowChange} run
 * @returns {Note[]}
 */
function onWorkflow(run) {
  switch (run.change) {
    case "step_started":
      return plain(`Step ${run.step.number} started: ${run.step.label}`);
    case "step_ended": {
      const { status, error } = run.outcome;
      const tone = status === "failed" ? "bad" : undefined;
      return [{ text: `Step ${run.number} ${status}.`, quote: error ?? undefined, tone }];
    }
    case "logged":
    case "remarked":
      return plain(run.text);
    case "paused":
      return warning(`Paused, as ${run.reason}.`);
    case "returned":
      return plain("It returned:", run.result);
    default:
      return [];
  }
}
