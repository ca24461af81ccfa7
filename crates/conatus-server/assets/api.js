// The host's API, and what the browser remembers of it.

/** @import { Frame } from "./types.js" */

const ROOT = new URL("..", import.meta.url);
const PATIENCE_MS = 15_000;

/** A request that failed. Its `status` is 0 if there was no answer. */
export class Failure extends Error {
  /**
   * @param {number} status
   * @param {string} code
   * @param {string} message
   */
  constructor(status, code, message) {
    super(message);
    this.status = status;
    this.code = code;
  }
}

/** @param {"token" | "interval" | "name" | "theme"} setting */
export function recall(setting) {
  return localStorage.getItem(`conatus ${ROOT.pathname} ${setting}`) ?? "";
}

/**
 * @param {Parameters<typeof recall>[0]} setting
 * @param {string} value
 */
export function remember(setting, value) {
  localStorage.setItem(`conatus ${ROOT.pathname} ${setting}`, value);
}

/**
 * `JSON.parse`, except that an integer too large for a double keeps its digits.
 * @param {string} text
 * @returns {any}
 */
export function parse(text) {
  const raw = Reflect.get(JSON, "rawJSON");
  /** @type {(key: string, value: unknown, context?: {source?: string}) => unknown} */
  const exact = (_, value, context) =>
    context?.source && Number.isInteger(value) && !Number.isSafeInteger(value) ? raw(context.source) : value;
  return JSON.parse(text, /\d{16}/.test(text) ? exact : undefined);
}

/**
 * A tag for paths, which encodes what is put into them.
 * @param {TemplateStringsArray} parts
 * @param {...(string | number)} values
 */
export function path(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/**
 * @param {string} route
 * @param {RequestInit} request
 * @param {string} accept
 */
async function open(route, request, accept) {
  const headers = { accept, authorization: `Bearer ${recall("token")}`, "content-type": "application/json" };
  const response = await fetch(new URL(`api/${route}`, ROOT), { ...request, headers }).catch(unanswered);
  if (response.ok) return response;
  // A proxy answers in words of its own for a host that is down.
  const { error } = await response.json().catch(() => ({}));
  throw new Failure(response.status, error?.code ?? "", error?.message ?? `the answer was HTTP ${response.status}`);
}

/** @returns {never} */
function unanswered() {
  throw new Failure(0, "unreachable", "the host did not answer");
}

/**
 * @param {"GET" | "POST" | "DELETE"} method
 * @param {string} route
 * @param {unknown} [body]
 * @param {AbortSignal} [signal]
 */
export async function send(method, route, body, signal) {
  const response = await open(route, { method, body: JSON.stringify(body), signal }, "application/json");
  return parse(await response.text().catch(unanswered));
}

/** @param {string} route */
export function get(route) {
  return send("GET", route, undefined, AbortSignal.timeout(PATIENCE_MS));
}

/**
 * Reads a stream of updates until it ends. It uses `fetch`, because `EventSource` cannot send the token.
 * The first update is `lagged`, since the pieces of a reply that has begun will not come.
 * @param {string} route
 * @param {AbortSignal} signal
 * @param {(update: Frame) => void} onUpdate
 */
export async function follow(route, signal, onUpdate) {
  const response = await open(route, { signal }, "text/event-stream");
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  onUpdate({ update: "lagged", missed: 0 });
  while (reader) {
    const { done, value } = await reader.read().catch(unanswered);
    if (done) return;
    const lines = value.split("\n");
    lines[0] = unread + lines[0];
    unread = lines.pop() ?? "";
    for (const line of lines.filter((line) => line.startsWith("data:"))) {
      const update = parse(line.slice("data:".length));
      if (!update.update) throw new Failure(503, update.error?.code, update.error?.message);
      onUpdate(update);
    }
  }
}
