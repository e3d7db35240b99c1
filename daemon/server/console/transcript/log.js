// A stretch of one session's log, and what is live at its end. It opens at the tail, or around one
// event, and pages on demand. Nothing here needs a browser.

import { kindOf, refresher } from "../connection.js";

/** @import { Event, RequestStatus, Session } from "#protocol" */
/** @import { Connection } from "../connection.js" */

/** @typedef {{ type: "text" | "thinking", blockId: string, text: string }} LiveBlock */

const PAGE_EVENTS = 200;
/** Past this, newer events stay in the daemon until the reader asks for them. */
const MOST_EVENTS = 20_000;

export class SessionLog {
  /** @type {Event[]} Stored events, with no gap. */
  events = [];
  /** @type {Session | undefined} */
  session;
  /** @type {Map<string, LiveBlock>} */
  blocks = new Map();
  /** @type {Map<string, string>} The last lines of each running call. */
  tails = new Map();
  /** @type {RequestStatus | null} */
  status = null;
  /** What the daemon says while it can't store. */
  trouble = "";
  isDeleted = false;
  /** The last stored event that the subscription has passed. */
  #head = 0;
  #following = new AbortController();
  #connection;
  #sessionId;
  #changed;
  #failed;
  #signal;
  #refresh;

  /**
   * @param {Connection} connection
   * @param {string} sessionId
   * @param {{ changed: () => void, failed: (error: unknown) => void }} listener
   * @param {AbortSignal} signal
   */
  constructor(connection, sessionId, { changed, failed }, signal) {
    this.#connection = connection;
    this.#sessionId = sessionId;
    this.#changed = changed;
    this.#failed = failed;
    this.#signal = signal;
    // The daemon stores the state with each commit, so no second fold is needed here.
    const load = async () => {
      this.session = await connection.insist("session/get", { sessionId }, signal);
      changed();
    };
    this.#refresh = refresher(load, (error) => this.#fail(error));
    signal.addEventListener("abort", () => this.pause());
  }

  get hasEarlier() {
    return this.#first > 1;
  }

  get hasLater() {
    return this.last < this.#head;
  }

  get last() {
    return this.events.at(-1)?.seq ?? 0;
  }

  get #first() {
    return this.events[0]?.seq ?? 1;
  }

  /** @param {number} around An event to show. With 0, the end. */
  async open(around) {
    this.pause();
    const sessionId = this.#sessionId;
    const session = await this.#connection.insist("session/get", { sessionId }, this.#signal);
    const end = Math.min(session.lastSeq, around > 0 ? around + PAGE_EVENTS / 4 : Infinity);
    this.events = await this.#page({ beforeSeq: end + 1 });
    this.session = session;
    this.#head = session.lastSeq;
    this.#changed();
  }

  /** Follows from where it was. The daemon then sends what is live from its start. */
  resume() {
    this.pause();
    if (this.#signal.aborted || !this.session) return;
    this.#following = new AbortController();
    const start = () => {
      this.#forgetLive();
      return { sessionId: this.#sessionId, afterSeq: this.#head };
    };
    /** @param {unknown} error */
    const failed = (error) => {
      if (kindOf(error) !== "invalid_cursor") return this.#fail(error);
      // The daemon was restored from a backup.
      this.open(0).then(() => this.resume(), this.#failed);
    };
    const event = (/** @type {Event} */ event) => this.#apply(event);
    this.#connection.follow("session", { start, event, failed }, this.#following.signal);
  }

  pause() {
    this.#following.abort();
  }

  async loadEarlier() {
    const beforeSeq = this.#first;
    const page = await this.#page({ beforeSeq });
    if (beforeSeq !== this.#first) return;
    this.events = [...page, ...this.events].slice(0, MOST_EVENTS);
    this.#changed();
  }

  async loadLater() {
    const page = await this.#page({ afterSeq: this.last });
    for (const event of page) this.#append(event);
    this.trim(MOST_EVENTS);
    this.#changed();
    // Whatever the subscription passed meanwhile was not kept.
    if (page.length < PAGE_EVENTS && this.hasLater) await this.loadLater();
  }

  /** @param {number} kept */
  trim(kept) {
    this.events.splice(0, this.events.length - kept);
  }

  /**
   * The event of a prompt that waits, even if it is older than this stretch.
   * @param {string} promptId
   */
  async queuedPrompt(promptId) {
    let events = this.hasLater ? await this.#page({ beforeSeq: this.#head + 1 }) : this.events;
    for (; events.length > 0; events = await this.#page({ beforeSeq: events[0].seq })) {
      for (const event of events) {
        if (event.type === "prompt.queued" && event.promptId === promptId) return event;
      }
    }
    throw new Error("the prompt is not in the log");
  }

  /** @param {{ beforeSeq?: number | null, afterSeq?: number }} cursor */
  async #page(cursor) {
    const params = { sessionId: this.#sessionId, limit: PAGE_EVENTS, ...cursor };
    return (await this.#connection.insist("session/events", params, this.#signal)).events;
  }

  /** @param {Event} event */
  #append(event) {
    if (event.seq === this.last + 1) this.events.push(event);
  }

  /** @param {Event} event */
  #apply(event) {
    if (event.seq) {
      this.#head = event.seq;
      if (this.events.length < MOST_EVENTS) this.#append(event);
      this.trouble = "";
      this.#refresh();
    }
    switch (event.type) {
      case "text.delta":
      case "thinking.delta": {
        const { blockId } = event;
        const text = (event.offset > 0 ? (this.blocks.get(blockId)?.text ?? "") : "") + event.text;
        const type = event.type === "text.delta" ? "text" : "thinking";
        this.blocks.set(blockId, { type, blockId, text });
        break;
      }
      case "blocks.dropped":
        for (const id of event.blockIds) this.blocks.delete(id);
        break;
      case "reply.completed":
        this.blocks.clear();
        break;
      case "tool.output":
        this.tails.set(event.callId, event.tail);
        break;
      case "tool.completed":
        this.tails.delete(event.callId);
        break;
      case "request.status":
        this.status = event.status ?? null;
        break;
      case "notice":
        if (!event.seq) this.trouble = event.text;
        break;
      case "session.deleted":
        this.isDeleted = true;
        this.pause();
    }
    this.#changed();
  }

  #forgetLive() {
    this.blocks.clear();
    this.tails.clear();
    this.status = null;
    this.#changed();
  }

  /** @param {unknown} error */
  #fail(error) {
    if (kindOf(error) !== "not_found") return this.#failed(error);
    this.isDeleted = true;
    this.#changed();
  }
}
