// Markdown's blocks as elements. HTML in it stays text.

import { h, keyed } from "../dom.js";
import { codeBlock } from "./code.js";
import { inline } from "./inline.js";

/** @typedef {{ end: number, draw: () => HTMLElement }} Block */

const FENCE = /^( *)(`{3,}(?=[^`]*$)|~{3,}) *([^\s`]*)/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,200} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)])(?: {1,4}|$)/;
const CHECKBOX = /^\[([ xX])\] /;
const DEEPEST = 12;
const COLUMNS = 50;

/** @type {WeakMap<HTMLElement, ReturnType<typeof keyed>>} */
const updaters = new WeakMap();

/**
 * @param {string} text
 * @param {HTMLElement} [element] An earlier result, of which only the blocks that differ are
 *   drawn anew. That keeps a long reply cheap while it streams.
 */
export function markdown(text, element = h("div.markdown")) {
  const update = updaters.get(element) ?? keyed(element);
  updaters.set(element, update);
  const lines = text.split(/\r?\n/);
  update(
    blocks(lines, 0).map(({ start, end, draw }) => {
      return { key: `${start}`, version: lines.slice(start, end).join("\n"), draw };
    }),
  );
  return element;
}

/**
 * @param {string[]} lines
 * @param {number} depth
 */
function blocks(lines, depth) {
  const found = [];
  for (let start = 0; start < lines.length; start++) {
    if (isBlank(lines[start])) continue;
    const block = (depth < DEEPEST && marked(lines, start, depth)) || paragraph(lines, start);
    found.push({ start, ...block });
    start = block.end - 1;
  }
  return found;
}

/**
 * @param {string[]} lines
 * @param {number} depth
 * @returns {HTMLElement[]}
 */
const nested = (lines, depth) => blocks(lines, depth + 1).map(({ draw }) => draw());

/** @param {string} line */
const isBlank = (line) => !/\S/.test(line);

/** @param {string} line */
const indentOf = (line) => line.search(/[^ ]|$/);

/**
 * The first line from `start` on that fails the test.
 * @param {string[]} lines
 * @param {number} start
 * @param {(line: string, index: number) => boolean} goesOn
 */
function skip(lines, start, goesOn) {
  let end = start;
  while (end < lines.length && goesOn(lines[end], end)) end++;
  return end;
}

/**
 * @param {string[]} lines
 * @param {number} start
 * @param {number} depth
 * @returns {Block | undefined}
 */
function marked(lines, start, depth) {
  const line = lines[start];
  const [fence, heading] = [FENCE.exec(line), HEADING.exec(line)];
  if (fence) {
    const [, indent, marks, language] = fence;
    const closer = new RegExp(`^ *${marks[0]}{${marks.length},}\\s*$`);
    const end = skip(lines, start + 1, (line) => !closer.test(line));
    const code = lines
      .slice(start + 1, end)
      .map((it) => it.slice(Math.min(indent.length, indentOf(it))));
    return { end: end + 1, draw: () => codeBlock(code.join("\n"), language) };
  }
  if (heading) {
    // The page's own headings come first.
    const tag = `h${Math.min(6, Math.max(3, heading[1].length + 1))}`;
    return { end: start + 1, draw: () => h(tag, inline(heading[2])) };
  }
  if (RULE.test(line)) return { end: start + 1, draw: () => h("hr") };
  if (QUOTE.test(line)) {
    const end = skip(lines, start, (line) => QUOTE.test(line));
    const quoted = lines.slice(start, end).map((line) => line.replace(QUOTE, ""));
    return { end, draw: () => h("blockquote", nested(quoted, depth)) };
  }
  if (ITEM.test(line)) return list(lines, start, depth);
  return startsTable(lines, start) ? table(lines, start) : undefined;
}

/**
 * @param {string[]} lines
 * @param {number} start
 * @returns {Block}
 */
function paragraph(lines, start) {
  const end = skip(lines, start + 1, (_, index) => continuesText(lines, index));
  const text = lines.slice(start, end).map((line) => line.trim());
  return { end, draw: () => h("p", { dir: "auto" }, inline(text.join("\n"))) };
}

/**
 * @param {string[]} lines
 * @param {number} index
 */
function continuesText(lines, index) {
  const startsBlock = [FENCE, HEADING, RULE, QUOTE, ITEM].some((it) => it.test(lines[index]));
  return !isBlank(lines[index]) && !startsBlock && !startsTable(lines, index);
}

/**
 * @param {string[]} lines
 * @param {number} start
 * @param {number} depth
 * @returns {Block}
 */
function list(lines, start, depth) {
  const number = ITEM.exec(lines[start])?.[2];
  /** @type {string[][]} */
  const items = [];
  let end = start;
  while (end < lines.length) {
    const marker = ITEM.exec(lines[end]);
    if (!marker || !marker[2] !== !number || RULE.test(lines[end])) break;
    // Models indent what belongs to an item by two spaces, however wide its marker is.
    const [width, least] = [marker[0].length, marker[1].length + 2];
    const next = skip(lines, end + 1, (line) => isBlank(line) || indentOf(line) >= least);
    const rest = lines.slice(end + 1, next).map((it) => it.slice(Math.min(width, indentOf(it))));
    items.push([lines[end].slice(width), ...rest]);
    end = next;
  }
  const item = (/** @type {string[]} */ [first, ...rest]) => {
    const text = first.replace(CHECKBOX, (_, mark) => (mark === " " ? "☐ " : "☑ "));
    return h("li", nested([text, ...rest], depth));
  };
  const draw = () =>
    number ? h("ol", { start: Number(number) }, items.map(item)) : h("ul", items.map(item));
  return { end, draw };
}

/** @param {string} line */
function cells(line) {
  const inner = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  return inner.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

/**
 * @param {string[]} lines
 * @param {number} start
 */
function startsTable(lines, start) {
  if (!lines[start].includes("|") || !lines[start + 1]?.includes("|")) return false;
  const rules = cells(lines[start + 1]);
  const fits = rules.length === cells(lines[start]).length && rules.length <= COLUMNS;
  return fits && rules.every((rule) => /^:?-+:?$/.test(rule));
}

/**
 * @param {string[]} lines
 * @param {number} start
 * @returns {Block}
 */
function table(lines, start) {
  const end = skip(lines, start + 2, (line) => line.includes("|"));
  const [head, rules, ...body] = lines.slice(start, end).map(cells);
  const aligned = rules.map((it) =>
    it.endsWith(":") ? (it[0] === ":" ? "centred" : "right") : "",
  );
  const row = (/** @type {"th" | "td"} */ tag, /** @type {string[]} */ texts) =>
    h(
      "tr",
      texts.map((text, column) => h(tag, { className: aligned[column] }, inline(text))),
    );
  const rows = () => [
    h("thead", row("th", head)),
    h(
      "tbody",
      body.map((it) => row("td", it)),
    ),
  ];
  return { end, draw: () => h("div.table", h("table", rows())) };
}
