// Building elements. A string only ever becomes a text node, so no text can turn into markup.

import { messageOf } from "./connection.js";

/** @typedef {Node | string | false | null | undefined | Children} Child */
/** @typedef {Child[]} Children */
/**
 * @template {string} S
 * @typedef {S extends `${infer Tag}.${string}` ? Tag : S} TagOf
 */

const SVG = "http://www.w3.org/2000/svg";
const TOAST_MS = 10_000;
const ICONS = {
  back: "M15 5l-7 7 7 7",
  chart: "M5 20v-8M12 20V4M19 20v-11",
  close: "M6 6l12 12M18 6L6 18",
  image: "M4 5h16v14H4zM4 16l5-5 4 4 2-2 5 5M15.5 9h.01",
  inbox: "M4 13l3-8h10l3 8v6H4zM4 13h5l1 3h4l1-3h5",
  plus: "M12 5v14M5 12h14",
  search: "M11 4a7 7 0 100 14 7 7 0 000-14zM20 20l-4-4",
};

/**
 * @template {string} S
 * @param {S} selector A tag, with any classes after dots.
 * @param {(Child | Record<string, unknown>)[]} parts Children, and objects of attributes, `on…`
 *   listeners and properties.
 * @returns {TagOf<S> extends keyof HTMLElementTagNameMap ? HTMLElementTagNameMap[TagOf<S>] : HTMLElement}
 */
export function h(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length > 0) element.className = classes.join(" ");
  for (const part of parts) {
    if (Object.getPrototypeOf(part ?? 0) !== Object.prototype) {
      appendTo(element, /** @type {Child} */ (part));
      continue;
    }
    for (const [name, value] of Object.entries(/** @type {object} */ (part))) {
      if (value === undefined) continue;
      if (name in element && name !== "list") Object.assign(element, { [name]: value });
      else element.setAttribute(name, String(value));
    }
  }
  return /** @type {any} */ (element);
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {Children} children
 */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS(SVG, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, `${value}`);
  appendTo(element, children);
  return element;
}

/** @param {keyof typeof ICONS} name */
export function icon(name) {
  const attributes = { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" };
  return svg("svg", attributes, svg("path", { d: ICONS[name] }));
}

/**
 * Replaces the children.
 * @param {Element} element
 * @param {Children} children
 */
export function fill(element, ...children) {
  element.replaceChildren();
  appendTo(element, children);
}

/**
 * Leaves equal text alone, so that a screen reader does not read it again.
 * @param {Node} node
 * @param {string} text
 */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/**
 * A button whose failure is shown.
 * @param {Child} label
 * @param {() => unknown} action
 */
export function button(label, action, classes = "") {
  const onclick = () => Promise.resolve(action()).catch(report);
  return h("button", { type: "button", className: classes, onclick }, label);
}

/**
 * It can take the focus, since the keys that scroll only reach it then.
 * @param {Child} column
 */
export const scroller = (column) => h("div.scroller", { tabIndex: -1 }, column);

/**
 * @param {[value: string, label: string][]} options
 * @param {string} value
 */
export function options(options, value) {
  return options.map(([own, label]) => h("option", { value: own, selected: own === value }, label));
}

/**
 * @typedef {object} Item
 * @property {string} key
 * @property {unknown} [version] It is drawn anew when this changes.
 * @property {(old?: HTMLElement) => HTMLElement} draw It may change the old element and return it.
 */

/**
 * Keeps an element's children in step with a list, and touches only those that differ. So focus,
 * selections and what is being typed all stay.
 * @param {Element} parent
 */
export function keyed(parent) {
  /** @type {Map<string, { version: unknown, element: HTMLElement }>} */
  let shown = new Map();
  return (/** @type {Item[]} */ items) => {
    /** @type {typeof shown} */
    const next = new Map();
    for (const { key, version, draw } of items) {
      if (next.has(key)) continue;
      const old = shown.get(key);
      const isKept = old !== undefined && old.version === version;
      next.set(key, isKept ? old : { version, element: draw(old?.element) });
    }
    for (const [key, { element }] of shown) {
      if (next.get(key)?.element !== element) element.remove();
    }
    let place = parent.firstElementChild;
    for (const { element } of next.values()) {
      if (element === place) place = place.nextElementSibling;
      else parent.insertBefore(element, place);
    }
    shown = next;
  };
}

/**
 * @param {number} ms
 * @param {() => void} action
 * @param {AbortSignal} signal
 */
export function every(ms, action, signal) {
  if (signal.aborted) return;
  const timer = setInterval(action, ms);
  signal.addEventListener("abort", () => clearInterval(timer));
}

/**
 * The daemon's messages are written to follow a colon.
 * @param {string} text
 */
export function sentence(text) {
  const capital = text.replace(/^[a-z]+(?= )/, (word) => word[0].toUpperCase() + word.slice(1));
  return capital.replace(/([^.?!\s])$/, "$1.");
}

/**
 * Shows an error, unless it only says that its page was left.
 * @param {unknown} error
 */
export function report(error) {
  if (error instanceof DOMException && error.name === "AbortError") return;
  document.querySelector(".toast")?.remove();
  const dismiss = button(icon("close"), () => toast.remove(), "quiet");
  dismiss.ariaLabel = "Dismiss";
  const toast = h("div.toast", { role: "alert" }, h("p", sentence(messageOf(error))), dismiss);
  document.body.append(toast);
  setTimeout(() => toast.remove(), TOAST_MS);
}

/**
 * @param {Element} element
 * @param {Child} child
 */
function appendTo(element, child) {
  if (Array.isArray(child)) for (const each of child) appendTo(element, each);
  else if (child) element.append(child);
}
