// Drives the server that the arguments start, with the official TypeScript client.
import assert from "node:assert/strict";
import process from "node:process";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ToolListChangedNotificationSchema } from "@modelcontextprotocol/sdk/types.js";

const [command, ...args] = process.argv.slice(2);
const client = new Client({ name: "check", version: "1.0.0" });
const changed = new Promise((resolve) => {
  client.setNotificationHandler(ToolListChangedNotificationSchema, () => resolve(undefined));
});
await client.connect(new StdioClientTransport({ command, args }));
assert.equal(client.getServerVersion()?.name, "conatus");

/** @returns {Promise<string[]>} */
async function names() {
  return (await client.listTools()).tools.map((tool) => tool.name);
}

/**
 * @param {string} name
 * @param {Record<string, unknown>} [input]
 */
function call(name, input = {}) {
  return client.callTool({ name, arguments: input });
}

const listed = await names();
const add = listed.find((name) => name.startsWith("math_add_"));
assert.ok(add);
assert.deepEqual(listed, ["failures", "grow", "hang", add, "pay"]);

assert.deepEqual((await call(add, { a: 17, b: "25" })).structuredContent, { sum: 42 });
const invalid = await call(add, { a: 1.5 });
assert.equal(invalid.isError, true);
assert.match(JSON.stringify(invalid.content), /`b` is required/);
assert.match(JSON.stringify((await call("pay")).content), /Tool denied: `pay` needs a person's approval/);
await assert.rejects(call("secret"), /Unknown tool/);

await assert.rejects(client.callTool({ name: "hang" }, undefined, { timeout: 500 }), /timed out/);
for (let tries = 0; JSON.stringify((await call("failures")).structuredContent) !== '{"cancelled":1}'; tries++) {
  assert.ok(tries < 1000, "the cancellation never reached the tool");
}

await call("grow");
await changed;
assert.ok((await names()).includes("later"));
assert.deepEqual((await call("later")).content, [{ type: "text", text: "here" }]);

await client.close();
process.stdout.write("passed\n");
