// Building the page from nodes. Strings only ever become text, and the content security policy
// refuses anything else.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | (() => unknown)>} Attributes A function handles that event. */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export function el(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "string") element.setAttribute(name, value);
    else element.addEventListener(name, value);
  }
  element.append(...present(children));
  return element;
}

/** @param {Child[]} children */
function present(children) {
  return /** @type {(Node | string)[]} */ (children.filter(Boolean));
}

/**
 * An element that index.html is known to have.
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @param {ParentNode} within
 */
export function find(selector, type, within = document) {
  const element = within.querySelector(selector);
  if (element instanceof type) return element;
  throw new Error(`The page has no ${selector}`);
}

/** @param {string} id */
export function byId(id) {
  return find(`#${id}`, HTMLElement);
}

/**
 * Replaces those children that differ, so that polling disturbs neither a selection nor a click.
 * The focus moves to the new element of the same id.
 * @param {Element} parent
 * @param {...Child} children
 */
export function redraw(parent, ...children) {
  const focused = document.activeElement;
  const wanted = present(children).map((it) => (typeof it === "string" ? new Text(it) : it));
  const old = [...parent.childNodes];
  wanted.forEach((node, index) => {
    const before = old[index];
    if (!before) parent.append(node);
    else if (!before.isEqualNode(node)) before.replaceWith(node);
  });
  for (const node of old.slice(wanted.length)) node.remove();
  if (focused?.id && !focused.isConnected) {
    (document.getElementById(focused.id) ?? byId("title")).focus({ preventScroll: true });
  }
}

/** @typedef {"good" | "warn" | "bad" | "plain"} Tone */

/**
 * @param {string} text
 * @param {Tone} tone
 */
export function badge(text, tone) {
  return el("span", { class: `badge ${tone}` }, text);
}

/**
 * @param {string} title
 * @param {string} advice
 */
export function emptyState(title, advice) {
  return el("li", { class: "empty" }, el("strong", {}, title), advice);
}

/**
 * @param {boolean} on
 * @param {Attributes} attributes
 */
export function toggle(on, attributes) {
  return el("button", { type: "button", role: "switch", "aria-checked": String(on), ...attributes });
}
