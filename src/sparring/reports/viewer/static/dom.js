// Builds and updates elements. Text only ever becomes a text node, so none of it can be markup.

// Control and direction characters would hide or reorder what is around them.
const UNSEEN = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)/g;
const SVG_TAGS = ["svg", "polyline"];

export function visible(text) {
  return String(text).replace(UNSEEN, (found) => {
    const code = found.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  });
}

// h("a.row.failed", { href }, "text", [more]). The attributes are optional, and an empty or false child is left out.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) {
    if (child) element.append(child instanceof Node ? child : visible(child));
  }
  return element;
}

// Makes `old` like `next` in place, which keeps the focus, the selection and, if asked, what the user has unfolded.
export function patch(old, next, keepOpen) {
  if (old.nodeName !== next.nodeName) return old.replaceWith(next);
  if (old instanceof Text) {
    if (old.data !== next.data) old.data = next.data;
    return;
  }
  const { value, checked } = next;
  for (const name of new Set([...old.getAttributeNames(), ...next.getAttributeNames()])) {
    const wanted = next.getAttribute(name);
    if (wanted === old.getAttribute(name) || (keepOpen && name === "open")) continue;
    if (name === "style")
      old.style.cssText = next.style.cssText; // the page's policy forbids setting the attribute
    else if (wanted === null) old.removeAttribute(name);
    else old.setAttribute(name, wanted);
  }
  const [had, children] = [[...old.childNodes], [...next.childNodes]];
  children.forEach((child, index) => (had[index] ? patch(had[index], child, keepOpen) : old.append(child)));
  had.slice(children.length).forEach((child) => child.remove());
  if (old.matches("[type=checkbox]")) old.checked = checked;
  else if (old.matches("input, select") && old.value !== value) old.value = value;
}
