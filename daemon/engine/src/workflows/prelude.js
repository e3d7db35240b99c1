// What a workflow script can call. The value of this file installs that, and returns the functions
// through which the daemon drives the script. Nothing here may depend on time or chance, since a
// script is run again from its start against its stored results.
(maxSteps, maxLines) => {
  const MAX_ITEMS = 4096;
  const LINE_CHARS = 1000;
  const { parse, stringify } = JSON;
  const waiting = new Map();
  let news = { calls: [], lines: [] };
  let steps = 0;
  let lines = 0;
  let outputTokens = 0;
  let currentPhase;

  // JSON would write these as {}.
  const plain = (_, item) => {
    if (item instanceof Set) return [...item];
    if (item instanceof Map) return Object.fromEntries(item);
    return item instanceof Error ? String(item) : item;
  };
  const settled = (key, item) => {
    if (item instanceof Promise) throw new TypeError("the result holds a promise; await it first");
    return plain(key, item);
  };
  const shown = (value) => {
    if (typeof value === "string") return value;
    return value instanceof Error ? String(value) : (stringify(value, plain) ?? String(value));
  };
  // Half of a surrogate pair, as slice() can leave one, is no text that the daemon could read.
  const json = (value) =>
    stringify(value, (_, item) => (typeof item === "string" ? item.toWellFormed() : item));

  const say = (text, isPhase = false) => {
    if (lines++ < maxLines) news.lines.push({ text: text.slice(0, LINE_CHARS), isPhase });
  };

  const ask = (call) =>
    new Promise((resolve, reject) => {
      if (steps >= maxSteps) {
        throw new RangeError(
          `a workflow may take ${maxSteps} steps (workflows.max_agents in config.toml)`,
        );
      }
      news.calls.push(json({ ...call, number: steps }));
      waiting.set(steps++, { resolve, reject });
    });

  const agent = async (prompt, options) => {
    if (typeof prompt !== "string" || prompt.trim() === "") {
      throw new TypeError("agent() needs a prompt, as a string");
    }
    const {
      label,
      phase = currentPhase,
      schema,
      model,
      effort,
      agentType,
      isolation,
    } = options ?? {};
    const text = (value) => (value === undefined || value === null ? undefined : String(value));
    return ask({
      label: text(label),
      phase: text(phase),
      task: {
        agent: {
          prompt,
          schema,
          model: text(model),
          effort: text(effort),
          agentType: text(agentType),
          isolation: text(isolation),
        },
      },
    });
  };

  const list = (items, name) => {
    if (!Array.isArray(items)) throw new TypeError(`${name}() needs an array`);
    if (items.length > MAX_ITEMS) throw new RangeError(`${name}() takes up to ${MAX_ITEMS} items`);
    return items;
  };

  const orNull = async (work) => {
    try {
      return await work();
    } catch (error) {
      news.dropped = [(news.dropped?.[0] ?? 0) + 1, shown(error).slice(0, LINE_CHARS)];
      return null;
    }
  };

  const parallel = async (tasks) =>
    Promise.all(
      list(tasks, "parallel").map((task) =>
        orNull(() => (typeof task === "function" ? task() : task)),
      ),
    );

  const pipeline = async (items, ...stages) => {
    if (stages.some((stage) => typeof stage !== "function")) {
      throw new TypeError("each stage of pipeline() must be a function");
    }
    const pass = async (item, index) => {
      let result = item;
      for (const stage of stages) result = await stage(result, item, index);
      return result;
    };
    return Promise.all(
      list(items, "pipeline").map((item, index) => orNull(() => pass(item, index))),
    );
  };

  const workflow = async (name, args) => {
    const saved = name?.name ?? name;
    if (typeof saved !== "string") throw new TypeError("workflow() needs a saved workflow's name");
    const source = await ask({ phase: currentPhase, task: { workflow: saved } });
    const nested = async () => {
      throw new Error("a workflow that another has started can't start a third");
    };
    return new Function(`return ${source}`)()(args, nested)();
  };

  const refused = (what) => () => {
    throw new Error(`${what} is not available, so that a workflow can be resumed; pass it in args`);
  };
  const clock = refused("The time");
  Date.now = clock;
  Date.prototype.constructor = globalThis.Date = new Proxy(Date, {
    apply: clock,
    construct: (target, values, made) =>
      values.length === 0 ? clock() : Reflect.construct(target, values, made),
  });
  Math.random = refused("Randomness");

  const log = (...values) => say(values.map(shown).join(" "));
  Object.assign(globalThis, {
    agent,
    parallel,
    pipeline,
    log,
    phase: (title) => {
      currentPhase = String(title);
      say(currentPhase, true);
    },
    console: { log, info: log, warn: log, error: log },
    budget: { total: null, spent: () => outputTokens, remaining: () => Infinity },
  });

  return {
    start(script, args) {
      script(args === undefined ? undefined : parse(args), workflow)()
        .then((value) => {
          news.result = typeof value === "string" ? value : (stringify(value, settled, 1) ?? "");
        })
        .catch((error) => {
          news.error = `${shown(error)}\n${error?.stack ?? ""}`;
        });
    },
    settle(answer) {
      const { number, value, thrown, tokens } = parse(answer);
      const { resolve, reject } = waiting.get(number);
      waiting.delete(number);
      outputTokens += tokens;
      if (thrown === null) resolve(value);
      else reject(new Error(thrown));
    },
    take() {
      const taken = json({ ...news, waits: waiting.size > 0 });
      news = { calls: [], lines: [] };
      return taken;
    },
  };
};
