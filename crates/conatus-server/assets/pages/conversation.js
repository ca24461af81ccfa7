// One conversation, live.

/** @import { Event, Frame, Input, Summary, Turn, TurnCall } from "../types.js" */

import { get, path, send } from "../api.js";
import { ApprovalCard } from "../approval.js";
import { Composer } from "../composer.js";
import { h } from "../dom.js";
import { number, plural, tokens, total } from "../format.js";
import { button, conversationLink, empty, folded, heading, json, problem, statePill } from "../parts.js";
import { watch } from "../stream.js";
import { question, said, timeline } from "../timeline.js";
import { openCalls, Transcript } from "../turns.js";
import { Action, redraw, refresh } from "../view.js";

const TURNS_AT_ONCE = 20;
const QUEUED_AT_ONCE = 20;
const EVENTS_AT_ONCE = 500;

/**
 * The messages that begin new conversations, by id. This page sends them, since a reply streams only to a reader who
 * was there when it began.
 * @type {Map<string, string>}
 */
export const firstMessages = new Map();

/**
 * The ids of the approvals that a call waits for: its own, its specialist's, and those further down.
 * @param {TurnCall} call
 * @returns {Promise<string[]>}
 */
async function awaitedBy({ approvals, delegated_to }) {
  const own = approvals.flatMap(({ id, decision }) => (decision ? [] : id));
  if (!delegated_to) return own;
  // A specialist's conversation is stored a moment after the event that names it.
  const absent = (/** @type {{status: number}} */ error) => (error.status === 404 ? undefined : Promise.reject(error));
  /** @type {Turn | undefined} */
  const turn = await get(path`conversations/${delegated_to}/turns/1`).catch(absent);
  const below = await Promise.all(openCalls(turn).map(awaitedBy));
  return [...own, ...below.flat()];
}

/** @param {Event[]} events */
function eventLog(events) {
  const line = (/** @type {Event} */ event) =>
    h(
      "li",
      { key: event.sequence },
      folded([h("span.muted", {}, `#${event.sequence} `), h("code", {}, event.kind)], () => json(event)),
    );
  const cut = events.length > EVENTS_AT_ONCE ? `, of which the last ${number(EVENTS_AT_ONCE)} are shown` : "";
  return h(
    "div.log",
    {},
    folded(plural(events.length, "event") + cut, () => h("ol", {}, events.slice(-EVENTS_AT_ONCE).map(line))),
  );
}

/**
 * @param {Input[]} queued
 * @param {boolean} held whether they wait although no turn is open
 */
function queue(queued, held) {
  const more = queued.length - QUEUED_AT_ONCE;
  return [
    queued.slice(0, QUEUED_AT_ONCE).map((input) => h("div.card.turn.queued", {}, question(input, "queued"))),
    more > 0 && h("p.muted", {}, `And ${number(more)} more.`),
    held &&
      queued.length > 0 &&
      h("p.muted", {}, "The next turn begins by itself, once its batch is complete and the hourly limit allows it."),
  ];
}

/** Keeps the end of the page in view as it grows, for a reader who is there. */
function stayAtEnd() {
  const page = document.documentElement;
  if (page.scrollHeight - scrollY - innerHeight < 40) requestAnimationFrame(() => scrollTo(0, page.scrollHeight));
}

/**
 * @param {string} id
 * @param {AbortSignal} leave
 * @returns {import("../view.js").Page}
 */
export function conversation(id, leave) {
  const transcript = new Transcript();
  const cancelling = new Action();
  // A request to `turns` would hold one of the browser's connections until the turn ends.
  const composer = new Composer(firstMessages.get(id) ?? "", (message) =>
    send("POST", path`conversations/${id}/messages`, { message }),
  );
  /** By `keyOf` an open call. @type {Map<string, ApprovalCard[]>} */
  const asking = new Map();
  /** @type {Summary | undefined} */
  let summary;
  let shown = TURNS_AT_ONCE;

  /** @param {Frame} update */
  function onUpdate(update) {
    const ours = update.update === "lagged" || update.conversation === id;
    if (update.update === "event") {
      if (ours) transcript.addEvent(update);
      if (/^(approval_|turn_|delegation_|model_awaited)/.test(update.kind)) refresh();
    } else if (update.update === "turn") {
      transcript.setTurn(update);
      if (openCalls(update).some((call) => call.approvals.length || call.delegated_to)) refresh();
    } else if (ours && "text" in update) {
      transcript.draft[update.update] += update.text;
    } else if (ours) {
      transcript.discard();
    }
    redraw();
    if (update.update !== "lagged") stayAtEnd();
    else if (firstMessages.delete(id)) void composer.send();
  }

  /** @param {TurnCall} call */
  const keyOf = (call) => `${transcript.open?.number}/${call.round}/${call.id}`;

  /** @param {TurnCall} call */
  async function findApprovals(call) {
    const key = keyOf(call);
    const cards = (await awaitedBy(call)).map(
      async (wanted) =>
        asking.get(key)?.find(({ approval }) => approval.id === wanted) ??
        new ApprovalCard(await get(path`approvals/${wanted}`)),
    );
    asking.set(key, await Promise.all(cards));
  }

  /** @param {TurnCall} call */
  function cardsOf(call) {
    if (call.result) return [];
    const isOpen = (/** @type {ApprovalCard} */ { approval }) =>
      !call.approvals.some(({ id, decision }) => id === approval.id && decision);
    return (asking.get(keyOf(call)) ?? []).filter(isOpen).map((card) => card.view(id));
  }

  function showEarlier() {
    shown += TURNS_AT_ONCE;
    redraw();
  }

  void watch(id, leave, onUpdate);
  return {
    async load() {
      summary = await get(path`conversations/${id}/summary`);
      await Promise.all(openCalls(transcript.open).map(findApprovals));
    },
    view() {
      if (!summary) return null;
      const { agent, parent, title, turns } = summary;
      const { entries, queued, events, open } = transcript;
      const paused = summary.state === "waiting";
      const usage = total(entries.flatMap((entry) => ("rounds" in entry ? entry.usage : [])));
      const cancel = () => cancelling.run(() => send("POST", path`conversations/${id}/cancel`));
      const facts = h(
        "span.facts",
        {},
        h("span", {}, `with ${agent}`),
        h("span", {}, plural(turns, "turn")),
        h("span", {}, `${tokens(usage)} tokens`),
        h("span", {}, h("code", {}, id)),
      );
      return [
        heading(title || "Untitled", facts, statePill(summary)),
        parent &&
          h(
            "p.notice",
            {},
            "This is a specialist's part of a turn. ",
            conversationLink(parent, "Back to the conversation that asked"),
          ),
        entries.length > shown && h("div.row", {}, button("Show earlier turns", showEarlier)),
        entries
          .slice(-shown)
          .map((entry) =>
            "rounds" in entry
              ? timeline(entry, agent, cardsOf, paused, transcript.draft)
              : h("div.card.turn", {}, said(entry, entry.role)),
          ),
        queue(queued, paused && !open),
        turns === 0 && !entries.length && empty("Nothing has been said yet", "Write the first message below."),
        problem(cancelling.error),
        !parent && composer.view(open && button("Cancel the turn", cancel, { kind: "danger", busy: cancelling.busy })),
        eventLog(events),
      ];
    },
  };
}
