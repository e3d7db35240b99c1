// Starting a session: where, how, and its first prompt.

import { guardedButtons } from "../approvals/guard.js";
import { composer } from "../composer/composer.js";
import { inUse } from "../composer/draft.js";
import { sendPrompt } from "../composer/prompts.js";
import { settingsPickers } from "../composer/settings.js";
import { kindOf, messageOf, refresher } from "../connection.js";
import { sessionRoute } from "../context.js";
import { fill, h, report, sentence } from "../dom.js";
import { exact } from "../text/code.js";
import { revealed } from "../text/hidden.js";
import { count, oneLine } from "../text/units.js";
import { plainPage } from "./frame.js";

/** @import { CreateParams, TrustResponse } from "#protocol" */
/** @import { Draft } from "../composer/draft.js" */
/** @import { Context } from "../context.js" */

const RECENT_SESSIONS = 100;
const TITLE_CHARS = 80;

/**
 * @param {Context} context
 * @param {string} firstCwd Empty for that of the latest session.
 * @param {AbortSignal} signal
 */
export function newSessionPage(context, firstCwd, signal) {
  const { connection } = context;
  const directory = h("input", {
    value: firstCwd,
    list: "directories",
    placeholder: "/path/to/project",
    spellcheck: false,
    autocapitalize: "off",
  });
  const [known, notices] = [
    h("datalist", { id: "directories" }),
    h("div.notices", { role: "status" }),
  ];
  const worktree = h("input", { type: "checkbox" });
  /** @type {Pick<CreateParams, "permissionMode" | "model">} */
  const chosen = {};
  const pickers = settingsPickers((change) => Object.assign(chosen, change));
  const planned = () => ({ cwd: directory.value.trim(), ...chosen });
  const box = composer(
    connection,
    {
      subject: () => ({ newSession: planned() }),
      directory: () => planned().cwd,
      settings: pickers.elements,
      send,
    },
    signal,
  );
  let [keptIn, noticesLife] = ["", new AbortController()];
  /** @type {string | undefined} */
  let started;

  /** @param {Draft} draft */
  async function send(draft) {
    const sessionId = started ?? (await create());
    await sendPrompt(connection, sessionId, draft, "queue").catch((error) => {
      // The refusal is what the user needs to see, whether or not this works.
      if (!started) connection.call("session/delete", { sessionId }).catch(() => {});
      throw error;
    });
    // Else the start of an attached text would be the title, and not the user's words.
    const excerpts = inUse(draft).filter(({ block }) => block.type === "text");
    if (!started && excerpts.length > 0) {
      const words = excerpts.reduce((text, { label }) => text.replaceAll(label, ""), draft.text);
      const title = oneLine(words.trim() || draft.text, TITLE_CHARS);
      connection.call("session/update", { sessionId, title }).catch(report);
    }
    started = sessionId;
    if (!signal.aborted) context.go(sessionRoute(sessionId));
  }

  async function create() {
    if (!planned().cwd) throw new Error("name the directory to work in");
    const sessionId = crypto.randomUUID();
    const params = { ...planned(), sessionId, worktree: worktree.checked ? "" : undefined };
    await connection.insist("session/create", params).catch(async (error) => {
      // An attempt whose answer was lost may have made it.
      if (kindOf(error) !== "conflict") throw error;
      await connection.insist("session/get", { sessionId }).catch(() => Promise.reject(error));
    });
    return sessionId;
  }

  /** @param {TrustResponse} trust */
  function trustCard({ project, powers }) {
    const grant = () => connection.call("trust/grant", { cwd: project }).then(inspect);
    return h(
      "section.approval",
      h("header", h("h2", `Trust ${revealed(project)}?`)),
      h("p", "Its own files would then run, allow or set these. Until then, they have no effect."),
      h(
        "ul",
        powers.map((power) => h("li", h("code", exact(power)))),
      ),
      guardedButtons([["Trust it", grant]], noticesLife.signal),
    );
  }

  const inspect = refresher(
    async () => {
      const newSession = planned();
      const { cwd } = newSession;
      if (!cwd) return;
      const [setup, key, trust, others] = await Promise.all([
        connection.insist("chat/setup", { newSession }, signal),
        connection.insist("auth/status", { cwd }, signal),
        connection.insist("trust/get", { cwd }, signal),
        connection.insist("fleet/list", { checkoutOf: cwd }, signal),
      ]);
      pickers.show(setup, setup.models);
      if (cwd !== keptIn) box.keepIn({ directory: cwd });
      keptIn = cwd;
      noticesLife.abort();
      noticesLife = new AbortController();
      const busy = others.sessions.length;
      fill(
        notices,
        !key.ready &&
          h(
            "p.notice",
            "The daemon has no API key. Run ",
            h("code", "claudectl login"),
            " on its machine.",
          ),
        busy > 0 &&
          h(
            "p.notice",
            `This checkout has ${count(busy, "session")} at work. A worktree keeps their edits apart.`,
          ),
        !trust.trusted && trust.powers.length > 0 && trustCard(trust),
      );
    },
    (error) => fill(notices, h("p.problem", sentence(messageOf(error)))),
  );
  directory.onchange = inspect;
  signal.addEventListener("abort", () => noticesLife.abort());

  connection.insist("session/list", { limit: RECENT_SESSIONS }, signal).then(({ sessions }) => {
    const recent = [...new Set(sessions.map(({ cwd, originCwd }) => originCwd ?? cwd))];
    fill(
      known,
      recent.map((value) => h("option", { value })),
    );
    directory.value ||= recent[0] ?? "";
    if (!directory.value) directory.focus();
    else if (document.activeElement !== directory) box.focus();
    inspect();
  }, report);

  return plainPage(
    context,
    "New session",
    h("label.field", "Directory on the daemon's machine", directory),
    known,
    h("label.tick", worktree, "Work in a new git worktree"),
    box.element,
    notices,
  );
}
