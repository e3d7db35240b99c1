// Keeping foreign text from hiding anything from the reader.

/** Whatever takes no room, passes for a space, or reorders the text around it. */
const HIDDEN = /(?![ \t\n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu;
const REORDERING = /[\u202a-\u202e\u2066-\u2069]/g;
// biome-ignore lint/suspicious/noControlCharactersInRegex: These are what it is to find.
const ESCAPES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)?|[ -/]*[0-~])/g;

/** @param {string} character */
const spelled = (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`;

/**
 * For what the user decides on.
 * @param {string} text
 */
export const revealed = (text) => text.replace(HIDDEN, spelled);

/**
 * Like {@link revealed}, in parts. Every second one is a character that was hidden.
 * @param {string} text
 */
export const revealedParts = (text) =>
  text
    .split(new RegExp(`(${HIDDEN.source})`, "u"))
    .map((part, index) => (index % 2 ? spelled(part) : part));

/**
 * For prose, where emoji and many scripts need their joiners.
 * @param {string} text
 */
export const inOrder = (text) => text.replace(REORDERING, spelled);

/**
 * A command's output as it would have stood on its terminal, without the colours.
 * @param {string} output
 */
export function terminalLines(output) {
  const lines = inOrder(output.replace(ESCAPES, "")).trimEnd().split("\n");
  // Progress bars redraw their line after a carriage return.
  return lines.map((line) => line.split("\r").findLast(Boolean) ?? "");
}
