// One turn: what was asked, its rounds and calls in time, and the answer.

/** @import { Child } from "./dom.js" */
/** @import { Call, Round, Span, Turn } from "./turns.js" */
/** @import { Message, Usage } from "./types.js" */

import { parse } from "./api.js";
import { verdict } from "./approval.js";
import { h } from "./dom.js";
import { duration, plural, tokens } from "./format.js";
import { conversationLink, folded, json, pill, problem, time, visible } from "./parts.js";
import { layOut, textOf, usageOf } from "./turns.js";
import { now } from "./view.js";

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
 * @param {boolean} waiting
 */
function outcome({ ending }, waiting) {
  if (!ending) return waiting ? pill("Needs approval", "warn") : pill("Running", "busy");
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

/** @param {Turn} turn */
function question({ message, topic }) {
  const [, event] = (topic && /^<untrusted_data>\n(.*)\n<\/untrusted_data>/m.exec(textOf(message))) || [];
  if (!event) return said(message, "user");
  return speech(
    "event",
    folded([h("code", {}, visible(topic ?? "")), h("span.gist", {}, event)], () => data(event)),
  );
}

/**
 * @param {Turn} turn
 * @param {string} agent
 * @param {(call: Call) => Child[]} asking the approvals that a call waits for
 */
export function timeline(turn, agent, asking) {
  const { rounds, ending } = turn;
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
    const label = [
      h("code", {}, visible(call.name)),
      trouble && pill(trouble, "bad"),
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
      specialist && h("p.aside", {}, conversationLink(specialist.conversation, `See what ${specialist.agent} did`)),
      [...call.approvals.values()].map((decision) => decision && h("div.aside", {}, verdict(decision))),
      waits,
    );
  }

  /** @param {Round} round */
  function roundSteps(round) {
    const label = [
      `Round ${round.number}`,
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
            (round.end === undefined ? "Nothing yet" : `No text, and ${plural(round.calls.length, "call")}`),
        ),
      );
    return [
      h(
        "li",
        { key: round.number },
        folded(row(round, "model", label, round.usage), reply),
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
      h("span", { role: "status" }, outcome(turn, waiting)),
      h(
        "p.facts",
        {},
        time(turn.at),
        h("span", {}, duration((ending ? Date.parse(ending.at) : now()) - Date.parse(turn.at))),
        h("span", {}, `${tokens(usageOf(turn))} tokens`),
      ),
    ),
    question(turn),
    rounds.length > 0 && h("ol.steps", {}, rounds.map(roundSteps)),
    (answer?.text || writing) &&
      speech(agent, [answer?.text || h("span.muted", {}, answer?.reasoning), writing && h("span.caret")]),
    problem(ending?.error ?? ""),
  );
}
