// Code and diffs as elements.

import { button, h } from "../dom.js";
import { revealedParts } from "./hidden.js";
import { hunkLines } from "./hunks.js";

const HIGHLIGHTED_CHARS = 20_000;
const HASH_COMMENTS = /^(py|python|sh|bash|zsh|shell|rb|ruby|toml|ya?ml|make(file)?|dockerfile)$/;
const SLASH_COMMENTS =
  /^([cm]?[jt]sx?|javascript|typescript|json|rs|rust|go|c|h|cc|cpp|cs|java|kt|kotlin|swift|php)$/;
const KEYWORDS = `async await break case catch class const continue def do done elif else enum
  except export false False fi finally fn for from func function if impl import in interface let
  match mut new nil None not null package pub raise return self static struct switch then this throw
  trait true True try type use var while with yield`.split(/\s+/);
const LITERALS = String.raw`("(?:[^"\\\n]|\\.){0,500}"|'(?:[^'\\\n]|\\.){0,200}'(?!\w)|\b\d[\d_.]*)`;
/** @param {string} comment */
const grammar = (comment) =>
  new RegExp(String.raw`((?<!\S)${comment}.*)|${LITERALS}|\b(${KEYWORDS.join("|")})\b`);
const [HASHES, SLASHES] = [grammar("#"), grammar("//")];
/** For the text before a match, and then for each of a grammar's groups. */
const CLASSES = ["", "comment", "literal", "keyword"];

/**
 * Text with each hidden character spelled out and marked.
 * @param {string} text
 */
export const exact = (text) =>
  revealedParts(text).map((part, index) =>
    index % 2 ? h("mark.hidden-character", { title: "An invisible character" }, part) : part,
  );

/**
 * @param {string} code
 * @param {string} language A name or a file's extension.
 */
export function highlighted(code, language) {
  const pattern = HASH_COMMENTS.test(language) ? HASHES : SLASH_COMMENTS.test(language) && SLASHES;
  if (!pattern || code.length > HIGHLIGHTED_CHARS) return exact(code);
  return code.split(pattern).map((part, index) => {
    const className = CLASSES[index % CLASSES.length];
    return part && (className ? h("span", { className }, exact(part)) : exact(part));
  });
}

/**
 * @param {string} code
 * @param {string} language
 */
export function codeBlock(code, language) {
  const copy = button(
    "Copy",
    async () => {
      await navigator.clipboard.writeText(code);
      copy.textContent = "Copied";
    },
    "copy",
  );
  copy.onblur = () => copy.replaceChildren("Copy");
  return h("div.code", h("pre", h("code", highlighted(code, language.toLowerCase()))), copy);
}

/** @param {{ added: number, removed: number }} diff */
export const changeCounts = ({ added, removed }) =>
  h("span.counts", h("span.good", `+${added}`), " ", h("span.bad", `−${removed}`));

/**
 * @param {{ path: string, hunks: string, truncated: boolean }} diff
 * @param {number} [limit] Further lines wait behind a button.
 */
export function diffView({ path, hunks, truncated }, limit = Number.POSITIVE_INFINITY) {
  const language = path.split(/[./]/).at(-1)?.toLowerCase() ?? "";
  const lines = hunkLines(hunks).slice(1);
  const rows = (/** @type {typeof lines} */ some) =>
    some.map(({ sign, text, before, after }) => {
      if (sign === "@" || sign === "\\") return h("div.line.gap", sign === "@" ? "⋯" : text);
      const tag = sign === "+" ? "ins" : sign === "-" ? "del" : "div";
      const number = h("span.number", { "aria-hidden": true }, `${sign === "-" ? before : after}`);
      return h(`${tag}.line`, number, h("span.sign", sign), h("code", highlighted(text, language)));
    });
  /** @type {HTMLElement} */
  const more = h(
    "div.line.gap",
    button(
      `Show all ${lines.length} lines`,
      () => more.replaceWith(...rows(lines.slice(limit))),
      "quiet",
    ),
  );
  const end = truncated && h("div.line.gap", "The diff goes on");
  return h("div.diff", rows(lines.slice(0, limit)), lines.length > limit && more, end);
}
