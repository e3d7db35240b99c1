// A session's conversation: the transcript, what waits, and the prompt box.

import { approvalCards } from "../approvals/cards.js";
import { composer } from "../composer/composer.js";
import { contentOf } from "../composer/draft.js";
import { settingsPickers } from "../composer/settings.js";
import { may } from "../context.js";
import { button, h, keyed, report } from "../dom.js";
import { cost, count, duration, listed } from "../text/units.js";
import { transcriptView } from "../transcript/view.js";
import { activityLine } from "./activity.js";

/** @import { ModelChoice, QueuedPrompt, Recap } from "#protocol" */
/** @import { Context } from "../context.js" */
/** @import { SessionLog } from "../transcript/log.js" */
/** @import { Panel } from "../pages/session.js" */

const SHOWN_QUEUE = 20;

/**
 * @param {Context} context
 * @param {string} sessionId
 * @param {SessionLog} log
 * @param {number} wanted The event to show first, or 0 for the end.
 * @param {AbortSignal} signal
 * @returns {Panel}
 */
export function chatPanel(context, sessionId, log, wanted, signal) {
  const { connection } = context;
  /** @param {string} blobId */
  const blobs = async (blobId) =>
    (await connection.insist("blob/get", { sessionId, blobId }, signal)).data;
  const transcript = transcriptView(log, blobs, wanted, signal);
  const activity = activityLine(context, sessionId, log, signal);
  const approvals = approvalCards(context, false, signal);
  const queue = h("ul.queue", { "aria-label": "Prompts that wait" });
  const showQueue = keyed(queue);
  // Work for an agent goes through its parent.
  const box = may(context, "control") && !log.session?.agent ? promptBox() : undefined;
  /** @type {ModelChoice[]} */
  let models = [];
  /** @type {number | undefined} Not known until the recap is in. */
  let seenSeq;

  function promptBox() {
    const pickers = settingsPickers((change) => {
      const isStuck = activity.isHeld() || log.session?.turn?.pause?.cause === "retries_used_up";
      const made =
        change.model && isStuck
          ? activity.retry(change.model)
          : connection.call("session/update", { sessionId, ...change });
      made.catch((error) => {
        report(error);
        if (log.session) pickers.show(log.session, models, true);
      });
    });
    const made = composer(
      connection,
      {
        subject: () => ({ sessionId }),
        settings: pickers.elements,
        send(draft, mode) {
          transcript.toEnd().catch(report);
          const promptId = crypto.randomUUID();
          return connection.insist("session/prompt", {
            sessionId,
            promptId,
            content: contentOf(draft),
            mode,
            pausesOnFailure: true,
          });
        },
      },
      signal,
    );
    made.keepIn({ session: sessionId });
    return { ...made, pickers };
  }

  /** @param {string} promptId */
  async function takeBack(promptId) {
    const { content, command } = await log.queuedPrompt(promptId);
    const text =
      command ?? content.flatMap((it) => (it.type === "text" ? [it.text] : [])).join("\n");
    const media = command
      ? []
      : content.filter((it) => it.type === "image" || it.type === "document");
    const named = [...new Set(text.match(/\[Image #\d+\]/g))];
    const attachments = await Promise.all(
      media.map(async ({ type, blobId }, index) => ({
        label: named[index] ?? `[Attachment #${index + 1}]`,
        block: { type, source: { data: await blobs(blobId) } },
      })),
    );
    const taken = await connection.call("session/interrupt", {
      sessionId,
      promptId,
      onlyIfQueued: true,
    });
    if (!taken.promptId) return report("the model has that prompt already");
    const unnamed = attachments.slice(named.length).map(({ label }) => label);
    box?.restore({ text: [text, ...unnamed].join(" "), attachments });
    box?.focus();
  }

  /** @param {QueuedPrompt} prompt */
  const queued = ({ promptId, mode, preview }) =>
    h(
      "li",
      h("span.faint", mode === "steer" ? "Before the next request" : "After this turn"),
      h("span.text", preview),
      box && button("Take back", () => takeBack(promptId), "quiet"),
    );

  function draw() {
    const { session } = log;
    if (!session) return;
    transcript.draw();
    activity.draw();
    approvals.show(session.approvals);
    showQueue(
      session.queue
        .slice(0, SHOWN_QUEUE)
        .map((it) => ({ key: it.promptId, draw: () => queued(it) })),
    );
    box?.setBusy(Boolean(session.turn));
    box?.pickers.show(session, models);
    const seq = Math.min(session.lastTurnSeq ?? 0, log.last);
    if (seenSeq !== undefined && seq > seenSeq && !document.hidden && may(context, "approve")) {
      seenSeq = seq;
      connection.insist("session/seen", { sessionId, seq: log.last }, signal).catch(report);
    }
  }

  connection.insist("session/recap", { sessionId }, signal).then((recap) => {
    seenSeq = recap.seenSeq;
    if (recap.seenSeq > 0 && recap.turns > 0)
      transcript.markAfter(recap.seenSeq, sinceYouLeft(recap));
    draw();
  }, report);
  if (box && log.session) {
    // Asking about the session itself would load it in the daemon, which reading it should not.
    const setup = connection.insist("chat/setup", { newSession: { cwd: log.session.cwd } }, signal);
    setup.then(
      (found) => {
        models = found.models;
        draw();
      },
      () => {
        // Its directory may be gone. The session's own model is still shown.
      },
    );
  }

  const waiting = h("div.scroller.waiting", h("div.column", approvals.element));
  const dock = h("div.column.dock", activity.elements, queue, box?.element);
  return { element: h("div.chat", transcript.element, waiting, dock), draw };
}

/** @param {Recap} recap */
function sinceYouLeft({ awayMs, fileCount, failures, costUsd }) {
  const files = fileCount > 0 && count(fileCount, "file");
  return listed(
    `Since you left, ${duration(awayMs)}`,
    files,
    failures > 0 && count(failures, "failure"),
    cost(costUsd),
  );
}
