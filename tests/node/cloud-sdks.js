// Sends the conversation in request.json through a cloud's official SDK, configured by the same variables as hame.
// Credentials are passed explicitly, so that no SDK queries a metadata service.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { mock } from "node:test";
import { AnthropicBedrock } from "@anthropic-ai/bedrock-sdk";
import { AnthropicFoundry } from "@anthropic-ai/foundry-sdk";
import { AnthropicVertex } from "@anthropic-ai/vertex-sdk";

const [cloud, model, accessToken] = process.argv.slice(2);
const { headers, body } = JSON.parse(readFileSync("request.json", "utf8"));
const { env } = process;

// A signature depends on the time, so use the time of hame's request.
if (headers["x-amz-date"]) {
  const now = Temporal.Instant.from(headers["x-amz-date"]).epochMilliseconds;
  mock.timers.enable({ apis: ["Date"], now });
}

const telemetryNames = ["arch", "lang", "os", "package-version", "retry-count", "runtime", "runtime-version", "timeout"];
const options = {
  maxRetries: 0,
  defaultHeaders: {
    ...Object.fromEntries(telemetryNames.map((name) => [`x-stainless-${name}`, null])),
    // The Foundry SDK adds this CORS header whenever it uses a token provider.
    "anthropic-dangerous-direct-browser-access": null,
    "anthropic-version": "2023-06-01",
    "anthropic-beta": headers["anthropic-beta"] ?? null,
  },
};

/** @returns {AnthropicBedrock | AnthropicVertex | AnthropicFoundry} */
function createClient() {
  if (cloud === "BEDROCK") {
    const { AWS_ACCESS_KEY_ID: awsAccessKey, AWS_SECRET_ACCESS_KEY: awsSecretKey } = env;
    return new AnthropicBedrock({ ...options, awsAccessKey, awsSecretKey, awsSessionToken: env.AWS_SESSION_TOKEN });
  }
  if (cloud === "VERTEX") {
    const getRequestHeaders = async () => new Headers({ authorization: `Bearer ${accessToken}` });
    return new AnthropicVertex({ ...options, authClient: { getRequestHeaders } });
  }
  const azureADTokenProvider = env.ANTHROPIC_FOUNDRY_AUTH_TOKEN ? async () => accessToken : undefined;
  return new AnthropicFoundry({ ...options, azureADTokenProvider });
}

let text = "";
for await (const event of await createClient().messages.create({ ...body, model, stream: true })) {
  text += event.delta?.text ?? "";
}
assert.equal(text, "Héllo");
console.log("ok");
