// The transcript on the screen: its entries, paging, and staying at the end while it grows.

import { button, h, keyed, report } from "../dom.js";
import { inOrder } from "../text/hidden.js";
import { markdown } from "../text/markdown.js";
import { listed } from "../text/units.js";
import { callCard, callVersion } from "./call.js";
import { entriesOf } from "./entries.js";
import { mediaOf } from "./media.js";

/** @import { Entry, Prompt } from "./entries.js" */
/** @import { SessionLog } from "./log.js" */
/** @import { Blobs } from "./media.js" */

const NEAR_END_PX = 40;
const NEAR_START_PX = 300;
/** A reader at the end has no use for more than this many events. */
const FOLLOWED_EVENTS = 2000;
/** Laying out a pasted log of megabytes would take seconds. */
const PROMPT_CHARS = 20_000;

/**
 * @param {SessionLog} log
 * @param {Blobs} blobs
 * @param {number} wanted The event to show first, or 0 for the end.
 * @param {AbortSignal} signal
 */
export function transcriptView(log, blobs, wanted, signal) {
  // A screen reader would read each delta. The status line speaks for it.
  const list = h("div.entries", { role: "log", "aria-live": "off", "aria-label": "Transcript" });
  const update = keyed(list);
  let [isAtEnd, isPaging, lastTop] = [wanted === 0, false, 0];
  let sought = wanted;
  /** @type {{ seq: number, text: string } | undefined} */
  let mark;

  const loadEarlier = async () => {
    if (isPaging || !log.hasEarlier) return;
    [isAtEnd, isPaging] = [false, true];
    const hasLoaded = await log.loadEarlier().then(() => true, report);
    // The scroll position is only right again once the page has been drawn.
    requestAnimationFrame(() => {
      isPaging = false;
      if (hasLoaded && !isAtEnd && scroller.scrollTop < NEAR_START_PX) loadEarlier();
    });
  };
  const toEnd = async () => {
    if (log.hasLater) await log.open(0).then(() => log.resume());
    isAtEnd = true;
    draw();
  };
  const earlier = button("Show earlier", loadEarlier, "quiet more");
  const later = button("Show later", () => log.loadLater(), "quiet more");
  const jump = button("Latest ↓", toEnd, "jump");
  const column = h("div.column", earlier, list, later);
  const scroller = h("div.scroller", { tabIndex: 0 }, column);
  earlier.hidden = later.hidden = jump.hidden = true;

  function settle() {
    if (isAtEnd) scroller.scrollTop = scroller.scrollHeight;
    lastTop = scroller.scrollTop;
    jump.hidden = isAtEnd;
  }

  function draw() {
    if (isAtEnd && log.events.length > FOLLOWED_EVENTS) log.trim(FOLLOWED_EVENTS / 2);
    const entries = entriesOf(log);
    const items = entries.map((entry) => ({
      key: entry.key,
      version: versionOf(entry),
      draw: (/** @type {HTMLElement | undefined} */ old) => drawEntry(entry, blobs, old),
    }));
    const unread = entries.findIndex(({ seq }) => mark && seq > mark.seq);
    if (unread > 0)
      items.splice(unread, 0, {
        key: "mark",
        version: mark?.text,
        draw: () => h("p.mark", mark?.text),
      });

    // Not every browser keeps the reader's place when things are added above it.
    const anchors = isAtEnd
      ? []
      : visibleChildren(list, scroller).map((it) => /** @type {const} */ ([it, topOf(it)]));
    update(items);
    earlier.hidden = !log.hasEarlier;
    later.hidden = !log.hasLater;
    const anchor = anchors.findLast(([element]) => element.isConnected);
    if (anchor) scroller.scrollTop += topOf(anchor[0]) - anchor[1];

    const found = sought > 0 ? entries.find(({ seq }) => seq >= sought) : undefined;
    if (found) {
      const element = list.children[items.findIndex(({ key }) => key === found.key)];
      element.classList.add("found");
      element.scrollIntoView({ block: "center" });
      sought = 0;
      isAtEnd = !log.hasLater && scroller.scrollHeight <= scroller.clientHeight;
    }
    settle();
  }

  scroller.onscroll = () => {
    const { scrollTop, scrollHeight, clientHeight } = scroller;
    // Only the reader scrolls up. Growth alone must not count as leaving the end.
    if (scrollHeight - scrollTop - clientHeight < NEAR_END_PX) isAtEnd = !log.hasLater;
    else if (scrollTop < lastTop) isAtEnd = false;
    lastTop = scrollTop;
    jump.hidden = isAtEnd;
    if (!isAtEnd && scrollTop < NEAR_START_PX) loadEarlier();
  };
  const resizes = new ResizeObserver(settle);
  for (const element of [scroller, column]) resizes.observe(element);
  signal.addEventListener("abort", () => resizes.disconnect());

  return {
    element: h("div.transcript", scroller, jump),
    draw,
    toEnd,
    isAtEnd: () => isAtEnd,
    /**
     * Marks where the user stopped reading.
     * @param {number} seq
     * @param {string} text
     */
    markAfter(seq, text) {
      mark = { seq, text };
      draw();
    },
  };
}

