// Keeps a press from answering what it was not aimed at.

import { button, every, h } from "../dom.js";

/** Less than it takes to read anything, and more than a double click takes. */
const STILL_MS = 600;
const LOOK_MS = 100;

/**
 * A row of buttons that are inert until they have stood still for a moment. That covers a card
 * that has just appeared, and one that has moved up into the place of another.
 * @param {[label: string, action: () => unknown, classes?: string][]} choices
 * @param {AbortSignal} signal
 */
export function guardedButtons(choices, signal) {
  let [place, stillSince, pressedAt] = ["", 0, 0];
  const buttons = choices.map(([label, action, classes]) =>
    button(label, () => isArmed() && pressedAt >= stillSince + STILL_MS && action(), classes),
  );
  const row = h("div.choices", buttons);

  function isArmed() {
    const now = document.hidden ? "" : placeOf(row);
    if (now === "" || now !== place) [place, stillSince] = [now, performance.now()];
    const isStill = performance.now() >= stillSince + STILL_MS;
    for (const each of buttons) each.ariaDisabled = isStill ? null : "true";
    return isStill;
  }

  // A press counts from its start. One that assistive technology makes has only its click.
  let isDown = false;
  const begin = () => {
    [isDown, pressedAt] = [true, performance.now()];
  };
  const finish = () => {
    if (!isDown) pressedAt = performance.now();
    isDown = false;
  };
  row.addEventListener("pointerdown", begin);
  row.addEventListener("keydown", (event) => {
    if (!event.repeat) begin();
    else if (event.key === "Enter") event.preventDefault();
  });
  row.addEventListener("click", finish, { capture: true });
  isArmed();
  every(LOOK_MS, isArmed, signal);
  document.addEventListener("visibilitychange", isArmed, { signal });
  return row;
}

/**
 * Scrolling does not change it, since that is the user's own doing. Empty if it is not shown.
 * @param {HTMLElement} element
 */
function placeOf(element) {
  const { top, left, height } = element.getBoundingClientRect();
  const scroller = element.closest(".scroller");
  const scrolled = Math.round(top + (scroller?.scrollTop ?? 0));
  return height === 0 ? "" : [scrolled, left, scroller?.scrollHeight].join();
}
