// The edits that wait for an answer, and the two sides of each.

import { readFile, stat } from "node:fs/promises";
import type { Approval, ToolDetail } from "#protocol";
import { type Connection, kindOf } from "../../../daemon/server/console/connection.js";
import { hunkLines } from "../../../daemon/server/console/text/hunks.js";

const LARGEST_FILE_BYTES = 10 << 20;
const GAP = "⋯";

export type Proposal = Approval & { preview: Extract<ToolDetail, { type: "diff" }> };

export interface Sides {
  before: string;
  after: string;
  /** Else they hold only the changed parts. */
  isWhole: boolean;
}

/** A diff that was cut short can't be reviewed as one. The chat shows that call's input. */
export function isProposal(approval: Approval): approval is Proposal {
  return approval.preview?.type === "diff" && !approval.preview.truncated;
}

export async function waitingProposals(connection: Connection): Promise<Proposal[]> {
  const found: Proposal[] = [];
  let cursor: string | null | undefined;
  do {
    const page = await connection.insist("approval/list", { cursor });
    found.push(...page.approvals.filter(isProposal));
    cursor = page.nextCursor;
  } while (cursor);
  return found;
}

/** False if another client was first. */
export async function answer(
  connection: Connection,
  approvalId: string,
  decision: "allow" | "deny",
) {
  try {
    await connection.call("approval/answer", { approvalId, decision });
    return true;
  } catch (error) {
    if (kindOf(error) === "already_answered") return false;
    throw error;
  }
}

/**
 * Both come from the daemon's diff, so they differ in just what it would change. The file only
 * gives the lines around that, and only if it is on this machine and fits the diff.
 */
export async function sidesOf({ preview }: Proposal, isLocal: boolean): Promise<Sides> {
  const file = preview.created ? [] : isLocal ? await linesOf(preview.path) : undefined;
  const hunks = hunkLines(preview.hunks);
  const fits = hunks.every(
    ({ sign, text, before }) =>
      !" -".includes(sign) || file?.[before - 1]?.replace(/\n$/, "") === text,
  );
  const context = fits ? file : undefined;

  const [before, after]: string[][] = [[], []];
  const both = (text: string) => [before, after].map((side) => side.push(text));
  let [next, touched] = [0, [] as string[][]];
  for (const { sign, text, before: number } of hunks) {
    if (sign === "@") {
      both(
        context?.slice(next, number - 1).join("") ?? (number > 1 ? `${GAP} line ${number}\n` : ""),
      );
      next = number - 1;
    } else if (sign === "\\") {
      for (const side of touched) side.push(side.pop()?.slice(0, -1) ?? "");
    } else {
      touched = sign === "+" ? [after] : sign === "-" ? [before] : [before, after];
      for (const side of touched) side.push(`${text}\n`);
      if (sign !== "+") next += 1;
    }
  }
  both(context?.slice(next).join("") ?? "");
  return { before: before.join(""), after: after.join(""), isWhole: context !== undefined };
}

async function linesOf(path: string): Promise<string[] | undefined> {
  try {
    const found = await stat(path);
    if (!found.isFile() || found.size > LARGEST_FILE_BYTES) return undefined;
    const text = (await readFile(path, "utf8")).replace(/^\ufeff/, "").replace(/\r\n?/g, "\n");
    return text.split(/(?<=\n)/);
  } catch {
    return undefined;
  }
}
