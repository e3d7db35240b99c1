// Taking turns with the test that runs this script (tests/e2e/console/scenario.rs), and acting as
// the daemon's owner beside the client under test.

import { once } from "node:events";
import { readFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";

export const step = (name) => console.log(name);

/** Names a step that the test is to do, and waits until it has. */
export async function handOver(name) {
  step(name);
  await once(process.stdin, "data");
}

export function finish() {
  process.stdout.write("finished\n", () => process.exit(0));
}

/** Returns what met the condition. The test's own patience bounds it. */
export async function until(condition) {
  for (;;) {
    const found = await condition();
    if (found) return found;
    await setTimeout(20);
  }
}

export const endpoint = () =>
  JSON.parse(readFileSync(`${process.env.HOME}/.clauded/endpoint.json`, "utf8"));

export async function call(method, params = {}) {
  const { url, token } = endpoint();
  const response = await fetch(url.replace("ws", "http"), {
    method: "POST",
    headers: { authorization: `Bearer ${token}` },
    body: JSON.stringify({ jsonrpc: "2.0", id: 1, method, params }),
  });
  const { result, error } = await response.json();
  if (error) throw new Error(`${method}: ${error.message}`);
  return result;
}

/** Returns the id of a new session, once its first turn has ended or come to wait. */
export async function run(
  content,
  settings = {},
  hasArrived = ({ status }) => status !== "running",
) {
  const { sessionId } = await call("session/create", {
    cwd: process.cwd(),
    env: process.env,
    ...settings,
  });
  await call("session/prompt", { sessionId, promptId: "first", content });
  await until(async () => hasArrived(await call("session/get", { sessionId })));
  return sessionId;
}
