// The catalog of tools, and reloading it.

/** @import { Catalog, Tool } from "../types.js" */

import { get, send } from "../api.js";
import { h } from "../dom.js";
import { plural } from "../format.js";
import {
  button,
  card,
  chips,
  empty,
  folded,
  heading,
  json,
  numberCell,
  pill,
  problem,
  search,
  table,
  time,
  visible,
} from "../parts.js";
import { Action, local } from "../view.js";

/** @type {Record<string, import("../parts.js").Tone>} */
const EFFECTS = { pure: "good", idempotent: "good", write: "busy", external: "warn" };

/** @param {Tool} tool */
function row({ name, description, version, effect, approval, schema, agents, calls, errors }) {
  const approvers = approval?.approvers.length ? chips(approval.approvers) : "Needed";
  return h(
    "tr",
    { key: `${name} ${version} ${agents}` },
    h(
      "td.wide",
      {},
      folded(h("code", {}, visible(name)), () => json(schema)),
      h("p.muted", {}, visible(description)),
    ),
    h("td", {}, pill(effect, EFFECTS[effect] ?? "quiet")),
    h("td", {}, approval ? approvers : h("span.muted", {}, "No")),
    h("td", {}, chips(agents)),
    [calls, errors].map(numberCell),
  );
}

/** @returns {import("../view.js").Page} */
export function tools() {
  const reloading = new Action();
  const reload = () => reloading.run(() => send("POST", "tools/reload").catch(shownByCatalog));
  const shownByCatalog = (/** @type {{code: string}} */ error) =>
    error.code === "reload_failed" || Promise.reject(error);
  /** @type {Catalog} */
  let catalog;
  let filter = "";
  return {
    async load() {
      catalog = await get("tools");
    },
    view() {
      const { items, status, errors, loaded_at, reloadable } = catalog;
      const found = items.filter(({ name, description }) => `${name} ${description}`.toLowerCase().includes(filter));
      const none = items.length
        ? empty("No tool matches", "Shorten the filter.")
        : empty(
            "This host has no tools",
            "Add a program, a script or an MCP server to conatus.toml, or a Tool to an agent in Rust.",
          );
      return [
        heading(
          "Tools",
          "What the agents can call. Open one to see its schema.",
          reloadable &&
            h("span.muted", { role: "status" }, status === "loading" ? "Loading…" : ["Loaded ", time(loaded_at)]),
          reloadable && button("Reload", reload, { busy: reloading.busy || status === "loading" }),
        ),
        problem(reloading.error),
        status === "failed" &&
          h(
            "div.notice.bad",
            { role: "alert" },
            h("strong", {}, "The reload failed, so the old tools stay. "),
            "Correct this and reload again.",
            h("pre", {}, errors.join("\n")),
          ),
        card(
          "Catalog",
          items.length > 0 && [
            h("p.facts", {}, plural(items.length, "tool")),
            search("Filter tools", (text) => (filter = text.toLowerCase())),
          ],
          found.length
            ? table(
                "Tools",
                ["Tool", "Effect", "Approval", "Assistants", local("#Calls"), local("#Errors")],
                found.map(row),
              )
            : none,
        ),
      ];
    },
  };
}
