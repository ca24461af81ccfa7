// The frame around the pages: signing in, routing, and the loop that refreshes them.

/** @import { Page } from "./view.js" */

import { address, lastPosition, notePosition } from "./address.js";
import { Failure, forgetKept, recall, remember } from "./api.js";
import { h, patch } from "./dom.js";
import { number, plural, sentence } from "./format.js";
import { onKey } from "./keys.js";
import { approval, approvals } from "./pages/approvals.js";
import { conversation } from "./pages/conversation.js";
import { conversations } from "./pages/conversations.js";
import { deadLetter, deadLetters } from "./pages/dead-letters.js";
import { event } from "./pages/event.js";
import { followUps } from "./pages/follow-ups.js";
import { map } from "./pages/map.js";
import { notes } from "./pages/notes.js";
import { overview } from "./pages/overview.js";
import { ICON, signIn, staleLinkNote, takeToken, tryOfferedToken } from "./pages/sign-in.js";
import { society } from "./pages/society.js";
import { spending } from "./pages/spending.js";
import { tools } from "./pages/tools.js";
import { button, empty, pill } from "./parts.js";
import { problemsCard } from "./problems.js";
import { keepStill, letGo } from "./steady.js";
import { readable } from "./text.js";
import { host, interval, readWaiting, redraw, refresh, sample, wishes } from "./view.js";

/** However short the interval, lists are read no more often than this. It is also the pause between attempts. */
const LISTS_MS = 1000;

/**
 * @typedef {object} Section
 * @property {string} route
 * @property {string} label
 * @property {() => Page} all
 * @property {(id: string, leave: AbortSignal) => Page} [one] The page of an address that has an id.
 * @property {() => number} [count] How many of its items wait for a person.
 */

/** @type {Section[]} */
const SECTIONS = [
  { route: "overview", label: "Overview", all: overview, one: event, count: () => host.status?.problems.length ?? 0 },
  { route: "approvals", label: "Approvals", all: approvals, one: approval, count: () => host.approvals.total },
  { route: "dead-letters", label: "Dead letters", all: deadLetters, one: deadLetter, count: () => host.letters },
  { route: "conversations", label: "Conversations", all: conversations, one: conversation },
  { route: "follow-ups", label: "Follow-ups", all: followUps },
  { route: "spending", label: "Spending", all: spending },
  { route: "notes", label: "Notes", all: notes },
  { route: "map", label: "Map", all: map },
  { route: "tools", label: "Tools", all: tools },
  { route: "society", label: "Society", all: society },
];

const root = /** @type {HTMLElement} */ (document.getElementById("app"));
takeToken("");
let visit = enter();
let refused = false;
let frame = 0;
let wake = () => {};
/** When the lists were last read, or 0 if they are wanted now. */
let listed = 0;

/** Makes the page that the address names. */
function enter() {
  const { route, section: named, id } = address();
  const hasPrompt = new URLSearchParams(location.search).has("prompt");
  const wanted = named === "events" ? "overview" : named || (hasPrompt ? "conversations" : "overview");
  const section = SECTIONS.find((section) => section.route === wanted);
  const leave = new AbortController();
  const page = id && recall("token") ? section?.one?.(id, leave.signal) : section?.all();
  // Where to scroll once it has loaded.
  const position = /** @type {number | undefined} */ (lastPosition());
  return { route, section, page, leave, position, loaded: page?.isReady ?? false, error: "" };
}

