// What an approval would run or change, in full and with nothing hidden.

import { h } from "../dom.js";
import { changeCounts, diffView, exact } from "../text/code.js";
import { revealed } from "../text/hidden.js";
import { link } from "../text/inline.js";
import { relative } from "../text/units.js";

/** @import { Approval, Session } from "#protocol" */
/** @import { Child } from "../dom.js" */

/** @param {Approval} approval */
export function heading({ plan, host, elicitation, questions, toolName, preview }) {
  if (typeof plan === "string") return "Carry out this plan?";
  if (host) return `Allow a connection to ${host}?`;
  if (elicitation) return `The MCP server ${elicitation.server} asks`;
  if (questions?.length)
    return questions.length > 1 ? "Some questions for you" : "A question for you";
  if (preview?.type === "diff") return preview.created ? "Create this file?" : "Make this edit?";
  return toolName === "Bash" ? "Run this command?" : `Allow ${toolName}?`;
}

/**
 * The diff if there is a whole one, and otherwise every field of the input.
 * @param {Approval} approval
 * @param {Session} session The one that asks.
 * @returns {Child}
 */
export function subject({ elicitation, host, input, preview, callId }, session) {
  if (elicitation) {
    const { message, url } = elicitation;
    return [h("p", exact(message)), url && h("p", link(url, revealed(url)))];
  }
  if (host && Object.hasOwn(Object(input), "url")) {
    return [h("p", "This page's name leads to that private address:"), inputFields(input)];
  }
  if (host) {
    const command = session.turn?.calls.find((call) => call.callId === callId)?.summary;
    return [h("p", "A command in the sandbox wants it."), command && inputFields({ command })];
  }
  if (preview?.type === "workflow") return inputFields({ ...Object(input), script: preview.text });
  if (preview?.type !== "diff") return inputFields(input);
  return [
    h("p.file", h("code", exact(relative(session.cwd, preview.path))), changeCounts(preview)),
    preview.truncated
      ? [h("p", "The diff is too long, so this is the call:"), inputFields(input)]
      : diffView(preview),
  ];
}

/**
 * Why it asks, and what would hold the command back.
 * @param {Approval} approval
 */
export function terms({ reason, rules, confinement, toolName }) {
  const limits = {
    read_only: "Runs read-only and without the network.",
    sandbox: "Runs in the sandbox.",
  };
  const isCommand = toolName === "Bash" || toolName === "Monitor";
  const sentences = [
    `It asks because ${reason}.`,
    ...(rules ?? []).map(
      ({ text, layer, file }) => `The rule ${text} is from ${file ?? `the ${layer}`}.`,
    ),
    confinement ? limits[confinement] : isCommand ? "Runs unconfined." : "",
  ];
  return h("p.faint", revealed(sentences.join(" ")));
}

/**
 * Each value has a box of its own, so that it can't pass for another field.
 * @param {unknown} input
 */
export function inputFields(input) {
  const isObject = typeof input === "object" && input !== null;
  const fields = Object.entries(isObject ? input : { input }).map(([name, value]) => {
    const text = typeof value === "string" ? value : JSON.stringify(value, null, 2);
    const label = name === "command" ? "$" : revealed(name);
    return h("div", h("dt", label), h("dd", h("pre", exact(text))));
  });
  return h("dl.fields", fields);
}
