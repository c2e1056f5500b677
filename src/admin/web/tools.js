// The dialog that chooses a server's tools. valetkey itself works out what the typed rules would do.

import * as api from "./api.js";
import { badge, byId, el, emptyState, find, redraw, toggle } from "./dom.js";
import { Dialog, messageOf, toast } from "./feedback.js";
import { audience, sentence } from "./format.js";

/** @import { Tone } from "./dom.js" */
/** @import { Tool, Tools } from "./types.js" */

const TYPING_PAUSE_MS = 120;

/** @type {Record<Tool["access"], [string, Tone]>} */
const ACCESS = { on: ["On", "good"], off: ["Off", "bad"], ask: ["Asks first", "warn"], limited: ["Limited", "warn"] };

const form = new Dialog("tools");
const rules = find("textarea", HTMLTextAreaElement, form.element);
const filter = form.input("filter");

/**
 * @param {string} name
 * @param {string | null} agent
 */
export async function openTools(name, agent) {
  const server = api.server(name, agent);
  let effect = await server.tools();
  let timer = 0;

  async function preview() {
    const typed = rules.value;
    const outcome = await server.preview(typed).catch(messageOf);
    if (typed !== rules.value) return;
    form.error.textContent = typeof outcome === "string" ? outcome : "";
    if (typeof outcome === "string") return;
    const changed = outcome.tools.find((tool, index) => tool.access !== effect.tools[index]?.access);
    draw((effect = outcome));
    if (changed && document.activeElement === rules) reveal(changed);
  }

  byId("tools-title").textContent = `Tools of ${name} for ${audience(agent)}`;
  rules.value = effect.rules;
  rules.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => form.dialog.open && preview(), TYPING_PAUSE_MS);
  };
  filter.oninput = () => draw(effect);
  draw(effect);
  form.open(async () => {
    await server.saveRules(rules.value);
    toast(`Saved the rules for ${name}.`);
  });
}

/** @param {Tools} effect */
function draw({ tools, problem, notes }) {
  const on = tools.filter((tool) => tool.access !== "off").length;
  const wanted = filter.value.trim().toLowerCase();
  const rows = tools.filter((tool) => `${tool.name} ${tool.description}`.toLowerCase().includes(wanted)).map(toolRow);

  redraw(byId("tool-count"), problem ? "Tools unknown" : `${on} of ${tools.length} on`);
  redraw(byId("rule-notes"), ...notes.map((note) => el("li", {}, sentence(note))));
  if (rows.length) redraw(byId("tool-list"), ...rows);
  else if (problem) redraw(byId("tool-list"), emptyState("The tools cannot be listed, but rules can be saved", sentence(problem)));
  else if (tools.length) redraw(byId("tool-list"), emptyState("No tool matches", "Try another filter."));
  else redraw(byId("tool-list"), emptyState("This server has no tools", "Rules also reach those that it adds later."));
}

/**
 * Scrolls the list, but not the dialog, so that the rules stay in view too.
 * @param {Tool} tool
 */
function reveal({ name }) {
  const [list, row] = [byId("tool-list"), document.getElementById(`tool:${name}`)?.closest("li")];
  if (!row) return;
  const below = row.getBoundingClientRect().top - list.getBoundingClientRect().top;
  if (below < 0 || below + row.offsetHeight > list.clientHeight) list.scrollBy(0, below);
}

/** @param {Tool} tool */
function toolRow({ name, description, read_only, access, rule }) {
  const on = access !== "off";
  const [label, tone] = ACCESS[access];
  return el(
    "li",
    { class: `tool ${access}` },
    toggle(on, { id: `tool:${name}`, "aria-label": name, click: () => writeRule(name, on ? "off" : "on") }),
    el(
      "div",
      {},
      el("div", { class: "name" }, el("code", {}, name), read_only && badge("read-only", "plain")),
      el("p", { class: "hint description", title: description }, description),
      rule === "default"
        ? el("p", { class: "rule plain" }, `${label} by default`)
        : el("p", { class: `rule ${tone}` }, `${label} · ${rule}`),
    ),
  );
}

/**
 * Writes the line for one tool, in place of any that it had.
 * @param {string} name
 * @param {"on" | "off"} value
 */
function writeRule(name, value) {
  // The server chose the name, which must not bring a line or a wildcard of its own.
  const pattern = name.replace(/[\s\p{C}*=,!]/gu, "?");
  const lines = rules.value.split("\n").filter((line) => line.trim());
  const others = lines.filter((line) => line.slice(0, line.lastIndexOf("=")).trim() !== pattern);
  rules.value = [...others, `${pattern}=${value}`].join("\n");
  rules.dispatchEvent(new Event("input"));
}

// Enter would save, in the middle of a search.
filter.onkeydown = (event) => {
  if (event.key === "Enter") event.preventDefault();
};
