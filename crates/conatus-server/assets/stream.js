// Following a conversation on one connection at most: a browser has six for a host, among all its tabs.

/** @import { Frame } from "./types.js" */

import { Failure, follow, path } from "./api.js";

const RETRY_MS = 1000;

/**
 * Follows a conversation until `leave`, through restarts of the host. A hidden tab holds no connection.
 * @param {string} id
 * @param {AbortSignal} leave
 * @param {(update: Frame) => void} onUpdate gets each event once, each turn as it changes, and `lagged` as each connection opens and ends
 */
export async function watch(id, leave, onUpdate) {
  let after = 0;
  while (!leave.aborted) {
    const hide = new AbortController();
    const signal = AbortSignal.any([leave, hide.signal]);
    document.addEventListener("visibilitychange", () => hide.abort(), { signal });
    try {
      if (!document.hidden) {
        await follow(path`conversations/${id}/events?delegated=true&turns=true&after=${after}`, signal, (update) => {
          if (update.update === "event" && update.conversation === id) after = update.sequence;
          onUpdate(update);
        });
      }
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
    } finally {
      hide.abort();
    }
    onUpdate({ update: "lagged", missed: 0 });
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}
