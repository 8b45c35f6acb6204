// Type-checks recorded requests against the vendors' TypeScript SDKs. The argument is the path of a JSON array of
// {protocol, body}.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";

const TYPES = {
  messages: "Anthropic.MessageCreateParams",
  responses: "OpenAI.Responses.ResponseCreateParams",
  chat: "OpenAI.ChatCompletionCreateParams",
};

const modulesDirectory = join(import.meta.dirname, "node_modules");
symlinkSync(modulesDirectory, "node_modules");

const requests = JSON.parse(readFileSync(process.argv[2], "utf8"));
const lines = ['import type Anthropic from "@anthropic-ai/sdk";', 'import type OpenAI from "openai";'];
const addTypedRequest = (protocol, body) =>
  lines.push(`export const r${lines.length}: ${TYPES[protocol]} = ${JSON.stringify(body)};`);
for (const { protocol, body } of requests) {
  addTypedRequest(protocol, body);
}
// Negative control: the type check must reject an unknown field.
for (const protocol of Object.keys(TYPES)) {
  lines.push("// @ts-expect-error");
  addTypedRequest(protocol, { ...requests.find((request) => request.protocol === protocol).body, made_up: 1 });
}
writeFileSync("requests.mts", lines.join("\n"));

const options = ["--noEmit", "--strict", "--skipLibCheck", "--module", "nodenext", "requests.mts"];
const result = spawnSync(join(modulesDirectory, ".bin/tsc"), options, { encoding: "utf8" });
assert.equal(result.status, 0, result.stdout + result.stderr);
console.log("ok");
