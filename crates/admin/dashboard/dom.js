// Builds elements, and patches the page to match them. Strings only ever become text nodes, never markup.

/** @import { Child } from "./types.js" */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

const SVG_TAGS = new Set(["svg", "path", "rect"]);
const HANDLERS = /** @type {const} */ (["onclick", "oninput", "onsubmit", "onkeydown", "onpointermove", "onpointerleave", "onblur"]);
/** Unicode direction marks are replaced, because they could make a visitor's URL look like another. */
const DIRECTION_MARKS = /[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]/g;

/**
 * Builds an element.
 * @param {string} selector A tag and its classes, as in "p.note".
 * @param {Attributes} [attributes] `data-key` tells an element from its siblings from one drawing to the next.
 * @param {...Child} children
 */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = /** @type {HTMLElement} */ (
    SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag)
  );
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Object.assign(element, { [name]: value });
    else if (name === "style") element.style.cssText = String(value);
    else if (name.startsWith("aria-") && value != null) element.setAttribute(name, String(value));
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...nodes(children));
  return element;
}

/**
 * Makes these the parent's children. It changes only what differs, so the focus, a selection and typed text all stay.
 * @param {Element} parent
 * @param {...Child} children
 */
export function show(parent, ...children) {
  patchChildren(parent, nodes(children));
}

/** @param {Child[]} children */
function nodes(children) {
  const present = children.flat(3).filter((child) => child != null && child !== false && child !== "");
  return present.map((child) => (child instanceof Node ? child : new Text(String(child).replace(DIRECTION_MARKS, "\ufffd"))));
}

/** @param {Node} node */
function identity(node) {
  return node instanceof Element ? `${node.tagName} ${node.getAttribute("data-key") ?? node.classList[0]}` : "text";
}

/**
 * @param {Element} parent
 * @param {Node[]} wanted
 */
function patchChildren(parent, wanted) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of parent.childNodes) spare.set(identity(node), [...(spare.get(identity(node)) ?? []), node]);
  const kept = wanted.map((node) => spare.get(identity(node))?.shift());
  // Remove unused nodes first, so that the others need not be moved, which would make them lose the focus.
  spare.forEach((unused) => unused.forEach((node) => node.remove()));
  let place = parent.firstChild;
  wanted.forEach((node, at) => {
    const old = kept[at];
    if (old) patch(old, node);
    if (old && old === place) place = old.nextSibling;
    else parent.insertBefore(old ?? node, place);
  });
}

/**
 * @param {Node} old
 * @param {Node} node
 */
function patch(old, node) {
  if (!(old instanceof Element && node instanceof Element)) {
    if (old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
    return;
  }
  const [target, source] = /** @type {HTMLElement[]} */ ([old, node]);
  for (const name of target.getAttributeNames()) {
    // Leave `open` alone, because the user decides whether a `details` element is open.
    if (!source.hasAttribute(name) && name !== "open") target.removeAttribute(name);
  }
  for (const { name, value } of source.attributes) {
    if (target.getAttribute(name) === value) continue;
    if (name === "style") target.style.cssText = value;
    else target.setAttribute(name, value);
    if (name === "value" && target instanceof HTMLInputElement && target !== document.activeElement) target.value = value;
  }
  for (const name of HANDLERS) Object.assign(target, { [name]: source[name] });
  patchChildren(target, [...source.childNodes]);
}
