// Numbers, times and names as people read them.

/** @import { Address, Usage } from "./types.js" */

import { now } from "./view.js";

const PLAIN = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {number} value */
export function number(value) {
  return (value >= 1e6 ? COMPACT : PLAIN).format(value);
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function plural(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {{ items: unknown[], next: string | null }} list */
export function size({ items, next }) {
  return `${items.length}${next ? "+" : ""}`;
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  return rough(ms);
}

/** @param {number} ms */
function rough(ms) {
  const minutes = Math.round(ms / 60_000);
  if (ms < 60_000) return `${Math.round(ms / 1000)} s`;
  if (minutes < 90) return `${minutes} min`;
  return minutes < 48 * 60 ? `${Math.round(minutes / 60)} h` : `${Math.round(minutes / 1440)} days`;
}

/** @param {string} time */
export function relative(time) {
  const ago = now() - Date.parse(time);
  if (Math.abs(ago) < 5000) return "just now";
  return ago > 0 ? `${rough(ago)} ago` : `in ${rough(-ago)}`;
}

/** @param {Usage} usage */
export function tokens({ input_tokens, output_tokens }) {
  return `${number(input_tokens)} in · ${number(output_tokens)} out`;
}

/** @param {Usage[]} usages */
export function total(usages) {
  const sum = (/** @type {keyof Usage} */ count) => usages.reduce((sum, usage) => sum + (usage[count] ?? 0), 0);
  return {
    input_tokens: sum("input_tokens"),
    output_tokens: sum("output_tokens"),
    cached_input_tokens: sum("cached_input_tokens"),
  };
}

/** @param {Usage} usage */
export function spent(usage) {
  return usage.input_tokens + usage.output_tokens;
}

/** @param {Address | null} address */
export function who(address) {
  if (!address) return "outside the agents";
  return address.key === undefined ? address.agent : `${address.agent} (${address.key})`;
}

/** @param {string} text */
export function sentence(text) {
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.!?]$/.test(text) ? "" : ".");
}
