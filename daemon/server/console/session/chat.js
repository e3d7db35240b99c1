// A session's conversation: the transcript, what waits, and the prompt box.

import { approvalCards } from "../approvals/cards.js";
import { composer } from "../composer/composer.js";
import { draftOf, sendPrompt } from "../composer/prompts.js";
import { settingsPickers } from "../composer/settings.js";
import { may } from "../context.js";
import { button, h, keyed, report, setText } from "../dom.js";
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
  const elsewhere = h("p.notice", { role: "status" });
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
        directory: () => log.session?.originCwd ?? log.session?.cwd ?? "",
        settings: pickers.elements,
        send(draft, mode) {
          transcript.toEnd().catch(report);
          return sendPrompt(connection, sessionId, draft, mode);
        },
      },
      signal,
    );
    made.keepIn({ session: sessionId });
    return { ...made, pickers };
  }

  /** @param {string} promptId */
  async function takeBack(promptId) {
    const draft = await draftOf(connection, await log.queuedPrompt(promptId));
    const taken = await connection.call("session/interrupt", {
      sessionId,
      promptId,
      onlyIfQueued: true,
    });
    if (!taken.promptId) return report("the model has that prompt already");
    box?.restore(draft);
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
    const { transfer } = session;
    const verb = transfer?.isReleased ? "has moved" : "is moving";
    setText(elsewhere, transfer ? `It ${verb} to ${transfer.to}, and can only be read here.` : "");
    if (box) box.element.hidden = Boolean(transfer);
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
  if (box) {
    // A session may have another provider, and so other models, than a new one in its directory.
    const setup = connection.insist("chat/setup", { sessionId }, signal);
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
  const dock = h("div.column.dock", activity.elements, queue, elsewhere, box?.element);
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
