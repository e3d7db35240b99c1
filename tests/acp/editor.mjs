// An editor made of the official SDK. It holds each message of the agent against the SDK's schema.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { createRequire } from "node:module";
import { Readable, Writable } from "node:stream";
import * as acp from "@agentclientprotocol/sdk/unstable";
import Ajv from "ajv/dist/2020.js";

const schemas = createRequire(import.meta.url);
const schema = schemas("@agentclientprotocol/sdk/schema/v1/schema.unstable.json");
const ajv = new Ajv({ strict: false, validateFormats: false });
ajv.addSchema({ $defs: schema.$defs }, "acp");

function validate(method, isResponse, value) {
  const isMeant = ([name, it]) =>
    it["x-method"] === method && name.endsWith("Response") === isResponse;
  const [name] = Object.entries(schema.$defs).find(isMeant);
  assert(ajv.validate(`acp#/$defs/${name}`, value), `no ${name}: ${JSON.stringify(value)}`);
}

export class Editor {
  updates = [];
  permissions = [];
  forms = [];
  // The ids of the options to choose or promises of them, and the responses to forms, in order.
  choices = [];
  answers = [];
  #news = new EventEmitter();

  static async start(program, clientCapabilities = {}, flags = []) {
    const editor = new Editor(program, flags);
    editor.about = await editor.call("initialize", { protocolVersion: 1, clientCapabilities });
    return editor;
  }

  constructor(program, flags) {
    this.child = spawn(program, ["acp", ...flags], { stdio: ["pipe", "pipe", "inherit"] });
    const lines = acp.ndJsonStream(
      Writable.toWeb(this.child.stdin),
      Readable.toWeb(this.child.stdout),
    );
    const methods = new Map();
    const outgoing = tap(({ id, method }) => method && methods.set(id, method));
    outgoing.readable.pipeTo(lines.writable);
    // The SDK mends or drops what does not fit, so the check comes before it.
    const incoming = tap(({ id, method, params, result }) => {
      if (method) validate(method, false, params);
      if (result) validate(methods.get(id), true, result);
      if (method === "session/update") this.updates.push(params.update);
      this.#news.emit("message");
    });
    this.agent = acp
      .client({ name: "test" })
      .onNotification("session/update", () => {})
      .onRequest("session/request_permission", async ({ params }) => {
        this.permissions.push(params);
        const optionId = await (this.choices.shift() ?? unexpected(params));
        return { outcome: { outcome: "selected", optionId } };
      })
      .onRequest("elicitation/create", ({ params }) => {
        this.forms.push(params);
        return this.answers.shift() ?? unexpected(params);
      })
      .connect({
        writable: outgoing.writable,
        readable: lines.readable.pipeThrough(incoming),
      }).agent;
  }

  call(method, params = {}) {
    return this.agent.request(method, params);
  }

  // For new, load, resume and fork.
  async open(how, params = {}) {
    const opened = await this.call(`session/${how}`, {
      cwd: process.cwd(),
      mcpServers: [],
      ...params,
    });
    this.sessionId = opened.sessionId ?? params.sessionId;
    return opened;
  }

  prompt(...blocks) {
    const prompt = blocks.map((it) => (typeof it === "string" ? { type: "text", text: it } : it));
    return this.call("session/prompt", { sessionId: this.sessionId, prompt });
  }

  of(kind) {
    return this.updates.filter((update) => update.sessionUpdate === kind);
  }

  async until(kind) {
    while (this.of(kind).length === 0) await once(this.#news, "message");
    return this.of(kind).at(-1);
  }

  text(of) {
    const chunks = this.of(`${of}_chunk`);
    return chunks.map(({ content }) => content.text ?? "").join("");
  }

  // Each as its updates have left it.
  calls() {
    const calls = new Map();
    for (const { sessionUpdate, ...fields } of this.updates) {
      if (sessionUpdate === "tool_call") {
        assert(!calls.has(fields.toolCallId), `${fields.toolCallId} came twice`);
        calls.set(fields.toolCallId, fields);
      } else if (sessionUpdate === "tool_call_update") {
        Object.assign(calls.get(fields.toolCallId), fields);
      }
    }
    return [...calls.values()];
  }

  async quit() {
    this.child.stdin.end();
    assert.deepEqual(await once(this.child, "exit"), [0, null]);
  }
}

function tap(look) {
  return new TransformStream({
    transform(message, next) {
      try {
        look(message);
      } catch (error) {
        fail(error);
      }
      next.enqueue(message);
    },
  });
}

function unexpected(request) {
  fail(`no answer is prepared for ${JSON.stringify(request)}`);
}

// Inside a stream or a handler, the SDK would swallow an exception.
function fail(cause) {
  console.error(cause);
  process.exit(1);
}
