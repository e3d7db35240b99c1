// One session in a browser, an editor and a terminal. Each of them is first to answer one approval.
// Then come a cut link and a crash.

import assert from "node:assert/strict";
import { answer, end, flakyLink, go, gone, shows, signIn } from "./browser.mjs";
import { handOver, step, until } from "./steps.mjs";

const { Editor } = await import(`${process.env.HOME}/editor.mjs`);
const [sessionId, claudectl] = process.argv.slice(2);

/** The official ACP SDK, which answers a request when its function in `choose` is called. */
async function openEditor() {
  const [editor, choose] = [await Editor.start(claudectl), []];
  editor.choices = [0, 1, 2].map(() => new Promise((resolve) => choose.push(resolve)));
  await editor.open("load", { sessionId });
  return Object.assign(editor, { choose });
}

function assertTranscript(editor, lastWords) {
  assert.equal(editor.text("user_message"), "Make it.From the browser.");
  assert.equal(
    editor.text("agent_message"),
    `One moment.Before the cut, and after it.${lastWords}`,
  );
  // The daemon's notices come as calls of another kind.
  const commands = editor.calls().filter(({ kind }) => kind === "execute");
  assert.deepEqual(
    commands.map(({ status, rawInput }) => `${status} ${rawInput.command}`),
    ["completed echo a >> made", "failed echo b >> made", "completed echo c >> made"],
  );
}

const editor = await openEditor();
const isAsked = (count) => until(() => editor.permissions.length === count);
const link = await flakyLink();
const page = await signIn("control", { origin: link.origin });
const card = (hasText) => page.locator(".approval", { hasText });
await go(page, `#/session/${sessionId}`);

await handOver("let the terminal see the first approval");
await isAsked(1);
await answer(card("echo a"), "Allow once");
await shows(page, ".approval dd", "echo b");
editor.choose[0]("deny");
await isAsked(2);
const catchUp = link.delay();
await handOver("deny the second in the terminal");
editor.choose[1]("allow");
await answer(card("echo b"), "Allow once");
catchUp();
await shows(page, ".toast", "Another client answered that first.");
await shows(page, ".approval dd", "echo c");
await isAsked(3);
editor.choose[2]("allow");
await gone(page, ".approval");

step("a prompt that is sent with the link cut arrives once");
await shows(page, ".markdown", "Before the cut,");
link.cut();
await shows(page, ".banner", "Reconnecting");
await page.getByLabel("Prompt", { exact: true }).fill("From the browser.");
await page.keyboard.press("Enter");
await shows(page, ".queue", "Sending");
await handOver("end the reply while the link is cut");
link.restore();
await shows(page, ".markdown", "Never finished");
await until(() => editor.text("agent_message").endsWith("Never finished"));
assertTranscript(editor, "Never finished");
// It would start a daemon of its own.
await editor.quit();
await handOver("kill the daemon");
await shows(page, ".markdown", "Said anew.");

const transcript = () =>
  page
    .locator(".entries > :is(.prompt, .markdown, .call)")
    .evaluateAll((all) =>
      all.map((entry) =>
        [entry.dataset.state, entry.querySelector(".subject, p").textContent].join(" ").trim(),
      ),
    );
const expected = [
  "Make it.",
  "One moment.",
  "ok echo a >> made",
  "denied echo b >> made",
  "ok echo c >> made",
  "Before the cut, and after it.",
  "From the browser.",
  "Said anew.",
];
assert.deepEqual(await transcript(), expected);
await gone(page, ".activity");
const reopened = await openEditor();
assertTranscript(reopened, "Said anew.");
await reopened.quit();
await page.reload();
await shows(page, ".markdown", "Said anew.");
assert.deepEqual(await transcript(), expected);

step("a daemon that no longer has this version of the console offers its own");
await page.route("**/shell.js", (route) => route.fulfill({ status: 404 }));
link.cut();
link.restore();
await shows(page, ".banner", "newer console");
await end();
