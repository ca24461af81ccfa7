import assert from "node:assert/strict";
import { test } from "node:test";
import { MARKUP, TOKEN, press, sees, visit } from "./site.js";

test("a reply streams, is discarded on a retry, and can be cancelled", async (t) => {
  const site = await visit(t);
  const { page } = site;
  await site.chat("writer", "Write");
  await sees(page, "A false start");
  await site.pull("step");
  await site.pull("step");
  await sees(page, "The real answer.");
  await sees(page, "1,200 in · 34 out");

  await page.getByLabel("Message").fill("Again");
  await press(page, "Send");
  const turn = page.getByRole("article", { name: "Turn 2" });
  await sees(turn, "A false start");
  await page.getByLabel("Message").fill("half typ");
  await site.pull("step");
  await sees(turn, /^The real$/);
  await page.keyboard.type("ed");
  assert.equal(await page.getByLabel("Message").inputValue(), "half typed");
  await press(page, "Cancel the turn");
  await sees(turn, "Cancelled");
  assert.doesNotMatch(await turn.innerText(), /The real|false start/);
});

test("an alert's turn shows its calls, is approved in place and links to its specialist", async (t) => {
  const site = await visit(t);
  const { page } = site;
  await site.open("Overview");
  await site.api("percepts", { topic: "alerts/checkout", payload: { latency_ms: 900 } });
  await sees(page, "1 approval");
  await page.getByRole("link", { name: "alerts/checkout" }).click();
  await page.getByText("classify", { exact: true }).click();
  await sees(page, '"high"');
  await press(page, "Approve");
  await sees(page, 'The restart gave {"restarted":true}');
  assert.ok(await page.getByText('"high"').isVisible(), "open details stay open");
  const steps = await page.locator(".steps .label > code").allInnerTexts();
  assert.deepEqual(steps, ["classify", "ask_dba", "restart"]);
  assert.match(await page.locator(".call").last().innerText(), /\d (ms|s)\b[^]*Approved by dashboard/);
  await page.getByRole("link", { name: "See what dba did" }).click();
  await sees(page, "Checkout holds all 50 connections");
  assert.equal(await page.getByLabel("Message").count(), 0);
});

test("a specialist's call is decided in the coordinator's turn", async (t) => {
  const site = await visit(t, { expected: /404/ });
  await site.chat("manager", "Greet them");
  await sees(site.page, "mailer wants to call send");
  await press(site.page, "Approve");
  await sees(site.page, "It is sent.");
});

test("a prompt in the address is filled in and never sent", async (t) => {
  const { page, origin, api } = await visit(t);
  await page.goto(`${origin}/?agent=writer&prompt=${encodeURIComponent(MARKUP)}#token=${TOKEN}`);
  assert.equal(await page.getByLabel("Message").inputValue(), MARKUP);
  assert.equal(await page.getByLabel("Agent").inputValue(), "writer");
  assert.deepEqual((await api("conversations")).items, []);
});

test("markup in messages, arguments, names and results stays text", async (t) => {
  const site = await visit(t);
  const { page } = site;
  await site.chat("mailer", MARKUP);
  await page.getByLabel("Your name").fill(MARKUP);
  await press(page, "Approve");
  await sees(page, `Result: {"text":"${MARKUP}"}`);
  await sees(page, `by ${MARKUP}`);
  await page.getByText("send", { exact: true }).click();
  await page.getByRole("heading", { name: "Result" }).waitFor();
  assert.equal(await page.locator(".detail").getByText(MARKUP).count(), 2);
  assert.equal(await page.locator("main b, main img").count(), 0);

  await site.api("percepts", { topic: "devices/ping", key: MARKUP });
  await site.go("Overview");
  await press(page.getByRole("row", { name: "device" }), "1 instance");
  await page.getByRole("rowheader", { name: MARKUP }).waitFor();
  assert.equal(await page.locator("main b, main img").count(), 0);
});

