// The extension's start: its connection to the chosen host, and its commands.

import * as vscode from "vscode";
import { Connection } from "../../../daemon/server/console/connection.js";
import { sessionRoute } from "../../../daemon/server/console/context.js";
import { followFleet } from "../../../daemon/server/console/fleet/rows.js";
import { Chat, VIEW_TYPE } from "./chat";
import { complain } from "./complain";
import { dial } from "./dial";
import { addToDraft, type Excerpt, problemsExcerpt, selectionExcerpt } from "./excerpts";
import { homeFrom, LOCAL, pairedHosts } from "./hosts";
import { Review } from "./review";
import { describe, SessionList } from "./sessions";

const settings = () => vscode.workspace.getConfiguration("clauded");

export function activate(extension: vscode.ExtensionContext) {
  const list = new SessionList();
  let link = connect(extension.extensionUri, list);
  const reconnect = () => {
    link.dispose();
    link = connect(extension.extensionUri, list);
  };

  async function openSession(id?: string) {
    const items = list.rows.map((row) => ({ ...describe(row), id: row.sessionId }));
    const chosen =
      id ?? (await vscode.window.showQuickPick(items, { matchOnDescription: true }))?.id;
    if (chosen) link.chat.show(sessionRoute(chosen));
  }

  /** It goes to the chat that is open, or else to a new session's. */
  async function addExcerpt(excerpt: Excerpt) {
    const { chat, connection, isLocal } = link;
    const directory = isLocal ? projectFolder() : "";
    const place = chat.place ?? (directory ? { directory } : undefined);
    if (!place) throw new Error("open a session first");
    await connection.opened();
    await addToDraft(connection, place, excerpt);
    chat.show("session" in place ? sessionRoute(place.session) : newRoute(place.directory));
  }

  async function chooseHost() {
    const paired = await pairedHosts(homeFrom(settings().get("home", "")));
    const items = [
      { label: LOCAL },
      ...paired.map(({ name, address }) => ({ label: name, description: address })),
    ];
    const chosen = await vscode.window.showQuickPick(items, { title: "Whose sessions?" });
    // Choosing it again is the way to try a host that has been paired anew.
    if (chosen?.label === settings().get("host")) reconnect();
    else if (chosen)
      await settings().update("host", chosen.label, vscode.ConfigurationTarget.Global);
  }

  const commands: Record<string, (argument: never) => unknown> = {
    openSession,
    chooseHost,
    newSession: () => link.chat.show(newRoute(link.isLocal ? projectFolder() : "")),
    sendSelection: () => addExcerpt(selection()),
    sendDiagnostics: () => addExcerpt(problems()),
    acceptEdit: (uri?: vscode.Uri) => link.review.decide("allow", uri),
    rejectEdit: (uri?: vscode.Uri) => link.review.decide("deny", uri),
  };
  extension.subscriptions.push(
    list,
    // The chat's panel stays, so that VS Code can restore it.
    { dispose: () => link.connection.close() },
    ...Object.entries(commands).map(([name, run]) =>
      vscode.commands.registerCommand(`clauded.${name}`, (argument) =>
        Promise.resolve(argument as never)
          .then(run)
          .catch(complain),
      ),
    ),
    vscode.window.registerWebviewPanelSerializer(VIEW_TYPE, {
      deserializeWebviewPanel: async (panel, state?: { route: string }) =>
        link.chat.adopt(panel, state?.route ?? newRoute("")),
    }),
    vscode.workspace.onDidChangeConfiguration((change) => {
      if (["host", "home"].some((name) => change.affectsConfiguration(`clauded.${name}`)))
        reconnect();
    }),
  );
}

/** All that belongs to one host. */
function connect(root: vscode.Uri, list: SessionList) {
  const target = {
    home: homeFrom(settings().get("home", "")),
    host: settings().get("host", "") || LOCAL,
  };
  const [life, isLocal] = [new AbortController(), target.host === LOCAL];
  const connection = new Connection(dial(target));
  const chat: Chat = new Chat(root, dial(target), {
    openDiff: (id) => review.open(id).catch(complain),
    shown: () => review.refresh(),
  });
  const review = new Review(connection, isLocal, (id) => id === chat.sessionId);
  list.showHost(target.host);
  connection.watch((status) => list.showStatus(status), life.signal);
  followFleet(
    connection,
    (fleet) => [list, review].map((it) => it.update(fleet)),
    complain,
    life.signal,
  );
  const dispose = () => {
    life.abort();
    connection.close();
    chat.dispose();
    review.dispose();
  };
  return { connection, isLocal, chat, review, dispose };
}

const newRoute = (cwd: string) => `#/new?${new URLSearchParams({ cwd })}`;

function projectFolder(): string {
  const file = vscode.window.activeTextEditor?.document.uri;
  const folder =
    (file && vscode.workspace.getWorkspaceFolder(file)) ?? vscode.workspace.workspaceFolders?.[0];
  return folder?.uri.fsPath ?? "";
}

function activeFile() {
  const editor = vscode.window.activeTextEditor;
  if (!editor) throw new Error("no file is open");
  return {
    editor,
    source: { path: editor.document.uri.fsPath, isUnsaved: editor.document.isDirty },
  };
}

function selection(): Excerpt {
  const { editor, source } = activeFile();
  const { start, end, isEmpty } = editor.selection;
  if (isEmpty) throw new Error("nothing is selected");
  // Whole lines are selected up to the start of the next.
  const last = end.character === 0 ? end.line : end.line + 1;
  return selectionExcerpt(source, start.line + 1, last, editor.document.getText(editor.selection));
}

function problems(): Excerpt {
  const { editor, source } = activeFile();
  const found = [...vscode.languages.getDiagnostics(editor.document.uri)];
  if (found.length === 0) throw new Error("the editor reports no problems in this file");
  const told = found
    .sort((a, b) => a.severity - b.severity || a.range.start.compareTo(b.range.start))
    .map(({ range: { start }, severity, message, source }) => ({
      line: start.line + 1,
      column: start.character + 1,
      severity: vscode.DiagnosticSeverity[severity].toLowerCase(),
      message,
      source,
    }));
  return problemsExcerpt(source, told);
}
