// The prompt box. What is typed is never lost: it is the draft, or on its way, or back in the box.

import { kindOf, messageOf } from "../connection.js";
import { button, fill, h, icon, keyed, report, sentence, setText } from "../dom.js";
import { oneLine } from "../text/units.js";
import { imageUrl } from "../transcript/media.js";
import { attached, EMPTY, inUse, joined } from "./draft.js";
import { promptHistory } from "./history.js";
import { completionMenu } from "./menu.js";
import { isForShell } from "./prompts.js";
import { SharedDraft } from "./shared-draft.js";

/** @import { DraftPlace, PromptBlock, PromptMode, SettingsParams } from "#protocol" */
/** @import { Connection } from "../connection.js" */
/** @import { Child } from "../dom.js" */
/** @import { Draft } from "./draft.js" */

/** A message holds 64 MiB, and Base64 adds a third. */
const ATTACHED_CHARS = 48 << 20;

/**
 * @param {Connection} connection
 * @param {object} owner
 * @param {() => SettingsParams} owner.subject
 * @param {() => string} owner.directory
 * @param {(draft: Draft, mode: PromptMode) => Promise<unknown>} owner.send
 * @param {Child} owner.settings
 * @param {AbortSignal} signal
 */
export function composer(connection, { subject, directory, send, settings }, signal) {
  const box = h("textarea", { rows: 1, "aria-label": "Prompt", oninput, onkeydown, onpaste });
  const menu = completionMenu(connection, subject, box);
  const recall = promptHistory(connection, { directory, box, recalled: change, failed });
  const [problem, chips, outbox] = [
    h("p.problem", { role: "alert" }),
    h("ul.chips"),
    h("ul.queue"),
  ];
  const showChips = keyed(chips);
  const picker = h("input", {
    type: "file",
    accept: "image/png,image/jpeg,image/gif,image/webp",
    multiple: true,
    hidden: true,
  });
  const attach = button(icon("image"), () => picker.click(), "quiet");
  attach.ariaLabel = attach.title = "Attach images";

  const queuer = button("Queue", () => submit("queue"));
  const sender = button("Send", () => submit("steer"), "primary");
  queuer.title = "Sends it after this turn (Alt+Enter)";
  const element = h(
    "div.composer",
    outbox,
    problem,
    h(
      "div.box",
      menu.element,
      chips,
      box,
      h("div.bar", attach, picker, settings, h("span.spacer"), queuer, sender),
    ),
  );
  /** @type {Draft} */
  let draft = EMPTY;
  /** @type {SharedDraft | undefined} */
  let shared;
  let placeLife = new AbortController();
  let sending = Promise.resolve();
  let isBusy = false;

  /** @param {unknown} error */
  function failed(error) {
    if (signal.aborted || placeLife.signal.aborted || error instanceof DOMException) return;
    const advice = kindOf(error) === "missing_key" && " That is done on the daemon's machine.";
    fill(problem, sentence(messageOf(error)), advice);
  }

  /** @param {Draft} next */
  function show(next) {
    draft = next;
    if (box.value !== draft.text) box.value = draft.text;
    box.style.height = "auto";
    if (box.isConnected && draft.text) box.style.height = `${box.scrollHeight}px`;
    showChips(
      inUse(draft).map((it) => ({
        key: it.label,
        version: it,
        draw: () => chip(it.label, it.block),
      })),
    );
    nameButtons();
  }

  /** @param {Draft} next */
  function change(next) {
    show(next);
    shared?.set(next);
  }

  /**
   * @param {string} label
   * @param {PromptBlock} block
   */
  function chip(label, block) {
    const remove = button(
      icon("close"),
      () => change({ ...draft, text: draft.text.replaceAll(label, "") }),
      "quiet",
    );
    remove.ariaLabel = `Remove ${label}`;
    const src = block.type === "image" && imageUrl(block.source.data);
    const title = block.type === "text" ? block.text.slice(0, 1000) : undefined;
    return h(
      "li",
      { title },
      src && h("img", { src, alt: "" }),
      label.replace(/^\[|\]$/g, ""),
      remove,
    );
  }

  /** @param {Iterable<File>} files */
  async function addImages(files) {
    for (const file of [...files]) {
      const held = inUse(draft).reduce(
        (sum, { block }) => sum + ("source" in block ? block.source.data.length : 0),
        0,
      );
      if (held + (file.size * 4) / 3 > ATTACHED_CHARS)
        return failed(`${file.name} is too large to attach`);
      const data = await base64Of(file);
      if (!imageUrl(data)) return failed(`${file.name} is not a PNG, JPEG, GIF or WebP image`);
      change(
        attached(draft, { type: "image", source: { data } }, (number) => `[Image #${number}]`),
      );
    }
  }

  /** @param {PromptMode} mode */
  function submit(mode) {
    if (!draft.text.trim()) return;
    const [sent, how] = [draft, isBusy ? mode : "queue"];
    const waiting = h("li", h("span.faint", "Sending"), h("span.text", oneLine(sent.text, 200)));
    outbox.append(waiting);
    fill(problem);
    menu.close();
    change(EMPTY);
    shared?.flush();
    // One at a time, so that they keep their order through a lost connection.
    sending = sending.then(async () => {
      await send(sent, how).catch((error) => {
        change(joined(sent, draft));
        (signal.aborted ? report : failed)(error);
      });
      waiting.remove();
    });
  }

  function oninput() {
    change({ ...draft, text: box.value });
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (event.isComposing || event.shiftKey) return;
    if (menu.press(event.key) || recall(event.key)) return event.preventDefault();
    // A phone's keyboard has no other way to start a line.
    const startsLine = matchMedia("(pointer: coarse)").matches && !event.ctrlKey && !event.metaKey;
    if (event.key !== "Enter" || startsLine) return;
    event.preventDefault();
    submit(event.altKey ? "queue" : "steer");
  }

  /** @param {ClipboardEvent} event */
  function onpaste(event) {
    const data = event.clipboardData;
    // Office programs put a picture of the text beside the text.
    if (!data?.files.length || data.getData("text/plain")) return;
    event.preventDefault();
    addImages(data.files).catch(failed);
  }

  function nameButtons() {
    const [label, title] = isForShell(draft)
      ? ["Run", "Runs it in the session's shell, with no rule or sandbox (Enter)"]
      : isBusy
        ? ["Steer", "Joins this turn before its next request (Enter)"]
        : ["Send", "Enter"];
    setText(sender, label);
    sender.title = title;
    queuer.hidden = label !== "Steer";
    box.placeholder = isBusy
      ? "Steer this turn, or queue the next"
      : "A prompt, /command, @file or !shell";
  }

  picker.onchange = () =>
    addImages(picker.files ?? [])
      .catch(failed)
      .finally(() => Object.assign(picker, { value: "" }));
  element.ondragover = (event) =>
    event.dataTransfer?.types.includes("Files") && event.preventDefault();
  element.ondrop = (event) => {
    if (!event.dataTransfer?.files.length) return;
    event.preventDefault();
    addImages(event.dataTransfer.files).catch(failed);
  };
  box.addEventListener("blur", () => shared?.flush());
  document.addEventListener("visibilitychange", () => shared?.flush(), { signal });
  /** @param {BeforeUnloadEvent} event */
  const warn = (event) => {
    shared?.flush();
    const isStuck = shared?.isUnsaved && connection.status.state !== "open";
    if (isStuck || outbox.hasChildNodes()) event.preventDefault();
  };
  addEventListener("beforeunload", warn, { signal });
  signal.addEventListener("abort", () => placeLife.abort());
  nameButtons();

  return {
    element,
    /** @param {boolean} busy */
    setBusy(busy) {
      isBusy = busy;
      nameButtons();
    },
    focus: () => box.focus(),
    /** @param {Draft} earlier */
    restore: (earlier) => change(joined(earlier, draft)),
    /**
     * Says whose draft it shows. What is in the box moves along.
     * @param {DraftPlace} place
     */
    keepIn(place) {
      const carried = draft;
      if (carried.text) shared?.set(EMPTY);
      placeLife.abort();
      placeLife = new AbortController();
      shared = new SharedDraft(connection, place, { arrived: show, failed }, placeLife.signal);
      if (carried.text) shared.set(carried);
    },
  };
}

/**
 * @param {File} file
 * @returns {Promise<string>}
 */
function base64Of(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).split(",")[1] ?? "");
    reader.onerror = () => reject(new Error(`${file.name} can't be read`));
    reader.readAsDataURL(file);
  });
}
