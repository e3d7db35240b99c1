// Numbers, times and paths in a few characters.

/** @import { Usage } from "#protocol" */

const WORKTREES_FOLDER = "/.claude/worktrees/";
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/**
 * @param {number} number
 * @param {string} noun
 */
export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} number */
export const tokens = (number) => compact.format(number);

/** @param {Usage} usage */
export const promptTokens = (usage) =>
  usage.inputTokens + usage.cacheReadTokens + usage.cacheWriteTokens;

/** @param {number | null | undefined} usd */
export function cost(usd) {
  if (usd === null || usd === undefined) return "cost unknown";
  return usd > 0 && usd < 0.005 ? "<$0.01" : `$${usd.toFixed(2)}`;
}

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172_800) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86_400)} d`;
}

/** @param {number} timeMs */
export const age = (timeMs) =>
  Date.now() - timeMs < 60_000 ? "now" : duration(Date.now() - timeMs);

/** @param {string} path */
export const fileName = (path) => path.split("/").findLast(Boolean) ?? "/";

/**
 * The directory's name, or for a worktree `project@worktree`.
 * @param {string} cwd
 */
export const place = (cwd) => cwd.split(WORKTREES_FOLDER).map(fileName).join("@");

/**
 * @param {string} cwd
 * @param {string} path
 */
export const relative = (cwd, path) =>
  path.startsWith(`${cwd}/`) ? path.slice(cwd.length + 1) : path;

/**
 * @param {string} text
 * @param {number} limit
 */
export function oneLine(text, limit) {
  const line = text
    .slice(0, limit * 8)
    .replace(/\s+/g, " ")
    .trim();
  return line.length > limit ? `${line.slice(0, limit - 1)}…` : line;
}

/** @param {string} wireName */
export const words = (wireName) => wireName.replaceAll("_", " ");

/** @param {string} title */
export const titled = (title) => title || "No prompt yet";

/** @param {(string | false | null | undefined)[]} parts */
export const listed = (...parts) => parts.filter(Boolean).join(" · ");
