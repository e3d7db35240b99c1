// All that waits for an answer, from every session.

import { approvalCards } from "../approvals/cards.js";
import { refresher } from "../connection.js";
import { h, report } from "../dom.js";
import { plainPage } from "./frame.js";

const SHOWN = 30;

/**
 * @param {import("../context.js").Context} context
 * @param {AbortSignal} signal
 */
export function inboxPage(context, signal) {
  const [cards, remark] = [approvalCards(context, true, signal), h("p.empty")];
  const load = refresher(async () => {
    const { approvals, nextCursor } = await context.connection.insist(
      "approval/list",
      { limit: SHOWN },
      signal,
    );
    cards.show(approvals);
    remark.textContent = nextCursor
      ? "More follow as these are answered."
      : approvals.length
        ? ""
        : "Nothing waits for you.";
  }, report);
  /** @type {number | undefined} */
  let shown;
  return {
    element: plainPage(context, "Inbox", cards.element, remark),
    /** @param {import("../fleet/rows.js").Fleet} fleet */
    show({ approvalsMark }) {
      if (approvalsMark !== shown) load();
      shown = approvalsMark;
    },
  };
}
