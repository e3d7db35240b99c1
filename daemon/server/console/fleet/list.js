// The list of sessions, grouped by what they need.

import { sessionRoute } from "../context.js";
import { every, h, keyed, setText } from "../dom.js";
import { inOrder } from "../text/hidden.js";
import { age, place, titled } from "../text/units.js";
import { doing, GROUPS } from "./rows.js";

/** @import { FleetRow } from "#protocol" */
/** @import { Item } from "../dom.js" */

/** A pointer that has rested for this long was only left there. */
const HOLD_MS = 3000;

/** @param {AbortSignal} signal */
export function fleetList(signal) {
  const element = h("nav.fleet", { "aria-label": "Sessions" });
  const update = keyed(element);
  /** @type {FleetRow[] | undefined} */
  let rows;
  /** @type {FleetRow[]} The rows as they were when their places were last chosen. */
  let placed = [];
  let [current, heldUntil] = ["", 0];

  function draw() {
    if (!rows) return;
    // Rows hold still under the pointer and the keyboard, so that a press opens what it aimed at.
    const isHeld = Date.now() < heldUntil || element.querySelector(":focus-visible");
    if (!isHeld || placed.length === 0) placed = rows;
    const latest = new Map(rows.map((row) => [row.sessionId, row]));
    /** @type {Item[]} */
    const items = placed.flatMap((was) => {
      const [row, group] = [latest.get(was.sessionId) ?? was, GROUPS[was.state]];
      const texts = [inOrder(titled(row.title)), age(row.sinceMs), place(row.cwd), doing(row)];
      const isCurrent = row.sessionId === current;
      return [
        { key: group, draw: () => h("h2", group) },
        {
          key: row.sessionId,
          version: [row.state, isCurrent, texts].join(),
          draw: (old) => drawRow(row, texts, isCurrent, old),
        },
      ];
    });
    update(items.length > 0 ? items : [{ key: "", draw: () => h("p.empty", "No sessions yet.") }]);
  }

  element.onpointermove = element.onpointerdown = () => {
    heldUntil = Date.now() + HOLD_MS;
  };
  element.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const links = [...element.querySelectorAll("a")];
    links[links.findIndex((link) => link.matches(":focus")) + step]?.focus();
  };
  every(1000, draw, signal);
  return {
    element,
    /** @param {FleetRow[]} latest */
    show(latest) {
      rows = latest;
      draw();
    },
    /** @param {string} id */
    select(id) {
      current = id;
      draw();
    },
  };
}

/**
 * @param {FleetRow} row
 * @param {string[]} texts
 * @param {boolean} isCurrent
 * @param {HTMLElement} [old]
 */
function drawRow(row, texts, isCurrent, old) {
  const parts = ["title", "age", "place", "doing"].map((className) => h("span", { className }));
  const link = old ?? h("a.row", { href: sessionRoute(row.sessionId) }, h("span.dot"), parts);
  link.dataset.state = row.state;
  link.ariaCurrent = isCurrent ? "page" : null;
  link.title = texts[3];
  for (const [index, text] of texts.entries()) setText(link.children[index + 1], text);
  return link;
}
