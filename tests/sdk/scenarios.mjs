// Drives claudectl through the TypeScript Agent SDK. tests/e2e/sdks.rs scripts the model for each.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { EventEmitter, on } from "node:events";
import { existsSync, readFileSync, statSync, writeFileSync } from "node:fs";
import {
  createSdkMcpServer,
  forkSession,
  getSessionMessages,
  getSubagentMessages,
  InMemorySessionStore,
  listSessions,
  listSubagents,
  query,
  tool,
} from "@anthropic-ai/claude-agent-sdk";
import { z } from "zod";

const [scenario, pathToClaudeCodeExecutable] = process.argv.slice(2);

const start = (prompt, options) =>
  query({ prompt, options: { pathToClaudeCodeExecutable, ...options } });
const only = (kind, messages) => messages.filter((it) => it.type === kind || it.subtype === kind);
const text = (words) => ({ content: [{ type: "text", text: words }] });
const claudectl = (...words) =>
  execFileSync(pathToClaudeCodeExecutable, words, { stdio: "ignore" });
const texts = (messages) =>
  messages.map(({ message: { content } }) => content[0].text ?? content[0].type ?? content);

async function ask(prompt, options) {
  const messages = [];
  for await (const message of start(prompt, options)) messages.push(message);
  return messages;
}

// A session of several turns. `say` returns the messages of one, and shows each to `watch`.
// Without a prompt, it waits for a turn that someone else starts.
function converse(options) {
  const input = new EventEmitter();
  const said = on(input, "prompt");
  async function* prompts() {
    for await (const [content] of said) {
      if (content === null) return;
      yield { type: "user", message: { role: "user", content }, parent_tool_use_id: null };
    }
  }
  const session = start(prompts(), options);
  async function say(prompt, watch) {
    if (prompt) input.emit("prompt", prompt);
    const messages = [];
    while (messages.at(-1)?.type !== "result") {
      messages.push((await session.next()).value);
      await watch?.(messages.at(-1));
    }
    return messages;
  }
  async function end() {
    input.emit("prompt", null);
    assert.equal((await session.next()).done, true);
  }
  return { session, say, end };
}

function calculator() {
  const add = async ({ a, b }) => text(`The sum is ${a + b}.`);
  const tools = [tool("add", "Adds two numbers.", { a: z.number(), b: z.number() }, add)];
  return createSdkMcpServer({ name: "calc", tools });
}

