// The list of sessions in the side bar.

import * as vscode from "vscode";
import type { FleetRow, FleetState } from "#protocol";
import type { LinkStatus } from "../../../daemon/server/console/connection.js";
import { doing, type Fleet, GROUPS } from "../../../daemon/server/console/fleet/rows.js";
import { inOrder } from "../../../daemon/server/console/text/hidden.js";
import { count, listed, place, titled } from "../../../daemon/server/console/text/units.js";

/** A group's heading, or a session. */
type Node = string | FleetRow;

const ICONS: Record<FleetState, [name: string, colour?: string]> = {
  waiting: ["bell-dot", "list.warningForeground"],
  paused: ["debug-pause", "list.warningForeground"],
  retrying: ["history", "list.warningForeground"],
  silent: ["watch", "list.warningForeground"],
  running: ["loading~spin"],
  failed: ["error", "list.errorForeground"],
  done: ["pass-filled", "testing.iconPassed"],
  idle: ["circle-small"],
};

export class SessionList implements vscode.TreeDataProvider<Node>, vscode.Disposable {
  rows: FleetRow[] = [];
  private status: LinkStatus = { state: "connecting", cause: "" };
  private readonly changes = new vscode.EventEmitter<void>();
  readonly onDidChangeTreeData = this.changes.event;
  private readonly view = vscode.window.createTreeView("clauded.sessions", {
    treeDataProvider: this,
  });

  showHost(host: string) {
    this.view.description = host;
    this.update({ rows: [] });
  }

  showStatus(status: LinkStatus) {
    this.status = status;
    this.showMessage();
  }

  update({ rows }: Pick<Fleet, "rows">) {
    this.rows = rows;
    const value = rows.reduce((sum, row) => sum + row.approvals, 0);
    this.view.badge = { value, tooltip: `${count(value, "approval")} waiting` };
    this.showMessage();
    this.changes.fire();
  }

  getChildren(group?: Node): Node[] {
    if (group) return this.rows.filter((row) => GROUPS[row.state] === group);
    return [...new Set(this.rows.map((row) => GROUPS[row.state]))];
  }

  getTreeItem(node: Node): vscode.TreeItem {
    if (typeof node === "string") {
      return { id: node, label: node, collapsibleState: vscode.TreeItemCollapsibleState.Expanded };
    }
    const [name, colour] = ICONS[node.state];
    const { label, description } = describe(node);
    return {
      id: node.sessionId,
      label,
      description,
      tooltip: [label, node.cwd, doing(node)].join("\n"),
      iconPath: new vscode.ThemeIcon(name, colour ? new vscode.ThemeColor(colour) : undefined),
      command: { command: "clauded.openSession", title: "Open", arguments: [node.sessionId] },
    };
  }

  dispose() {
    this.view.dispose();
    this.changes.dispose();
  }

  private showMessage() {
    const { state, cause } = this.status;
    const whenOpen = this.rows.length > 0 ? undefined : "No sessions yet.";
    this.view.message =
      state === "open" ? whenOpen : cause ? `Can't reach the daemon: ${cause}.` : "Connecting…";
  }
}

export const describe = (row: FleetRow) => ({
  label: inOrder(titled(row.title)),
  description: listed(place(row.cwd), doing(row)),
});
