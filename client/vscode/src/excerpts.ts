// What the editor adds to a prompt: a selection, or a file's problems.

import type { DraftPlace } from "#protocol";
import { attached } from "../../../daemon/server/console/composer/draft.js";
import type { Connection } from "../../../daemon/server/console/connection.js";
import { count, fileName } from "../../../daemon/server/console/text/units.js";

const MOST_PROBLEMS = 200;

/** The prompt box shows the label, and the model gets the text. */
export interface Excerpt {
  label: string;
  text: string;
}

export interface Source {
  path: string;
  /** The model would find other text on the disk. */
  isUnsaved: boolean;
}

/** Lines and columns count from 1. */
export interface Problem {
  line: number;
  column: number;
  severity: string;
  message: string;
  source?: string;
}

const named = ({ path, isUnsaved }: Source) =>
  isUnsaved ? `${path} (with unsaved changes)` : path;

export function selectionExcerpt(
  source: Source,
  first: number,
  last: number,
  code: string,
): Excerpt {
  const lines = first === last ? `${first}` : `${first}-${last}`;
  const longestTicks = (code.match(/`+/g) ?? []).reduce(
    (most, run) => Math.max(most, run.length),
    2,
  );
  const fence = "`".repeat(longestTicks + 1);
  const heading = `From ${named(source)}, ${first === last ? "line" : "lines"} ${lines}:`;
  return {
    label: `${fileName(source.path)}:${lines}`,
    text: `\n${heading}\n${fence}\n${code.replace(/\r?\n$/, "")}\n${fence}\n`,
  };
}

export function problemsExcerpt(source: Source, problems: Problem[]): Excerpt {
  const lines = problems.slice(0, MOST_PROBLEMS).map((it) => {
    const from = it.source ? ` (${it.source})` : "";
    return `- ${it.line}:${it.column} ${it.severity}: ${it.message.replace(/\s+/g, " ")}${from}`;
  });
  if (problems.length > MOST_PROBLEMS) lines.push(`- and ${problems.length - MOST_PROBLEMS} more`);
  return {
    label: `${count(problems.length, "problem")} in ${fileName(source.path)}`,
    text: `\nThe editor reports these in ${named(source)}:\n${lines.join("\n")}\n`,
  };
}

/** The draft is the daemon's, so each client that shows it gets the excerpt. Nothing is sent. */
export async function addToDraft(connection: Connection, place: DraftPlace, excerpt: Excerpt) {
  const { text, attachments = [] } = await connection.call("draft/get", { place });
  const label = (number: number) => `[${excerpt.label}${number > 1 ? ` #${number}` : ""}]`;
  const draft = attached({ text, attachments }, { type: "text", text: excerpt.text }, label);
  await connection.call("draft/save", { place, ...draft });
}
