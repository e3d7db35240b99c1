// Chromium, signed in to the test's daemon. Any error in a page, breach of its policy or request to
// another origin fails the scenario.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createRequire } from "node:module";
import { connect, createServer } from "node:net";
import { call, endpoint, finish, step, until } from "./steps.mjs";

const require = createRequire(new URL("../../target/browser/", import.meta.url));
const { chromium } = require("playwright-core");

export const PHONE = { viewport: { width: 390, height: 780 }, isMobile: true, hasTouch: true };
export const PNG = Buffer.from(
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==",
  "base64",
);
/** Less than the test's own patience, so that a failure names what was waited for. */
const PATIENCE_MS = 50_000;

const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM,
  args: [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
  ],
});
const faults = [];

process.on("uncaughtException", async (error) => {
  console.error(error, faults);
  for (const page of browser.contexts().flatMap((context) => context.pages())) {
    const text = await page.innerText("body", { timeout: 2000 }).catch(String);
    console.error(`\n${page.url()} shows:\n${text.slice(-2000)}`);
  }
  process.exit(1);
});

/** A link to the daemon that can fail, and that keeps its address when the daemon restarts. */
export async function flakyLink() {
  const pairs = new Set();
  let isCut = false;
  const server = createServer((near) => {
    if (isCut) return near.destroy();
    const far = connect(Number(new URL(endpoint().url).port), "127.0.0.1");
    const pair = { near, far };
    const end = () => [near.destroy(), far.destroy(), pairs.delete(pair)];
    pairs.add(pair);
    for (const socket of [near, far]) socket.setNoDelay().on("error", end).on("close", end);
    near.pipe(far).pipe(near);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    origin: `http://127.0.0.1:${server.address().port}`,
    cut() {
      isCut = true;
      for (const { near } of pairs) near.destroy();
    },
    restore() {
      isCut = false;
    },
    /** Holds back what the daemon sends, until the function that it returns is called. */
    delay() {
      const held = [...pairs];
      for (const { near, far } of held) far.unpipe(near);
      return () => held.map(({ near, far }) => far.pipe(near));
    },
  };
}

/** A page in a profile of its own. */
export async function newPage(options = {}) {
  const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, ...options });
  context.setDefaultTimeout(PATIENCE_MS);
  const page = await context.newPage();
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (message) => {
    const isNetwork = /^(Failed to load resource|WebSocket connection)/.test(message.text());
    if (message.type() === "error" && !isNetwork) faults.push(message.text());
  });
  page.on("request", (request) => {
    if (!/^(http:\/\/127\.0\.0\.1:\d+\/(console\/|pair$|rpc$|$)|data:)/.test(request.url()))
      faults.push(request.url());
  });
  return page;
}

export async function loginLink(scope, origin) {
  const { localUrl } = await call("device/invite", { scope, local: true });
  return origin ? `${origin}/${new URL(localUrl).hash}` : localUrl;
}

export async function signIn(scope, { origin, ...options } = {}) {
  const page = await newPage(options);
  await page.goto(await loginLink(scope, origin));
  await page.locator(".sidebar").waitFor();
  return page;
}

export const go = (page, route) => page.evaluate((hash) => location.assign(hash), route);

/** Waits until an element of this kind shows the text. */
export const shows = (page, selector, hasText) =>
  page.locator(selector, { hasText }).first().waitFor();

export const gone = (page, selector, hasText) =>
  page.locator(selector, { hasText }).first().waitFor({ state: "hidden" });

export const click = (page, name) => page.getByRole("button", { name, exact: true }).click();

/** A guarded button ignores a click if the page has just shifted, so this tries until one counts. */
export async function answer(card, label) {
  await card.getByRole("button", { name: label, exact: true }).waitFor();
  const element = await card.elementHandle();
  const button = await element.$(`button:text-is("${label}")`);
  const isTaken = () => element.evaluate((it) => !it.isConnected || it.ariaBusy);
  await until(async () => {
    await button.click().catch(async (error) => assert.ok(await isTaken(), error));
    return isTaken();
  });
}

/** `provoked` matches the fault that the scenario has caused on purpose. */
export async function end(provoked) {
  step("closing the browser");
  await browser.close();
  assert.deepEqual(
    faults.filter((fault) => !provoked?.test(fault)),
    [],
  );
  finish();
}
