// Builds elements, and updates them in place. No string is ever parsed as markup.

/** @typedef {Record<string, unknown>} Props */

/** @type {WeakMap<Node, Props>} */
const propsOf = new WeakMap();

/** @param {string} name */
const isProperty = (name) => /^(on.*|value|checked|figure)$/.test(name);

/**
 * Props are attributes, other than handlers, `value`, `checked`, `figure`, and the `key` by which
 * `patch` recognises an item of a list.
 * @param {string} tag
 * @param {Props} [props]
 * @param {Child[]} children
 */
export function h(tag, props = {}, ...children) {
  const element = document.createElement(tag);
  element.append(...nodesOf(children));
  setProps(element, props);
  return element;
}

/**
 * Makes `parent` hold `children`, keeping the nodes that it has where it can, so that a refresh
 * leaves focus, scrolling and selected text alone. A handler may thus end up on another element
 * than it was written for, and must find its own through the event.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function patch(parent, ...children) {
  const fresh = nodesOf(children);
  const spare = [...parent.childNodes];
  const wanted = fresh.map((node) => {
    const found = spare.findIndex((old) => isSameThing(old, node));
    if (found < 0) return node;
    const [kept] = spare.splice(found, 1);
    update(kept, node);
    return kept;
  });
  // Moving a node blurs it. With the stale ones gone first, those that are in order stay put.
  for (const node of spare) node.remove();
  wanted.forEach((node, index) => {
    const present = parent.childNodes[index] ?? null;
    if (present !== node) parent.insertBefore(node, present);
  });
}

/**
 * @param {Child} child
 * @returns {Node[]}
 */
function nodesOf(child) {
  if (Array.isArray(child)) return child.flatMap(nodesOf);
  if (child === null || child === undefined || child === false || child === "") return [];
  return [child instanceof Node ? child : document.createTextNode(String(child))];
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function isSameThing(old, fresh) {
  const [was, is] = [old, fresh].map((node) => propsOf.get(node) ?? {});
  return old.nodeName === fresh.nodeName && (was.key ?? was.class) === (is.key ?? is.class);
}

/**
 * @param {ChildNode} old
 * @param {Node} fresh
 */
function update(old, fresh) {
  if (old instanceof HTMLElement) {
    // A custom element draws its own content.
    if (!old.localName.includes("-")) patch(old, ...fresh.childNodes);
    setProps(old, propsOf.get(fresh) ?? {});
  } else if (old instanceof SVGElement) {
    if (!old.isEqualNode(fresh)) old.replaceChildren(...fresh.childNodes);
  } else if (old.nodeValue !== fresh.nodeValue) {
    old.nodeValue = fresh.nodeValue;
  }
}

/**
 * @param {HTMLElement} element
 * @param {Props} props
 */
function setProps(element, props) {
  const before = propsOf.get(element) ?? {};
  propsOf.set(element, props);
  for (const name of Object.keys({ ...before, ...props })) {
    const value = props[name];
    if (isProperty(name)) {
      if (Reflect.get(element, name) !== value) Reflect.set(element, name, value ?? null);
    } else if (name !== "key" && value !== before[name]) {
      setAttribute(element, name, value);
    }
  }
}

/**
 * @param {HTMLElement} element
 * @param {string} name
 * @param {unknown} value
 */
function setAttribute(element, name, value) {
  // The content security policy refuses the attribute, but allows the object model.
  if (name === "style") element.style.cssText = String(value ?? "");
  else if (value === undefined || value === null || value === false) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : String(value));
}
