// Builds elements. A string child always becomes a text node, so a name is never read as markup.

/** @typedef {Node | string | false} Child */

/**
 * @param {string} tag
 * @param {string} className
 * @param {...Child} children
 */
export function html(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {...Child} children
 */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children.filter(Boolean));
  return element;
}

/** A user's name, isolated so that right-to-left text cannot reorder the words around it. */
export const nameOf = (/** @type {string} */ name) => html("bdi", "name", name);

export const chip = (/** @type {string} */ text, /** @type {string} */ kind) => html("span", `chip ${kind}`, text);

export const byId = (/** @type {string} */ id) => document.getElementById(id);

/**
 * Replaces an element's content, but leaves it alone if nothing changed, so that a selection
 * survives and a screen reader does not repeat itself.
 * @param {string} id
 * @param {...Child} children
 */
export function show(id, ...children) {
  const target = byId(id);
  const next = target.cloneNode(false);
  next.append(...children.filter(Boolean));
  if (!next.isEqualNode(target)) target.replaceChildren(...next.childNodes);
}
