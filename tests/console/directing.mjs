// Starting sessions, the prompt box on two devices, and each kind of approval.

import assert from "node:assert/strict";
import { answer, click, end, flakyLink, go, gone, PHONE, PNG, shows, signIn } from "./browser.mjs";
import { call, handOver, run, step, until } from "./steps.mjs";

const { origin } = await flakyLink();
const [page, phone] = [
  await signIn("control", { origin }),
  await signIn("control", { origin, ...PHONE }),
];
const [box, phoneBox] = [page, phone].map((it) => it.getByLabel("Prompt", { exact: true }));
const holds = (field, text) => until(async () => (await field.inputValue()) === text);
const card = (hasText) => page.locator(".approval", { hasText });

step("a new session: a wrong directory loses nothing, and trust is asked for");
await page.keyboard.press("n");
const directory = page.getByLabel("Directory");
await directory.fill("/no/such/place");
await box.fill("Begin job:work");
await box.press("Enter");
await shows(page, ".composer .problem", "/no/such/place");
await holds(box, "Begin job:work");
await directory.fill(process.cwd());
await directory.press("Enter");
await shows(page, ".approval li", "Bash(make *)");
await until(async () => {
  await card("Trust")
    .getByRole("button")
    .evaluateAll((all) => all.map((it) => it.click()));
  return (await call("trust/get", { cwd: process.cwd() })).trusted;
});
await page.getByLabel("Mode", { exact: true }).selectOption("acceptEdits");
await page
  .locator("input[type=file]")
  .setInputFiles({ name: "a.png", mimeType: "image/png", buffer: PNG });
await shows(page, ".chips", "Image #1");
await box.press("Enter");
await answer(card("warming up"), "Allow once");
await shows(page, '.call[data-state="running"] .output', "warming up");
const { sessions } = await call("session/list");
assert.deepEqual(
  sessions.map((it) => it.permissionMode),
  ["acceptEdits"],
);
const [{ sessionId }] = sessions;

step("drafts and queues are the same on both devices");
await go(phone, `#/session/${sessionId}`);
await box.fill("Taken back");
await holds(phoneBox, "Taken back");
await click(phone, "Queue");
await holds(box, "");
await shows(page, ".queue li", "After this turnTaken back");
await click(page, "Take back");
await holds(phoneBox, "Taken back");
await gone(phone, ".queue li", "Taken back");

step("steering, and stopping");
await box.fill("Use tabs.");
await box.press("Enter");
await shows(phone, ".queue li", "Before the next requestUse tabs.");
await handOver("let the command end");
await shows(page, ".prompt", "Use tabs.");
await shows(page, ".markdown", "Half a");
await click(page, "Stop");
await shows(phone, ".note", "Interrupted.");

step("the mode, the model and slash commands");
await page.getByLabel("Mode", { exact: true }).selectOption("default");
await holds(phone.getByLabel("Mode", { exact: true }), "default");
const { models } = await call("chat/setup", { sessionId });
const haiku = models.find(({ name }) => name === "haiku").id;
await page.getByLabel("Model").selectOption(haiku);
await shows(phone, ".note", `The model is now ${haiku}.`);
await box.fill("/hel");
await shows(page, ".menu", "/help");
await box.press("Tab");
await holds(box, "/help ");
await box.press("Enter");
await shows(page, ".output.command", "/compact");
await box.fill("/nonsense");
await box.press("Enter");
await shows(page, ".composer .problem", "nonsense");
await holds(box, "/nonsense");

step("a shell command, and the history");
await box.fill("!echo $((6 * 7))");
await box.press("Enter");
await shows(page, ".call .output", "42");
const history = () => call("history/list", { cwd: process.cwd() });
await until(async () => (await history()).prompts[0] === "!echo $((6 * 7))");
for (const _ of (await history()).prompts) await box.press("ArrowUp");
await holds(box, "Begin job:work [Image #1]");
await shows(page, ".chips", "Image #1");
await box.press("ArrowDown");
await holds(box, "Taken back");

step("a command goes to the background, where its output can be read");
const slow = await run("Go job:slow", { allowedTools: ["Bash"] }, () => true);
await go(page, `#/session/${slow}`);
await shows(page, '.call[data-state="running"] .output', "started");
await click(page, "Background");
await page.locator(".note a", { hasText: "started" }).click();
await click(page, "Output");
await shows(page, ".task-output pre", "started");
await click(page, "Stop");
await shows(page, ".tree", "stopped");

