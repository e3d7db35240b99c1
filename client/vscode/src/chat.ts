// The chat's panel, whose webview shows the web console's pages.

import * as vscode from "vscode";
import type { Dial } from "../../../daemon/server/console/connection.js";
import { parseRoute } from "../../../daemon/server/console/context.js";
import { oneLine } from "../../../daemon/server/console/text/units.js";
import { hostEnd, type ToHost, type ToWebview } from "./relay";

export const VIEW_TYPE = "clauded.chat";
const TITLE_CHARS = 30;

export type FromPage =
  | ToHost
  | { type: "ready" }
  | { type: "go"; route: string }
  | { type: "named"; title: string }
  | { type: "openDiff"; approvalId: string };

export type ToPage = ToWebview | { type: "show"; route: string; isFocused: boolean };

export class Chat implements vscode.Disposable {
  private panel?: vscode.WebviewPanel;
  private route = "";
  private wantsFocus = false;

  constructor(
    private readonly root: vscode.Uri,
    private readonly dial: Dial,
    private readonly listener: { openDiff(approvalId: string): unknown; shown(): unknown },
  ) {}

  get sessionId(): string | undefined {
    const { page, id } = parseRoute(this.route);
    return this.panel && page === "session" ? id : undefined;
  }

  /** Whose prompt box it shows. */
  get place(): { session: string } | { directory: string } | undefined {
    const directory = this.panel && parseRoute(this.route).query.get("cwd");
    if (this.sessionId) return { session: this.sessionId };
    return directory ? { directory } : undefined;
  }

  /** Brings it to the front, with the cursor in the prompt box. */
  show(route = this.route) {
    this.route = route;
    this.wantsFocus = true;
    if (!this.panel) {
      return this.adopt(
        vscode.window.createWebviewPanel(VIEW_TYPE, "clauded", vscode.ViewColumn.Beside),
        route,
      );
    }
    // One that was hidden starts afresh, and asks what to show.
    if (this.panel.visible) this.post();
    this.panel.reveal();
  }

  /** Takes over a new panel, or one that VS Code has restored. */
  adopt(panel: vscode.WebviewPanel, route: string) {
    this.panel?.dispose();
    [this.panel, this.route] = [panel, route];
    const { webview } = panel;
    const dist = vscode.Uri.joinPath(this.root, "dist");
    const relay = hostEnd(
      this.dial,
      (message) => this.panel === panel && webview.postMessage(message),
    );
    webview.options = { enableScripts: true, localResourceRoots: [dist] };
    webview.onDidReceiveMessage((message: FromPage) => {
      switch (message.type) {
        case "go":
          this.route = message.route;
          return this.post();
        case "ready":
          return this.post();
        case "named":
          return Object.assign(panel, { title: oneLine(message.title, TITLE_CHARS) });
        case "openDiff":
          return this.listener.openDiff(message.approvalId);
        default:
          return relay.receive(message);
      }
    });
    // VS Code discards a hidden webview. Its subscriptions would go on marking turns as read.
    panel.onDidChangeViewState(() => panel.visible || relay.close());
    panel.onDidDispose(() => {
      relay.close();
      if (this.panel === panel) this.panel = undefined;
    });
    webview.html = page(webview, dist);
  }

  dispose() {
    this.panel?.dispose();
  }

  private post() {
    const message: ToPage = { type: "show", route: this.route, isFocused: this.wantsFocus };
    this.wantsFocus = false;
    this.panel?.webview.postMessage(message);
    this.listener.shown();
  }
}

function page(webview: vscode.Webview, dist: vscode.Uri): string {
  const file = (name: string) => webview.asWebviewUri(vscode.Uri.joinPath(dist, name));
  const own = webview.cspSource;
  return `<!doctype html>
<html lang="en">
  <head>
    <meta charset="utf-8" />
    <meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src ${own}; style-src ${own}; img-src data:; base-uri 'none'; form-action 'none'" />
    <meta name="viewport" content="width=device-width, initial-scale=1" />
    <link rel="stylesheet" href="${file("webview.css")}" />
    <script defer src="${file("webview.js")}"></script>
  </head>
  <body></body>
</html>`;
}
