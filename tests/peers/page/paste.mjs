// Signing in to a server whose redirect address is not the page's.

import { browse, button, row, scene } from "./browser.mjs";

await browse(async (page) => {
  await page.goto(`${scene.page}/?agent=gone#key=${scene.key}`);
  await button(page, "Sign in: acme").click();
  const [tab] = await Promise.all([
    page.context().waitForEvent("page"),
    page.getByRole("link", { name: "Sign in on a new tab" }).click(),
  ]);
  await tab.waitForURL(/\/end\?/);

  await page.bringToFront();
  await page.getByLabel("Final address").fill(scene.page);
  await button(page, "Finish").click();
  await page.getByText("belongs to no sign-in").waitFor();
  await page.getByLabel("Final address").fill(tab.url());
  await button(page, "Finish").click();
  await row(page, "acme").getByText("Connected").waitFor();
});
