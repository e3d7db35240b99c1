// Searching the prompts and replies of all sessions.

import { messageOf } from "../connection.js";
import { sessionRoute } from "../context.js";
import { button, fill, h, sentence } from "../dom.js";
import { inOrder } from "../text/hidden.js";
import { age, count, listed, titled } from "../text/units.js";
import { plainPage } from "./frame.js";

/** @import { SearchHit } from "#protocol" */

const PAGE_HITS = 50;
const PAUSE_MS = 200;

/**
 * @param {import("../context.js").Context} context
 * @param {string} firstQuery
 * @param {AbortSignal} signal
 */
export function searchPage(context, firstQuery, signal) {
  const field = h("input", {
    type: "search",
    value: firstQuery,
    placeholder: 'Words, or "a phrase"',
    "aria-label": "Search",
  });
  const [hits, remark, end] = [h("ul.hits"), h("p.faint", { role: "status" }), h("div")];
  let timer = 0;

  /** @param {string} [cursor] */
  async function search(cursor) {
    const query = field.value.trim();
    // Going back then returns to these hits.
    history.replaceState(null, "", `#/search?${new URLSearchParams({ q: query })}`);
    fill(end);
    if (!query) return [hits, remark].map((it) => fill(it));
    try {
      const found = await context.connection.insist(
        "session/search",
        { query, cursor, limit: PAGE_HITS },
        signal,
      );
      if (query !== field.value.trim()) return;
      if (!cursor) fill(hits);
      hits.append(...found.hits.map((it) => hit(it, query)));
      const next = found.nextCursor;
      fill(remark, `${next ? "The latest " : ""}${count(hits.childElementCount, "hit")}`);
      fill(end, next && button("Show more", () => search(next), "quiet more"));
    } catch (error) {
      fill(hits);
      fill(remark, sentence(messageOf(error)));
    }
  }
  field.oninput = () => {
    clearTimeout(timer);
    timer = window.setTimeout(() => search(), PAUSE_MS);
  };
  signal.addEventListener("abort", () => clearTimeout(timer));
  queueMicrotask(() => field.focus());
  if (firstQuery) search();
  return plainPage(context, "Search", h("search", field), remark, hits, end);
}

/**
 * @param {SearchHit} hit
 * @param {string} query
 */
function hit({ sessionId, seq, title, snippet, isPrompt, timeMs }, query) {
  const words = query.match(/[\p{L}\p{N}]+/gu) ?? ["$^"];
  const parts = inOrder(snippet).split(new RegExp(`(${words.join("|")})`, "iu"));
  const link = h(
    "a",
    { href: sessionRoute(sessionId, `?seq=${seq}`) },
    h("strong", inOrder(titled(title))),
    h("span.faint", listed(isPrompt ? "prompt" : "reply", age(timeMs))),
    h(
      "p",
      parts.map((part, index) => (index % 2 ? h("mark", part) : part)),
    ),
  );
  return h("li", link);
}
