// What all pages share: the latest state of the host, and the means to have it read or drawn again.

/** @import { ApprovalPage, DeadLetterPage, Snapshot, Status } from "./types.js" */
/** @import { Child } from "./dom.js" */

/**
 * @typedef {object} Page
 * @property {() => Promise<unknown>} load Reads its data. It is called at each refresh.
 * @property {() => Child} view Is called only after a load has succeeded.
 */

import { get, recall } from "./api.js";

export const SAMPLES = 25;
export const INTERVAL = { least: 100, usual: 2000, most: 3_600_000 };

export const host = {
  /** The latest snapshots, oldest first. @type {Snapshot[]} */
  samples: [],
  /** @type {Status | undefined} */
  status: undefined,
  /** @type {ApprovalPage} */
  approvals: { items: [], next: null },
  /** @type {DeadLetterPage} */
  letters: { items: [], next: null },
  reachable: true,
  /** How far the host's clock is ahead of the browser's, in milliseconds. */
  ahead: 0,
};

export const wishes = new EventTarget();

export function redraw() {
  wishes.dispatchEvent(new Event("redraw"));
}

export function refresh() {
  wishes.dispatchEvent(new Event("refresh"));
}

export function interval() {
  return Math.min(Math.max(Number(recall("interval")) || INTERVAL.usual, INTERVAL.least), INTERVAL.most);
}

/** @param {string} title of a figure that one process counts, and not its whole cluster */
export function local(title) {
  return host.samples.at(-1)?.in_cluster ? `${title}, on this worker` : title;
}

export function now() {
  return Date.now() + host.ahead;
}

export async function sample() {
  /** @type {Snapshot} */
  const snapshot = await get("snapshot");
  host.samples = [...host.samples, snapshot].slice(-SAMPLES);
  host.ahead = Date.parse(snapshot.timestamp) - Date.now();
}

export async function readWaiting() {
  // The status comes first, because it still answers when the store is failing and the lists do not.
  host.status = await get("status");
  [host.approvals, host.letters] = await Promise.all([get("approvals"), get("dead-letters?limit=20")]);
}

/** Something that a person sets off. It runs once at a time, and keeps its error to be shown beside it. */
export class Action {
  busy = false;
  error = "";

  /** @param {() => Promise<unknown>} work */
  async run(work) {
    if (this.busy) return;
    [this.busy, this.error] = [true, ""];
    redraw();
    try {
      await work();
    } catch (error) {
      this.error = error instanceof Error ? error.message : String(error);
    }
    this.busy = false;
    redraw();
    refresh();
  }
}
