// What a session's file tools have changed.

import { refresher } from "../connection.js";
import { h, keyed, report, scroller } from "../dom.js";
import { changeCounts, diffView, exact } from "../text/code.js";
import { relative } from "../text/units.js";

/** @import { FileDiff } from "#protocol" */
/** @import { Context } from "../context.js" */
/** @import { Panel } from "../pages/session.js" */
/** @import { SessionLog } from "../transcript/log.js" */

const DIFF_LINES = 200;

/**
 * @param {Context} context
 * @param {string} sessionId
 * @param {SessionLog} log
 * @param {AbortSignal} signal
 * @returns {Panel}
 */
export function changesPanel({ connection }, sessionId, log, signal) {
  const [list, remark] = [h("div.changes"), h("p.empty")];
  const update = keyed(list);

  /** @param {FileDiff} file */
  function card({ path, diff, deleted, conflict }) {
    const name = h("code", exact(relative(log.session?.cwd ?? "", path)));
    const change = diff?.type === "diff" ? diff : undefined;
    const remark = h(
      "span.faint",
      conflict ?? (deleted ? "removed" : change?.created && "created"),
    );
    return h(
      "section",
      h("h2.file", name, change && changeCounts(change), remark),
      change && diffView(change, DIFF_LINES),
    );
  }

  const load = refresher(async () => {
    const { files, nextCursor } = await connection.insist("session/diff", { sessionId }, signal);
    update(
      files.map((file) => ({
        key: file.path,
        version: JSON.stringify(file),
        draw: () => card(file),
      })),
    );
    remark.textContent = nextCursor
      ? "`claudectl diff` shows the rest."
      : files.length
        ? ""
        : "The file tools have changed nothing.";
  }, report);

  /** @type {number | null | undefined} */
  let shownSeq = -1;
  function draw() {
    const last = log.events.findLast(
      (it) =>
        it.type === "files.rewound" ||
        it.type === "turn.completed" ||
        (it.type === "tool.completed" && it.detail?.type === "diff"),
    );
    if (last?.seq !== shownSeq) load();
    shownSeq = last?.seq;
  }
  return { element: scroller(h("div.column", list, remark)), draw };
}
