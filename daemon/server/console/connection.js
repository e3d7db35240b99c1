// JSON-RPC over any wire. It reconnects, and takes its subscriptions up again.
// It uses nothing of a browser's, so that the VS Code extension can use it too.

/** @import { Methods, Topics } from "#protocol" */

/**
 * @typedef {object} WireListener
 * @property {() => void} opened
 * @property {(text: string) => void} received
 * @property {(cause: string, isFinal?: boolean) => void} closed No retry mends a final failure.
 *
 * @typedef {{ send(text: string): void, close(): void }} Wire
 * @typedef {(listener: WireListener) => Wire} Dial It calls the listener only after it returns.
 * @typedef {{ state: "connecting" | "open" | "refused", cause: string }} LinkStatus
 * @typedef {(error: RpcError | null, result?: any) => void} Settle
 */

const FIRST_RETRY_MS = 250;
const LAST_RETRY_MS = 5000;
const PING_MS = 20_000;
/** A phone that changes networks leaves a socket that is dead and never closes. */
const UNANSWERED_PINGS = 2;

export class RpcError extends Error {
  /**
   * @param {string} kind The daemon's name for it, or `disconnected`.
   * @param {string} message
   */
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }
}

/** @param {unknown} error */
export const kindOf = (error) => (error instanceof RpcError ? error.kind : undefined);

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {unknown} error */
const passes = (error) => kindOf(error) === "disconnected" || kindOf(error) === "unavailable";

const disconnected = () => new RpcError("disconnected", "the daemon can't be reached");

export class Connection {
  /** @type {LinkStatus} */
  status = { state: "connecting", cause: "" };
  #dial;
  /** @type {Wire | undefined} */
  #wire;
  #lastId = 0;
  #retryMs = FIRST_RETRY_MS;
  #pings = 0;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;
  /** @type {Map<number, Settle>} */
  #calls = new Map();
  /** @type {Map<number, (notification: { result?: any, error?: unknown }) => void>} */
  #subscriptions = new Map();
  /** @type {Set<(status: LinkStatus) => void>} */
  #watchers = new Set();

  /** @param {Dial} dial */
  constructor(dial) {
    this.#dial = dial;
    this.#connect();
  }

