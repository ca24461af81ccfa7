// One turn: what was asked, its rounds and calls in time, and the answer.

/** @import { Child } from "./dom.js" */
/** @import { Draft, Span } from "./turns.js" */
/** @import { Input, Message, Round, Trim, Turn, TurnCall, Usage, ViewAddition } from "./types.js" */

import { brakeName } from "./account.js";
import { parse } from "./api.js";
import { verdict } from "./approval.js";
import { h } from "./dom.js";
import { duration, number, plural, sentence, tokens } from "./format.js";
import { conversationLink, eventLink, folded, json, pill, problem, time, visible } from "./parts.js";
import { layOut, textOf } from "./turns.js";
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
function outcome({ stop_reason }, needsApproval, needsModel) {
  if (!stop_reason && needsApproval) return pill("Needs approval", "warn");
  if (!stop_reason) return needsModel ? pill("Waits for a model", "warn") : pill("Running", "busy");
  if (stop_reason === "final_answer") return pill("Answered", "good");
  return pill(STOPS[stop_reason] ?? stop_reason, "bad");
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
  return folded(["Added to the message by ", name, " ", untrusted && pill("Untrusted", "quiet")], () => data(text));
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
function waitNote({ wait, reply, started_at }, { ended_at }) {
  if (!wait) return null;
  const cause = visible(sentence(wait.error ?? "other work had all of its capacity"));
  const until = reply ? started_at : ended_at;
  if (until) {
    return h(
      "p.aside.muted",
      {},
      `Waited ${duration(Date.parse(until) - Date.parse(wait.since))} for its model. `,
      cause,
    );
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
function limitNote({ limit_reached, limit_brake }) {
  return (
    limit_reached &&
    h(
      "p.notice.warn",
      {},
      limit_brake && [pill(`Brake: ${brakeName(limit_brake)}`, "warn"), " "],
      sentence(limit_reached),
      " It was asked to report what it found and did.",
    )
  );
}

/**
 * @param {Turn} turn
 * @param {string} agent
 * @param {(call: TurnCall) => Child[]} asking the approvals that a call waits for
 * @param {boolean} paused whether the conversation waits in the store, which it also does for a specialist's model
 * @param {Draft} draft
 */
export function timeline(turn, agent, asking, paused, draft) {
  const { rounds, calls } = turn;
  const end = turn.ended_at ? Date.parse(turn.ended_at) : now();
  const places = layOut([...rounds, ...calls], end);
  const last = rounds.at(-1);
  const answer = last && !callsOf(last).length && !last.rejection ? last : undefined;

  /** @param {Round} round */
  function callsOf(round) {
    return round.is_report ? [] : calls.filter((call) => call.round === round.number);
  }

  /**
   * @param {Round} round
   * @returns {Draft}
   */
  function wordsOf({ reply, ended_at }) {
    if (reply) return { text: textOf(reply), reasoning: textOf(reply, "reasoning") };
    return ended_at ? { text: "", reasoning: "" } : draft;
  }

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

  /** @param {TurnCall} call */
  function callStep(call) {
    const { result, specialist, delegated_to } = call;
    const waits = asking(call);
    const trouble = result?.code && (call.denied ? "Denied" : "Failed");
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
      delegated_to && h("p.aside", {}, conversationLink(delegated_to, `See what ${specialist} did`)),
      call.approvals.map(({ decision }) => decision && h("div.aside", {}, verdict(decision))),
      waits,
    );
  }

  /**
   * @param {Round} round
   * @param {number} place
   */
  function roundSteps(round, place) {
    const { text, reasoning } = wordsOf(round);
    const made = callsOf(round);
    const label = [
      round.is_report ? "Report" : `Round ${round.number}`,
      h("span.muted", {}, round.model),
      round.repeated && pill("Asked again", "warn"),
    ];
    const reply = () =>
      h(
        "div.detail",
        {},
        reasoning && [h("h3", {}, "Reasoning"), h("pre", {}, reasoning)],
        h("h3", {}, "Reply"),
        h(
          "pre",
          {},
          text ||
            (!round.ended_at || (round.wait && !round.reply)
              ? "Nothing yet"
              : `No text, and ${plural(made.length, "call")}`),
        ),
      );
    return [
      h(
        "li",
        { key: round.number },
        folded(row(round, "model", label, round.reply ? round.usage : undefined), reply),
        turn.trims.filter((trim) => trim.place === place).map(trimNote),
        waitNote(round, turn),
        round !== answer && text && h("p.aside.words", { dir: "auto" }, text),
        round.rejection && h("p.aside", {}, pill("Rejected", "warn"), " ", round.rejection),
      ),
      made.map(callStep),
    ];
  }

  const waiting = calls.some((call) => asking(call).length);
  const writing = answer && !answer.ended_at;
  const words = answer && wordsOf(answer);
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
        turn.dead_letter && pill("Dead letter", "bad"),
        turn.slowed && pill("Slowed", "warn"),
      ),
      h(
        "p.facts",
        {},
        time(turn.started_at),
        h("span", {}, duration(end - Date.parse(turn.started_at))),
        h("span", {}, `${tokens(turn.usage)} tokens`),
      ),
    ),
    questions(turn.inputs),
    turn.additions.map(additionNote),
    turn.slowed &&
      h("p.muted", {}, "This turn was held back, because its conversation had had its turns for the hour."),
    rounds.length > 0 && h("ol.steps", {}, rounds.map(roundSteps)),
    limitNote(turn),
    (words?.text || writing) &&
      speech(turn.limit_reached ? "report" : agent, [
        words?.text || h("span.muted", {}, words?.reasoning),
        writing && h("span.caret"),
      ]),
    turn.error !== turn.limit_reached && problem(turn.error ?? ""),
    turn.dead_letter &&
      h(
        "p",
        {},
        turn.inputs.length > 1 ? "Its events became dead letters. " : "Its event became a dead letter. ",
        h("a", { href: "#/dead-letters" }, "See the dead letters"),
      ),
  );
}
