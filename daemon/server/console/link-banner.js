// Says when the daemon can't be reached.

import { h, sentence, setText } from "./dom.js";

/**
 * @param {import("./connection.js").Connection} connection
 * @param {AbortSignal} signal
 */
export function linkBanner(connection, signal) {
  const banner = h("p.banner", { role: "status" });
  connection.watch(({ state, cause }) => {
    const text = state === "refused" ? cause : cause && `Reconnecting to the daemon: ${cause}`;
    setText(banner, sentence(text));
  }, signal);
  return banner;
}
