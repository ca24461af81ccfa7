// Starting a conversation, and the list of those there are.

/** @import { Agent, Summary } from "../types.js" */

import { get, path, send } from "../api.js";
import { Composer } from "../composer.js";
import { h } from "../dom.js";
import { Pager, card, conversationList, empty, heading } from "../parts.js";
import { firstMessages } from "./conversation.js";

/** @returns {import("../view.js").Page} */
export function conversations() {
  const query = new URLSearchParams(location.search);
  /** @type {Pager<Summary>} */
  const pager = new Pager();
  /** @type {Agent[]} */
  let assistants = [];
  let chosen = query.get("agent");
  const agent = () => (assistants.find(({ name }) => name === chosen) ?? assistants[0])?.name;

  // A link may fill the box in, and only a person may send it.
  const composer = new Composer(query.get("prompt") ?? "", async (message) => {
    const { id } = await send("POST", "conversations", { agent: agent() });
    firstMessages.set(id, message);
    history.replaceState(null, "", `${location.pathname}#/conversations`);
    location.hash = path`#/conversations/${id}`;
  });

  function chooser() {
    const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) => (chosen = target.value);
    const options = assistants.map(({ name }) => h("option", { key: name, selected: name === agent() }, name));
    return h("label.inline", {}, "Agent", h("select", { onchange }, options));
  }

  return {
    async load() {
      /** @type {[{items: Agent[]}, void]} */
      const [{ items }] = await Promise.all([get("agents"), pager.load("conversations?limit=25")]);
      // Those that others delegate to come last, so that the first choice is a coordinator.
      const specialists = new Set(items.flatMap(({ delegates }) => delegates));
      const rank = (/** @type {Agent} */ { name }) => Number(specialists.has(name));
      assistants = items.filter(({ assistant }) => assistant).sort((a, b) => rank(a) - rank(b));
    },
    view() {
      const { items } = pager.list;
      const advice = assistants.length
        ? "Send a message above, or wait for a trigger to wake an assistant."
        : "This host has no assistant. Add an agent with a model, and start it again.";
      return [
        heading("Conversations", "Talk to an assistant, or look into what one did."),
        assistants.length > 0 && composer.view(chooser()),
        card(
          "Newest first",
          pager.controls(),
          items.length ? conversationList(items) : empty("No conversations yet", advice),
        ),
      ];
    },
  };
}
