// A stopwatch for tests/bench. Each line of input is an order, and is answered with the time until
// the page had drawn what the order waits for, as the page itself saw it.

import { createInterface } from "node:readline";
import { end, go, signIn } from "./browser.mjs";
import { step } from "./steps.mjs";

const page = await signIn("control");
await page.addInitScript(() => {
  // The task after the next frame, so that layout and paint count.
  window.whenDrawn = ({ selector, text }) =>
    new Promise((resolve) => {
      const observer = new MutationObserver(() => {
        if (!document.querySelector(selector)?.textContent.includes(text)) return;
        observer.disconnect();
        requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
      });
      observer.observe(document, { childList: true, characterData: true, subtree: true });
    });
  const order = sessionStorage.getItem("order");
  if (order) window.loaded = window.whenDrawn(JSON.parse(order));
});
await page.reload();

const actions = {
  async load(order) {
    await go(page, order.route);
    await page.evaluate((it) => sessionStorage.setItem("order", JSON.stringify(it)), order);
    await page.reload();
    await page.evaluate(() => sessionStorage.clear());
    return page.evaluate(() => window.loaded);
  },
  async open(order) {
    await go(page, "#/search");
    await page.locator(".hits:empty").waitFor({ state: "attached" });
    return page.evaluate(async (order) => {
      const [began, drawn] = [performance.now(), window.whenDrawn(order)];
      location.assign(order.route);
      return (await drawn) - began;
    }, order);
  },
  async prompt(order) {
    await go(page, order.route);
    await page.locator(".entries:empty").waitFor({ state: "attached" });
    return page.evaluate(async (order) => {
      const box = document.querySelector(".composer textarea");
      const [began, drawn] = [performance.now(), window.whenDrawn(order)];
      box.value = order.prompt;
      box.dispatchEvent(new Event("input"));
      box.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" }));
      return (await drawn) - began;
    }, order);
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  if (!line) break;
  const order = JSON.parse(line);
  step(`took ${await actions[order.action](order)}`);
}
await end();
