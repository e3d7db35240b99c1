// Showing an error.

import * as vscode from "vscode";
import { messageOf } from "../../../daemon/server/console/connection.js";

export function complain(error: unknown) {
  if (error instanceof Error && error.name === "AbortError") return;
  // A notification would make `[text](command:…)` into a link that runs the command.
  vscode.window.showErrorMessage(`clauded: ${messageOf(error).replaceAll("](", "] (")}`);
}