function navigate() {
  visit.leave.abort();
  visit = enter();
  refused = false;
  letGo();
  document.body.style.minHeight = "";
  scrollTo(0, 0);
  draw();
  if (!root.querySelector("main:focus-within")) focusPage();
  root.querySelector("nav [aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  refresh();
}

/** @param {HashChangeEvent} event */
function onAddress({ oldURL }) {
  const hadToken = takeToken(new URL(oldURL).hash);
  // A page whose query has changed stays, and with it the focus.
  if (address().route === visit.route && (!hadToken || (visit.loaded && !refused))) refresh();
  else navigate();
}

function focusPage() {
  root.querySelector("main")?.focus({ preventScroll: true });
}

async function read() {
  const current = visit;
  try {
    await tryOfferedToken();
    await sample();
    host.reachable = true;
    if (Date.now() - listed < LISTS_MS) return;
    listed = Date.now();
    await readWaiting();
    await current.page?.load();
    current.loaded = true;
    current.error = "";
  } catch (error) {
    if (!(error instanceof Failure)) return reportError(error);
    if (error.status === 401) refused = current === visit;
    else if (["", "unreachable", "stopping"].includes(error.code)) host.reachable = false;
    else current.error = sentence(error.message);
    if (refused) current.leave.abort();
  }
}

function signOut() {
  remember("token", "");
  forgetKept();
  location.reload();
}

function switchTheme() {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (recall("theme") || preferred) === "dark" ? "light" : "dark";
  remember("theme", other === preferred ? "" : other);
  redraw();
}

function sidebar() {
  const links = SECTIONS.map((section) => {
    const count = section.count?.() ?? 0;
    const words = section.route === "overview" ? plural(count, "problem") : number(count);
    return h(
      "a",
      { href: `#/${section.route}`, "aria-current": section === visit.section && "page" },
      section.label,
      count > 0 && h("span.badge", { class: section.route }, words),
    );
  });
  return h(
    "aside",
    {},
    h("a.brand", { href: "#/overview" }, h("img", { src: ICON, alt: "" }), "Conatus"),
    h("nav", { "aria-label": "Pages" }, links),
    h(
      "footer",
      {},
      host.me && h("p.me", {}, readable(host.me.name ?? "Host's token"), " ", pill(host.me.role, "quiet")),
      h("span.link-state", { class: host.reachable ? "good" : "bad" }, host.reachable ? "Live" : "Offline"),
      button("Theme", switchTheme),
      button("Sign out", signOut),
    ),
  );
}

function content() {
  const { page, loaded, error } = visit;
  const home = h("a", { href: "#/overview" }, "go to the overview");
  if (!page) return empty("There is no such page", "Check the address, or ", home, ".");
  if (loaded) return [error && h("p.notice.bad", { role: "alert" }, `This page is out of date. ${error}`), page.view()];
  const advice = "This page keeps trying. Check the address and the host's log, or ";
  if (error) return [empty(error, advice, home, "."), problemsCard()];
  return host.reachable && h("p.loading", {}, "Loading…");
}

function dryRunNote() {
  if (!host.status?.dry_run) return null;
  return h(
    "p.notice.warn.dry-run",
    { role: "note" },
    h("strong", {}, "Dry run. "),
    "Only tools that read are run. Other calls are recorded and not made, and nobody is asked or told anything.",
  );
}

function banner() {
  return host.me?.banner ? h("p.notice.warn.dry-run", { role: "note" }, host.me.banner) : null;
}

function draw() {
  frame = 0;
  document.documentElement.dataset.theme = recall("theme");
  if (refused || !recall("token")) {
    document.title = "Sign in · Conatus";
    return patch(root, [signIn(refused, navigate)]);
  }
  const waiting = host.approvals.total ? `(${number(host.approvals.total)}) ` : "";
  const trouble = host.status?.ok === false ? "In trouble · " : "";
  const dry = host.status?.dry_run ? "Dry run · " : "";
  document.title = `${dry}${host.reachable ? waiting + trouble : "Offline · "}${visit.section?.label ?? "Not found"} · Conatus`;
  const offline = h(
    "p.notice.bad.offline",
    { role: "alert" },
    h("strong", {}, "The host is unreachable. "),
    "This is the last that was seen of it. Start it again, and the page will carry on by itself.",
  );
  const notices = [banner(), dryRunNote(), !host.reachable && offline, staleLinkNote()];
  const main = h("main", { key: visit.route, tabindex: -1 }, notices, content());
  const isHeld = keepStill(() =>
    patch(root, [h("button.skip", { onclick: focusPage }, "Skip to the page"), sidebar(), main]),
  );
  if (!visit.loaded) return;
  if (visit.position) scrollTo(0, visit.position);
  visit.position = undefined;
  visit.page?.onDrawn?.(isHeld);
}

wishes.addEventListener("redraw", () => (frame ||= requestAnimationFrame(draw)));
wishes.addEventListener("refresh", () => {
  listed = 0;
  wake();
});
history.scrollRestoration = "manual";
addEventListener("hashchange", onAddress);
addEventListener("scroll", () => {
  const hasArrived = visit.position === undefined && address().route === visit.route;
  if (hasArrived) notePosition();
});
addEventListener("keydown", onKey);
addEventListener("storage", ({ key }) => key?.endsWith(" token") && navigate());
document.addEventListener("visibilitychange", refresh);

draw();
for (;;) {
  const woken = new Promise((resolve) => (wake = () => resolve(null)));
  if (recall("token") && !refused) await read();
  // A hidden tab gets no animation frames, and its title should still say what waits.
  if (document.hidden) draw();
  else redraw();
  const timer = setTimeout(wake, host.reachable ? Math.max(interval(), document.hidden ? 5000 : 0) : LISTS_MS);
  await woken;
  clearTimeout(timer);
}