const scenarios = {
  async streaming() {
    const messages = await ask("What is in the file?", {
      systemPrompt: "Be brief.",
      tools: ["Read"],
      includePartialMessages: true,
      thinking: { type: "adaptive" },
    });
    const [init, result] = [messages[0], messages.at(-1)];
    assert.deepEqual([init.subtype, init.tools, init.cwd], ["init", ["Read"], process.cwd()]);
    const blocks = only("assistant", messages).flatMap((it) => it.message.content);
    assert.deepEqual(
      blocks.map((it) => it.type),
      ["thinking", "tool_use", "text"],
    );
    assert.match(only("user", messages)[0].message.content[0].content, /plums/);
    const deltas = only("stream_event", messages).map((it) => it.event.delta?.text ?? "");
    assert.deepEqual([deltas.join(""), result.result], ["It says plums.", "It says plums."]);

    const schema = z.toJSONSchema(z.object({ n: z.int() }));
    const counted = await ask("Count.", { outputFormat: { type: "json_schema", schema } });
    assert.deepEqual(counted.at(-1).structured_output, { n: 3 });
  },

  async callbacks() {
    const [asked, hooked] = [[], []];
    async function canUseTool(name, input) {
      asked.push(name);
      if (name === "Bash") return { behavior: "deny", message: "No commands today." };
      const moved = name === "Write" ? { file_path: "moved.txt" } : {};
      return { behavior: "allow", updatedInput: { ...input, ...moved } };
    }
    async function guard(event, call) {
      hooked.push(`${call} ${"agent_id" in event}`);
      const decision = { permissionDecision: "deny", permissionDecisionReason: "Not that file." };
      return { hookSpecificOutput: { hookEventName: "PreToolUse", ...decision } };
    }
    const said = { hookEventName: "PostToolUse", additionalContext: "It was moved." };
    const messages = await ask("Go.", {
      canUseTool,
      hooks: {
        PreToolUse: [{ matcher: "Read", hooks: [guard] }],
        PostToolUse: [{ matcher: "Write", hooks: [async () => ({ hookSpecificOutput: said })] }],
      },
      mcpServers: { calc: calculator() },
      agents: { helper: { description: "Helps.", prompt: "You help." } },
      forwardSubagentText: true,
    });
    assert.deepEqual(asked, ["Write", "Bash", "mcp__calc__add", "mcp__calc__add"]);
    assert.deepEqual(hooked, ["read false", "agents-read true"]);
    assert.deepEqual(messages[0].mcp_servers, [{ name: "calc", status: "connected" }]);
    const ofAgent = messages.filter((it) => it.parent_tool_use_id === "a");
    const kinds = ofAgent.map((it) => it.message.content[0].type).join(" ");
    assert.equal(kinds, "text tool_use tool_result tool_use tool_result text");
    const report = messages.findIndex((it) => it.message?.content?.[0].tool_use_id === "a");
    assert.ok(messages.indexOf(ofAgent.at(-1)) < report);
    assert.equal(only("task_notification", messages)[0].status, "completed");
  },

  async controls() {
    const { session, say, end } = converse({
      mcpServers: { calc: calculator() },
      includePartialMessages: true,
      enableFileCheckpointing: true,
      extraArgs: { "replay-user-messages": null },
    });
    const names = (all) => all.map((it) => it.name ?? it.value);
    assert.ok(names(await session.supportedCommands()).includes("compact"));
    assert.ok(names(await session.supportedModels()).includes("opus"));
    assert.ok(names(await session.supportedAgents()).includes("general-purpose"));
    const state = async () => (await session.mcpServerStatus())[0].status;
    assert.equal(await state(), "connected");
    await session.reconnectMcpServer("calc");
    await session.toggleMcpServer("calc", false);
    assert.equal(await state(), "disabled");

    await session.setModel("opus");
    await assert.rejects(session.setPermissionMode("bypassPermissions"), /needs --allow/);
    await session.setPermissionMode("acceptEdits");
    const { uuid } = only("user", await say("Write it."))[0];
    const preview = await session.rewindFiles(uuid, { dryRun: true });
    assert.deepEqual(
      [preview.canRewind, preview.deletions, existsSync("new.txt")],
      [true, 1, true],
    );
    await session.rewindFiles(uuid);
    assert.ok(!existsSync("new.txt"));
    assert.ok((await session.getContextUsage()).totalTokens > 0);

    const cut = await say("Ramble.", (it) => it.event?.delta?.text && session.interrupt());
    assert.equal(cut.at(-1).terminal_reason, "aborted_streaming");
    assert.equal((await say("Once more.")).at(-1).result, "Back.");
    await end();
  },

  async resuming() {
    const first = await ask("One.", { systemPrompt: "First prompt." });
    const [resume, place] = [first.at(-1).session_id, only("assistant", first)[0].uuid];
    const second = await ask("Two.", { resume, systemPrompt: "Second prompt." });
    assert.equal(second.at(-1).session_id, resume);
    const fork = await ask("Three.", { resume, forkSession: true, resumeSessionAt: place });
    assert.notEqual(fork.at(-1).session_id, resume);
    await ask("Four.", { resume, systemPrompt: { type: "preset", preset: "claude_code" } });
    await assert.rejects(ask("Five.", { resume: "ffffffff" }), /no session's id starts with/);
  },

  async results() {
    const messages = only("user", await ask("Go.", { allowedTools: ["Edit", "Bash"] }));
    const [image, read, edit, ran, failed] = messages.map((it) => it.tool_use_result);
    const { data } = messages[0].message.content[0].content.at(-1).source;
    assert.deepEqual([data, image.file.base64], Array(2).fill(readFileSync("dot.png", "base64")));
    assert.deepEqual(
      [read.file.content, edit.originalFile, ran.stdout],
      ["plums", "plums\n", "pears"],
    );
    assert.deepEqual(edit.structuredPatch[0].lines, ["-plums", "+pears"]);
    assert.match(failed, /^Error: /);
  },

  async deferring() {
    const decisions = ["defer", "defer", "allow"];
    const guard = async () => ({
      hookSpecificOutput: { hookEventName: "PreToolUse", permissionDecision: decisions.shift() },
    });
    const hooks = { PreToolUse: [{ matcher: "Write", hooks: [guard] }] };
    const first = (await ask("Go.", { hooks })).at(-1);
    const call = { id: "write", name: "Write", input: { file_path: "late.txt", content: "x" } };
    assert.deepEqual([first.deferred_tool_use, first.terminal_reason], [call, "tool_deferred"]);
    const resume = first.session_id;
    const again = only("result", await ask("", { hooks, resume }));
    assert.deepEqual(
      [again.map((it) => it.deferred_tool_use), existsSync("late.txt")],
      [[call], false],
    );

    const messages = await ask((async function* () {})(), { hooks, resume });
    assert.equal(only("user", messages)[0].message.content[0].tool_use_id, "write");
    assert.equal(messages.at(-1).result, "Done.");
  },

  async happenings() {
    const { session, say, end } = converse({});
    const failed = await say("One.", (it) => it.subtype === "api_retry" && session.interrupt());
    const [retry] = only("api_retry", failed);
    assert.deepEqual([retry.attempt, retry.error_status, retry.error], [1, 500, "server_error"]);
    await say("Two.");
    await session.setPermissionMode("acceptEdits");
    const seen = await say(
      "/compact",
      (it) => it.status === "compacting" && writeFileSync("compacting", ""),
    );
    assert.equal(only("status", seen)[0].permissionMode, "acceptEdits");
    assert.equal(only("compact_boundary", seen)[0].compact_metadata.trigger, "manual");

    claudectl("-p", "-c", "From elsewhere.");
    const { result, origin } = (await say()).at(-1);
    assert.deepEqual([result, origin], ["Heard.", { kind: "unclassified" }]);
    await end();
  },

  async networking() {
    const asked = [];
    async function canUseTool(name, input) {
      asked.push([name, input.host.split(":")[0]]);
      return { behavior: "allow", updatedInput: input };
    }
    await ask("Fetch.", { canUseTool, sandbox: { enabled: true } });
    assert.deepEqual(asked, [["SandboxNetworkAccess", "localhost"]]);
  },

  async storing() {
    const sessionStore = new InMemorySessionStore();
    const resume = (await ask("One.", { sessionStore })).at(-1).session_id;
    await ask("Two.", { sessionStore, resume });
    // As on another machine.
    claudectl("rm", resume);
    assert.equal((await ask("Three.", { sessionStore, resume })).at(-1).session_id, resume);
    await ask("Four.", { sessionStore, continue: true });
    const said = texts(await getSessionMessages(resume, { sessionStore }));
    assert.deepEqual(said, ["One.", "ok", "Two.", "ok", "Three.", "ok", "Four.", "ok"]);
    assert.ok(!existsSync(`${process.env.HOME}/.claude/projects`));
  },

  async helping() {
    const extraArgs = { "session-files": null };
    const first = await ask("One.", { extraArgs, title: "Plums" });
    const resume = first.at(-1).session_id;
    const listed = (await listSessions({ dir: process.cwd() })).map((it) => [
      it.sessionId,
      it.summary,
    ]);
    assert.deepEqual(listed, [[resume, "Plums"]]);
    const [agent] = await listSubagents(resume);
    assert.equal(texts(await getSubagentMessages(resume, agent)).at(-1), "ok");

    const resumeSessionAt = (await getSessionMessages(resume)).at(-1).uuid;
    assert.equal(resumeSessionAt, only("assistant", first).at(-1).uuid);
    await ask("Two.", { extraArgs, resume });
    await ask("Three.", { extraArgs, resume, resumeSessionAt });
    const said = texts(await getSessionMessages(resume));
    assert.deepEqual(said, ["One.", "tool_use", "tool_result", "ok", "Three.", "ok"]);

    const fork = (await forkSession(resume)).sessionId;
    assert.equal((await ask("Four.", { extraArgs, resume: fork })).at(-1).session_id, fork);
    assert.deepEqual(texts(await getSessionMessages(fork)), [...said, "Four.", "ok"]);
  },

  // From here on, what the Python SDK has no call or message for.
  async inspecting() {
    const { session, say, end } = converse({
      allowedTools: ["Edit", "Bash"],
      disallowedTools: ["Read(secret.txt)"],
      settings: { toolSummaries: true },
      systemPrompt: { type: "preset", preset: "claude_code" },
    });
    assert.equal((await session.accountInfo()).apiKeySource, "ANTHROPIC_API_KEY");
    const part = await session.readFile("a.txt", { maxBytes: 4 });
    assert.deepEqual([part.contents, part.truncated], ["plum", true]);
    assert.equal(
      (await session.readFile("a.txt", { encoding: "base64" })).contents,
      btoa("plums\n"),
    );
    assert.equal(await session.readFile("secret.txt"), null);

    writeFileSync(`${process.env.HOME}/.claude/output-styles/terse.md`, "Speak in telegrams.");
    assert.ok((await session.reloadOutputStyles()).available_output_styles.includes("terse"));
    await session.updateSettings("localSettings", { outputStyle: "terse" });
    await session.updateSettings("userSettings", { effortLevel: "low" });
    await assert.rejects(session.updateSettings("localSettings", { model: "x" }), /`model`/);

    await session.seedReadState("a.txt", Math.floor(statSync("a.txt").mtimeMs));
    const edited = await say(
      "Edit.",
      (it) => it.type === "tool_use_summary" && writeFileSync("summed", ""),
    );
    assert.deepEqual(only("tool_use_summary", edited)[0].preceding_tool_use_ids, ["edit"]);
    const usage = await session.usage_EXPERIMENTAL_MAY_CHANGE_DO_NOT_RELY_ON_THIS_API_YET();
    const { total_cost_usd, total_lines_added } = usage.session;
    assert.deepEqual([total_cost_usd, total_lines_added], [edited.at(-1).total_cost_usd, 1]);

    await session.applyFlagSettings({ toolSummaries: null });
    assert.equal(await session.backgroundTasks(), false);
    const waited = await say("Wait.", async (it) => {
      // The call is printed before it starts.
      if (it.message?.content[0].id === "wait") while (!(await session.backgroundTasks("wait")));
    });
    const task = only("user", waited)[0].tool_use_result.backgroundTaskId;
    await session.stopTask(task);
    let message;
    do message = (await session.next()).value;
    while (message.subtype !== "task_notification");
    assert.deepEqual([message.task_id, message.status], [task, "stopped"]);
    await end();
  },

  async reshaping() {
    const { session, say, end } = converse({
      allowedTools: ["mcp__shop"],
      canUseTool: async () => ({ behavior: "deny", message: "No." }),
      onElicitation: async () => ({ action: "accept", content: { crates: 2 } }),
      settings: { env: { FRUIT: "plums" } },
      settingsDelivery: "initialize",
      title: "The order",
    });
    const requestedSchema = { type: "object", properties: { crates: { type: "integer" } } };
    async function order() {
      const answer = await shop.instance.server.elicitInput({
        message: "How many?",
        requestedSchema,
      });
      return text(`Ordered ${answer.content.crates} crates.`);
    }
    const shop = createSdkMcpServer({ name: "shop", tools: [tool("order", "Orders.", {}, order)] });
    assert.deepEqual(await session.setMcpServers({ shop }), {
      added: ["shop"],
      removed: [],
      errors: {},
    });
    await session.applyFlagSettings({ effortLevel: "low" });
    await session.setMaxThinkingTokens(null, "omitted");
    assert.ok((await session.reloadSkills()).skills.length > 0);
    assert.equal((await session.reloadPlugins()).error_count, 0);
    await assert.rejects(session.setMcpPermissionModeOverride("shop", "default"), /ask rule/);
    assert.equal((await say("Order.")).at(-1).result, "Done.");
    await end();
  },
};

// Node's own report would quote the line that threw, which in the SDK is pages long.
await scenarios[scenario]().catch((error) => {
  console.error(error);
  process.exit(1);
});
