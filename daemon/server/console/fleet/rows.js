// The fleet's rows, kept up to date, and a few words for each. Nothing here needs a browser.

import { revealed } from "../text/hidden.js";
import { cost, count, duration, fileName, listed, oneLine, words } from "../text/units.js";

/** @import { Approval, FleetRow, FleetState, RequestStatus } from "#protocol" */
/** @import { Connection } from "../connection.js" */

/**
 * @typedef {object} Fleet
 * @property {FleetRow[]} rows In order of need.
 * @property {number} todayUsd
 * @property {number} approvalsMark Changes whenever the approvals that wait may have.
 */

/** @type {Record<FleetState, string>} The most pressing comes first. */
export const GROUPS = {
  waiting: "Waiting on you",
  paused: "Held up",
  retrying: "Held up",
  silent: "Held up",
  running: "Running",
  failed: "Done, unread",
  done: "Done, unread",
  idle: "Earlier",
};
const STATES = Object.keys(GROUPS);
const LATEST_SESSIONS = 200;

/**
 * @param {Connection} connection
 * @param {(fleet: Fleet) => void} changed
 * @param {(error: unknown) => void} failed
 * @param {AbortSignal} signal
 */
export function followFleet(connection, changed, failed, signal) {
  /** @type {Map<string, FleetRow>} */
  const rows = new Map();
  let approvalsMark = 0;
  connection.follow(
    "fleet",
    {
      start: () => ({ limit: LATEST_SESSIONS }),
      event({ reset, sessions, removed, more, todayUsd }) {
        // A row names only its oldest approval, and one of the others may have been replaced.
        const touched = [...sessions.map((row) => row.sessionId), ...removed];
        const hadSome = touched.some((id) => rows.get(id)?.approval);
        if (reset || hadSome || sessions.some((row) => row.approval)) approvalsMark++;
        if (reset) rows.clear();
        for (const row of sessions) rows.set(row.sessionId, row);
        for (const id of removed) rows.delete(id);
        if (!more) changed({ rows: [...rows.values()].sort(byNeed), todayUsd, approvalsMark });
      },
      failed,
    },
    signal,
  );
}

/**
 * What the session waits for, does or has done.
 * @param {FleetRow} row
 */
export function doing(row) {
  if (row.approval) {
    return listed(asking(row.approval), row.approvals > 1 && `${row.approvals - 1} more`);
  }
  if (row.pause?.cause === "key_needed") return "needs its API key";
  if (row.pause) return `paused: ${oneLine(row.pause.message, 200)}`;
  if (row.state === "failed") return `failed: ${words(row.lastTurnReason ?? "")}`;
  if (row.state === "done" || row.state === "idle") {
    const stopped = row.lastTurnReason === "interrupted" && "stopped";
    return listed(
      stopped,
      row.tasks > 0 && `${count(row.tasks, "task")} running`,
      cost(row.costUsd),
    );
  }
  const [call] = row.calls;
  const agents = row.agents > 0 && `${count(row.agents, "agent")} at work`;
  return listed(
    delay(row.delay) || agents || (call ? revealed(`${call.name} ${call.summary}`) : "thinking"),
    row.queuedPrompts > 0 && `${row.queuedPrompts} queued`,
    row.sharesCheckoutWith && `shares a checkout with ${oneLine(row.sharesCheckoutWith.title, 24)}`,
  );
}

/** @param {Approval} approval */
export function asking({ questions, plan, host, preview, toolName, summary }) {
  if (questions?.length) return revealed(`asks: ${oneLine(questions[0].question, 200)}`);
  if (typeof plan === "string") return "has a plan";
  if (host) return revealed(`connect: ${host}`);
  if (preview?.type !== "diff")
    return revealed(`${toolName === "Bash" ? "run" : toolName}: ${summary}`);
  const { created, path, added, removed } = preview;
  return revealed(`${created ? "create" : "edit"}: ${fileName(path)} +${added} −${removed}`);
}

/**
 * What holds a request up. Empty while it goes as it should.
 * @param {RequestStatus | null | undefined} status
 */
export function delay(status) {
  // A countdown is rounded up, so that it reaches zero when the wait ends.
  const until = (/** @type {number} */ timeMs) => duration(timeMs - Date.now() + 999);
  switch (status?.state) {
    case "silent":
      return `nothing from ${status.host} for ${duration(Date.now() - status.sinceMs)}`;
    case "throttled":
      return `${status.host}: ${status.cause}; sending in ${until(status.untilMs)}`;
    case "retrying": {
      const attempt = `attempt ${status.attempt}${status.maxAttempts ? ` of ${status.maxAttempts}` : ""}`;
      return `${status.host}: ${status.cause}; ${attempt} in ${until(status.retryAtMs)}`;
    }
    default:
      return "";
  }
}

/**
 * Who has waited longest, and who has finished last.
 * @param {FleetRow} a
 * @param {FleetRow} b
 */
function byNeed(a, b) {
  const rank = STATES.indexOf(a.state);
  const direction = rank <= STATES.indexOf("running") ? 1 : -1;
  return rank - STATES.indexOf(b.state) || direction * (a.sinceMs - b.sinceMs);
}
