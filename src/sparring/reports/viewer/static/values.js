// A value from a trial: a message, a tool's input, a traceback.

import { h } from "./dom.js";
import { number } from "./format.js";
import { address, served } from "./source.js";

// `origin` names the trial, so that the server can give the whole of a value that was cut.
export function cutNote({ size, whole }, origin) {
  if (size == null) return null;
  const label = `all ${number(size)} characters`;
  if (!served) return h("span.cut", `Cut here. The run file has ${label}.`);
  return h(
    "span.cut",
    "Cut here. ",
    h("a", { href: address("whole", { ...origin, whole }), target: "_blank" }, `Open ${label}`),
  );
}

// `content` stands in for the plain text where a part of it is marked.
export function value(text, origin, content = text.text) {
  const shown = text.text === "" ? h("span.muted", "(empty)") : content;
  const body = h(text.label || text.data ? "pre" : "p.lines", shown, cutNote(text, origin));
  return text.label ? h(".labelled", h("span.label", text.label), body) : body;
}