  /**
   * Tells the status now, and each change of it.
   * @param {(status: LinkStatus) => void} watcher
   * @param {AbortSignal} signal
   */
  watch(watcher, signal) {
    if (signal.aborted) return;
    this.#watchers.add(watcher);
    signal.addEventListener("abort", () => this.#watchers.delete(watcher));
    watcher(this.status);
  }

  /**
   * One attempt. Nothing is kept for later, when the user may no longer want it.
   * @template {keyof Methods} M
   * @param {M} method
   * @param {Methods[M]["params"]} params
   * @returns {Promise<Methods[M]["result"]>}
   */
  call(method, params) {
    return new Promise((resolve, reject) => {
      this.#send(method, params, (error, result) => (error ? reject(error) : resolve(result)));
    });
  }

  /**
   * For a call that may be repeated: it waits for the daemon, and is sent until it is answered.
   * @template {keyof Methods} M
   * @param {M} method
   * @param {Methods[M]["params"]} params
   * @param {AbortSignal} [signal] Once it aborts, the call fails even if it was answered.
   * @returns {Promise<Methods[M]["result"]>}
   */
  async insist(method, params, signal) {
    for (;;) {
      signal?.throwIfAborted();
      try {
        const result = await this.call(method, params);
        signal?.throwIfAborted();
        return result;
      } catch (error) {
        if (!passes(error) || this.status.state === "refused") throw error;
        await this.#nextStatus();
      }
    }
  }

  /**
   * Subscribes now and after each lost connection, until the signal aborts.
   * @template {keyof Topics} T
   * @param {T} topic
   * @param {object} follower
   * @param {() => Topics[T]["params"]} follower.start Says where each subscription starts.
   * @param {(event: Topics[T]["event"]) => void} follower.event
   * @param {(error: RpcError) => void} follower.failed The daemon refuses it.
   * @param {AbortSignal} signal
   */
  follow(topic, { start, event, failed }, signal) {
    /** @type {number | undefined} */
    let id;
    const leave = () => {
      if (id !== undefined && this.#subscriptions.delete(id)) {
        this.#send(`${topic}/unsubscribe`, { subscription: id }, () => {});
      }
    };
    /** @param {LinkStatus} status */
    const join = (status) => {
      id = undefined;
      if (status.state !== "open" || status !== this.status || signal.aborted) return;
      this.#send(`${topic}/subscribe`, start(), (error, accepted) => {
        if (error) return passes(error) || signal.aborted ? undefined : failed(error);
        id = accepted;
        this.#subscriptions.set(accepted, (notification) => {
          if (!notification.error) return event(notification.result);
          this.#subscriptions.delete(accepted);
          setTimeout(() => status === this.status && join(status), LAST_RETRY_MS);
        });
        if (signal.aborted) leave();
      });
    };
    signal.addEventListener("abort", leave);
    this.watch(join, signal);
  }

  /** Waits out the first attempt to connect, and says why if there is no connection. */
  async opened() {
    if (this.status.state === "connecting" && !this.status.cause) await this.#nextStatus();
    const { state, cause } = this.status;
    if (state !== "open") throw new RpcError("disconnected", `can't reach the daemon: ${cause}`);
  }

  /** Dials at once if it was waiting to. */
  hurry() {
    if (!this.#wire && this.status.state === "connecting") this.#connect();
  }

  close() {
    this.#drop("the connection was closed", true);
  }

  #connect() {
    const wire = this.#dial({
      opened: () => {
        if (wire !== this.#wire) return;
        this.#retryMs = FIRST_RETRY_MS;
        this.#announce({ state: "open", cause: "" });
      },
      received: (text) => wire === this.#wire && this.#receive(text),
      closed: (cause, isFinal = false) => wire === this.#wire && this.#drop(cause, isFinal),
    });
    this.#wire = wire;
    this.#pings = 0;
    this.#after(PING_MS, () => this.#ping());
  }

  #ping() {
    if (this.#pings++ === UNANSWERED_PINGS) return this.#drop("it does not answer", false);
    this.#send("daemon/info", {}, () => {});
    this.#after(PING_MS, () => this.#ping());
  }

  /**
   * @param {string} cause
   * @param {boolean} isFinal
   */
  #drop(cause, isFinal) {
    const [wire, unanswered] = [this.#wire, [...this.#calls.values()]];
    this.#wire = undefined;
    wire?.close();
    this.#calls.clear();
    this.#subscriptions.clear();
    clearTimeout(this.#timer);
    if (!isFinal) this.#after(this.#retryMs, () => this.#connect());
    this.#retryMs = Math.min(this.#retryMs * 2, LAST_RETRY_MS);
    this.#announce({ state: isFinal ? "refused" : "connecting", cause });
    for (const settle of unanswered) settle(disconnected());
  }

  /**
   * @param {number} ms
   * @param {() => void} action
   */
  #after(ms, action) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(action, ms);
  }

  /** @param {LinkStatus} status */
  #announce(status) {
    this.status = status;
    for (const watcher of [...this.#watchers]) watcher(status);
  }

  #nextStatus() {
    return new Promise((resolve) => {
      const once = () => resolve(this.#watchers.delete(once));
      this.#watchers.add(once);
    });
  }

  /**
   * A callback and no promise, since a subscription's first event may follow in the same task.
   * @param {string} method
   * @param {unknown} params
   * @param {Settle} settle
   */
  #send(method, params, settle) {
    if (this.status.state !== "open") return settle(disconnected());
    const id = ++this.#lastId;
    this.#calls.set(id, settle);
    this.#wire?.send(JSON.stringify({ jsonrpc: "2.0", id, method, params }));
  }

  /** @param {string} text */
  #receive(text) {
    this.#pings = 0;
    const { id, params, result, error } = JSON.parse(text);
    if (params) return this.#subscriptions.get(params.subscription)?.(params);
    const settle = this.#calls.get(id);
    this.#calls.delete(id);
    settle?.(error ? new RpcError(error.data?.kind ?? "internal", error.message) : null, result);
  }
}

/**
 * Runs one at a time. Whatever asks for it meanwhile is served by one more run.
 * @param {() => Promise<void>} load
 * @param {(error: unknown) => void} failed
 */
export function refresher(load, failed) {
  let [isRunning, isWanted] = [false, false];
  return async () => {
    isWanted = true;
    if (isRunning) return;
    isRunning = true;
    while (isWanted) {
      isWanted = false;
      await load().catch(failed);
    }
    isRunning = false;
  };
}
