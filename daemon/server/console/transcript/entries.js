// The fold from a stretch of the log to the things that a reader sees.

import { notesOn } from "./notes.js";

/** @import { Event, ToolResult } from "#protocol" */
/** @import { SessionLog } from "./log.js" */
/** @import { Note } from "./notes.js" */

/**
 * @typedef {object} Call
 * @property {string} name
 * @property {unknown} [input] Not known if its reply is older than the stretch.
 * @property {string} summary
 * @property {"pending" | "waiting" | "running"} state Until it has a result.
 * @property {boolean} [isUsers] The user ran it in order to read it.
 * @property {string} [tail]
 * @property {ToolResult} [result]
 *
 * @typedef {Extract<Event, { type: "prompt.queued" }>} Prompt
 *
 * @typedef {{ key: string, seq: number } & (
 *   | { type: "prompt", prompt?: Prompt }
 *   | { type: "text" | "thinking" | "output", text: string }
 *   | { type: "message", from?: string | null, text: string }
 *   | { type: "call", call: Call }
 *   | { type: "note", note: Note }
 * )} Entry
 */

const TYPED_BY_USER = "the user typed it";

/**
 * @param {SessionLog} log
 * @returns {Entry[]}
 */
export function entriesOf(log) {
  /** @type {Entry[]} */
  const entries = [];
  /** @type {Map<string, Prompt>} They join the transcript when the model gets them. */
  const queued = new Map();
  /** @type {Map<string, Call>} */
  const open = new Map();

  for (const event of log.events) {
    const seq = event.seq ?? 0;
    /** @type {(promptId: string) => void} */
    const showPrompt = (promptId) => {
      const prompt = queued.get(promptId);
      entries.push({ type: "prompt", key: `prompt ${promptId}`, seq: prompt?.seq ?? seq, prompt });
      queued.delete(promptId);
    };
    /** @type {(id: string, name: string, input?: unknown) => Call} */
    const callOf = (id, name, input) => {
      const known = open.get(id);
      if (known) return known;
      /** @type {Call} */
      const call = { name, input, summary: firstText(input), state: "pending" };
      entries.push({ type: "call", key: `call ${seq} ${id}`, seq, call });
      open.set(id, call);
      return call;
    };

    switch (event.type) {
      case "prompt.queued":
        queued.set(event.promptId, event);
        break;
      case "turn.started":
      case "prompt.steered":
        showPrompt(event.promptId);
        break;
      case "command.completed":
        if (queued.has(event.promptId)) showPrompt(event.promptId);
        entries.push({ type: "output", key: `output ${seq}`, seq, text: event.text });
        break;
      case "turn.completed":
        if (event.reason !== "withdrawn" && queued.has(event.promptId)) showPrompt(event.promptId);
        break;
      case "reply.completed":
        for (const block of event.blocks) {
          if (block.type === "tool_call") callOf(block.callId, block.name, block.input);
          else if ("text" in block && block.text.trim()) {
            entries.push({ type: block.type, key: block.blockId, seq, text: block.text });
          }
        }
        break;
      case "approval.requested":
        // An agent's call is in that agent's transcript, and one that wants a host already runs.
        if (open.get(event.callId)?.state !== "pending") break;
        Object.assign(callOf(event.callId, event.toolName), {
          summary: event.summary,
          state: "waiting",
        });
        break;
      case "tool.started":
        Object.assign(callOf(event.callId, event.name), {
          summary: event.summary,
          state: "running",
          isUsers: event.ruling.reason === TYPED_BY_USER,
          tail: log.tails.get(event.callId),
        });
        break;
      case "tool.completed":
        callOf(event.callId, event.name).result = event;
        open.delete(event.callId);
        break;
      case "message.sent":
        entries.push({
          type: "message",
          key: `message ${seq}`,
          seq,
          from: event.from,
          text: event.text,
        });
    }
    for (const [index, note] of notesOn(event).entries()) {
      entries.push({ type: "note", key: `note ${seq} ${index}`, seq, note });
    }
  }
  for (const { type, blockId, text } of log.hasLater ? [] : log.blocks.values()) {
    entries.push({ type, key: blockId, seq: log.last + 1, text });
  }
  return entries;
}

/**
 * Stands for the summary of a call that has not started.
 * @param {unknown} input
 * @returns {string}
 */
const firstText = (input) => Object.values(input ?? {}).find((it) => typeof it === "string") ?? "";
