// Proposed edits in the diff view. A diff is open only while its approval waits.

import * as vscode from "vscode";
import { type Connection, refresher } from "../../../daemon/server/console/connection.js";
import type { Fleet } from "../../../daemon/server/console/fleet/rows.js";
import { revealed } from "../../../daemon/server/console/text/hidden.js";
import { fileName } from "../../../daemon/server/console/text/units.js";
import { complain } from "./complain";
import { answer, type Proposal, sidesOf, waitingProposals } from "./proposals";

const SCHEME = "clauded-proposal";
/** The next diff's buttons take the place of the last one's, and a double click must not reach them. */
const INERT_MS = 600;

export class Review implements vscode.Disposable {
  private waiting = new Map<string, Proposal>();
  /** Those that have opened by themselves once, and stay closed if the user closes them. */
  private offered = new Set<string>();
  private mark?: number;
  private front = { id: undefined as string | undefined, since: 0 };
  private readonly disposables: vscode.Disposable[];
  readonly refresh = refresher(() => this.load(), complain);

  constructor(
    private readonly connection: Connection,
    private readonly isLocal: boolean,
    private readonly isFollowed: (sessionId: string) => boolean,
  ) {
    this.disposables = [
      vscode.workspace.registerTextDocumentContentProvider(SCHEME, {
        provideTextDocumentContent: async ({ authority, query }) => {
          const proposal = this.waiting.get(query);
          const sides = proposal && (await sidesOf(proposal, isLocal));
          return (authority === "before" ? sides?.before : sides?.after) ?? "";
        },
      }),
      vscode.window.tabGroups.onDidChangeTabs(() => this.noteFront()),
      vscode.window.tabGroups.onDidChangeTabGroups(() => this.noteFront()),
    ];
  }

  update({ approvalsMark }: Fleet) {
    if (approvalsMark !== this.mark) this.refresh();
    this.mark = approvalsMark;
  }

  async open(approvalId: string, preserveFocus = false) {
    const proposal = this.waiting.get(approvalId);
    if (!proposal) return;
    const { path } = proposal.preview;
    const { isWhole } = await sidesOf(proposal, this.isLocal);
    const [before, after] = ["before", "after"].map((authority) =>
      vscode.Uri.from({ scheme: SCHEME, authority, path, query: approvalId }),
    );
    const title = `${revealed(fileName(path))} (proposed${isWhole ? "" : ", changed parts"})`;
    const options = { preview: false, preserveFocus, viewColumn: vscode.ViewColumn.One };
    await vscode.commands.executeCommand("vscode.diff", before, after, title, options);
    await this.closeAnswered();
  }

  /** `uri` is that of the editor whose button was pressed. */
  async decide(decision: "allow" | "deny", uri?: vscode.Uri) {
    const id =
      uri?.scheme === SCHEME
        ? uri.query
        : approvalOf(vscode.window.tabGroups.activeTabGroup.activeTab);
    if (!id || (id === this.front.id && Date.now() - this.front.since < INERT_MS)) return;
    if (!(await answer(this.connection, id, decision)))
      complain("another client answered that first");
  }

  dispose() {
    this.waiting.clear();
    this.closeAnswered();
    for (const each of this.disposables) each.dispose();
  }

  private async load() {
    const proposals = await waitingProposals(this.connection);
    this.waiting = new Map(proposals.map((proposal) => [proposal.approvalId, proposal]));
    this.offered = new Set([...this.offered].filter((id) => this.waiting.has(id)));
    await this.closeAnswered();
    if (!vscode.workspace.getConfiguration("clauded").get("opensDiffs")) return;
    for (const { approvalId, sessionId } of proposals) {
      if (this.offered.has(approvalId) || !this.isFollowed(sessionId)) continue;
      this.offered.add(approvalId);
      // The user may be typing.
      await this.open(approvalId, true);
    }
  }

  private closeAnswered() {
    const tabs = vscode.window.tabGroups.all.flatMap((group) => group.tabs);
    const isAnswered = (id?: string) => id !== undefined && !this.waiting.has(id);
    return vscode.window.tabGroups.close(
      tabs.filter((tab) => isAnswered(approvalOf(tab))),
      true,
    );
  }

  private noteFront() {
    const id = vscode.window.tabGroups.all
      .map((group) => approvalOf(group.activeTab))
      .find(Boolean);
    if (id !== this.front.id) this.front = { id, since: Date.now() };
  }
}

function approvalOf(tab?: vscode.Tab): string | undefined {
  const input = tab?.input;
  const isOurs = input instanceof vscode.TabInputTextDiff && input.modified.scheme === SCHEME;
  return isOurs ? input.modified.query : undefined;
}
