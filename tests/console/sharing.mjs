// One session in the browser and in a terminal, through a late answer, a cut link and a crash.

import assert from "node:assert/strict";
import { answer, end, flakyLink, go, gone, shows, signIn } from "./browser.mjs";
import { handOver, step } from "./steps.mjs";

const link = await flakyLink();
const page = await signIn("control", { origin: link.origin });
const card = (hasText) => page.locator(".approval", { hasText });
await go(page, `#/session/${process.argv[2]}`);

await handOver("let the terminal see the first approval");
await answer(card("echo a"), "Allow once");
await shows(page, ".approval dd", "echo b");
const catchUp = link.delay();
await handOver("deny the second in the terminal");
await answer(card("echo b"), "Allow once");
catchUp();
await shows(page, ".toast", "Another client answered that first.");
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
  "Before the cut, and after it.",
  "From the browser.",
  "Said anew.",
];
assert.deepEqual(await transcript(), expected);
await gone(page, ".activity");
await page.reload();
await shows(page, ".markdown", "Said anew.");
assert.deepEqual(await transcript(), expected);

step("a daemon that no longer has this version of the console offers its own");
await page.route("**/shell.js", (route) => route.fulfill({ status: 404 }));
link.cut();
link.restore();
await shows(page, ".banner", "newer console");
await end();
