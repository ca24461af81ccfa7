// The small pieces that pages are made of.

/** @import { Child, Folded } from "./dom.js" */
/** @import { Summary } from "./types.js" */
/** @typedef {"good" | "warn" | "bad" | "busy" | "quiet"} Tone */

import { get, path } from "./api.js";
import { h } from "./dom.js";
import { number, relative, sentence, spent, tokens } from "./format.js";
import { redraw, refresh } from "./view.js";

/** Characters that show nothing, pass for a space, or change the direction of their neighbours. */
const UNSEEN = /((?:(?![ \n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])+)/u;

/** @type {Record<Summary["state"], [string, Tone]>} */
const STATES = {
  idle: ["Idle", "quiet"],
  running: ["Running", "busy"],
  awaiting_approval: ["Needs approval", "warn"],
  waiting: ["Waiting", "warn"],
};

/** @param {string} text */
export function hasUnseen(text) {
  return UNSEEN.test(text);
}

/**
 * Text in which each character that cannot be seen is replaced by its code point.
 * @param {string} text
 */
export function visible(text) {
  const name = (/** @type {string} */ character) =>
    `U+${character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;
  return text.split(UNSEEN).map((run, index) => (index % 2 ? h("mark", {}, [...run].map(name).join(" ")) : run));
}

/**
 * All of a value. Each string is set apart, so that right-to-left letters cannot reorder what is around it.
 * @param {unknown} value
 */
export function json(value) {
  const pieces = JSON.stringify(value ?? null, null, 2).split(/("[^"\\]*(?:\\.[^"\\]*)*")/s);
  const kind = (/** @type {number} */ index) => (pieces[index + 1]?.startsWith(":") ? "span.key" : "span.string");
  return h(
    "pre.json",
    {},
    pieces.map((piece, index) => (index % 2 ? h(kind(index), {}, visible(piece)) : piece)),
  );
}

/**
 * @param {Child} text
 * @param {Tone} tone
 */
export function pill(text, tone) {
  return h("span.pill", { class: tone }, text);
}

/** @param {Summary} summary */
export function statePill({ state }) {
  return pill(...STATES[state]);
}

/** @param {string[]} names */
export function chips(names) {
  return h(
    "span.chips",
    {},
    names.map((name) => h("code.chip", {}, visible(name))),
  );
}

/** @param {string} at */
export function time(at) {
  return h("time", { datetime: at, title: new Date(at).toLocaleString() }, relative(at));
}

/**
 * @param {string} id
 * @param {Child} text
 */
export function conversationLink(id, text) {
  return h("a", { href: path`#/conversations/${id}` }, text);
}

/**
 * @param {string} id
 * @param {Child} text
 */
export function eventLink(id, text) {
  return h("a", { href: path`#/events/${id}` }, text);
}

/**
 * @param {Child} title
 * @param {Child} about
 * @param {...Child} controls
 */
export function heading(title, about, ...controls) {
  const words = h("div", {}, h("h1", {}, title), h("p.muted", {}, about));
  return h("header.heading", {}, words, h("div.row", {}, controls));
}

/**
 * @param {string} title
 * @param {Child} aside
 * @param {...Child} content
 */
export function card(title, aside, ...content) {
  return h("section.card", { key: title }, h("header", {}, h("h2", {}, title), aside), content);
}

/**
 * @param {string} title
 * @param {...Child} advice
 */
export function empty(title, ...advice) {
  return h("div.empty", {}, h("strong", {}, title), h("p", {}, advice));
}

/** @param {string} message */
export function problem(message) {
  return message && h("p.notice.bad", { role: "alert" }, sentence(message));
}

/**
 * It is never `disabled`, which would take the focus away.
 * @param {string} label
 * @param {() => unknown} onclick
 * @param {{kind?: "primary" | "danger", busy?: boolean}} [options]
 */
export function button(label, onclick, { kind, busy = false } = {}) {
  const click = () => void (busy || onclick());
  return h("button", { key: label, type: "button", class: kind, "aria-disabled": busy, onclick: click }, label);
}

/**
 * @param {Child} summary
 * @param {Folded} content
 */
export function folded(summary, content) {
  return h("details", { ontoggle: redraw }, h("summary", {}, summary), content);
}

/**
 * @param {string} label
 * @param {(text: string) => void} onChange
 */
export function search(label, onChange) {
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => {
    onChange(target.value.trim());
    redraw();
  };
  return h("input", { type: "search", placeholder: label, "aria-label": label, oninput });
}

/**
 * @param {string} label
 * @param {string[]} columns those of numbers start with `#`
 * @param {Child} rows
 */
export function table(label, columns, rows) {
  const head = columns.map((name) => h(name.startsWith("#") ? "th.number" : "th", {}, name.replace(/^#/, "")));
  const whole = h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, rows));
  return h("div.scroll", { role: "region", "aria-label": label, tabindex: 0 }, whole);
}

/** @param {number} value */
export function numberCell(value) {
  return h("td.number", { class: value === 0 && "zero" }, number(value));
}

/** @param {Summary[]} summaries */
export function conversationList(summaries) {
  const item = (/** @type {Summary} */ summary) => {
    const { id, agent, parent, title, usage } = summary;
    // A summary counts only the turns that have ended.
    const cost = summary.state === "idle" && h("span", { title: tokens(usage) }, `${number(spent(usage))} tokens`);
    const facts = h("p.facts", {}, h("span", {}, agent, parent && ", as specialist"), time(summary.updated_at), cost);
    return h("li", { key: id }, h("div", {}, conversationLink(id, title || "Untitled"), facts), statePill(summary));
  };
  return h("ul.list", {}, summaries.map(item));
}

/**
 * A list that is read one page at a time.
 * @template T
 */
export class Pager {
  /** @type {{ items: T[], next: string | null }} */
  list = { items: [], next: null };
  /** The cursors that led to this page. @type {string[]} */
  trail = [];

  /** @param {string} route with its query */
  async load(route) {
    this.list = await get(route + path`&after=${this.trail.at(-1) ?? ""}`);
    if (!this.list.items.length && this.trail.pop()) await this.load(route);
  }

  controls() {
    const { trail, list } = this;
    const go = (/** @type {string[]} */ to) => () => {
      this.trail = to;
      refresh();
    };
    const previous = button("Previous", go(trail.slice(0, -1)), { busy: !trail.length });
    const next = button("Next", go([...trail, list.next ?? ""]), { busy: !list.next });
    return (trail.length > 0 || list.next) && h("div.row.pager", {}, previous, `Page ${trail.length + 1}`, next);
  }
}
