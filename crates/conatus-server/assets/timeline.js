// One turn: what was asked, its rounds and calls in time, and the answer.

/** @import { Child } from "./dom.js" */
/** @import { Call, Round, Span, Turn } from "./turns.js" */
/** @import { Input, Message, Trim, Usage, ViewAddition } from "./types.js" */

import { brakeName } from "./account.js";
import { parse } from "./api.js";
import { verdict } from "./approval.js";
import { h } from "./dom.js";
import { duration, number, plural, sentence, tokens } from "./format.js";
import { conversationLink, eventLink, folded, json, pill, problem, time, visible } from "./parts.js";
import { layOut, textOf, usageOf } from "./turns.js";
import { now } from "./view.js";

/** A batch of more events than this is folded. */
const MOST_UNFOLDED = 12;

/** @type {Record<string, string>} */
const STOPS = {
  max_rounds: "Out of rounds",
  tool_call_limit: "Too many calls",
  budget: "Over budget",
  cancelled: "Cancelled",
  failed: "Failed",
};

/**
 * @param {Turn} turn
 * @param {boolean} needsApproval
 * @param {boolean} needsModel
 */
function outcome({ ending }, needsApproval, needsModel) {
  if (!ending && needsApproval) return pill("Needs approval", "warn");
  if (!ending) return needsModel ? pill("Waits for a model", "warn") : pill("Running", "busy");
  if (ending.stop_reason === "final_answer") return pill("Answered", "good");
  return pill(STOPS[ending.stop_reason] ?? ending.stop_reason, "bad");
}

/** @param {string} text which may be JSON */
function data(text) {
  try {
    return json(parse(text));
  } catch {
    return h("pre", {}, visible(text));
  }
}

/**
 * @param {string} speaker
 * @param {Child} content
 */
function speech(speaker, content) {
  return h("div.speech", { key: speaker }, h("span.speaker", {}, speaker), h("div.words", { dir: "auto" }, content));
}

/**
 * @param {Message} message
 * @param {string} speaker
 */
export function said(message, speaker) {
  const others = message.parts.map((part) => {
    if (part.type === "tool_call") return json({ [part.name]: part.arguments });
    return part.type === "tool_result" ? data(part.content) : part.type === "image" && pill("Image", "quiet");
  });
  return speech(speaker, [textOf(message), others]);
}

/**
 * A message or an event.
 * @param {Input} input
 * @param {string} [speaker]
 */
export function question({ message, trigger }, speaker) {
  const [, event] = /^<untrusted_data>\n([^\n]*)\n<\/untrusted_data>/m.exec(textOf(message)) ?? [];
  if (!trigger || trigger.words || !event) return said(message, speaker ?? "user");
  const { topic, id } = trigger;
  const whole = () => [data(event), id && h("p.facts", {}, eventLink(id, "Look this event up"))];
  return speech(speaker ?? "event", folded([h("code", {}, visible(topic)), h("span.gist", {}, event)], whole));
}

/** @param {Input[]} inputs of one turn */
function questions(inputs) {
  const all = () => inputs.map((input) => question(input));
  if (inputs.length === 1) return all();
  const title = `${plural(inputs.length, "event")} share this turn`;
  return inputs.length > MOST_UNFOLDED ? folded(title, all) : h("div", {}, h("h3", {}, title), all());
}

/** @param {ViewAddition} addition */
function additionNote({ source, text, untrusted, error }) {
  const name = h("code", {}, visible(source));
  if (error) return h("p.notice.warn", {}, name, " could not add to the message. ", visible(sentence(error)));
  if (!text) return null;
  return folded(["Added to the message by ", name, untrusted && pill("Untrusted", "quiet")], () => data(text));
}

/** @param {Trim} trim */
function trimNote({ model, left_out, result_bytes, overflowed }) {
  return h(
    "p.aside.muted",
    {},
    overflowed && "The request was too long. ",
    visible(model),
    left_out ? ` is not sent the oldest ${plural(left_out, "message")}.` : " is sent every message.",
    result_bytes !== undefined && ` Its tool results are shortened to ${number(result_bytes)} bytes.`,
  );
}

/**
 * Why a round waits for its model, or did.
 * @param {Round} round
 * @param {Turn} turn
 */
function waitNote({ wait, usage, start = 0 }, { ending }) {
  if (!wait) return null;
  const cause = visible(sentence(wait.error ?? "other work had all of its capacity"));
  if (usage || ending) {
    const end = usage ? start : Date.parse(ending?.at ?? "");
    return h("p.aside.muted", {}, `Waited ${duration(end - Date.parse(wait.since))} for its model. `, cause);
  }
  const outlook = ["The wait began ", time(wait.since), ". The turn goes on by itself, or is given up after a day."];
  return h(
    "div.aside.notice.warn",
    {},
    h("p", {}, h("strong", {}, "Waiting for its model. "), cause),
    h("p.muted", {}, outlook),
  );
}

/** @param {Turn} turn */
function limitNote({ limit }) {
  return (
    limit &&
    h(
      "p.notice.warn",
      {},
      limit.brake && [pill(`Brake: ${brakeName(limit.brake)}`, "warn"), " "],
      sentence(limit.error),
      " It was asked to report what it found and did.",
    )
  );
}

