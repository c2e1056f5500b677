// The dialog that adds a connector.

import * as api from "./api.js";
import { byId, el, find } from "./dom.js";
import { Dialog, toast } from "./feedback.js";
import { audience } from "./format.js";
import { CALLBACK } from "./sign-in.js";

const form = new Dialog("add");
const headerRows = byId("header-rows");
let nameWasTyped = false;

/**
 * @param {string | null} agent
 * @param {() => Promise<void>} whenAdded
 */
export function openAdd(agent, whenAdded) {
  byId("add-for").textContent = `A remote MCP server for ${audience(agent)}.`;
  byId("redirect").textContent = location.origin + CALLBACK;
  headerRows.replaceChildren(headerRow());
  nameWasTyped = false;
  showFieldsOfMethod();
  form.open(async () => {
    const server = typedServer();
    await api.add(agent, server);
    toast(`Added ${server.name}.`);
    await whenAdded();
  });
}

/** @returns {import("./types.js").NewServer} */
function typedServer() {
  const data = new FormData(form.element);
  const all = (/** @type {string} */ field) => data.getAll(field).map((value) => String(value).trim());
  const one = (/** @type {string} */ field) => all(field)[0] || undefined;
  const values = all("header_value");
  const headers = all("header_name")
    .map((name, index) => /** @type {const} */ ([name, values[index] ?? ""]))
    .filter(([name, value]) => name || value);
  const twice = headers.find(([name], index) => headers.findIndex(([other]) => other === name) < index);
  if (twice) throw new Error(`The header ${twice[0]} is there twice. Keep one of them.`);
  return {
    name: one("name") ?? "",
    url: one("url") ?? "",
    headers: one("method") === "headers" ? Object.fromEntries(headers) : undefined,
    client_id: one("client_id"),
    client_secret: one("client_secret"),
  };
}

function headerRow() {
  return el(
    "div",
    {},
    el("input", { name: "header_name", "aria-label": "Header name", placeholder: "Authorization", spellcheck: "false" }),
    el("input", {
      name: "header_value",
      "aria-label": "Header value",
      placeholder: "Bearer …",
      type: "password",
      autocomplete: "new-password",
    }),
  );
}

function showFieldsOfMethod() {
  const method = new FormData(form.element).get("method");
  for (const fields of form.element.querySelectorAll("fieldset")) {
    if (fields.name) fields.hidden = fields.disabled = fields.name !== method;
  }
}

/**
 * `acme` for `https://mcp.acme.dev/mcp`.
 * @param {string} url
 */
function nameFor(url) {
  const labels = URL.parse(url)?.hostname.split(".") ?? [];
  return labels.find((label) => /^[a-z][\w-]*$/.test(label) && !["mcp", "api", "www"].includes(label)) ?? "";
}

form.element.onchange = showFieldsOfMethod;
form.input("name").oninput = () => (nameWasTyped = form.input("name").value !== "");
form.input("url").oninput = () => {
  if (!nameWasTyped) form.input("name").value = nameFor(form.input("url").value);
};
byId("another-header").onclick = () => {
  find("input", HTMLInputElement, headerRows.appendChild(headerRow())).focus();
};
