// For the script `screenshot`. screenshot.json has the replies, in the order of these sessions.

import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { click, end, go, shows, signIn } from "./browser.mjs";
import { call, run, until } from "./steps.mjs";

const FILES = {
  "build.sh": "sleep 600\n",
  "cart.py": "def average(prices):\n    return sum(prices) / len(prices)\n",
  "test.sh": `echo 'test_add ... ok'
grep -q 'if not prices' cart.py && exit
echo 'test_empty_cart ... ZeroDivisionError: division by zero'; exit 1`,
};

function project(name) {
  const cwd = `${process.env.HOME}/${name}`;
  mkdirSync(cwd, { recursive: true });
  for (const [file, text] of Object.entries(FILES)) writeFileSync(`${cwd}/${file}`, text);
  return { cwd, allowedTools: ["Edit", "Bash(sh build.sh)", "Bash(sh test.sh)"] };
}

await until(() => existsSync(`${process.env.HOME}/.clauded/endpoint.json`));
await call("session/seen", { sessionId: await run("where are retries set?", project("api")) });
await run("bump the dependencies", project("api"));
await run("rebuild the manual", project("docs"), ({ turn }) => turn?.calls.length);
await run("add a login page", project("web"));
const sessionId = await run("fix the failing test, and commit", project("shop"));

const page = await signIn("control", {
  viewport: { width: 1200, height: 940 },
  deviceScaleFactor: 1.5,
});
await go(page, `#/session/${sessionId}`);
const box = page.getByLabel("Prompt", { exact: true });
await box.fill("update the changelog");
await click(page, "Queue");
await shows(page, ".queue", "After this turn");
await box.fill("and leave the public API al");
await page.locator(".approval .primary:not([aria-disabled])").waitFor();
await page.screenshot({ path: process.argv[2], animations: "disabled" });
await end();
