// The extension's logic against a real daemon. tests/e2e/vscode.rs scripts the model for each.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { contentOf } from "../../../daemon/server/console/composer/draft.js";
import { Connection } from "../../../daemon/server/console/connection.js";
import { doing, type Fleet, followFleet } from "../../../daemon/server/console/fleet/rows.js";
import { SessionLog } from "../../../daemon/server/console/transcript/log.js";
import { dial } from "../src/dial";
import { addToDraft, problemsExcerpt, selectionExcerpt } from "../src/excerpts";
import { homeFrom, LOCAL } from "../src/hosts";
import { answer, sidesOf, waitingProposals } from "../src/proposals";
import { hostEnd, webviewEnd } from "../src/relay";

interface Steps {
  step(name: string): void;
  handOver(name: string): Promise<void>;
  until<T>(condition: () => T | Promise<T>): Promise<NonNullable<T>>;
  endpoint(): { token: string };
}

const home = homeFrom("");
const { signal } = new AbortController();
const failed = (error: unknown) => assert.fail(String(error));
const connect = (host: string, inHome = home) => new Connection(dial({ home: inHome, host }));

export async function local({ step, handOver, until, endpoint }: Steps) {
  step("with no daemon, it says how to start one");
  const nowhere = connect(LOCAL, process.cwd());
  await assert.rejects(nowhere.opened(), /claudectl daemon start/);
  nowhere.close();

  step("the list, and a webview's log through the relay");
  const connection = connect(LOCAL);
  await connection.opened();
  let fleet: Fleet | undefined;
  const keep = (latest: Fleet) => {
    fleet = latest;
  };
  followFleet(connection, keep, failed, signal);
  const env = process.env as Record<string, string>;
  const { sessionId } = await connection.call("session/create", { cwd: process.cwd(), env });
  const posted: string[] = [];
  const host = hostEnd(dial({ home, host: LOCAL }), (message) => {
    posted.push(JSON.stringify(message));
    webview.receive(message);
  });
  const webview = webviewEnd((message) => host.receive(message));
  const log = new SessionLog(
    new Connection(webview.dial),
    sessionId,
    { changed() {}, failed },
    signal,
  );
  await log.open(0);
  log.resume();

  step("a selection and problems join the draft");
  const [place, source] = [
    { session: sessionId },
    { path: resolve("notes.txt"), isUnsaved: false },
  ];
  const problem = { line: 2, column: 1, severity: "warning", message: "unused\nword" };
  await connection.call("draft/save", { place, text: "Mend" });
  await addToDraft(connection, place, selectionExcerpt(source, 2, 3, "line 2\n```$&\n"));
  await addToDraft(connection, place, problemsExcerpt(source, [problem]));
  const { text, attachments = [] } = await connection.call("draft/get", { place });
  assert.equal(text, "Mend [notes.txt:2-3] [1 problem in notes.txt] ");
  const content = contentOf({ text, attachments });
  assert.ok(JSON.stringify(content).includes("````\\nline 2\\n```$&\\n````"));
  await connection.call("session/prompt", { sessionId, promptId: "p", content });

  step("an edit of a file with a BOM and CRLF is shown whole, and accepted");
  const next = async (hunk: string) =>
    until(async () =>
      (await waitingProposals(connection)).find((it) => it.preview.hunks.includes(hunk)),
    );
  const before = Array.from({ length: 30 }, (_, index) => `line ${index + 1}\n`).join("");
  const first = await next("-line 15");
  const after = before.replace("line 15", "changed");
  assert.deepEqual(await sidesOf(first, true), { before, after, isWhole: true });
  await until(() => fleet?.rows.some((row) => doing(row) === "edit: notes.txt +1 −1"));
  assert.ok(await answer(connection, first.approvalId, "allow"));

  step("of a file that is elsewhere or has changed, only the changed parts are shown");
  const second = await next("-line 25");
  const parts = await sidesOf(second, false);
  const shown = "⋯ line 22\nline 22\nline 23\nline 24\nline 25\nline 26\nline 27\nline 28\n";
  assert.deepEqual(parts, {
    before: shown,
    after: shown.replace("line 25", "changed"),
    isWhole: false,
  });
  const saved = readFileSync("notes.txt");
  writeFileSync("notes.txt", "other text\n");
  assert.deepEqual(await sidesOf(second, true), parts);
  writeFileSync("notes.txt", saved);

  step("the first answer wins");
  assert.ok(await answer(connection, second.approvalId, "deny"));
  assert.equal(await answer(connection, second.approvalId, "allow"), false);

  const third = await next("+no line end");
  assert.deepEqual(await sidesOf(third, false), {
    before: "",
    after: "no line end",
    isWhole: true,
  });
  await handOver("restart the daemon");
  await next("+no line end");
  assert.ok(await answer(connection, third.approvalId, "deny"));
  await until(() => log.events.at(-1)?.type === "turn.completed");
  assert.deepEqual(log.events, (await connection.call("session/events", { sessionId })).events);
  assert.deepEqual(await waitingProposals(connection), []);
  assert.ok(!posted.join().includes(endpoint().token));
}

export async function remote({ step, handOver, until }: Steps) {
  const refusal = async (connection: Connection) => {
    await until(() => connection.status.state === "refused");
    return connection.status.cause;
  };
  const connection = connect("desk");
  assert.equal((await connection.insist("device/self", {})).scope, "watch");
  await assert.rejects(connection.call("session/create", { cwd: "/" }), /needs the scope/);
  assert.match(await refusal(connect("attic")), /no paired host "attic"/);

  step("another certificate is refused");
  const [desk] = JSON.parse(readFileSync(`${home}/hosts.json`, "utf8"));
  writeFileSync(
    "hosts.json",
    `\ufeff${JSON.stringify([{ ...desk, fingerprint: "0".repeat(64) }])}`,
  );
  assert.match(await refusal(connect("desk", process.cwd())), /another certificate/);

  await handOver("revoke the device");
  assert.match(await refusal(connection), /revoked/);
  assert.match(await refusal(connect("desk")), /revoked/);
}
