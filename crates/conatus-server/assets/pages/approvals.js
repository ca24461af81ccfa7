// The inbox. A decided call stays where it is, so that no other call slides under the pointer.

import { ApprovalCard } from "../approval.js";
import { h } from "../dom.js";
import { button, empty, heading } from "../parts.js";
import { host, redraw } from "../view.js";

/** How many cards may gather on a page that is left open, before the oldest decided ones go. */
const MOST = 200;

/** @returns {import("../view.js").Page} */
export function approvals() {
  /** @type {Map<string, ApprovalCard>} */
  const cards = new Map();

  /** @param {number} keep */
  function clear(keep) {
    for (const [id, card] of cards) if (card.approval.decision && cards.size > keep) cards.delete(id);
    redraw();
  }

  return {
    async load() {
      const pending = new Map(host.approvals.items.map((approval) => [approval.id, approval]));
      for (const [id, approval] of pending) if (!cards.has(id)) cards.set(id, new ApprovalCard(approval));
      for (const [id, card] of cards) {
        if (pending.has(id) || card.approval.decision) continue;
        // A host without a store forgets its approvals when it restarts.
        await card.reload().catch((error) => (error.status === 404 ? cards.delete(id) : Promise.reject(error)));
      }
      clear(MOST);
    },
    view() {
      const all = [...cards.values()];
      return [
        heading(
          "Approvals",
          "Calls that wait for a person, oldest first. The arguments are exactly what the tool will get.",
          all.some(({ approval }) => approval.decision) && button("Clear decided", () => clear(0)),
        ),
        all.map((card) => card.view()),
        host.approvals.next && h("p.muted", {}, "More are waiting. They appear here as these are decided."),
        !all.length &&
          h(
            "div.card",
            {},
            empty(
              "Nothing is waiting for you",
              "A call appears here when an agent wants a tool that needs approval. ",
              h("a", { href: "#/tools" }, "See which tools do"),
              ".",
            ),
          ),
      ];
    },
  };
}
