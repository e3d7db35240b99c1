// One line on what the turn does or waits for, with the ways to move it on.

import { kindOf } from "../connection.js";
import { may } from "../context.js";
import { button, every, h, sentence, setText } from "../dom.js";
import { delay } from "../fleet/rows.js";
import { count, duration, listed } from "../text/units.js";

/** @import { Session } from "#protocol" */
/** @import { Context } from "../context.js" */
/** @import { SessionLog } from "../transcript/log.js" */

/**
 * @param {Context} context
 * @param {string} sessionId
 * @param {SessionLog} log
 * @param {AbortSignal} signal
 */
export function activityLine(context, sessionId, log, signal) {
  /** @param {string} [model] */
  const retry = (model) =>
    context.connection.call("session/retry", { sessionId, model }).catch((error) => {
      // Another client was quicker.
      if (kindOf(error) !== "conflict") throw error;
    });
  const [text, spoken] = [h("span.text"), h("span.unseen", { role: "status" })];
  const interrupt = () =>
    context.connection.call("session/interrupt", {
      sessionId,
      promptId: log.session?.turn?.promptId,
    });
  const stop = button("Stop", interrupt);
  const goOn = button("", () => retry());
  const release = () => context.connection.call("session/background", { sessionId });
  const detach = button("Background", release);
  detach.title = "Lets the turn go on while its commands and agents run";
  const line = h("div.activity", { hidden: true }, h("span.dot"), text, goOn, detach, stop);
  let wasBusy = false;

  function draw() {
    const { session, status, trouble } = log;
    if (!session) return;
    const [pause, held] = [session.turn?.pause, delay(status)];
    const elapsed = session.turn && duration(Date.now() - session.turn.startedAtMs);
    const doing = activityOf(session, log);
    const obstacle = trouble || pause?.message || held;
    setText(text, obstacle ? sentence(obstacle) : listed(doing, elapsed));
    setText(goOn, pause ? "Continue" : "Retry now");
    line.hidden = log.isDeleted || !(obstacle || doing);
    line.dataset.state = obstacle ? "paused" : session.status;
    stop.hidden = !may(context, "control") || !session.turn;
    goOn.hidden = !may(context, "control") || !(pause || held);
    const waitsFor = session.turn?.calls.some(({ name }) => name === "Bash" || name === "Agent");
    detach.hidden = stop.hidden || !waitsFor;
    // It has no countdown, which a screen reader would read each second.
    const state = pause
      ? `Paused: ${pause.message}`
      : held
        ? `The request is ${status?.state}.`
        : session.status;
    wasBusy ||= Boolean(session.turn);
    setText(spoken, state === "idle" ? (wasBusy ? "The turn has ended." : "") : state);
  }
  every(1000, draw, signal);
  return { elements: [line, spoken], draw, retry, isHeld: () => delay(log.status) !== "" };
}

/**
 * @param {Session} session
 * @param {SessionLog} log
 */
function activityOf({ turn, approvals, tasks }, { status }) {
  if (approvals.length > 0) return "Waiting for an answer";
  if (!turn) return tasks.length > 0 ? `${count(tasks.length, "task")} in the background` : "";
  if (turn.interrupting) return "Stopping";
  switch (status?.state) {
    case "streaming":
      return status.drafting ? `Writing a call to ${status.drafting}` : "Answering";
    case "compacting":
      return "Compacting";
    case "consulting":
      return `Waiting for MCP: ${status.servers.join(", ")}`;
    case "judging":
    case "judging_goal":
      return "Asking the judge";
    case "hooks":
      return status.message;
    default:
      return turn.calls.length > 0 ? `Running ${count(turn.calls.length, "call")}` : "Thinking";
  }
}
