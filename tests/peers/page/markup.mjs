// A tool's name and description, and a server's error, that hold HTML.

import assert from "node:assert/strict";

import { browse, button, row, scene } from "./browser.mjs";

await browse(async (page) => {
  await page.goto(`${scene.page}/#key=${scene.key}`);
  await row(page, "rude").locator(".steps").getByText(scene.markup).waitFor();
  await page.getByRole("list", { name: "Latest calls" }).getByText(scene.markup).waitFor();

  await button(page, "Tools: odd").click();
  const dialog = page.getByRole("dialog");
  await dialog.getByText(scene.markup, { exact: true }).waitFor();
  await dialog.getByText("<script>document.title='ran'</script>").waitFor();

  // Neither name may write more than its own rule.
  await dialog.getByRole("switch").last().click();
  await dialog.getByText("1 of 2 on").waitFor();
  await dialog.getByRole("switch").first().click();
  await dialog.getByText("0 of 2 on").waitFor();
  assert.equal((await dialog.getByLabel("Rules").inputValue()).split("\n").length, 2);

  assert.equal(await page.locator("body b, body script, img[src=x]").count(), 0);
  assert.equal(await page.title(), "Connectors · valetkey");
});
