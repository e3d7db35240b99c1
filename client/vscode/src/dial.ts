// The WebSocket from the extension host to a daemon.

import { once } from "node:events";
import * as net from "node:net";
import { text } from "node:stream/consumers";
import * as tls from "node:tls";
import WebSocket from "ws";
import {
  type Dial,
  messageOf,
  type WireListener,
} from "../../../daemon/server/console/connection.js";
import { Refusal, type Route, routeTo, type Target } from "./hosts";

const CONNECT_MS = 10_000;
const REVOKED = 1008;

export function dial(target: Target): Dial {
  return (listener) => {
    const abandoned = new AbortController();
    let socket: WebSocket | undefined;
    const open = async () => {
      const route = await routeTo(target);
      const stream = await connect(route);
      if (abandoned.signal.aborted) stream.destroy();
      else socket = upgrade(stream, route.token, listener);
    };
    open().catch((error) => listener.closed(messageOf(error), error instanceof Refusal));
    return {
      send: (message) => socket?.send(message),
      close() {
        abandoned.abort();
        socket?.terminate();
      },
    };
  };
}

/** Nothing is sent until the certificate is known to be the pinned one. */
async function connect({ address, fingerprint }: Route): Promise<net.Socket> {
  const at = address.lastIndexOf(":");
  const place = {
    host: address.slice(0, at).replace(/^\[|\]$/g, ""),
    port: Number(address.slice(at + 1)),
  };
  // The pin takes the place of an authority.
  const secure = { ...place, rejectUnauthorized: false, minVersion: "TLSv1.3" } as const;
  const stream = fingerprint ? tls.connect(secure) : net.connect(place);
  try {
    const signal = AbortSignal.timeout(CONNECT_MS);
    await once(stream, fingerprint ? "secureConnect" : "connect", { signal });
    if (stream instanceof tls.TLSSocket) {
      const found = stream.getPeerCertificate().fingerprint256?.replaceAll(":", "").toLowerCase();
      if (found !== fingerprint) {
        throw new Refusal(
          `${address} has another certificate than the pinned one; if that is expected, pair again`,
        );
      }
    }
    return stream;
  } catch (error) {
    stream.destroy();
    throw error instanceof Error && error.name === "AbortError"
      ? new Error(`${address} does not answer`)
      : error;
  }
}

function upgrade(stream: net.Socket, token: string, listener: WireListener): WebSocket {
  const ip = stream.remoteAddress?.split("%")[0] ?? "";
  const host = `${net.isIPv6(ip) ? `[${ip}]` : ip}:${stream.remotePort}`;
  // VS Code sends an extension's requests through its own proxy agent, which would drop the checked
  // stream. It leaves those to a Unix socket alone, and if it did not, this path leads nowhere.
  const socket = new WebSocket("ws+unix:/dev/null:/rpc", {
    createConnection: () => stream,
    headers: { host, authorization: `Bearer ${token}` },
    handshakeTimeout: CONNECT_MS,
  });
  let [cause, isFinal] = ["", false];
  socket.on("open", listener.opened);
  socket.on("message", (data) => listener.received(data.toString()));
  socket.on("unexpected-response", async (_, response) => {
    isFinal = response.statusCode === 401;
    cause = (await text(response).catch(() => "")).trim() || `HTTP ${response.statusCode}`;
    socket.terminate();
  });
  socket.on("error", (error) => {
    cause ||= error.message;
  });
  socket.on("close", (code, reason) => {
    listener.closed(
      cause || reason.toString() || "the connection was lost",
      isFinal || code === REVOKED,
    );
  });
  return socket;
}
