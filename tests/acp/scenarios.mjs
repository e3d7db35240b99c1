// What an editor must see of `claudectl acp`. tests/e2e/acp.rs scripts the model and runs these.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { Editor } from "./editor.mjs";

const [scenario, program, argument] = process.argv.slice(2);
const PIXEL =
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

const current = (options) => Object.fromEntries(options.map((it) => [it.id, it.currentValue]));

async function loaded(sessionId) {
  const editor = await Editor.start(program);
  await editor.open("load", { sessionId });
  await editor.quit();
  return editor;
}

const scenarios = {
  async working() {
    const editor = await Editor.start(program);
    await editor.open("new");
    editor.choices = ["allow", "allow", "deny"];
    const { stopReason, usage } = await editor.prompt("Count.");
    assert.equal(stopReason, "end_turn");
    assert(usage.outputTokens > 0 && editor.of("usage_update").at(-1).cost.amount > 0);
    const texts = (it) =>
      ["user_message", "agent_thought", "agent_message"].map((of) => it.text(of));
    assert.deepEqual(texts(editor), ["", "Look first.", "Let me see. Done."]);

    const calls = editor.calls();
    assert.deepEqual(
      calls.map(({ toolCallId, kind, status }) => `${toolCallId} ${kind} ${status}`),
      [
        "read read completed",
        "edit edit completed",
        "write edit completed",
        "bash execute failed",
        "todo think completed",
      ],
    );
    const [read, edit, write] = calls;
    const path = resolve("a.txt");
    assert.deepEqual([read.locations, edit.locations], [[{ path }], [{ path, line: 2 }]]);
    const diff = { type: "diff", path, oldText: "one\ntwo\nthree", newText: "one\n2\nthree" };
    assert.deepEqual([edit.content, editor.permissions[0].toolCall.content[0]], [[diff], diff]);
    assert.deepEqual(write.content, [{ type: "diff", path: resolve("b.txt"), newText: "new\n" }]);
    assert.deepEqual(
      editor.permissions[2].options.map((option) => option.kind),
      ["allow_once", "allow_always", "allow_always", "reject_once"],
    );
    const entries = [{ content: "Count", priority: "medium", status: "in_progress" }];
    assert.deepEqual(editor.of("plan"), [{ sessionUpdate: "plan", entries }]);
    await editor.quit();

    const again = await loaded(editor.sessionId);
    assert.deepEqual(texts(again), ["Count.", "Look first.", "Let me see. Done."]);
    assert.deepEqual([again.calls(), again.of("plan")], [calls, editor.of("plan")]);
  },

  async sessions() {
    const editor = await Editor.start(program);
    const { sessionId } = await editor.open("new");
    await editor.prompt("One.");
    assert.equal(editor.of("session_info_update")[0].title, "One.");
    const renamed = await editor.call("session/set_title", { sessionId, title: " The\nfirst " });
    assert.equal(renamed.title, "The first");
    const copy = await editor.open("fork", { sessionId });
    await editor.prompt("Two.");
    await editor.call("session/close", { sessionId });
    await assert.rejects(editor.call("session/prompt", { sessionId, prompt: [] }), {
      code: -32002,
    });
    await editor.open("resume", { sessionId });
    await editor.prompt("Three.");
    assert.deepEqual(
      [editor.text("user_message"), editor.text("agent_message")],
      ["", "Yes.Yes.Yes."],
    );

    await editor.call("session/delete", { sessionId: copy.sessionId });
    await editor.call("session/close", { sessionId: (await editor.open("new")).sessionId });
    for (let made = 0; made < 50; made += 1) await editor.open("new", { cwd: process.env.HOME });
    const { sessions } = await editor.call("session/list", { cwd: process.cwd() });
    assert.deepEqual(
      sessions.map((it) => [it.sessionId, it.title, it.cwd]),
      [[sessionId, "The first", process.cwd()]],
    );
    const first = await editor.call("session/list");
    const second = await editor.call("session/list", { cursor: first.nextCursor });
    assert.deepEqual(
      [first.sessions.length, second.sessions, second.nextCursor],
      [50, sessions, undefined],
    );
    await editor.quit();
  },

  async options() {
    const editor = await Editor.start(program, { session: { notices: {} } });
    const { sessionId, modes, configOptions } = await editor.open("new");
    assert.deepEqual(
      modes.availableModes.map((mode) => mode.id),
      ["default", "acceptEdits", "plan", "auto", "dontAsk"],
    );
    const set = (configId, value) =>
      editor.call("session/set_config_option", { sessionId, configId, value });
    const opus = configOptions[1].options.find((option) => option.name === "opus").value;
    await editor.call("session/set_mode", { sessionId, modeId: "acceptEdits" });
    await set("model", opus);
    const chosen = { mode: "acceptEdits", model: opus, effort: "low" };
    assert.deepEqual(current((await set("effort", "low")).configOptions), chosen);
    await assert.rejects(set("effort", "heroic"), { code: -32602 });

    const { availableCommands } = await editor.until("available_commands_update");
    assert(availableCommands.find((command) => command.name === "model").input.hint);
    const link = { type: "resource_link", name: "notes", uri: pathToFileURL("my notes.txt").href };
    assert.equal((await editor.prompt("/help", link)).stopReason, "end_turn");
    assert.match(editor.of("notice")[0].title, /attached is left out/);
    const [help] = editor.calls();
    assert(help.title === "/help" && help.content[0].content.text.includes("/compact"));
    assert.deepEqual(current(editor.of("config_option_update").at(-1).configOptions), chosen);

    const resource = {
      uri: pathToFileURL("draft.txt").href,
      text: "unsaved pears\n```\n@other.txt",
    };
    const image = { type: "image", data: PIXEL, mimeType: "image/png" };
    await editor.prompt("Compare ", link, " with ", { type: "resource", resource }, image);
    assert.equal(editor.text("agent_message"), "Seen.");
    await editor.quit();
    assert.deepEqual((await loaded(sessionId)).of("user_message_chunk").at(-1).content, image);
  },

  async forms({ stdio, origin }) {
    const flags = ["--allowedTools", "mcp__it,mcp__http,mcp__sse"];
    const editor = await Editor.start(program, { elicitation: { form: {}, url: {} } }, flags);
    const remote = (type) => ({ type, name: type, url: `${origin}/${type}`, headers: [] });
    const own = { name: "it", ...stdio, env: [{ name: "FRUIT", value: "plum" }] };
    await editor.open("new", { mcpServers: [own, remote("http"), remote("sse")] });
    const contents = [
      { age: 7 },
      { age: 30 },
      undefined,
      { q1_own: "Quince", q2: ["Fig", "Lime"] },
    ];
    editor.answers = contents.map((content) => ({ action: "accept", content }));
    assert.equal((await editor.prompt("Use it, http and sse.")).stopReason, "end_turn");

    const [age, , page, questions] = editor.forms;
    assert.deepEqual(age.requestedSchema.properties, { age: { type: "integer", minimum: 18 } });
    assert(editor.calls().some((call) => call.title.includes("age must be at least 18")));
    assert.deepEqual([page.mode, page.url], ["url", "https://pay.invalid/1"]);
    const { q1, q2 } = questions.requestedSchema.properties;
    assert.deepEqual([q1.title, q1.oneOf[1].const, q2.type], ["Which?", "Pear", "array"]);
    await editor.quit();
  },

  async agents() {
    const editor = await Editor.start(program);
    await editor.open("new");
    editor.choices = ["allow"];
    await editor.prompt("Delegate.");
    const [agent, write] = editor.calls();
    assert.match(agent.content[0].content.text, /The report/);
    assert.match(write.title, /^helper: Write .*x\.txt$/);
    assert.deepEqual([write.status, write.content[0].type], ["completed", "diff"]);
    assert.deepEqual(write.locations, [{ path: resolve("x.txt"), line: 1 }]);
    assert.equal(editor.permissions[0].toolCall.toolCallId, write.toolCallId);
    assert.equal(editor.text("agent_message"), "Over.");
    await editor.quit();
    assert.deepEqual((await loaded(editor.sessionId)).calls(), editor.calls());
  },

  async signing({ key, url }) {
    const editor = await Editor.start(program, { auth: { terminal: true } });
    const [typed, saved] = editor.about.authMethods;
    const wanted = { code: -32000, message: /claudectl login/ };
    await assert.rejects(editor.open("new"), wanted);
    await assert.rejects(editor.call("authenticate", { methodId: saved.id }), wanted);
    // This key is for the provider's own endpoint, so no prompt may follow it.
    execFileSync(program, ["acp", ...typed.args], { input: key });
    await editor.call("authenticate", { methodId: saved.id });
    await editor.call("logout");
    await assert.rejects(editor.open("new"), wanted);

    execFileSync(program, ["login", "--base-url", url], { input: key });
    await editor.open("new");
    await editor.prompt("Hi.");
    assert.equal(editor.text("agent_message"), "In.");
    await editor.quit();
  },
};

await scenarios[scenario](JSON.parse(argument));
