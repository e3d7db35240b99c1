// Reading the unified hunks of a diff.

/**
 * @typedef {object} HunkLine
 * @property {string} sign `@` starts a hunk, and `\` says that the line above has no line end.
 * @property {string} text
 * @property {number} before Its number in the old file, or that of the line which follows there.
 * @property {number} after Likewise, in the new file.
 */

/**
 * @param {string} hunks
 * @returns {HunkLine[]}
 */
export function hunkLines(hunks) {
  let [before, after] = [0, 0];
  return hunks
    .split("\n")
    .filter(Boolean)
    .map((line) => {
      const sign = line[0];
      const heading = /^@@ -(\d+)(,0)?\S* \+(\d+)(,0)?/.exec(line);
      if (heading) {
        // An empty range names the line before it.
        before = Number(heading[1]) + (heading[2] ? 1 : 0);
        after = Number(heading[3]) + (heading[4] ? 1 : 0);
      }
      const read = { sign, text: line.slice(1), before, after };
      if (sign === " " || sign === "-") before += 1;
      if (sign === " " || sign === "+") after += 1;
      return read;
    });
}
