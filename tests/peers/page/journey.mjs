// An operator's way through the page, against oidc-provider, while a real client plays the agent.

import assert from "node:assert/strict";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

import { browse, button, row, scene } from "./browser.mjs";

const agent = new Client({ name: "agent", version: "1" });
const requestInit = { headers: { authorization: `Bearer ${scene.agentKey}` } };
await agent.connect(new StreamableHTTPClientTransport(new URL(scene.endpoint), { requestInit }));

await browse(async (page) => {
  const [notes, dialog] = [row(page, "notes"), page.getByRole("dialog")];

  await page.goto(scene.page);
  await page.getByLabel("Admin key").fill(scene.agentKey);
  await button(page, "Unlock").click();
  await page.getByText("That is not the admin key.").waitFor();
  await page.getByLabel("Admin key").fill(scene.key);
  await button(page, "Unlock").click();
  await page.getByRole("link", { name: "claude" }).click();

  await button(page, "Add a connector").click();
  await dialog.getByLabel("URL").fill(scene.server);
  await dialog.getByLabel("Name", { exact: true }).fill("notes");
  await button(dialog, "Add").click();
  await notes.getByText("Needs sign-in").waitFor();

  await button(notes, "Sign in: notes").click();
  await page.getByRole("link", { name: "Cancel" }).click();
  await page.getByText("access_denied").waitFor();

  await button(notes, "Sign in: notes").click();
  await page.locator("[name=login]").fill("operator");
  await page.locator("[name=password]").fill("anything");
  await button(page, "Sign-in").click();
  await button(page, "Continue").click();
  await notes.getByText("Signed in until").waitFor();
  await notes.getByText("2 of 2 tools on").waitFor();
  assert.equal(page.url(), `${scene.page}/?agent=claude`);
  assert.deepEqual((await agent.callTool({ name: "notes_read_notes" })).content, [{ type: "text", text: "buy milk" }]);

  await button(notes, "Tools: notes").click();
  await dialog.getByLabel("Rules").pressSequentially("delete_*=off");
  await dialog.getByText(/Off · .*notes_delete_\*/).waitFor();
  assert.equal((await agent.listTools()).tools.length, 2);
  await button(dialog, "Save").click();
  await notes.getByText("1 of 2 tools on").waitFor();

  await assert.rejects(agent.callTool({ name: "notes_delete_notes" }), { code: -32602 });
  const refusal = page.getByRole("list", { name: "Latest calls" }).getByRole("listitem").filter({ hasText: "Refused" });
  assert.match(await refusal.innerText(), /delete_notes.*claude → notes.*notes_delete_\*/s);
  await page.locator("#chart rect.refused").waitFor();

  await button(notes, "Sign out: notes").click();
  await page.getByText("Signed out of notes.").waitFor();
  await notes.getByText("Needs sign-in").waitFor();
  assert.equal((await agent.callTool({ name: "notes_read_notes" })).isError, true);

  await button(page, "Lock").click();
  await page.reload();
  await page.getByLabel("Admin key").waitFor();
}).finally(() => agent.close());
