// What a draft is made of. A label in its text stands for each attachment, as in the terminal.

/** @import { Attachment, PromptBlock } from "#protocol" */

/** @typedef {{ text: string, attachments: Attachment[] }} Draft */

/** @type {Draft} */
export const EMPTY = { text: "", attachments: [] };

/** @param {Draft} draft */
export const inUse = ({ text, attachments }) =>
  attachments.filter(({ label }) => label && text.includes(label));

/**
 * Adds an attachment, and its label at the end of the text.
 * @param {Draft} draft
 * @param {PromptBlock} block
 * @param {(number: number) => string} labelFor
 * @returns {Draft}
 */
export function attached({ text, attachments }, block, labelFor) {
  let number = 1;
  while (text.includes(labelFor(number))) number++;
  const label = labelFor(number);
  const others = attachments.filter((attachment) => attachment.label !== label);
  return {
    text: `${text}${/\S$/.test(text) ? " " : ""}${label} `,
    attachments: [...others, { label, block }],
  };
}

/**
 * Puts one draft before another. Labels that clash are told apart.
 * @param {Draft} first
 * @param {Draft} second
 * @returns {Draft}
 */
export function joined(first, second) {
  let { text } = first;
  const renamed = inUse(first).map(({ label, block }) => {
    let own = label;
    while (second.text.includes(own)) own = `${own.slice(0, -1)}'${own.at(-1)}`;
    text = text.replaceAll(label, () => own);
    return { label: own, block };
  });
  return {
    text: [text, second.text].filter(Boolean).join("\n"),
    attachments: [...renamed, ...inUse(second)],
  };
}

/**
 * Text takes the place of its label. Images follow, and their labels stay to refer to them by.
 * @param {Draft} draft
 * @returns {[{ type: "text", text: string }, ...PromptBlock[]]}
 */
export function contentOf(draft) {
  const blocks = new Map(inUse(draft).map(({ label, block }) => [label, block]));
  const labels = [...blocks.keys()].map((label) => label.replace(/[^\w ]/g, "\\$&"));
  const text = draft.text.replace(new RegExp(labels.join("|") || "$^", "g"), (label) => {
    const block = blocks.get(label);
    return block?.type === "text" ? block.text : label;
  });
  const media = [...blocks.values()].filter((block) => block.type !== "text");
  return [{ type: "text", text: text.trimEnd() }, ...media];
}
