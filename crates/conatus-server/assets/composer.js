// The box that a message is written in.

/** @import { Child } from "./dom.js" */

import { h } from "./dom.js";
import { button, problem } from "./parts.js";
import { Action } from "./view.js";

let made = 0;

export class Composer {
  id = `message-${(made += 1)}`;
  action = new Action();

  /**
   * @param {string} text what it starts with
   * @param {(message: string) => Promise<unknown>} deliver The text stays in the box unless this succeeds.
   */
  constructor(text, deliver) {
    this.text = text;
    this.deliver = deliver;
  }

  async send() {
    const message = this.text;
    if (!message.trim()) return;
    await this.action.run(async () => {
      await this.deliver(message);
      if (this.text.startsWith(message)) this.text = this.text.slice(message.length);
      const box = document.getElementById(this.id);
      if (!(box instanceof HTMLTextAreaElement)) return;
      box.value = this.text;
      box.focus({ preventScroll: true });
    });
  }

  /** @param {Child} controls */
  view(controls) {
    const oninput = (/** @type {{target: HTMLTextAreaElement}} */ { target }) => (this.text = target.value);
    const onkeydown = (/** @type {KeyboardEvent} */ event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      void this.send();
    };
    const { id, text, action } = this;
    return h(
      "div.card.composer",
      { key: id },
      h("textarea", { id, value: text, "aria-label": "Message", placeholder: "Write a message", oninput, onkeydown }),
      problem(action.error),
      h(
        "div.row",
        {},
        h("span.hint", {}, "Enter sends. Shift+Enter starts a new line."),
        controls,
        button("Send", () => this.send(), { kind: "primary", busy: action.busy }),
      ),
    );
  }
}
