// Markdown within a paragraph. Every pattern is bounded, so that no text can hang the page.

import { h } from "../dom.js";
import { inOrder } from "./hidden.js";

/** @import { Child } from "../dom.js" */

const TOKENS = [
  /\\(?<escaped>[!-/:-@[-`{-~])/,
  /(?<ticks>`+)/,
  /(?<image>!?)\[(?<label>[^[\]\n]{0,500})\]\(<?(?<target>(?:[^\s()<>]|\([^\s()]{0,200}\)){1,2000})>?(?: "[^"\n]{0,200}")?\)/,
  /<(?<bracketed>(?:https?|mailto):[^\s<>]{1,2000})>/,
  /(?<bare>https?:\/\/(?:[^\s<>()`]|\([^\s()]{0,200}\)){1,2000}(?<![.,;:!?*_~'"\]]))/,
  /(?<marks>\*+|_+|~~)/,
  /(?<lineEnd>\n|<br ?\/?>)/,
]
  .map(({ source }) => source)
  .join("|");
const OPEN_MARKS = 16;
const WORD = /[\p{L}\p{N}]/u;

/**
 * A link if the address is for the web or for mail, and else the label with the address as text.
 * @param {string} address
 * @param {Child} label
 * @returns {Child}
 */
export function link(address, label) {
  const url = URL.canParse(address) ? new URL(address) : null;
  if (!url || !["http:", "https:", "mailto:"].includes(url.protocol)) {
    return [label, label !== address && ` (${address})`];
  }
  const { href } = url;
  return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, label);
}

/**
 * @param {string} source
 * @returns {Child[]}
 */
export function inline(source, isInLink = false) {
  const text = inOrder(source);
  const tokens = new RegExp(TOKENS, "g");
  /** @type {Child[]} */
  const nodes = [];
  /** @type {{ marks: string, at: number }[]} */
  const open = [];
  const unclosedTicks = new Set();
  let done = 0;
  for (let match = tokens.exec(text); match; match = tokens.exec(text)) {
    const { escaped, ticks, image, label, target, bracketed, bare, marks, lineEnd } =
      match.groups ?? {};
    nodes.push(text.slice(done, match.index));
    if (ticks) {
      const closer = new RegExp(`(?<!\`)\`{${ticks.length}}(?!\`)`, "g");
      closer.lastIndex = tokens.lastIndex;
      const end = unclosedTicks.has(ticks) ? null : closer.exec(text);
      const code = end && text.slice(tokens.lastIndex, end.index).replace(/^ (.+) $/s, "$1");
      nodes.push(code === null ? ticks : h("code", code));
      if (end) tokens.lastIndex = closer.lastIndex;
      else unclosedTicks.add(ticks);
    } else if (marks) {
      emphasize(marks, text[match.index - 1] ?? " ", text[tokens.lastIndex] ?? " ", nodes, open);
    } else if (escaped || lineEnd) {
      nodes.push(escaped ?? h("br"));
    } else if (isInLink) {
      nodes.push(match[0]);
    } else if (target) {
      // Loading an image would tell its server whatever the model put in the address.
      nodes.push(link(target, image ? `image: ${label || target}` : inline(label, true)));
    } else {
      nodes.push(link(bracketed ?? bare, bracketed ?? bare));
    }
    done = tokens.lastIndex;
  }
  nodes.push(text.slice(done));
  return nodes;
}

/**
 * Closes what a run of marks can close, and leaves the rest of it as text that may open something.
 * @param {string} run
 * @param {string} before
 * @param {string} after
 * @param {Child[]} nodes
 * @param {{ marks: string, at: number }[]} open
 */
function emphasize(run, before, after, nodes, open) {
  // An underscore inside a word is part of a name.
  const isEdge = (/** @type {string} */ side) => run[0] !== "_" || !WORD.test(side);
  let marks = run;
  while (marks && run.length <= 3 && /\S/.test(before) && isEdge(after)) {
    const index = open.findLastIndex((opener) => opener.marks[0] === run[0]);
    if (index < 0) break;
    const [opener] = open.splice(index);
    const used = Math.min(2, marks.length, opener.marks.length);
    const tag = run === "~~" ? "s" : used === 2 ? "strong" : "em";
    const wrapped = h(tag, nodes.splice(opener.at + 1));
    [marks, opener.marks] = [marks.slice(used), opener.marks.slice(used)];
    nodes.splice(opener.at, 1, opener.marks, wrapped);
    if (opener.marks) open.push(opener);
  }
  if (marks && run.length <= 3 && /\S/.test(after) && isEdge(before) && open.length < OPEN_MARKS) {
    open.push({ marks, at: nodes.length });
  }
  nodes.push(marks);
}