/**
 * @param {Turn} turn
 * @param {string} agent
 * @param {(call: Call) => Child[]} asking the approvals that a call waits for
 * @param {boolean} paused whether the conversation waits in the store, which it also does for a specialist's model
 */
export function timeline(turn, agent, asking, paused) {
  const { rounds, ending, limit } = turn;
  const calls = rounds.flatMap((round) => round.calls);
  const places = layOut([...rounds, ...calls], ending ? Date.parse(ending.at) : now());
  const last = rounds.at(-1);
  const answer = last && !last.calls.length && !last.rejection ? last : undefined;

  /**
   * @param {Span} span
   * @param {string} kind
   * @param {Child} label
   * @param {Usage | undefined} usage
   */
  function row(span, kind, label, usage) {
    const place = places.get(span);
    const bar = place && h("span.bar", { class: kind, "--left": `${place.left}%`, "--width": `${place.width}%` });
    return [
      h("span.label", {}, label),
      h("span.track", {}, bar),
      h("span.number", {}, place && duration(place.ms)),
      h("span.number.cost", {}, usage && tokens(usage)),
    ];
  }

  /** @param {Call} call */
  function callStep(call) {
    const { result, specialist } = call;
    const waits = asking(call);
    const trouble =
      result && { tool_call_failed: "Failed", tool_call_denied: "Denied", tool_call_completed: "" }[result.kind];
    const brakes = result?.brakes ?? [];
    const refused = !specialist && brakes.length > 0;
    const label = [
      h("code", {}, visible(call.name)),
      trouble && pill(refused ? "Refused" : trouble, "bad"),
      waits.length > 0 && pill("Waits", "warn"),
    ];
    return h(
      "li.call",
      { key: call.id },
      folded(row(call, trouble ? "bad" : specialist ? "delegation" : "tool", label, result?.usage), () =>
        h(
          "div.detail",
          {},
          h("h3", {}, "Arguments"),
          json(call.arguments),
          result && [h("h3", {}, "Result"), data(result.content)],
        ),
      ),
      brakes.length > 0 &&
        h(
          "p.aside.row",
          {},
          brakes.map((brake) => pill(`Brake: ${brakeName(brake)}`, "warn")),
          refused && "It did not run, because it had just run with the same arguments too often.",
        ),
      specialist && h("p.aside", {}, conversationLink(specialist.conversation, `See what ${specialist.agent} did`)),
      [...call.approvals.values()].map((decision) => decision && h("div.aside", {}, verdict(decision))),
      waits,
    );
  }

  /**
   * @param {Round} round
   * @param {number} place
   */
  function roundSteps(round, place) {
    const label = [
      place === limit?.round ? "Report" : `Round ${round.number}`,
      h("span.muted", {}, round.model),
      round.repeated && pill("Asked again", "warn"),
    ];
    const reply = () =>
      h(
        "div.detail",
        {},
        round.reasoning && [h("h3", {}, "Reasoning"), h("pre", {}, round.reasoning)],
        h("h3", {}, "Reply"),
        h(
          "pre",
          {},
          round.text ||
            (round.end === undefined || (round.wait && !round.usage)
              ? "Nothing yet"
              : `No text, and ${plural(round.calls.length, "call")}`),
        ),
      );
    return [
      h(
        "li",
        { key: round.number },
        folded(row(round, "model", label, round.usage), reply),
        turn.trims.filter((trim) => trim.place === place).map(trimNote),
        waitNote(round, turn),
        round !== answer && round.text && h("p.aside.words", { dir: "auto" }, round.text),
        round.rejection && h("p.aside", {}, pill("Rejected", "warn"), " ", round.rejection),
      ),
      round.calls.map(callStep),
    ];
  }

  const waiting = calls.some((call) => asking(call).length);
  const writing = answer && answer.end === undefined;
  return h(
    "article.card.turn",
    { key: turn.number, "aria-label": `Turn ${turn.number}` },
    h(
      "header",
      {},
      h("h2", {}, `Turn ${turn.number}`),
      h(
        "span.row",
        { role: "status" },
        outcome(turn, waiting, paused),
        ending?.dead_letter && pill("Dead letter", "bad"),
        turn.slowed && pill("Slowed", "warn"),
      ),
      h(
        "p.facts",
        {},
        time(turn.at),
        h("span", {}, duration((ending ? Date.parse(ending.at) : now()) - Date.parse(turn.at))),
        h("span", {}, `${tokens(usageOf(turn))} tokens`),
      ),
    ),
    questions(turn.inputs),
    turn.additions.map(additionNote),
    turn.slowed &&
      h("p.muted", {}, "This turn was held back, because its conversation had had its turns for the hour."),
    rounds.length > 0 && h("ol.steps", {}, rounds.map(roundSteps)),
    limitNote(turn),
    (answer?.text || writing) &&
      speech(limit ? "report" : agent, [
        answer?.text || h("span.muted", {}, answer?.reasoning),
        writing && h("span.caret"),
      ]),
    ending?.error !== limit?.error && problem(ending?.error ?? ""),
    ending?.dead_letter &&
      h(
        "p",
        {},
        turn.inputs.length > 1 ? "Its events became dead letters. " : "Its event became a dead letter. ",
        h("a", { href: "#/dead-letters" }, "See the dead letters"),
      ),
  );
}
