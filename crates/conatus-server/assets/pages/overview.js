// Is it healthy, what is waiting for me, what did it do, and what did it cost?

/** @import { DailyUsage, DailyUsagePage, Snapshot, Summary } from "../types.js" */
/** @import { Tone } from "../parts.js" */

import { accountCard, countWaiting } from "../account.js";
import { agentTable } from "../agent-table.js";
import { get, remember } from "../api.js";
import { chart } from "../chart.js";
import { h } from "../dom.js";
import { number, plural, relative, size, spent, tokens, total } from "../format.js";
import { card, conversationList, empty, heading, numberCell, table } from "../parts.js";
import { problemsCard } from "../problems.js";
import { health } from "../remarks.js";
import { INTERVAL, host, interval, now, local, refresh } from "../view.js";

const DAY_MS = 86_400_000;

/** @param {number} ago in days */
const day = (ago) => new Date(now() - ago * DAY_MS).toISOString().slice(0, 10);

/**
 * @param {string} question
 * @param {[answer: string, detail: string, tone?: Tone]} answer
 * @param {string} [href]
 */
function glance(question, [answer, detail, tone], href) {
  return h(
    href ? "a.card.glance" : "div.card.glance",
    { key: question, href, class: tone },
    h("h2", {}, question),
    h("strong", {}, answer),
    h("p.muted", {}, detail),
  );
}

/**
 * @param {Snapshot} snapshot
 * @param {DailyUsage[]} week
 */
function glances(snapshot, week) {
  const [oldest] = host.approvals.items;
  const today = total(week.filter((usage) => usage.day === day(0)).map(({ own }) => own));
  const accounts = Object.values(host.status?.agents ?? {});
  const waiting = accounts.reduce((sum, account) => sum + countWaiting(account), 0);
  const letters = accounts.reduce((sum, account) => sum + account.dead_letters, 0);
  const approvals = `${size(host.approvals)} ${host.approvals.items.length === 1 ? "approval" : "approvals"}`;
  return h(
    "div.glances",
    {},
    glance(local("Health"), health(snapshot)),
    glance(
      "Waiting for you",
      oldest
        ? [approvals, `${oldest.tool}, asked ${relative(oldest.requested_at)}`, "warn"]
        : ["No approvals", "No call needs a decision"],
      "#/approvals",
    ),
    glance(
      local("Handled since start"),
      [number(snapshot.total_handled_items), `${number(waiting)} waiting · ${plural(letters, "dead letter")}`],
      "#/conversations",
    ),
    glance("Tokens today (UTC)", [number(spent(today)), tokens(today)]),
  );
}

/** @param {DailyUsage[]} week */
function costs(week) {
  if (!week.length)
    return empty("No tokens in the last 7 days", "They are counted here as assistants ask their models.");
  const sum = (/** @type {DailyUsage[]} */ days) => spent(total(days.map(({ own }) => own)));
  const rows = [...Map.groupBy(week, ({ agent }) => agent)]
    .sort(([, a], [, b]) => sum(b) - sum(a))
    .map(([agent, days]) =>
      h(
        "tr",
        { key: agent },
        h("th", { scope: "row" }, agent),
        [days.filter((usage) => usage.day === day(0)), days].map(sum).map(numberCell),
      ),
    );
  return table("Tokens by agent", ["Agent", "#Today", "#7 days"], rows);
}

function intervalField() {
  const onchange = (/** @type {{target: HTMLInputElement}} */ { target }) => {
    remember("interval", target.value);
    target.value = String(interval());
    refresh();
  };
  const field = h("input", {
    type: "number",
    min: INTERVAL.least,
    max: INTERVAL.most,
    step: 100,
    value: interval(),
    onchange,
  });
  return h("label.inline", {}, "Refresh every", field, "ms");
}

async function readWeek() {
  /** @type {DailyUsage[]} */
  const week = [];
  for (let after = ""; ;) {
    /** @type {DailyUsagePage} */
    const { items, next } = await get(`usage?after=${encodeURIComponent(after)}`);
    const recent = items.filter((usage) => usage.day >= day(6));
    week.push(...recent);
    if (!next || recent.length < items.length) return week;
    after = next;
  }
}

/** @returns {import("../view.js").Page} */
export function overview() {
  const agents = agentTable();
  /** @type {DailyUsage[]} */
  let week = [];
  /** @type {Summary[]} */
  let recent = [];
  return {
    async load() {
      [week, { items: recent }] = await Promise.all([readWeek(), get("conversations?limit=5")]);
    },
    view() {
      const snapshot = host.samples.at(-1);
      return (
        snapshot && [
          heading("Overview", null, intervalField()),
          glances(snapshot, week),
          problemsCard(),
          host.status && accountCard(host.status),
          h(
            "div.charts",
            {},
            chart(local("Throughput"), " a second", (each) => each.throughput_per_second),
            chart(local("Queue depth"), " queued", (each) => each.queued_items),
            chart(local("Utilization"), " % in the busiest agent", (each) =>
              each.agents.reduce((most, agent) => Math.max(most, agent.utilization_percent), 0),
            ),
          ),
          agents(snapshot),
          h(
            "div.split",
            {},
            card(
              "Latest conversations",
              h("a", { href: "#/conversations" }, "See all"),
              recent.length
                ? conversationList(recent)
                : empty("No conversations yet", "Start one under Conversations, or wait for a trigger."),
            ),
            card("Tokens by agent", null, costs(week)),
          ),
        ]
      );
    },
  };
}
