// For tests/bench: the time until a session's last words are drawn, as the page itself sees it.

import { end, go, signIn } from "./browser.mjs";
import { step } from "./steps.mjs";

const RUNS = 7;
const [sessionId, lastWords] = process.argv.slice(2);
const page = await signIn("control");
await page.addInitScript((words) => {
  // The task after the next frame, so that layout and paint count.
  window.whenDrawn = () =>
    new Promise((resolve) => {
      const observer = new MutationObserver(() => {
        if (!document.querySelector(".entries")?.lastChild?.textContent.includes(words)) return;
        observer.disconnect();
        requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
      });
      observer.observe(document, { childList: true, subtree: true });
    });
  window.loaded = window.whenDrawn();
}, lastWords);

const [loads, clicks] = [[], []];
await go(page, `#/session/${sessionId}`);
for (let run = 0; run < RUNS; run++) {
  await page.reload();
  loads.push(await page.evaluate(() => window.loaded));
  await go(page, "#/inbox");
  await page.locator(".entries").waitFor({ state: "detached" });
  await page.locator(".row").waitFor();
  clicks.push(
    await page.evaluate(async () => {
      const [began, drawn] = [performance.now(), window.whenDrawn()];
      document.querySelector(".row").click();
      return (await drawn) - began;
    }),
  );
}
const median = (times) => times.sort((a, b) => a - b)[RUNS >> 1];
step(`click ${median(clicks)}`);
step(`load ${median(loads)}`);
await end();
