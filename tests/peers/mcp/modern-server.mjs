// A server that refuses the legacy handshake, with the tools of common.mjs.
// Usage: modern-server.mjs http|stdio

import { toNodeHandler } from "@modelcontextprotocol/node";
import {
  McpServer,
  acceptedContent,
  createMcpHandler,
  inputRequired,
} from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";

import { listen, plainTools, question, text, wait } from "./common.mjs";

function createServer() {
  const server = new McpServer({ name: "modern-only", version: "1.0.0" });
  for (const [name, tool] of Object.entries(plainTools)) {
    server.registerTool(name, {}, tool);
  }
  server.registerTool("wait", {}, ({ mcpReq: call }) =>
    wait(call.signal, call._meta?.progressToken, call.notify),
  );
  server.registerTool("ask", {}, ({ mcpReq: call }) => {
    const answer = acceptedContent(call.inputResponses, "who");
    return answer
      ? text(`hello ${answer.name}`)
      : inputRequired({ inputRequests: { who: inputRequired.elicit(question) } });
  });
  return server;
}

if (process.argv[2] === "http") {
  listen(toNodeHandler(createMcpHandler(createServer, { legacy: "reject" })));
} else {
  serveStdio(createServer, { legacy: "reject" });
}