/** @param {Element} element */
const topOf = (element) => element.getBoundingClientRect().top;

/**
 * The first few. Some may be replaced when the stretch before them arrives.
 * @param {Element} list
 * @param {Element} scroller
 */
function visibleChildren(list, scroller) {
  const [children, top] = [[...list.children], topOf(scroller)];
  const first = children.findIndex((child) => child.getBoundingClientRect().bottom > top);
  return children.slice(first, first + 2);
}

/** @param {Entry} entry */
function versionOf(entry) {
  if (entry.type === "call") return callVersion(entry.call);
  if (entry.type === "prompt") return entry.prompt;
  return entry.type === "note" ? entry.note.text : entry.text;
}

/**
 * @param {Entry} entry
 * @param {Blobs} blobs
 * @param {HTMLElement} [old]
 * @returns {HTMLElement}
 */
function drawEntry(entry, blobs, old) {
  switch (entry.type) {
    case "prompt":
      return entry.prompt
        ? promptCard(entry.prompt, blobs)
        : h("p.note", "A prompt from further back.");
    case "text":
      return markdown(entry.text, old);
    case "thinking": {
      const folded = old ?? h("details.thinking", h("summary", "Thinking"), h("p"));
      folded.children[1].textContent = inOrder(entry.text.trim());
      return folded;
    }
    case "output":
      return h("pre.output.command", inOrder(entry.text));
    case "message": {
      const heading = entry.from ? `A message from ${entry.from}` : "A message for you";
      return h("div.message", h("p.faint", heading), markdown(entry.text));
    }
    case "call":
      return callCard(entry.call, blobs, old);
    case "note": {
      const { text, tone, quote, route } = entry.note;
      const line = route ? h("a", { href: route }, inOrder(text)) : inOrder(text);
      return h("div.note", { "data-tone": tone }, line, quote && h("blockquote", inOrder(quote)));
    }
  }
}

/**
 * @param {Prompt} prompt
 * @param {Blobs} blobs
 */
function promptCard({ content, command, trigger, device, timeMs }, blobs) {
  const texts = content.flatMap((block) => (block.type === "text" ? [block.text] : []));
  const time = new Date(timeMs).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const sender = trigger ? `The schedule ${trigger.name ?? trigger.scheduleId}` : "You";
  const whole = command ?? texts.join("\n");
  const text = h("p", { dir: "auto" }, inOrder(whole.slice(0, PROMPT_CHARS)));
  const showAll = () => {
    text.textContent = inOrder(whole);
    more.remove();
  };
  const more = button("Show all of it", showAll, "quiet");
  return h(
    "div.prompt",
    h("h2", listed(sender, device, time)),
    text,
    whole.length > PROMPT_CHARS && more,
    trigger?.payload && h("blockquote", inOrder(trigger.payload)),
    mediaOf(content, blobs),
  );
}
