// A conversation's events, folded into turns, rounds and calls. It knows nothing of the page.

/** @import { Brake, CallEnd, Decision, Event, Input, Message, Trim, TurnEnd, Usage, ViewAddition } from "./types.js" */

import { total } from "./format.js";

/** @typedef {{start?: number, end?: number}} Span */
/**
 * @typedef {Span & {id: string, name: string, arguments: unknown, result?: CallEnd,
 *   specialist?: {agent: string, conversation: string}, approvals: Map<string, Decision | null>}} Call
 */
/**
 * @typedef {Span & {number: number, model: string, text: string, reasoning: string, calls: Call[], usage?: Usage,
 *   repeated: boolean, rejection?: string, wait?: Wait}} Round
 */
/** @typedef {{since: string, error?: string}} Wait A round's wait in the store for its model. */
/**
 * @typedef {{number: number, at: string, inputs: Input[], slowed: boolean, rounds: Round[],
 *   additions: ViewAddition[], trims: (Trim & {place: number})[],
 *   limit?: {error: string, brake?: Brake, round: number}, ending?: TurnEnd & Event}} Turn
 */

/**
 * @param {Message} message
 * @param {"text" | "reasoning"} [type]
 */
export function textOf({ parts }, type = "text") {
  return parts.map((part) => (part.type === type && part.text) || "").join("");
}

/**
 * The tokens of a turn so far, with those of its specialists.
 * @param {Turn} turn
 */
export function usageOf({ rounds, ending }) {
  const each = rounds.flatMap(({ usage, calls }) => [usage, ...calls.map(({ result }) => result?.usage)]);
  return ending?.usage ?? total(each.filter((usage) => usage !== undefined));
}

export class Transcript {
  /** @type {Event[]} */
  events = [];
  /** Turns, and the messages that were added outside any. @type {(Turn | Message)[]} */
  entries = [];
  /** @type {Input[]} */
  queued = [];
  /** The turn that has not ended. @type {Turn | undefined} */
  open;

  /** The calls that have no result yet. */
  get openCalls() {
    return this.open?.rounds.at(-1)?.calls.filter((call) => !call.result) ?? [];
  }

  /** The round whose reply is being written. */
  get writing() {
    const round = this.open?.rounds.at(-1);
    return round?.end === undefined ? round : undefined;
  }

  discard() {
    Object.assign(this.writing ?? {}, { text: "", reasoning: "" });
  }

  /**
   * Takes messages out of the queue.
   * @param {number[]} places
   */
  take(places) {
    const wanted = new Set(places);
    const taken = this.queued.filter((_, place) => wanted.has(place));
    this.queued = this.queued.filter((_, place) => !wanted.has(place));
    return taken;
  }

  /** @param {Event} event */
  add(event) {
    this.events.push(event);
    const at = Date.parse(event.at);
    const round = this.open?.rounds.at(-1);
    /** @type {Partial<Call>} */
    const call = ("call_id" in event && this.openCalls.find(({ id }) => id === event.call_id)) || {};
    switch (event.kind) {
      case "message_added":
        return void this.entries.push(event.message);
      case "message_queued":
        return void this.queued.push(event);
      case "turn_started": {
        const taken = event.queued ? this.take(event.takes ?? [0]) : [];
        this.open = {
          number: event.turn,
          at: event.at,
          inputs: taken.length > 1 ? taken : [event],
          slowed: event.slowed ?? false,
          rounds: [],
          additions: [],
          trims: [],
        };
        return void this.entries.push(this.open);
      }
      case "view_extended":
        return void this.open?.additions.push(event);
      case "view_trimmed": {
        // It belongs to the round that has no reply yet, or else to the one that is about to start.
        const place = (this.open?.rounds.length ?? 0) - (round && !round.usage ? 1 : 0);
        return void this.open?.trims.push({ ...event, place });
      }
      case "model_request_started": {
        const wait = round?.usage ? undefined : round?.wait;
        const repeated = !wait && this.writing?.number === event.round;
        if (repeated || wait) this.open?.rounds.pop();
        const begun = {
          number: event.round,
          model: event.model,
          start: at,
          text: "",
          reasoning: "",
          calls: [],
          repeated,
          wait,
        };
        return void this.open?.rounds.push(begun);
      }
      case "model_awaited":
        if (!round) return;
        this.discard();
        round.end ??= at;
        round.wait = { since: round.wait?.since ?? event.at, error: event.error };
        return;
      case "report_requested":
        if (this.open) this.open.limit = { error: event.error, brake: event.brake, round: this.open.rounds.length };
        return;
      case "model_response_received": {
        const { message, usage } = event;
        const calls = message.parts.flatMap((part) =>
          part.type === "tool_call" ? { ...part, approvals: new Map() } : [],
        );
        const reply = { end: at, usage, calls, text: textOf(message), reasoning: textOf(message, "reasoning") };
        return void Object.assign(round ?? {}, reply, { model: event.model ?? round?.model });
      }
      case "reply_rejected":
        return void Object.assign(round ?? {}, { rejection: textOf(event.message), calls: [] });
      case "tool_call_started":
        return void Object.assign(call, { start: at });
      case "delegation_started":
        return void Object.assign(call, {
          start: at,
          specialist: { agent: event.agent, conversation: event.delegated_to },
        });
      case "approval_requested":
        call.start = undefined;
        return void call.approvals?.set(event.approval.id, null);
      case "approval_decided":
        return void round?.calls
          .find(({ approvals }) => approvals.has(event.approval_id))
          ?.approvals.set(event.approval_id, event);
      case "tool_call_completed":
      case "tool_call_denied":
      case "tool_call_failed": {
        // Calls that run together are stored together, so only the duration says when each one ended.
        const end = call.start !== undefined && event.duration_ms !== undefined ? call.start + event.duration_ms : at;
        return void Object.assign(call, { end, result: event });
      }
      case "turn_ended":
        this.discard();
        if (round) round.end ??= at;
        Object.assign(this.open ?? {}, { ending: event });
        this.open = undefined;
    }
  }
}

/**
 * Places spans on a scale from 0 to 100. Time in which nothing ran is left out, or one wait for a person would fill it.
 * @param {Span[]} spans
 * @param {number} now
 */
export function layOut(spans, now) {
  const timed = spans.flatMap((span) =>
    span.start === undefined ? [] : { span, start: span.start, end: span.end ?? now },
  );
  let [skipped, reached] = [0, 0];
  const placed = timed
    .sort((a, b) => a.start - b.start)
    .map(({ span, start, end }) => {
      skipped += Math.max(0, start - reached);
      reached = Math.max(reached, start, end);
      return { span, from: start - skipped, ms: Math.max(0, end - start) };
    });
  const scale = 100 / Math.max(reached - skipped, 1);
  return new Map(placed.map(({ span, from, ms }) => [span, { left: from * scale, width: ms * scale, ms }]));
}
