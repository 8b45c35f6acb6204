// Drives `hame acp` with the protocol's official client. The model's replies are in tests/suite/acp.rs.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { Readable, Writable } from "node:stream";

import * as acp from "@agentclientprotocol/sdk";
import Ajv from "ajv/dist/2020.js";

// The client tolerates malformed optional fields, so hame's messages are also validated against the schema.
const schema = createRequire(import.meta.url)("@agentclientprotocol/sdk/schema/v1/schema.json");
const ajv = new Ajv({ strict: false, validateFormats: false }).addSchema({ $id: "acp", $defs: schema.$defs });

function assertMatchesSchema(method, suffix, value) {
  const [name] = Object.entries(schema.$defs).find(
    ([name, type]) => type["x-method"] === method && name.endsWith(suffix),
  );
  assert(ajv.validate(`acp#/$defs/${name}`, value), `${name}: ${ajv.errorsText()} in ${JSON.stringify(value)}`);
}

const hame = spawn(process.argv[2], ["acp"], { stdio: ["pipe", "pipe", "inherit"] });
const updates = [];
const [clientStream, validationStream] = Readable.toWeb(hame.stdout).tee();
const rawOutput = new Response(validationStream).text();
const methodsById = new Map();
const stream = acp.ndJsonStream(Writable.toWeb(hame.stdin), clientStream);
const recorder = new TransformStream({
  transform(message, controller) {
    if (message.method) methodsById.set(message.id, message.method);
    controller.enqueue(message);
  },
});
recorder.readable.pipeTo(stream.writable).catch(() => {});

const updateEvents = new EventEmitter();
const filterUpdates = (kind) => updates.filter((update) => update.sessionUpdate === kind);
const joinUpdateText = (kind) => filterUpdates(kind).reduce((text, update) => text + update.content.text, "");
async function waitUntil(predicate) {
  while (!predicate()) await once(updateEvents, "update");
}

const { session } = acp.methods.agent;
const permissionRequests = [];
const client = acp
  .client({ name: "test" })
  .onNotification(acp.methods.client.session.update, ({ params }) => {
    updates.push(params.update);
    updateEvents.emit("update");
  })
  .onRequest(acp.methods.client.session.requestPermission, ({ params }) => {
    permissionRequests.push({ ...params, before: readFileSync("greeting.txt", "utf8") });
    return {
      outcome: {
        outcome: "selected",
        optionId: params.options.find((option) => option.kind === "allow_once").optionId,
      },
    };
  });

await client.connectWith({ readable: stream.readable, writable: recorder.writable }, async (agent) => {
  const clientCapabilities = { auth: { terminal: true }, session: { notices: {} } };
  const protocolVersion = acp.PROTOCOL_VERSION;
  const initializeResult = await agent.request(acp.methods.agent.initialize, { protocolVersion, clientCapabilities });
  assert.equal(initializeResult.protocolVersion, protocolVersion);
  const sessionOptions = { cwd: process.cwd(), mcpServers: [] };
  const { sessionId } = await agent.request(session.new, sessionOptions);
  const sendPrompt = (text) => agent.request(session.prompt, { sessionId, prompt: [{ type: "text", text }] });

  // Run a turn that requires an approval.
  assert.deepEqual(await sendPrompt("greet the world"), { stopReason: "end_turn" });
  await waitUntil(() => joinUpdateText("agent_message_chunk") === "Changed the greeting.");
  assert.equal(joinUpdateText("agent_thought_chunk"), "One word has to change.");
  const diff = {
    type: "diff",
    path: `${sessionOptions.cwd}/greeting.txt`,
    oldText: "hello\n",
    newText: "hello, world\n",
  };
  assert.equal(permissionRequests.length, 1);
  assert.equal(permissionRequests[0].before, "hello\n");
  assert.deepEqual(permissionRequests[0].toolCall.content[0], diff);
  assert.deepEqual(filterUpdates("tool_call_update").at(-1).content[0], diff);
  assert.equal(readFileSync("greeting.txt", "utf8"), "hello, world\n");

  // Cancelling a running command leaves the session usable.
  await agent.request(session.setMode, { sessionId, modeId: "yolo" });
  const pendingPrompt = sendPrompt("wait");
  await waitUntil(() =>
    filterUpdates("tool_call_update").some((update) => update.content?.[0].content?.text.includes("started")),
  );
  await agent.notify(session.cancel, { sessionId });
  assert.deepEqual(await pendingPrompt, { stopReason: "cancelled" });
  await waitUntil(() => filterUpdates("tool_call_update").at(-1).status === "failed");
  assert.deepEqual(await sendPrompt("still there?"), { stopReason: "end_turn" });

  // Call the remaining methods, so that their responses are validated against the schema.
  assert.deepEqual(await sendPrompt("/context"), { stopReason: "end_turn" });
  await agent.request(session.setConfigOption, { sessionId, configId: "mode", value: "safe" });
  await agent.request(session.close, { sessionId });
  const { sessions } = await agent.request(session.list, { cwd: sessionOptions.cwd });
  assert.deepEqual(
    sessions.map((listed) => [listed.sessionId, listed.title]),
    [[sessionId, "greet the world"]],
  );
  await agent.request(session.load, { sessionId, ...sessionOptions });
  await waitUntil(() => joinUpdateText("user_message_chunk") === "greet the worldwaitstill there?");
  await agent.request(session.resume, { sessionId, ...sessionOptions });
  await agent.request(session.delete, { sessionId });
});

hame.stdin.end();
for (const line of (await rawOutput).trim().split("\n")) {
  const { id, method, params, result } = JSON.parse(line);
  if (method) assertMatchesSchema(method, id === undefined ? "Notification" : "Request", params);
  else assertMatchesSchema(methodsById.get(id), "Response", result);
}
console.log("ok");