step("typing answers nothing, and hidden characters are spelled out");
const first = await run("Go job:first");
await go(page, `#/session/${first}`);
await shows(page, ".approval dd", String.raw`touch first\u{200b}\u{202e}`);
await page.keyboard.type("1y \n");
await shows(page, ".queue li", "Before the next request1y");
for (const key of ["Escape", "a", "Enter", "Space"]) await page.keyboard.press(key);
await page.locator(".approval:focus").waitFor();
await page.getByLabel("Note").pressSequentially("1y\n");
assert.equal((await call("approval/list")).approvals.length, 1);

step("a click that lands as the list shifts answers nothing");
const second = await run("Go job:second");
await go(page, "#/inbox");
await card("touch second").locator(".primary:not([aria-disabled])").waitFor();
assert.match(await page.title(), /^\(2\)/);
// It is clicked in the very task in which it moves up, which no load on the machine can stretch.
await card("touch second")
  .locator(".primary")
  .evaluate((button) => {
    const observer = new MutationObserver(() => {
      observer.disconnect();
      button.click();
      window.wasTaken = button.closest(".approval").ariaBusy === "true";
    });
    observer.observe(document.querySelector(".approvals"), { childList: true });
  });
await card("touch first").getByLabel("Note").fill("Not that one.");
await answer(card("touch first"), "Deny");
await page.waitForFunction(() => window.wasTaken !== undefined);
assert.equal(await page.evaluate(() => window.wasTaken), false);

step("a rule is saved as it was edited, and another client's answer removes a card");
await card("touch a").getByLabel("Rule", { exact: true }).fill("Bash(touch *)");
await answer(card("touch a"), "Always allow");
await until(async () => (await call("session/get", { sessionId: first })).status === "idle");
assert.equal(
  (await call("permission/check", { sessionId: first, call: "Bash(touch b)" })).verdict,
  "allow",
);
const [{ approvalId }] = (await call("approval/list", { sessionId: second })).approvals;
await call("approval/answer", { approvalId, decision: "deny" });
await shows(page, ".empty", "Nothing waits for you.");

step("questions, and a plan");
const plan = await run("Go job:plan", { permissionMode: "plan" });
const [walls, door] = ["Walls?", "Door?"].map((name) => page.getByRole("group", { name }));
for (const colour of ["Red", "Blue"]) await walls.getByLabel(colour).check();
await door.getByLabel("Red").check();
await door.getByLabel("In your own words").fill("Oak");
assert.equal(await door.getByLabel("Red").isChecked(), false);
await answer(card("Walls?"), "Answer");
await shows(page, ".plan ol", "Buy paint");
await click(page, "Edit the plan");
await page.getByLabel("The plan").fill("1. Buy brushes");
await answer(card("Carry out"), "Approve, and accept edits");
await until(async () => (await call("session/get", { sessionId: plan })).status === "idle");
assert.equal((await call("session/get", { sessionId: plan })).permissionMode, "acceptEdits");

step("a server's form stays open until its answer fits");
await run("Go job:form", JSON.parse(process.argv[2]));
const age = card("How old?").getByLabel("In your own words");
await age.fill("7");
await until(async () => {
  await card("How old?").locator(".primary").click();
  return card("age must be at least 18").isVisible();
});
await age.fill("30");
await until(async () => {
  await card("How old?")
    .locator(".primary")
    .evaluateAll((all) => all.map((it) => it.click()));
  return (await call("approval/list")).approvals.length === 0;
});

step("a retry is named, and can be hurried");
const later = await run("Go job:later", {}, () => true);
await go(page, `#/session/${later}`);
await shows(page, ".activity", /429.* in \d+ s/);
await click(page, "Retry now");
await shows(page, ".markdown", "Through.");

step("a paused turn goes on, and a reply that was cut leaves no trace");
// Else it would steer the turn before, which does not pause on failures.
await until(async () => (await call("session/get", { sessionId: later })).status === "idle");
await box.fill("Go job:refused");
await box.press("Enter");
await shows(page, ".activity", /401|sending in/);
assert.doesNotMatch(await page.locator(".activity").textContent(), /sending in/);
await click(page, "Continue");
await shows(page, ".markdown", "Accepted.");
assert.deepEqual(await page.locator(".markdown").allTextContents(), ["Through.", "Accepted."]);

await handOver("take the key away");
await go(page, "#/new");
await shows(page, ".notice", "The daemon has no API key.");
await box.fill("Hello?");
await box.press("Enter");
await shows(page, ".composer .problem", "claudectl login");
await holds(box, "Hello?");
await end();
