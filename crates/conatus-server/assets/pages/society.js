// The blackboard and the directory.

/** @import { Entry, Fact } from "../types.js" */

import { Failure, path } from "../api.js";
import { h } from "../dom.js";
import { who } from "../format.js";
import { Pager, card, chips, empty, folded, heading, json, pill, search, table, time, visible } from "../parts.js";
import { refresh } from "../view.js";

const GIST = 80;

/** @param {Fact} fact */
function factRow({ key, value, author, posted_at, lease }) {
  const text = JSON.stringify(value);
  const gist = h("code", {}, visible([...text.slice(0, 2 * GIST)].slice(0, GIST).join("")));
  return h(
    "tr",
    { key },
    h("th", { scope: "row" }, h("code", {}, visible(key))),
    h("td.wide", {}, text.length > GIST ? folded([gist, "…"], () => json(value)) : gist),
    h("td", {}, visible(who(author))),
    h("td", {}, time(posted_at)),
    h("td", {}, lease && [pill(visible(who(lease.holder)), "busy"), " lapses ", time(lease.until)]),
  );
}

/** @param {Entry} entry */
function entryRow({ address, description, roles, skills }) {
  return h(
    "tr",
    { key: who(address) },
    h("th", { scope: "row" }, visible(who(address))),
    h("td.wide", {}, description),
    h("td", {}, chips(roles)),
    h("td", {}, chips(skills)),
  );
}

/** @returns {import("../view.js").Page} */
export function society() {
  /** @type {Pager<Fact>} */
  const facts = new Pager();
  /** @type {Pager<Entry>} */
  const entries = new Pager();
  let prefix = "";
  let exists = true;

  /** @param {string} text */
  function narrow(text) {
    [prefix, facts.trail] = [text, []];
    refresh();
  }

  function lists() {
    const noFacts = prefix
      ? empty("No key starts like that", "Shorten the prefix.")
      : empty(
          "The blackboard is empty",
          "Facts appear when an agent calls ",
          h("code", {}, "cx.blackboard().post(…)"),
          ".",
        );
    return [
      card(
        "Blackboard",
        [facts.controls(), search("Keys starting with", narrow)],
        facts.list.items.length
          ? table("Facts", ["Key", "Value", "Author", "Posted", "Claimed by"], facts.list.items.map(factRow))
          : noFacts,
      ),
      card(
        "Directory",
        entries.controls(),
        entries.list.items.length
          ? table("Entries", ["Agent", "Description", "Roles", "Skills"], entries.list.items.map(entryRow))
          : empty("The directory is empty", "Give an agent a role or a skill when you register it."),
      ),
    ];
  }

  return {
    async load() {
      try {
        await facts.load(path`blackboard?limit=25&prefix=${prefix}`);
        await entries.load("directory?limit=25");
        exists = true;
      } catch (error) {
        if (!(error instanceof Failure && error.code === "no_society")) throw error;
        exists = false;
      }
    },
    view: () => [
      heading("Society", "The facts that agents share, and how they find each other."),
      exists
        ? lists()
        : h(
            "div.card",
            {},
            empty(
              "This host has no society",
              "Call ",
              h("code", {}, "society()"),
              " on the host's builder to give its agents a blackboard and a directory.",
            ),
          ),
    ],
  };
}
