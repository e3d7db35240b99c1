// What the sessions have cost: by day as a chart, and by model, project and session.

import { refresher } from "../connection.js";
import { sessionRoute } from "../context.js";
import { fill, h, options, report, svg } from "../dom.js";
import { cost, fileName, promptTokens, titled, tokens } from "../text/units.js";
import { plainPage } from "./frame.js";

/** @import { CostGrouping, CostRow } from "#protocol" */
/** @import { Child } from "../dom.js" */

const TOP_ROWS = 8;
const DAY_MS = 86_400_000;
const CHART = { height: 200, top: 10, bottom: 24 };

/**
 * @param {import("../context.js").Context} context
 * @param {AbortSignal} signal
 */
export function costPage(context, signal) {
  const spans = ["7", "30", "90"].map(
    (days) => /** @type {[string, string]} */ ([days, `Last ${days} days`]),
  );
  const [span, body] = [
    h("select", { "aria-label": "Period" }, options(spans, "30")),
    h("div.cost"),
  ];
  const load = refresher(async () => {
    const days = Number(span.value);
    /** @param {CostGrouping} by */
    const ask = (by) =>
      context.connection.insist(
        "cost/report",
        { by, days, limit: by === "day" ? days : TOP_ROWS },
        signal,
      );
    const [daily, models, projects, sessions] = await Promise.all([
      ask("day"),
      ask("model"),
      ask("project"),
      ask("session"),
    ]);
    const { total, todayUsd, dailyBudgetUsd } = daily;
    const cached = Math.round((100 * total.cacheReadTokens) / (promptTokens(total) || 1));
    const tiles = [
      [dailyBudgetUsd ? `Today, of ${cost(dailyBudgetUsd)}` : "Today", cost(todayUsd)],
      [`${days} days`, cost(total.costUsd)],
      ["Tokens in and out", `${tokens(promptTokens(total))} / ${tokens(total.outputTokens)}`],
      ["Read from the cache", `${cached}%`],
    ];
    fill(
      body,
      h(
        "dl.tiles",
        tiles.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
      ),
      h("section", h("h2", "By day"), dayChart(daily.rows, days)),
      ranking("By model", models.rows, ({ name }) => name),
      ranking("By project", projects.rows, ({ name }) =>
        h("span", { title: name }, fileName(name)),
      ),
      ranking("By session", sessions.rows, ({ name, label }) =>
        h("a", { href: sessionRoute(name) }, titled(label ?? name)),
      ),
    );
  }, report);
  span.onchange = load;
  load();
  return plainPage(context, "Cost", span, body);
}

/** @param {CostRow} row */
const usdOf = ({ usage }) => usage.costUsd ?? 0;

/**
 * Horizontal sizes are percentages, so that it fits any width and its text keeps its size.
 * @param {CostRow[]} rows The latest first, named by the daemon's dates.
 * @param {number} days
 */
function dayChart(rows, days) {
  const today = Date.now() - new Date().getTimezoneOffset() * 60_000;
  // The daemon's day may be ahead of this device's.
  const last = Math.max(today, Date.parse(rows[0]?.name ?? "") || 0);
  const dates = Array.from({ length: days }, (_, index) =>
    new Date(last - (days - 1 - index) * DAY_MS).toISOString().slice(0, 10),
  );
  const { height, top, bottom } = CHART;
  const most = roundUp(Math.max(0.02, ...rows.map(usdOf)));
  const y = (/** @type {number} */ usd) => height - bottom - (usd / most) * (height - bottom - top);
  const x = (/** @type {number} */ slots) => `${(100 * slots) / days}%`;
  const grid = [0, most / 2, most].map((usd) => [
    svg("line", { x1: 0, x2: "100%", y1: y(usd), y2: y(usd) }),
    svg("text", { x: -8, y: y(usd) + 4, "text-anchor": "end" }, cost(usd)),
  ]);
  const bars = dates.map((date, index) => {
    const row = rows.find(({ name }) => name === date);
    if (!row) return null;
    const [size, label] = [
      Math.max(1, y(0) - y(usdOf(row))),
      `${date}: ${cost(row.usage.costUsd)}`,
    ];
    const shape = { x: x(index + 0.15), width: x(0.7), y: y(0) - size, height: size, rx: 2 };
    return svg("rect", { ...shape, role: "img", "aria-label": label }, svg("title", {}, label));
  });
  const ends = [
    svg("text", { x: 0, y: height - 4 }, dates[0]),
    svg("text", { x: "100%", y: height - 4, "text-anchor": "end" }, dates.at(-1)),
  ];
  return h(
    "div.chart",
    svg("svg", { height, role: "group", "aria-label": "Cost by day" }, grid, bars, ends),
  );
}

/**
 * To a number whose half is round too.
 * @param {number} value
 */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}

/**
 * @param {string} title
 * @param {CostRow[]} rows The dearest first.
 * @param {(row: CostRow) => Child} name
 */
function ranking(title, rows, name) {
  const most = Math.max(...rows.map(usdOf)) || 1;
  const line = (/** @type {CostRow} */ row) => {
    const bar = svg("rect", { width: `${(100 * usdOf(row)) / most}%`, height: 8, rx: 2 });
    const picture = svg("svg", { height: 8, "aria-hidden": "true" }, bar);
    return h(
      "tr",
      h("th", { scope: "row" }, name(row)),
      h("td", picture),
      h("td", cost(row.usage.costUsd)),
    );
  };
  return (
    rows.length > 0 && h("section", h("h2", title), h("table.ranking", h("tbody", rows.map(line))))
  );
}
