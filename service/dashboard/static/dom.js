// Builds elements. Strings only ever become text nodes, so nothing that a user named can become markup.

/** `h("a.big", {href}, "text")`. Attributes are optional, `onclick` listens, and false or null is left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(rest));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child !== false && child != null);

/** Replaces the content, touching only what differs, so that focus and selected text outlive a live update. */
export function fill(parent, ...children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  wanted.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (old.isEqualNode(node)) return;
    else if (old instanceof Element && old.cloneNode().isEqualNode(node.cloneNode())) fill(old, [...node.childNodes]);
    else old.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

/** The same for a list whose items come, go and move. Each has a `data-key`, and keeps its element and its focus. */
export function fillKeyed(parent, items) {
  const focused = document.activeElement;
  const unused = new Map([...parent.children].map((old) => [old.dataset.key, old]));
  const wanted = items.map((item) => {
    const old = unused.get(item.dataset.key);
    if (!unused.delete(item.dataset.key)) return item;
    old.className = item.className;
    fill(old, [...item.childNodes]);
    return old;
  });
  for (const old of unused.values()) old.remove();
  wanted.forEach(
    (item, index) => parent.children[index] === item || parent.insertBefore(item, parent.children[index] ?? null),
  );
  if (focused !== document.activeElement && parent.contains(focused)) focused.focus({ preventScroll: true });
}

export const button = (label, onclick, attributes = {}) =>
  h("button", { type: "button", onclick, ...attributes }, label);

export const field = (label, control, hint) => h("label.field", h("span", label), control, hint && h("small", hint));

export const panel = (title, tools, ...content) =>
  h("section.panel", { "aria-label": title }, h("header", h("h2", title), tools), content);

/** Label and value pairs, each with an optional explanation. */
export const facts = (rows) =>
  rows
    .filter(Boolean)
    .map(([label, value, hint]) => h("div", h("dt", label, hint && h("small", hint)), h("dd", value)));

let toastTimer;

export function toast(text) {
  const element = document.getElementById("toast");
  element.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.replaceChildren(), 6000);
}
