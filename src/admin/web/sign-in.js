// The trip to a server's sign-in page, and back to the same agent.

import * as api from "./api.js";
import { find } from "./dom.js";
import { Dialog, messageOf, toast } from "./feedback.js";

export const CALLBACK = "/oauth/callback";
const CAME_FROM = "came-from";
const paste = new Dialog("paste");

/**
 * @param {string} name
 * @param {string | null} agent
 */
export async function signIn(name, agent) {
  const { url, comes_back } = await api.server(name, agent).beginSignIn();
  if (comes_back) {
    sessionStorage.setItem(CAME_FROM, location.search);
    location.assign(url);
  } else {
    find("#paste-link", HTMLAnchorElement).href = url;
    paste.open(() => finish(paste.input("address").value));
  }
}

/** Finishes the sign-in that brought the browser here, if one did. */
export async function resumeSignIn() {
  if (location.pathname !== CALLBACK) return;
  const address = location.href;
  history.replaceState(null, "", `/${sessionStorage.getItem(CAME_FROM) ?? ""}`);
  await finish(address).catch((error) => toast(messageOf(error), "bad"));
}

/** @param {string} address */
async function finish(address) {
  const { server } = await api.finishSignIn(address);
  toast(`Signed in to ${server}.`);
}
