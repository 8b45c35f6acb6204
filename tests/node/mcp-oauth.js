// An MCP server behind the official SDK's authorization server, which validates registration, PKCE and the redirect
// URI. The provider adds single-use refresh tokens, which the SDK's demo provider lacks.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { DemoInMemoryAuthProvider } from "@modelcontextprotocol/sdk/examples/server/demoInMemoryOAuthProvider.js";
import { InvalidGrantError, InvalidTokenError } from "@modelcontextprotocol/sdk/server/auth/errors.js";
import { requireBearerAuth } from "@modelcontextprotocol/sdk/server/auth/middleware/bearerAuth.js";
import { getOAuthProtectedResourceMetadataUrl, mcpAuthRouter } from "@modelcontextprotocol/sdk/server/auth/router.js";
import { createMcpExpressApp } from "@modelcontextprotocol/sdk/server/express.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";

class Provider extends DemoInMemoryAuthProvider {
  issuedCount = 0;

  addRefreshToken(tokens) {
    this.issuedCount += 1;
    this.latestGrant = { refresh: randomUUID(), details: this.tokens.get(tokens.access_token) };
    return { ...tokens, refresh_token: this.latestGrant.refresh };
  }

  async exchangeAuthorizationCode(...args) {
    return this.addRefreshToken(await super.exchangeAuthorizationCode(...args));
  }

  async exchangeRefreshToken(client, refresh, _scopes, resource) {
    const { details } = this.latestGrant;
    if (
      refresh !== this.latestGrant.refresh ||
      client.client_id !== details.clientId ||
      !this.validateResource(resource)
    ) {
      throw new InvalidGrantError("unknown refresh token, client or resource");
    }
    const token = randomUUID();
    this.tokens.set(token, { ...details, token });
    return this.addRefreshToken({ access_token: token, token_type: "bearer", expires_in: 3600 });
  }

  async verifyAccessToken(token) {
    if (!this.tokens.has(token)) throw new InvalidTokenError("revoked");
    return super.verifyAccessToken(token);
  }
}

const app = createMcpExpressApp();
const listener = app.listen(0, "127.0.0.1");
await once(listener, "listening");
const issuerUrl = new URL(`http://127.0.0.1:${listener.address().port}`);
const resourceServerUrl = new URL("/mcp", issuerUrl);
const provider = new Provider((resource) => resource?.href === resourceServerUrl.href);
const resourceMetadataUrl = getOAuthProtectedResourceMetadataUrl(resourceServerUrl);

app.use(mcpAuthRouter({ provider, issuerUrl, resourceServerUrl, scopesSupported: ["notes"] }));
app.use("/mcp", requireBearerAuth({ verifier: provider, requiredScopes: ["notes"], resourceMetadataUrl }));
app.post("/mcp", async (request, response) => {
  const server = new McpServer({ name: "guarded", version: "1" });
  server.registerTool("whoami", { description: "Says which token is in use, and revokes it." }, ({ authInfo }) => {
    provider.tokens.delete(authInfo.token);
    return { content: [{ type: "text", text: `token ${provider.issuedCount} for ${authInfo.scopes}` }] };
  });
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
  await server.connect(transport);
  await transport.handleRequest(request, response, request.body);
});
