// Completes slash commands and `@` paths in the prompt box.

import { fill, h } from "../dom.js";
import { revealed } from "../text/hidden.js";

/** @import { CommandInfo, SettingsParams } from "#protocol" */
/** @import { Connection } from "../connection.js" */

/** @typedef {{ text: string, hint: string }} Offer */

const PAUSE_MS = 80;
const OFFERS = 50;

/**
 * @param {Connection} connection
 * @param {() => SettingsParams} subject
 * @param {HTMLTextAreaElement} box
 */
export function completionMenu(connection, subject, box) {
  const element = h("div.menu", {
    id: "completions",
    role: "listbox",
    "aria-label": "Completions",
    hidden: true,
  });
  /** @type {Offer[]} */
  let offers = [];
  /** @type {Promise<{ commands: CommandInfo[] }> | undefined} */
  let commands;
  let [chosen, timer] = [0, 0];
  box.setAttribute("aria-controls", element.id);
  box.ariaAutoComplete = "list";

  /** What is being typed before the cursor, if it can be completed. */
  const word = () => /^\/\S*$|(?<!\S)@\S*$/.exec(box.value.slice(0, box.selectionStart))?.[0];

  /**
   * @param {string} typed
   * @returns {Promise<Offer[]>}
   */
  async function lookUp(typed) {
    const query = typed.slice(1);
    if (typed.startsWith("@")) {
      const { paths } = await connection.call("file/complete", { subject: subject(), query });
      return paths.map((path) => ({ text: /\s/.test(path) ? `@"${path}"` : `@${path}`, hint: "" }));
    }
    commands ??= connection.call("command/list", subject());
    return (await commands).commands
      .filter(({ name }) => name.includes(query))
      .sort(
        (a, b) =>
          a.name.indexOf(query) - b.name.indexOf(query) ||
          +(b.name === query) - +(a.name === query),
      )
      .map((it) => ({ text: `/${it.name}`, hint: `${it.argumentHint} ${it.description}` }));
  }

  /** @param {Offer[]} found */
  function show(found, index = 0) {
    [offers, chosen] = [found.slice(0, OFFERS), index];
    const rows = offers.map((offer, at) => {
      /** @param {Event} event */
      const onmousedown = (event) => {
        event.preventDefault();
        take(offer);
      };
      const attributes = {
        id: `completion-${at}`,
        role: "option",
        "aria-selected": at === chosen,
        onmousedown,
      };
      return h("div", attributes, h("code", revealed(offer.text)), h("span.faint", offer.hint));
    });
    fill(element, rows);
    element.hidden = rows.length === 0;
    rows[chosen]?.scrollIntoView({ block: "nearest" });
    box.setAttribute("aria-activedescendant", rows[chosen]?.id ?? "");
  }

  function close() {
    clearTimeout(timer);
    commands = undefined;
    show([]);
  }

  /** @param {Offer} offer */
  function take({ text }) {
    const [typed, end] = [word() ?? "", box.selectionStart];
    box.setRangeText(text.endsWith("/") ? text : `${text} `, end - typed.length, end, "end");
    box.dispatchEvent(new Event("input"));
  }

  let shownFor = "";
  box.addEventListener("blur", close);
  box.addEventListener("input", () => {
    const typed = word();
    if (!typed) return close();
    clearTimeout(timer);
    timer = window.setTimeout(async () => {
      // Typing goes on without them, and the prompt reports whatever is wrong.
      const found = await lookUp(typed).catch(() => []);
      if (typed !== word()) return;
      shownFor = typed;
      show(found);
    }, PAUSE_MS);
  });

  return {
    element,
    close,
    /**
     * Whether the key was for the menu.
     * @param {string} key
     */
    press(key) {
      const offer = offers[chosen];
      if (!offer || word() !== shownFor) return false;
      const step = { ArrowDown: 1, ArrowUp: offers.length - 1 }[key];
      if (step !== undefined) show(offers, (chosen + step) % offers.length);
      else if (key === "Escape") close();
      else if (key === "Tab" || (key === "Enter" && offer.text !== shownFor)) take(offer);
      else return false;
      return true;
    },
  };
}
