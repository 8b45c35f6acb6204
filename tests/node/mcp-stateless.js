// An official-SDK MCP server that accepts only the stateless revision, over stdio or, with the argument `http`, HTTP.
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { McpServer, createMcpHandler, fromJsonSchema } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";

function createMcpServer() {
  const server = new McpServer({ name: "stateless", version: "1" });
  const inputSchema = fromJsonSchema({
    type: "object",
    properties: { who: { type: "string", "x-mcp-header": "Who" } },
  });
  server.registerTool("greet", { description: "Greets.", inputSchema }, ({ who }, { mcpReq }) => {
    const revision = mcpReq.envelope["io.modelcontextprotocol/protocolVersion"];
    return { content: [{ type: "text", text: `Hello,${who}from ${revision}` }] };
  });
  return server;
}

if (process.argv[2] === "http") {
  const handler = createMcpHandler(createMcpServer, { legacy: "reject" });
  createServer(async (incoming, outgoing) => {
    const { method, headers, url } = incoming;
    const request = new Request(`http://${headers.host}${url}`, { method, headers, body: await buffer(incoming) });
    const response = await handler.fetch(request);
    outgoing.writeHead(response.status, Object.fromEntries(response.headers)).end(await response.text());
  }).listen(0, "127.0.0.1");
} else {
  serveStdio(createMcpServer, { legacy: "reject" });
}
