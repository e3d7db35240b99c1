// The three kinds of approval: what each shows, and the answers that it offers.

import { may } from "../context.js";
import { button, h, options } from "../dom.js";
import { revealed } from "../text/hidden.js";
import { markdown } from "../text/markdown.js";
import { subject, terms } from "./subject.js";

/** @import { Approval, Layer, Methods, PermissionMode, Question, Session } from "#protocol" */
/** @import { Context } from "../context.js" */
/** @import { Child } from "../dom.js" */

/**
 * @typedef {Omit<Methods["approval/answer"]["params"], "approvalId">} Answer
 * @typedef {[label: string, answer: () => Answer, classes?: string]} Choice It throws if the form
 *   is not filled in.
 * @typedef {{ shown: Child, fields?: Child, choices: Choice[] }} Form
 */

/** @type {[Layer, string][]} */
const RULE_PLACES = [
  ["session", "in this session"],
  ["local", "in this project, for me"],
  ["project", "in this project, for all"],
  ["user", "in all my projects"],
];
/** @type {() => Answer} */
const allow = () => ({ decision: "allow" });
/** @type {() => Answer} */
const deny = () => ({ decision: "deny" });

/**
 * @param {Context} context
 * @param {Approval} approval
 * @param {Session} session
 * @returns {Form}
 */
export function formFor(context, approval, session) {
  if (typeof approval.plan === "string") return planForm(context, approval.plan);
  if (approval.questions?.length) return questionsForm(context, approval, approval.questions);
  const { openDiff } = context;
  const hasDiff = openDiff && approval.preview?.type === "diff" && !approval.preview.truncated;
  const shown = [
    subject(approval, session),
    hasDiff && button("Open in the diff view", () => openDiff(approval), "quiet"),
    !approval.elicitation && terms(approval),
  ];
  /** @type {Choice[]} */
  const choices = [
    [approval.elicitation ? "Go on" : "Allow once", allow, "primary"],
    ["Deny", deny],
  ];
  const suggestions = approval.suggestions ?? [];
  if (suggestions.length === 0 || !may(context, "control")) return { shown, choices };

  // What is saved is what is shown, so a rule with hidden characters is saved spelled out.
  const rules = suggestions
    .map(revealed)
    .map((value) =>
      h("input", { value, size: value.length + 1, spellcheck: false, "aria-label": "Rule" }),
    );
  const place = h(
    "select",
    { "aria-label": "Where the rule holds" },
    options(RULE_PLACES, "session"),
  );
  const always = () => {
    const scope = /** @type {Layer} */ (place.value);
    return { ...allow(), remember: { rules: rules.map((rule) => rule.value), scope } };
  };
  choices.splice(1, 0, ["Always allow", always]);
  return {
    shown,
    fields: h("div.rules", h("span.faint", "Always allow means"), rules, place),
    choices,
  };
}

/**
 * @param {Context} context
 * @param {string} plan
 * @returns {Form}
 */
function planForm(context, plan) {
  const shown = h("div.plan", markdown(revealed(plan.replaceAll("\r\n", "\n"))));
  const editor = h("textarea", { value: plan, rows: 12, "aria-label": "The plan" });
  const unedited = editor.value;
  const edit = () => {
    shown.replaceChildren(editor);
    opener.remove();
    editor.focus();
  };
  const opener = button("Edit the plan", edit, "quiet");
  /**
   * Each names its mode. With none, the work would go on in whichever came before the planning.
   * @param {PermissionMode} permissionMode
   */
  const approve = (permissionMode) => () => ({
    ...allow(),
    plan: editor.value === unedited ? undefined : editor.value,
    permissionMode,
  });
  /** @type {Choice[]} */
  const choices = [
    ["Approve, and ask first", approve("default"), "primary"],
    ["Keep planning", deny],
  ];
  if (!may(context, "control")) return { shown, choices };
  choices.splice(1, 0, ["Approve, and accept edits", approve("acceptEdits")]);
  return { shown, fields: opener, choices };
}

/**
 * @param {Context} context
 * @param {Approval} approval
 * @param {Question[]} questions
 * @returns {Form}
 */
function questionsForm(context, { approvalId }, questions) {
  const asked = questions.map((question, index) =>
    questionField(question, `${approvalId} ${index}`),
  );
  for (const { element } of asked) element.disabled = !may(context, "approve");
  const answer = () => ({
    ...allow(),
    answers: Object.fromEntries(asked.map(({ read }) => read())),
  });
  return {
    shown: asked.map(({ element }) => element),
    choices: [
      ["Answer", answer, "primary"],
      ["Don't answer", deny],
    ],
  };
}

/**
 * @param {Question} question
 * @param {string} name
 */
function questionField({ question, options = [], multiSelect }, name) {
  const type = multiSelect ? "checkbox" : "radio";
  const boxes = options.map(({ label }) => h("input", { type, name, value: label }));
  const own = h("input", { placeholder: "In your own words", "aria-label": "In your own words" });
  // With one answer allowed, the last thing that the user did counts.
  if (!multiSelect) {
    own.oninput = () => boxes.map((box) => Object.assign(box, { checked: false }));
    for (const box of boxes) box.onchange = () => Object.assign(own, { value: "" });
  }
  const labels = options.map(({ label, description }, index) =>
    h(
      "label",
      boxes[index],
      h("span", revealed(label), h("span.faint", revealed(description ?? ""))),
    ),
  );
  return {
    element: h("fieldset", h("legend", revealed(question)), labels, own),
    read() {
      const chosen = [...boxes.filter((box) => box.checked), own].map(({ value }) => value.trim());
      const answer = chosen.filter(Boolean).join(", ");
      if (!answer) throw new Error(`this has no answer yet: ${question}`);
      return [question, answer];
    },
  };
}
