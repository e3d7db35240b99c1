// A wire from the webview to the daemon, through the extension host. The token stays in the host.

import type { Dial, Wire, WireListener } from "../../../daemon/server/console/connection.js";

/** Each names its wire, so that news of an earlier one can't pass for the present one's. */
export type ToHost =
  { type: "dial" | "close"; wire: string } | { type: "send"; wire: string; text: string };

export type ToWebview =
  | { type: "opened"; wire: string }
  | { type: "received"; wire: string; text: string }
  | { type: "closed"; wire: string; cause: string; isFinal?: boolean };

export function hostEnd(dial: Dial, post: (message: ToWebview) => void) {
  let current: { id: string; wire: Wire } | undefined;
  const close = () => {
    current?.wire.close();
    current = undefined;
  };
  return {
    close,
    receive(message: ToHost) {
      const { wire } = message;
      if (message.type === "dial") {
        close();
        const listener: WireListener = {
          opened: () => post({ type: "opened", wire }),
          received: (text) => post({ type: "received", wire, text }),
          closed: (cause, isFinal) => post({ type: "closed", wire, cause, isFinal }),
        };
        current = { id: wire, wire: dial(listener) };
      } else if (wire === current?.id) {
        if (message.type === "send") current.wire.send(message.text);
        else close();
      }
    },
  };
}

export function webviewEnd(post: (message: ToHost) => void) {
  let current: { id: string; listener: WireListener } | undefined;
  const dial: Dial = (listener) => {
    const wire = crypto.randomUUID();
    current = { id: wire, listener };
    post({ type: "dial", wire });
    return {
      send: (text) => post({ type: "send", wire, text }),
      close: () => post({ type: "close", wire }),
    };
  };
  return {
    dial,
    receive(message: ToWebview) {
      if (message.wire !== current?.id) return;
      if (message.type === "opened") current.listener.opened();
      else if (message.type === "received") current.listener.received(message.text);
      else if (message.type === "closed") current.listener.closed(message.cause, message.isFinal);
    },
  };
}
