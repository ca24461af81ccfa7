// An approval and the means to decide it, in the inbox or in a turn.

/** @import { Approval, Decision } from "./types.js" */

import { get, path, recall, remember, send } from "./api.js";
import { h } from "./dom.js";
import { button, chips, conversationLink, hasUnseen, json, pill, problem, time, visible } from "./parts.js";
import { Action } from "./view.js";

/** @param {Decision} decision */
export function verdict({ verdict, by, reason }) {
  const tone = verdict === "approved" ? "good" : verdict === "denied" ? "bad" : "quiet";
  return h(
    "p.verdict",
    { role: "status" },
    pill(verdict, tone),
    by && [" by ", h("strong", {}, visible(by))],
    reason && [": ", h("bdi", {}, reason)],
  );
}

export class ApprovalCard {
  action = new Action();
  reason = "";
  name = recall("name");

  /** @param {Approval} approval as the API gives it: the copy in an event is redacted */
  constructor(approval) {
    this.approval = approval;
    this.arguments = json(approval.arguments);
    this.hides = hasUnseen(JSON.stringify(approval.arguments));
  }

  async reload() {
    this.approval = await get(path`approvals/${this.approval.id}`);
  }

  /** @param {"approve" | "deny"} decision */
  decide(decision) {
    return this.action.run(async () => {
      const by = this.name.trim() || "dashboard";
      this.approval = await send("POST", path`approvals/${this.approval.id}`, { decision, by, reason: this.reason });
      remember("name", this.name.trim());
    });
  }

  /**
   * @param {string} label
   * @param {"name" | "reason"} field
   * @param {string} placeholder
   */
  field(label, field, placeholder) {
    const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => (this[field] = target.value);
    return h("label", { class: field }, label, h("input", { value: this[field], placeholder, oninput }));
  }

  controls() {
    const { approvers, outcome_unknown } = this.approval;
    const { busy } = this.action;
    return [
      approvers.length > 0 && h("p.muted", {}, "Only these names may decide: ", chips(approvers)),
      // Not a form, so that Enter in a field decides nothing.
      h(
        "div.decide",
        {},
        this.field("Your name", "name", "dashboard"),
        this.field("Reason", "reason", "Optional"),
        button("Deny", () => this.decide("deny"), { kind: "danger", busy }),
        button(outcome_unknown ? "Run it again" : "Approve", () => this.decide("approve"), { kind: "primary", busy }),
      ),
    ];
  }

  /** @param {string} [here] the conversation that is on the screen */
  view(here) {
    const { id, agent, tool, conversation, waiting, decision, outcome_unknown, requested_at, expires_at } =
      this.approval;
    return h(
      "article.card.approval",
      { key: id, class: !decision && "pending", "aria-label": `Approval of ${tool}` },
      h(
        "header",
        {},
        h(
          "h2",
          {},
          agent,
          h("span.muted", {}, decision ? " asked to call " : " wants to call "),
          h("code", {}, visible(tool)),
        ),
        h(
          "p.facts",
          {},
          waiting.agent !== agent && h("span", {}, `for ${waiting.agent}`),
          h("span", {}, "asked ", time(requested_at)),
          !decision && h("span", {}, "expires ", time(expires_at)),
          conversation &&
            conversation !== here &&
            h("span", {}, conversationLink(conversation, "Open the conversation")),
        ),
      ),
      outcome_unknown &&
        h(
          "p.notice.warn",
          {},
          h("strong", {}, "This call may already have happened. "),
          "It had begun when it was interrupted, and no result was recorded. Check what it acts on. ",
          "Running it again could do it twice; if you deny it, the agent is told that the outcome is unknown.",
        ),
      this.hides &&
        h(
          "p.notice.warn",
          {},
          "The arguments have invisible or direction-changing characters, shown here as code points.",
        ),
      this.arguments,
      problem(this.action.error),
      decision ? verdict(decision) : this.controls(),
    );
  }
}
