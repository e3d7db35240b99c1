// Signing in and out, and all that only shows: transcripts, tabs, search, cost and scopes.

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import {
  answer,
  click,
  end,
  go,
  gone,
  loginLink,
  newPage,
  PHONE,
  PNG,
  shows,
  signIn,
} from "./browser.mjs";
import { call, run, step, until } from "./steps.mjs";

const image = { type: "image", source: { data: PNG.toString("base64") } };
const sample = await run([{ type: "text", text: "<u>Show</u> job:sample" }, image], {
  allowedTools: ["Bash", "Edit"],
});

step("a login link works once, and leaves no trace in the address");
const [page, link] = [await newPage(), await loginLink("control")];
await page.goto(link);
await shows(page, ".fleet", "Done, unread");
assert.equal(page.url(), link.split("#")[0]);
assert.deepEqual(await page.context().cookies(), []);
const phone = await newPage(PHONE);
await phone.goto(link);
await shows(phone, ".sign-in .problem", /code/);

step("Markdown becomes elements, and nothing else does");
await page.locator(".row", { hasText: "<u>Show</u>" }).click();
await shows(page, ".markdown h3", "Plan <script>window.breached = true</script>");
const texts = (selector) => page.locator(`.entries ${selector}`).allTextContents();
assert.deepEqual(await texts(".markdown strong em"), ["nested"]);
assert.deepEqual(await texts(".markdown em"), ["nested"]);
assert.deepEqual(await texts(".markdown s"), ["gone"]);
assert.deepEqual(await texts(".markdown > p > code"), ["a <b> c", "x ` y"]);
assert.deepEqual(await texts("ol > li > ul > li"), ["inner item", "☑ ticked"]);
assert.deepEqual(await texts("ol > li .code .keyword"), ["def", "return"]);
assert.deepEqual(await texts("td"), ["a | b", "3"]);
assert.deepEqual(await page.locator(".markdown a").evaluateAll((all) => all.map((a) => a.href)), [
  "https://example.invalid/a_(b)",
  "https://example.invalid/bare",
  "mailto:ada@example.invalid",
  "https://example.invalid/pixel.png?secret",
  "https://example.invalid/raw.png",
]);
assert.deepEqual(await texts(":is(script, style, b, i, u, .markdown img, .output img)"), []);
assert.deepEqual(await texts(".thinking p"), ["<b>Musing</b>"]);
assert.equal(await page.evaluate(() => window.breached), undefined);
await assert.rejects(
  page.evaluate(() => document.body.insertAdjacentHTML("beforeend", "<b>")),
  /TrustedHTML/,
);

step("text that is made to hang a parser does not");
const drawn = await page.evaluate(async () => {
  const { markdown } = await import(
    new URL("text/markdown.js", document.querySelector("script").src)
  );
  const pieces = [
    "*a ",
    "[",
    "[a](",
    "`",
    "``a`",
    "> ",
    "- ",
    "_",
    "|-",
    "(",
    "http://(",
    " ",
    "\\",
  ];
  return pieces.every((piece) =>
    markdown(`${piece.repeat(20_000)} \`\n\nend`).textContent.includes("end"),
  );
});
assert.ok(drawn);

step("successes fold, and failures, diffs and images show");
assert.deepEqual(await texts(".call:not([open]) > summary strong"), ["Read", "Agent"]);
await shows(page, '.call[data-state="error"] .facts', "exit 3");
const [failure] = await texts('.call[data-state="error"] .output');
assert.ok(failure.endsWith("\n<img src=x>") && !failure.includes("# Plan"), failure);
await page.getByRole("button", { name: /Show all \d+ lines/ }).click();
await shows(page, ".output", "# Plan");
assert.deepEqual(await texts(".diff :is(del, ins) code"), ["total = 0", "total = '<b>1</b>'"]);
await page.locator(".call summary", { hasText: "Read" }).click();
await shows(page, ".output", "total = 0");
await page.locator(".prompt .picture").scrollIntoViewIfNeeded();
await page.waitForFunction(() => document.querySelector(".prompt img").naturalWidth === 1);

step("reading it has cleared the unread mark for everyone");
await until(async () => (await call("fleet/list")).sessions[0].state === "idle");

