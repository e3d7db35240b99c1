// A draft on its way to the daemon as a prompt, and a stored prompt on its way back.

import { contentOf } from "./draft.js";

/** @import { PromptMode } from "#protocol" */
/** @import { Connection } from "../connection.js" */
/** @import { Prompt } from "../transcript/entries.js" */
/** @import { Draft } from "./draft.js" */

const COMMAND = /^[!/]/;

/**
 * A space keeps words for the model from turning into a command when they are sent again.
 * @param {string} text
 */
const asWords = (text) => text.replace(COMMAND, " $&");

/** @param {Draft} draft */
export const isForShell = ({ text }) => text.startsWith("!");

/**
 * Only what the box itself starts with makes a command, and never the text behind a label.
 * @param {Connection} connection
 * @param {string} sessionId
 * @param {Draft} draft
 * @param {PromptMode} mode
 */
export async function sendPrompt(connection, sessionId, draft, mode) {
  const [{ text }, ...media] = contentOf(draft);
  const [shell, isCommand] = [isForShell(draft), COMMAND.test(draft.text)];
  const { seq } = await connection.insist("session/prompt", {
    sessionId,
    promptId: crypto.randomUUID(),
    content: [{ type: "text", text: shell ? text.slice(1) : text }, ...media],
    mode,
    shell,
    verbatim: !isCommand && text.startsWith("/"),
    pausesOnFailure: true,
  });
  const entry = { text: isCommand ? text : asWords(text), mediaSeq: media.length ? seq : null };
  // The prompt is on its way, so it must not be reported as failed.
  connection.call("history/add", { sessionId, ...entry }).catch(() => {});
}

/**
 * The draft that would send it again.
 * @param {Connection} connection
 * @param {Prompt} prompt
 * @returns {Promise<Draft>}
 */
export async function draftOf(connection, { sessionId, content, command }) {
  if (command) return { text: command, attachments: [] };
  const text = content.flatMap((it) => (it.type === "text" ? [it.text] : [])).join("\n");
  const media = content.filter((it) => it.type === "image" || it.type === "document");
  const named = [...new Set(text.match(/\[Image #\d+\]/g))];
  const attachments = await Promise.all(
    media.map(async ({ type, blobId }, index) => {
      const { data } = await connection.call("blob/get", { sessionId, blobId });
      const label = named[index] ?? `[Attachment #${index + 1}]`;
      return { label, block: { type, source: { data } } };
    }),
  );
  const unnamed = attachments.slice(named.length).map(({ label }) => label);
  return { text: [asWords(text), ...unnamed].join(" "), attachments };
}
