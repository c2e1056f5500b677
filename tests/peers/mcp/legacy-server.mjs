// server-everything, with the tools of common.mjs added. Usage: legacy-server.mjs http|sse|stdio
//
// Its own launchers listen on every interface and cannot tell which port they were given.

import { randomUUID } from "node:crypto";

import { SSEServerTransport } from "@modelcontextprotocol/sdk/server/sse.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { ElicitResultSchema } from "@modelcontextprotocol/sdk/types.js";
// @ts-expect-error The package has no types.
import { createServer } from "@modelcontextprotocol/server-everything/dist/server/index.js";

import { listen, plainTools, question, text, wait } from "./common.mjs";

/** @param {import("@modelcontextprotocol/sdk/shared/transport.js").Transport} transport */
async function serve(transport) {
  /** @type {import("@modelcontextprotocol/sdk/server/mcp.js").McpServer} */
  const server = createServer().server;
  for (const [name, tool] of Object.entries(plainTools)) {
    server.registerTool(name, {}, tool);
  }
  server.registerTool("wait", {}, (call) =>
    wait(call.signal, call._meta?.progressToken, call.sendNotification),
  );
  server.registerTool("ask", {}, async (call) => {
    const answer = await call.sendRequest(
      { method: "elicitation/create", params: question },
      ElicitResultSchema,
    );
    return text(`hello ${answer.content?.name}`);
  });
  await server.connect(transport);
}

function serveStreamableHttp() {
  /** @type {Map<unknown, StreamableHTTPServerTransport>} */
  const sessions = new Map();
  listen(async (request, response) => {
    const id = request.headers["mcp-session-id"];
    if (id !== undefined) {
      return sessions.get(id)?.handleRequest(request, response) ?? response.writeHead(404).end();
    }
    const transport = new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => void sessions.set(id, transport),
    });
    await serve(transport);
    await transport.handleRequest(request, response);
  });
}

function serveSse() {
  /** @type {Map<unknown, SSEServerTransport>} */
  const sessions = new Map();
  listen(async (request, response) => {
    if (request.method === "GET") {
      const transport = new SSEServerTransport("/messages", response);
      sessions.set(`/messages?sessionId=${transport.sessionId}`, transport);
      return serve(transport);
    }
    const transport = sessions.get(request.url);
    return transport?.handlePostMessage(request, response) ?? response.writeHead(404).end();
  });
}

if (process.argv[2] === "http") {
  serveStreamableHttp();
} else if (process.argv[2] === "sse") {
  serveSse();
} else {
  process.stdin.on("end", () => process.exit());
  await serve(new StdioServerTransport());
}
