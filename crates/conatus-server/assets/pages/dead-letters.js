// Percepts that could not be handled.

/** @import { DeadLetter, Retried } from "../types.js" */

import { path, send } from "../api.js";
import { h } from "../dom.js";
import { plural, who } from "../format.js";
import { Pager, button, empty, folded, heading, json, problem, time, visible } from "../parts.js";
import { Action, redraw } from "../view.js";

/** @returns {import("../view.js").Page} */
export function deadLetters() {
  /** @type {Pager<DeadLetter>} */
  const pager = new Pager();
  const action = new Action();
  /** The letter whose discarding waits to be confirmed. */
  let doomed = "";
  /** Without this, a retry that fails again at once would look like a button that does nothing. */
  let retried = "";

  /**
   * @param {"POST" | "DELETE"} method
   * @param {string} route
   */
  function act(method, route) {
    return action.run(async () => {
      retried = "";
      await send(method, route);
      if (method === "POST") retried = "Its agent has it again. If that fails too, it is listed here again.";
    });
  }

  function retryAll() {
    return action.run(async () => {
      retried = "";
      /** @type {Retried} */
      const answer = await send("POST", "dead-letters/retry");
      retried = `Handed back ${plural(answer.retried, "dead letter")}. Any that fails again is listed here again.`;
    });
  }

  /** @param {string} id */
  function controls(id) {
    const { busy } = action;
    const doom = (/** @type {string} */ which) => () => {
      doomed = which;
      redraw();
    };
    const retry = () => act("POST", path`dead-letters/${id}/retry`);
    const discard = () => act("DELETE", path`dead-letters/${id}`);
    const asked = doomed === id;
    // One element is both Discard and Keep, so it keeps the focus and a double click discards nothing.
    const toggle = h("button", { type: "button", onclick: doom(asked ? "" : id) }, asked ? "Keep" : "Discard");
    return h(
      "div.row",
      {},
      toggle,
      asked
        ? button("Discard for good", discard, { kind: "danger", busy })
        : button("Retry", retry, { kind: "primary", busy }),
    );
  }

  /** @param {DeadLetter} letter */
  function letterCard({ id, to, percept, error, report, attempts, at }) {
    return h(
      "article.card.letter",
      { key: id },
      h(
        "header",
        {},
        h("h2", {}, h("code", {}, visible(percept.topic)), h("span.muted", {}, " for "), visible(who(to))),
        h("p.facts", {}, time(at), h("span", {}, plural(attempts, "attempt"))),
      ),
      h("pre.notice.bad", {}, visible(error)),
      report && h("div", {}, h("h3", {}, "What the agent reported"), h("p.words", { dir: "auto" }, report)),
      folded("Percept", () => json(percept)),
      controls(id),
    );
  }

  return {
    load: () => pager.load("dead-letters?limit=20"),
    view: () => [
      heading(
        "Dead letters",
        "Percepts that an agent gave up on, newest first. Remove the cause, then retry.",
        pager.controls(),
        pager.list.items.length > 0 && button("Retry all", retryAll, { busy: action.busy }),
      ),
      problem(action.error),
      retried && h("p.notice", { role: "status" }, retried),
      pager.list.items.map(letterCard),
      !pager.list.items.length &&
        h("div.card", {}, empty("No dead letters", "If an agent gives up on an event, it is kept here.")),
    ],
  };
}
