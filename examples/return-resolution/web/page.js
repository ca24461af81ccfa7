// Records go into the page as text nodes, so nothing that a model or a customer wrote is read as HTML.

/** @typedef {Record<"id" | "reason" | "days_since_delivery" | "policy_id", string>} Order */
/** @typedef {Record<"id" | "order_id" | "amount" | "evidence" | "status", string>} Proposal */

const given = new URLSearchParams(location.hash.slice(1)).get("token");
if (given) sessionStorage.setItem("returns-token", given);
history.replaceState(null, "", location.pathname);
const token = sessionStorage.getItem("returns-token") ?? "";

/** @param {string} path */
async function call(path, method = "GET") {
  const response = await fetch(path, { method, headers: { Authorization: `Bearer ${token}` } });
  if (response.status === 401) throw new Error("Open the address that the program printed when it started.");
  const body = await response.json();
  if (!response.ok) throw new Error(body.error.message);
  return body;
}

/**
 * @template Item
 * @param {string} selector
 * @param {string} path
 * @param {(item: Item) => (string | Node)[]} cells
 */
async function fill(selector, path, cells) {
  const rows = (await call(path)).items.map((/** @type {Item} */ item) => {
    const row = document.createElement("tr");
    for (const cell of cells(item)) row.insertCell().append(cell);
    return row;
  });
  document.querySelector(selector)?.replaceChildren(...rows);
}

async function show() {
  await fill("#orders", "orders", (/** @type {Order} */ order) => {
    const link = document.createElement("a");
    link.textContent = "Resolve";
    link.href = `agents/?prompt=${encodeURIComponent(`Resolve ${order.id}.`)}#token=${encodeURIComponent(token)}`;
    return [order.id, order.reason, order.days_since_delivery, order.policy_id, link];
  });
  await fill("#proposals", "api/refund-proposals", (/** @type {Proposal} */ proposal) => {
    const { id, order_id, amount, evidence, status } = proposal;
    const button = document.createElement("button");
    button.textContent = "Approve";
    button.onclick = () => call(`api/refund-proposals/${encodeURIComponent(id)}/approve`, "POST").then(show);
    return [id, order_id, amount, evidence, status === "approved" ? "Approved" : button];
  });
}

addEventListener("unhandledrejection", ({ reason }) => {
  document.querySelector("#problem")?.replaceChildren(reason.message);
});
// This also fires on the way back from the dashboard.
addEventListener("pageshow", show);

export {};
