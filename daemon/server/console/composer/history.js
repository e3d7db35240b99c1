// Recalling the prompts that were sent in this directory, from any client.

import { EMPTY } from "./draft.js";
import { draftOf } from "./prompts.js";

/** @import { Connection } from "../connection.js" */
/** @import { Draft } from "./draft.js" */

const ENTRIES = 100;

/**
 * It starts only from an empty box, and ends with the first edit. So it never replaces a draft.
 * @param {Connection} connection
 * @param {object} owner
 * @param {() => string} owner.directory
 * @param {HTMLTextAreaElement} owner.box
 * @param {(draft: Draft) => void} owner.recalled
 * @param {(error: unknown) => void} owner.failed
 */
export function promptHistory(connection, { directory, box, recalled, failed }) {
  const list = () => connection.call("history/list", { cwd: directory(), limit: ENTRIES });
  /** @type {Awaited<ReturnType<typeof list>>} */
  let entries = { prompts: [], media: [] };
  let [at, shown, moving] = [-1, "", Promise.resolve()];

  /** @param {number} index */
  async function draftAt(index) {
    if (index < 0) return EMPTY;
    const place = entries.media[index];
    if (place) {
      const params = { sessionId: place.sessionId, afterSeq: place.seq - 1, limit: 1 };
      const [event] = (await connection.call("session/events", params)).events;
      if (event?.type === "prompt.queued") return draftOf(connection, event);
    }
    return { text: entries.prompts[index], attachments: [] };
  }

  /** @param {number} step */
  async function move(step) {
    if (box.value === "") [at, shown, entries] = [-1, "", await list()];
    const next = at + step;
    if (next < -1 || next >= entries.prompts.length) return;
    const draft = await draftAt(next);
    if (box.value !== shown) return;
    recalled(draft);
    [at, shown] = [next, box.value];
  }

  /**
   * Whether the key was for the history. Within a text of several lines it moves the cursor.
   * @param {string} key
   */
  return (key) => {
    const step = { ArrowUp: 1, ArrowDown: -1 }[key];
    if (!step || !directory() || (box.value !== "" && box.value !== shown)) return false;
    const ahead =
      step > 0 ? box.value.slice(0, box.selectionStart) : box.value.slice(box.selectionEnd);
    if (ahead.includes("\n")) return false;
    moving = moving.then(() => move(step)).catch(failed);
    return true;
  };
}