step("a turn that ends in a hidden tab stays unread, and a line marks the place");
const setHidden = (value) =>
  page.evaluate((value) => {
    Object.defineProperty(document, "hidden", { value, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
  }, value);
await setHidden(true);
// The first turn may end before the daemon hears that the tab has left.
await until(async () => {
  await call("session/prompt", {
    sessionId: sample,
    promptId: crypto.randomUUID(),
    content: "More",
  });
  await until(async () => (await call("session/get", { sessionId: sample })).status === "idle");
  return (await call("fleet/list")).sessions[0].unread;
});
await go(page, "#/inbox");
await gone(page, ".entries");
await setHidden(false);
await go(page, `#/session/${sample}`);
await shows(page, ".mark", "Since you left");

step("changes, tasks and agents");
await page.getByRole("link", { name: "Changes" }).click();
await shows(page, ".changes .file", "cart.py");
await page.getByRole("link", { name: "Tasks" }).click();
await shows(page, ".checklist", "<i>Mend</i> it");
await page.getByLabel("New task").fill("Ship it");
await click(page, "Add");
await shows(page, ".progress", "1 of 3 done");
await page.getByRole("link", { name: "Agents" }).click();
await page.locator(".tree").getByRole("link", { name: "helper", exact: true }).click();
await shows(page, ".prompt", "Do job:helper now.");
assert.equal(await page.locator(".composer").count(), 0);

step("a long session opens at its end, and pages back to all of it");
const long = await run("Aardvark job:long");
await go(page, `#/session/${long}`);
await shows(page, ".markdown", "The last words.");
assert.ok((await page.locator(".call").count()) < 150);
await until(() =>
  page.evaluate(() => {
    document.querySelector(".transcript .scroller").scrollTop = 0;
    return document.querySelector(".prompt") !== null;
  }),
);
assert.equal(await page.locator('.call[data-state="ok"]').count(), 300);
assert.equal(await page.locator(".call").count(), 300);

step("a hit opens its place in the transcript, by keyboard");
await page.keyboard.press("Escape");
await page.keyboard.press("/");
await page.getByRole("searchbox").pressSequentially("aardvark");
await shows(page, ".hits mark", "Aardvark");
await page.locator(".hits a").press("Enter");
await shows(page, ".prompt.found", "Aardvark");
await gone(page, ".markdown", "The last words.");
await click(page, "Latest ↓");
await shows(page, ".markdown", "The last words.");

step("a very long prompt shows its start, and the rest on demand");
await go(page, `#/session/${await run(`${"word ".repeat(5000)}the end`)}`);
await shows(page, ".prompt", "word word");
await gone(page, ".prompt", "the end");
await click(page, "Show all of it");
await shows(page, ".prompt", "the end");

step("the cost chart");
await page.getByRole("link", { name: "Cost" }).click();
const [today] = (await call("cost/report", { by: "day" })).rows;
await page
  .getByRole("img", { name: `${today.name}: $${today.usage.costUsd.toFixed(2)}` })
  .waitFor();
await shows(page, ".ranking", "Aardvark");

step("a session that has moved takes no prompts");
await go(page, `#/session/${sample}`);
await page.locator(".composer").waitFor();
const { transferId } = await call("transfer/start", { sessionId: sample, to: "desk" });
await call("transfer/release", { sessionId: sample, transferId });
await shows(page, ".note", "Moved to desk.");
await shows(page, ".notice", "It has moved to desk");
await gone(page, ".composer");

step("a phone that may only watch is offered nothing, and all fits its width");
const asks = await run("Please job:asks");
await phone.getByLabel("Code or link").fill(await loginLink("watch"));
await click(phone, "Sign in");
await phone.locator(".row", { hasText: "run: touch watched" }).click();
await shows(phone, ".approval", "This device may only watch.");
const offered = ".approval button, .composer, a[href='#/new'], a[href$='/changes'], .toast";
assert.equal(await phone.locator(offered).count(), 0);
await go(phone, `#/session/${sample}`);
await shows(phone, "td", "a | b");
const overflow = () =>
  [document.documentElement, ...document.querySelectorAll(".scroller")].filter(
    (it) => it.scrollWidth > it.clientWidth,
  ).length;
assert.equal(await phone.evaluate(overflow), 0);

step("one that may approve can't save a rule, or widen the mode with a plan");
const approver = await signIn("approve");
await go(approver, `#/session/${asks}`);
await shows(approver, ".choices", "Allow once");
assert.deepEqual(await approver.locator(".approval button").allTextContents(), [
  "Allow once",
  "Deny",
]);
const plan = await run(
  "Please job:plan",
  { permissionMode: "acceptEdits" },
  ({ approvals }) => approvals.length,
);
await go(approver, "#/inbox");
await answer(approver.locator(".approval", { hasText: "Carry out" }), "Approve, and ask first");
await until(
  async () => (await call("session/get", { sessionId: plan })).permissionMode === "default",
);
await go(approver, `#/session/${asks}`);
await shows(approver, ".entries", "touch watched");
await call("session/delete", { sessionId: asks });
await shows(approver, ".empty", "This session was deleted.");

step("neither code nor token is in the tab's history, or in the daemon's logs and database");
const [token, visited] = await page.evaluate(() => [
  localStorage.getItem("clauded.token"),
  navigation.entries().map(({ url }) => url),
]);
const state = `${process.env.HOME}/.clauded`;
const logs = readdirSync(`${state}/logs`).map((name) => `logs/${name}`);
const files = ["clauded.db", "clauded.db-wal", ...logs];
const kept = [...visited, ...files.map((it) => readFileSync(`${state}/${it}`, "latin1"))].join();
assert.ok(kept.includes("paired the device"));
for (const secret of [token, link.split("#login=")[1]]) assert.ok(!kept.includes(secret));

step("signing out and being revoked both end the login");
await click(page, "Sign out");
await shows(page, ".sign-in", "signed out");
const { devices } = await call("device/list");
assert.deepEqual(devices.map(({ scope }) => scope).sort(), ["approve", "watch"]);
await call("device/revoke", { deviceId: devices.find(({ scope }) => scope === "watch").deviceId });
await shows(phone, ".sign-in", "signed out");
assert.equal(await phone.evaluate(() => localStorage.length), 0);
await end(/requires .TrustedHTML/);
