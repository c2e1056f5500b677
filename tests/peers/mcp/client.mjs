// Lists the tools with a TypeScript SDK, makes some calls, and prints what came back as JSON.
// Usage: client.mjs legacy|modern URL KEY '{"TOOL": ARGUMENTS, …}'

import * as modern from "@modelcontextprotocol/client";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [era, url, key, calls] = process.argv.slice(2);
const info = { name: "typescript-client", version: "1.0.0" };
const options = { requestInit: { headers: { Authorization: `Bearer ${key}` } } };

async function connect() {
  if (era === "legacy") {
    const client = new Client(info);
    await client.connect(new StreamableHTTPClientTransport(new URL(url), options));
    return client;
  }
  const client = new modern.Client(info, { versionNegotiation: { mode: { pin: "2026-07-28" } } });
  await client.connect(new modern.StreamableHTTPClientTransport(new URL(url), options));
  return client;
}

const client = await connect();
const { tools } = await client.listTools();
/** @type {Record<string, unknown>} */
const results = {};
for (const [name, input] of Object.entries(JSON.parse(calls))) {
  results[name] = await client.callTool({ name, arguments: input });
}
console.log(JSON.stringify({ tools: tools.map((tool) => tool.name), results }));
await client.close();
