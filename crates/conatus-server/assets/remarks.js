// What the status and the numbers of a snapshot mean.

/** @import { AgentSnapshot, InstanceSnapshot, Snapshot } from "./types.js" */
/** @import { Tone } from "./parts.js" */

import { waitingAt } from "./account.js";
import { h } from "./dom.js";
import { number, plural } from "./format.js";
import { pill } from "./parts.js";
import { titleOf, troubleOf } from "./problems.js";
import { host } from "./view.js";

const QUEUE = { amber: 128, overloaded: 200, red: 256 };
const NAMED = 5;

/**
 * The percepts that admission or backpressure has refused.
 * @param {Snapshot | AgentSnapshot} counted
 */
export function refused({ outcomes }) {
  return outcomes.rejected + outcomes.shed;
}

/** @param {AgentSnapshot | InstanceSnapshot} load */
const isOverloaded = (load) => load.queue_length > QUEUE.overloaded;

/** @param {AgentSnapshot} agent */
function isMostlyIdle({ id, utilization_percent, queue_length }) {
  return utilization_percent < 10 && queue_length === 0 && !waitingAt(id) && !troubleOf(id);
}

/** @type {[string, Tone, (agent: AgentSnapshot) => boolean, string][]} */
const REMARKS = [
  ["In trouble", "bad", (agent) => Boolean(troubleOf(agent.id)), "The top of this page says what is wrong."],
  [
    "Overloaded",
    "bad",
    isOverloaded,
    "Work arrives faster than it is handled: spread it over keys, or slow its source.",
  ],
  [
    "Dropping work",
    "bad",
    (agent) => refused(agent) > 0,
    "Percepts were refused: check the admission and backpressure policies.",
  ],
  ["Tool errors", "warn", (agent) => agent.tool_errors > 0, "The Tools page shows which calls fail."],
  ["Mostly idle", "quiet", isMostlyIdle, ""],
];

/**
 * @param {AgentSnapshot | InstanceSnapshot} load
 * @returns {Tone | undefined}
 */
export function pressure({ queue_length }) {
  if (queue_length >= QUEUE.red) return "bad";
  return queue_length >= QUEUE.amber ? "warn" : undefined;
}

/** @param {AgentSnapshot[]} agents */
function names(agents) {
  const more = agents.length > NAMED ? ` and ${number(agents.length - NAMED)} more` : "";
  return (
    agents
      .slice(0, NAMED)
      .map(({ id }) => id)
      .join(", ") + more
  );
}

/** @param {AgentSnapshot[]} agents */
export function remarks(agents) {
  const items = REMARKS.flatMap(([title, tone, applies, advice]) => {
    const found = agents.filter(applies);
    return found.length ? h("li", {}, pill(title, tone), h("span", {}, `${names(found)}. ${advice}`)) : [];
  });
  if (!items.length && !host.status?.ok) return null;
  return h("ul.remarks", { "aria-label": "Remarks" }, items.length ? items : h("li", {}, pill("All stable", "good")));
}

/**
 * @param {Snapshot} snapshot
 * @returns {[verdict: string, reason: string, tone: Tone]}
 */
export function health(snapshot) {
  const { agents, faults } = snapshot;
  const rejected = refused(snapshot);
  const overloaded = agents.filter(isOverloaded);
  if (!host.reachable) return ["Unreachable", "Trying again every second", "bad"];
  if (host.status?.ok === false)
    return ["In trouble", [...new Set(host.status.problems.map(titleOf))].join(" · "), "bad"];
  if (overloaded.length) return ["Overloaded", names(overloaded), "bad"];
  const behind = agents.filter(pressure);
  const troubles = [
    behind.length && `a long queue at ${names(behind)}`,
    rejected && `${number(rejected)} rejected`,
    faults && `${plural(faults, "fault")} in the log`,
  ].filter(Boolean);
  return troubles.length
    ? ["Needs a look", troubles.join(" · "), "warn"]
    : ["Healthy", "Keeping up with its work", "good"];
}
