// What every page starts with.

import { h, icon, scroller } from "../dom.js";

/** @import { Child } from "../dom.js" */

/** It shows only where the sidebar has no room. */
export const backLink = () =>
  h("a.back", { href: "#/", "aria-label": "All sessions" }, icon("back"));

/**
 * @param {import("../context.js").Context} context
 * @param {string} title
 * @param {Child[]} content
 */
export function plainPage(context, title, ...content) {
  context.named(title);
  return h("div.page", h("header", backLink(), h("h1", title)), scroller(h("div.column", content)));
}
