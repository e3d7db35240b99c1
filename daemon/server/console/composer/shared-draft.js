// A draft that is the same on every device. The last one to type wins.

import { refresher } from "../connection.js";
import { EMPTY, inUse, joined } from "./draft.js";

/** @import { Attachment, DraftPlace } from "#protocol" */
/** @import { Connection } from "../connection.js" */
/** @import { Draft } from "./draft.js" */

const PAUSE_MS = 300;

export class SharedDraft {
  /** @type {Draft} */
  value = EMPTY;
  /** Counts the changes that were made here, and those of them that the daemon has. */
  #edits = 0;
  #saved = 0;
  /** @type {Attachment[] | undefined} They can be megabytes, so they are sent only if they differ. */
  #stored;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;
  #save;

  /**
   * @param {Connection} connection
   * @param {DraftPlace} place
   * @param {{ arrived: (draft: Draft) => void, failed: (error: unknown) => void }} listener
   * @param {AbortSignal} signal
   */
  constructor(connection, place, { arrived, failed }, signal) {
    // What is typed before the stored draft is known joins it, and does not replace it.
    const known = connection.insist("draft/get", { place }).then(({ text, attachments = [] }) => {
      if (text !== this.value.text) this.value = joined({ text, attachments }, this.value);
      if (!signal.aborted) arrived(this.value);
    }, failed);
    const save = async () => {
      await known;
      if (!this.isUnsaved) return;
      const [edits, { text }, used] = [this.#edits, this.value, inUse(this.value)];
      const isSame =
        this.#stored?.length === used.length && used.every((it, at) => it === this.#stored?.[at]);
      // No signal, since leaving the page must not lose it.
      await connection.insist("draft/save", { place, text, attachments: isSame ? null : used });
      [this.#saved, this.#stored] = [edits, used];
    };
    const load = async () => {
      await known;
      const edits = this.#edits;
      if (this.isUnsaved) return;
      const { text, attachments = [] } = await connection.insist("draft/get", { place }, signal);
      if (edits !== this.#edits) return;
      [this.value, this.#stored] = [{ text, attachments }, attachments];
      arrived(this.value);
    };
    this.#save = refresher(save, failed);
    const reload = refresher(load, failed);
    // An event may be the late echo of an earlier save, so it only says when to look.
    const event = (/** @type {{ text: string }} */ { text }) =>
      text !== this.value.text && reload();
    connection.follow("draft", { start: () => ({ place }), event, failed }, signal);
    signal.addEventListener("abort", () => this.flush());
  }

  get isUnsaved() {
    return this.#saved < this.#edits;
  }

  /** @param {Draft} draft */
  set(draft) {
    this.value = draft;
    this.#edits++;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(this.#save, PAUSE_MS);
  }

  flush() {
    clearTimeout(this.#timer);
    this.#save();
  }
}
