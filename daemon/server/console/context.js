// What a page needs of the program that shows it: the console's shell, or VS Code.

/** @import { Approval, DeviceScope } from "#protocol" */
/** @import { Connection } from "./connection.js" */

/**
 * @typedef {object} Context
 * @property {Connection} connection
 * @property {DeviceScope} scope
 * @property {(route: string) => void} go Shows another page, such as `#/session/ID`.
 * @property {(title: string) => void} named Tells the page's title.
 * @property {(approval: Approval) => void} [openDiff] Present where an editor can show an edit.
 */

/** @type {DeviceScope[]} */
const SCOPES = ["watch", "approve", "control", "owner"];

/**
 * The daemon enforces it. This only keeps a page from offering what would be refused.
 * @param {Context} context
 * @param {DeviceScope} needed
 */
export const may = ({ scope }, needed) => SCOPES.indexOf(scope) >= SCOPES.indexOf(needed);

/**
 * @param {string} id
 * @param {string} [rest] A tab's name after a slash, or `?seq=N`.
 */
export const sessionRoute = (id, rest = "") => `#/session/${encodeURIComponent(id)}${rest}`;

/** @param {string} route */
export function parseRoute(route) {
  const { pathname, searchParams } = new URL(route.replace(/^#\/*/, ""), "route:/");
  const [page, id = "", tab = ""] = pathname.slice(1).split("/");
  return { page, id, tab, query: searchParams };
}
