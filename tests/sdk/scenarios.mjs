// Drives claudectl through the TypeScript Agent SDK. tests/e2e/sdks.rs scripts the model for each.

import assert from "node:assert/strict";
import { EventEmitter, on } from "node:events";
import { existsSync } from "node:fs";
import { createSdkMcpServer, query, tool } from "@anthropic-ai/claude-agent-sdk";
import { z } from "zod";

const [scenario, pathToClaudeCodeExecutable] = process.argv.slice(2);

const start = (prompt, options) =>
  query({ prompt, options: { pathToClaudeCodeExecutable, ...options } });
const only = (kind, messages) => messages.filter((it) => it.type === kind || it.subtype === kind);
const text = (words) => ({ content: [{ type: "text", text: words }] });

async function ask(prompt, options) {
  const messages = [];
  for await (const message of start(prompt, options)) messages.push(message);
  return messages;
}

// A session of several turns. `say` returns the messages of one, and shows each to `watch`.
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
    input.emit("prompt", prompt);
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
    await ask("Four.", { resume });
    await assert.rejects(ask("Five.", { resume: "ffffffff" }), /no session's id starts with/);
  },

  // What the Python SDK has no call for.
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
    await assert.rejects(session.seedReadState("a", 0), /not supported/);
    assert.equal((await say("Order.")).at(-1).result, "Done.");
    await end();
  },
};

await scenarios[scenario]();
