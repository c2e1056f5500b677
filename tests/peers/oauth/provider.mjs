// oidc-provider, and an MCP server that takes only its tokens. Prints both addresses as one JSON line.
// Usage: provider.mjs [PUBLIC_KEY_PEM]
//
// Beside registration there are two machine clients: `by-secret`, and `by-key` for the given key.
// On the MCP server, POST /expire ends every access token seen so far and answers with the number of refreshes.

import { createPublicKey } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";

import { toNodeHandler } from "@modelcontextprotocol/node";
import { McpServer, createMcpHandler } from "@modelcontextprotocol/server";
import Provider, { errors } from "oidc-provider";

import { text } from "../mcp/common.mjs";

async function listen() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  return { server, origin: `http://127.0.0.1:${port}` };
}

const [issuer, site] = [await listen(), await listen()];
const resource = `${site.origin}/mcp`;
const machine = { grant_types: ["client_credentials"], redirect_uris: [], response_types: [] };

/** @type {import("oidc-provider").ClientMetadata[]} */
const clients = [{ ...machine, client_id: "by-secret", client_secret: "s3cret with:odd+characters" }];
if (process.argv[2]) {
  clients.push({
    ...machine,
    client_id: "by-key",
    token_endpoint_auth_method: "private_key_jwt",
    jwks: { keys: [createPublicKey(process.argv[2]).export({ format: "jwk" })] },
  });
}

const provider = new Provider(issuer.origin, {
  clients,
  rotateRefreshToken: true,
  features: {
    clientCredentials: { enabled: true },
    deviceFlow: { enabled: true },
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: {
      getResourceServerInfo(_context, indicator) {
        if (indicator !== resource) throw new errors.InvalidTarget();
        return { scope: "notes", audience: resource, accessTokenFormat: "opaque" };
      },
    },
  },
});

// The development pages would make a browser fetch a font from the internet.
provider.use(async (context, next) => {
  await next();
  if (typeof context.body === "string") {
    context.body = context.body.replaceAll(/@import url\([^)]*\);/g, "");
  }
});
issuer.server.on("request", provider.callback());

let refreshes = 0;
provider.on("refresh_token.consumed", () => (refreshes += 1));

/** @type {Map<string, { destroy(): Promise<void> }>} */
const seen = new Map();

/** @param {string} authorization */
async function accepts(authorization) {
  const value = authorization.replace(/^Bearer /, "");
  const token =
    (await provider.AccessToken.find(value)) ?? (await provider.ClientCredentials.find(value));
  if (token) seen.set(value, token);
  return token?.aud === resource && token.scope === "notes";
}

const serveMcp = toNodeHandler(
  createMcpHandler(() => {
    const server = new McpServer({ name: "notes", version: "1.0.0" });
    server.registerTool("read_notes", { description: "Reads the notes." }, () => text("buy milk"));
    server.registerTool("delete_notes", { description: "Deletes the notes." }, () => text("gone"));
    return server;
  }),
);

site.server.on("request", async (request, response) => {
  const metadata = "/.well-known/oauth-protected-resource/mcp";
  if (request.url === metadata) {
    const body = { resource, authorization_servers: [issuer.origin], scopes_supported: ["notes"] };
    response.setHeader("content-type", "application/json").end(JSON.stringify(body));
  } else if (request.url === "/expire") {
    await Promise.all([...seen.values()].map((token) => token.destroy()));
    seen.clear();
    response.end(String(refreshes));
  } else if (await accepts(request.headers.authorization ?? "")) {
    await serveMcp(request, response);
  } else {
    const challenge = `Bearer resource_metadata="${site.origin}${metadata}"`;
    response.writeHead(401, { "www-authenticate": challenge }).end();
  }
});

console.log(JSON.stringify({ issuer: issuer.origin, url: resource }));
