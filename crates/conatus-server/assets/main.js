// The frame around the pages: signing in, routing, and the loop that refreshes them.

/** @import { Page } from "./view.js" */

import { Failure, recall, remember } from "./api.js";
import { h, patch } from "./dom.js";
import { plural, sentence, size } from "./format.js";
import { approvals } from "./pages/approvals.js";
import { conversation } from "./pages/conversation.js";
import { conversations } from "./pages/conversations.js";
import { deadLetters } from "./pages/dead-letters.js";
import { event } from "./pages/event.js";
import { map } from "./pages/map.js";
import { overview } from "./pages/overview.js";
import { ICON, signIn, takeToken } from "./pages/sign-in.js";
import { society } from "./pages/society.js";
import { tools } from "./pages/tools.js";
import { button, empty } from "./parts.js";
import { problemsCard } from "./problems.js";
import { host, interval, readWaiting, redraw, refresh, sample, wishes } from "./view.js";

/** However short the interval, lists are read no more often than this. It is also the pause between attempts. */
const LISTS_MS = 1000;

/** @type {{route: string, label: string, make: () => Page, waiting?: "approvals" | "letters"}[]} */
const SECTIONS = [
  { route: "overview", label: "Overview", make: overview },
  { route: "approvals", label: "Approvals", make: approvals, waiting: "approvals" },
  { route: "conversations", label: "Conversations", make: conversations },
  { route: "map", label: "Map", make: map },
  { route: "tools", label: "Tools", make: tools },
  { route: "society", label: "Society", make: society },
  { route: "dead-letters", label: "Dead letters", make: deadLetters, waiting: "letters" },
];

const root = /** @type {HTMLElement} */ (document.getElementById("app"));
let visit = enter();
let refused = false;
let frame = 0;
let wake = () => {};
/** When the lists were last read, or 0 if they are wanted now. */
let listed = 0;

/** Makes the page that the address names. */
function enter() {
  takeToken();
  const [, named, ...rest] = location.hash.split("/");
  const id = rest.join("/");
  const hasPrompt = new URLSearchParams(location.search).has("prompt");
  const wanted = named === "events" ? "overview" : named || (hasPrompt ? "conversations" : "overview");
  const section = SECTIONS.find(({ route }) => route === wanted);
  const leave = new AbortController();
  const decoded = new URLSearchParams(`id=${id}`).get("id") ?? "";
  let page;
  if (named === "conversations" && id && recall("token")) page = conversation(decoded, leave.signal);
  else page = named === "events" && id ? event(decoded) : section?.make();
  return { key: location.hash, section, page, leave, loaded: false, error: "" };
}

function navigate() {
  visit.leave.abort();
  [visit, refused] = [enter(), false];
  draw();
  scrollTo(0, 0);
  focusPage();
  refresh();
}

function focusPage() {
  root.querySelector("main")?.focus({ preventScroll: true });
}

async function read() {
  const current = visit;
  try {
    await sample();
    host.reachable = true;
    if (Date.now() - listed < LISTS_MS) return;
    listed = Date.now();
    await readWaiting();
    await current.page?.load();
    [current.loaded, current.error] = [true, ""];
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
    const waiting = section.waiting && host[section.waiting];
    const badge = waiting?.items.length ? h("span.badge", { class: section.waiting }, size(waiting)) : null;
    const problems = section.route === "overview" && host.status?.problems.length;
    return h(
      "a",
      { href: `#/${section.route}`, "aria-current": section === visit.section && "page" },
      section.label,
      problems ? h("span.badge.trouble", {}, plural(problems, "problem")) : badge,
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

function draw() {
  frame = 0;
  document.documentElement.dataset.theme = recall("theme");
  if (refused || !recall("token")) {
    document.title = "Sign in · Conatus";
    return patch(root, [signIn(refused, navigate)]);
  }
  const waiting = host.approvals.items.length ? `(${size(host.approvals)}) ` : "";
  const trouble = host.status?.ok === false ? "In trouble · " : "";
  document.title = `${host.reachable ? waiting + trouble : "Offline · "}${visit.section?.label ?? "Not found"} · Conatus`;
  const offline = h(
    "p.notice.bad.offline",
    { role: "alert" },
    h("strong", {}, "The host is unreachable. "),
    "This is the last that was seen of it. Start it again, and the page will carry on by itself.",
  );
  patch(root, [
    h("button.skip", { onclick: focusPage }, "Skip to the page"),
    sidebar(),
    h("main", { key: visit.key, tabindex: -1 }, !host.reachable && offline, content()),
  ]);
}

wishes.addEventListener("redraw", () => (frame ||= requestAnimationFrame(draw)));
wishes.addEventListener("refresh", () => {
  listed = 0;
  wake();
});
addEventListener("hashchange", navigate);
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
