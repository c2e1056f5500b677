// What the legacy and the modern server share, so that one test fits both.

import { once } from "node:events";
import { createServer } from "node:http";

/** The parameters of the elicitation that the tool `ask` makes. */
export const question = /** @type {const} */ ({
  message: "Who is there?",
  requestedSchema: { type: "object", properties: { name: { type: "string" } } },
});

/** @param {unknown} value */
export function text(value) {
  return { content: [{ type: /** @type {const} */ ("text"), text: String(value) }] };
}

let cancellations = 0;

/** The tools that need nothing of an SDK. */
export const plainTools = {
  hello: () => text("hello"),
  large: () => text("x".repeat(5 * 1024 * 1024)),
  cancellations: () => text(cancellations),
};

/**
 * The tool `wait`: reports progress, and then ends only when it is cancelled.
 *
 * @param {AbortSignal} signal
 * @param {string | number | undefined} progressToken
 * @param {(message: {
 *   method: "notifications/progress", params: { progressToken: string | number, progress: number }
 * }) => Promise<void>} notify
 */
export async function wait(signal, progressToken, notify) {
  const cancelled = once(signal, "abort");
  if (progressToken !== undefined) {
    await notify({ method: "notifications/progress", params: { progressToken, progress: 1 } });
  }
  await cancelled;
  cancellations += 1;
  return text("cancelled");
}

/**
 * Serves on a free loopback port, and prints its address.
 *
 * @param {import("node:http").RequestListener} handler
 */
export function listen(handler) {
  const server = createServer(handler).listen(0, "127.0.0.1", () => {
    const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
    console.error(`running on http://127.0.0.1:${port}`);
  });
}