test("the inbox shows exact arguments, and keeps what is typed as other calls come and go", async (t) => {
  const site = await visit(t);
  const { page, api } = site;
  const ask = async (/** @type {string} */ id, /** @type {string} */ message) =>
    (await api(`conversations/${id}/turns`, { agent: "mailer", message })).approvals[0].id;
  const first = await ask("a", "first");
  const second = await ask(
    "b",
    '{"account": 9007199254740993, "password": "hunter2", "to": "a\\u202eb\\u200b\\udb40\\udc41"}',
  );
  await site.open("Approvals");
  const card = page.getByRole("article").nth(1);
  assert.equal(
    await card.locator("pre").innerText(),
    '{\n  "account": 9007199254740993,\n  "password": "hunter2",\n  "to": "aU+202EbU+200B U+E0041"\n}',
  );
  await card.getByLabel("Your name").fill("on-call");
  await card.getByLabel("Reason").fill("wrong acc");
  await api(`approvals/${first}`, { decision: "approve", by: "elsewhere" });
  await ask("c", "third");
  await sees(page, "by elsewhere");
  await sees(page, '"third"');
  await page.keyboard.type("ount");
  // Enter in a field decides nothing, and Deny is the next stop.
  for (const key of ["Enter", "Tab", "Enter"]) await page.keyboard.press(key);
  await sees(card, "by on-call: wrong account");
  assert.deepEqual((await api(`approvals/${second}`)).decision, {
    verdict: "denied",
    by: "on-call",
    reason: "wrong account",
  });
});

test("the page outlives a killed host, and explains the call that was cut off", async (t) => {
  const site = await visit(t, { expected: /net::ERR_/ });
  const { page } = site;
  await site.chat("mailer", '{"hang": true}');
  await press(page, "Approve");
  await page.locator(".bar.tool").waitFor();
  await site.kill();
  await sees(page, "The host is unreachable.");
  await page.getByLabel("Message").fill("Still there?");
  await press(page, "Send");
  await sees(page, "The host did not answer.");
  await site.restart();
  await sees(page, "This call may already have happened.");
  await page.getByText("The host is unreachable.").waitFor({ state: "detached" });
  assert.equal(await page.getByLabel("Message").inputValue(), "Still there?");
  await press(page, "Deny");
  await sees(page, "Answered");
  assert.equal(await page.getByRole("article").count(), 1);
});

test("visits to conversations and running turns leave the browser its connections", async (t) => {
  const site = await visit(t);
  await site.open("Conversations");
  for (let count = 0; count < 7; count += 1) {
    await site.page.getByLabel("Agent").selectOption("writer");
    await site.page.getByLabel("Message").fill("Write");
    await site.page.keyboard.press("Enter");
    await sees(site.page, "Round 1");
    await site.go("Conversations");
  }
  assert.equal(await site.page.getByText("Running").count(), 7);
});

test("a turn shows what was added to its message, and what its model was not sent", async (t) => {
  const { page, origin, api } = await visit(t);
  const says = (/** @type {string} */ role, /** @type {string} */ text) => ({ role, parts: [{ type: "text", text }] });
  const usage = { input_tokens: 9, output_tokens: 1 };
  const model = "test:small";
  const events = [
    { turn: 0, kind: "message_added", message: says("user", "Long ago") },
    { kind: "turn_started", agent: "writer", message: says("user", "Hi") },
    { kind: "view_extended", source: "notes", text: MARKUP, untrusted: true },
    { kind: "view_extended", source: "search", error: "no index" },
    { round: 1, kind: "model_request_started", model },
    { round: 1, kind: "view_trimmed", model, kept: 1, left_out: 1, overflowed: true },
    { round: 1, kind: "model_response_received", message: says("assistant", "Hello."), finish: "stop", usage },
    { round: 1, kind: "turn_ended", stop_reason: "final_answer", usage },
  ];
  const common = { version: 2, conversation: "viewed", turn: 1, round: 0, at: new Date().toISOString() };
  const numbered = events.map((event, place) => ({ ...common, sequence: place + 1, ...event }));
  await api("import", { version: 2, id: "viewed", agent: "writer", events: numbered });

  await page.goto(`${origin}/#token=${TOKEN}`);
  await page.getByRole("link", { name: "Long ago" }).click();
  await sees(page, "The request was too long. test:small is not sent the oldest 1 message.");
  await sees(page, "search could not add to the message. No index.");
  await page.getByText("Added to the message by notes").click();
  await sees(page, MARKUP);
});
