// One step of a conversation: a message, a call with its outcome, an approval, a subagent's start.

import { marked } from "./diff.js";
import { h } from "./dom.js";
import { capital, duration } from "./format.js";
import { value } from "./values.js";
import { badge } from "./widgets.js";

export const STEPS_A_PAGE = 200;

const SAID = { user: "User", agent: "Agent", reasoning: "Reasoning", data: "Output" };
const DONE = { tool: "Tool", subagent: "Subagent", model: "Model", event: "Event" };
const TONES = { approved: "passed", failed: "failed", denied: "scored", rejected: "scored", pending: "unfinished" };
const MOST_INDENTS = 6;
const SHORT = 240; // characters that a call may have and still start unfolded

function startsOpen({ kind, status, texts }) {
  return kind !== "model" && (status === "failed" || texts.reduce((sum, { text }) => sum + text.length, 0) <= SHORT);
}

function values(step, origin, other) {
  return step.texts.map((text, index) => {
    const twin = other?.texts[index];
    return value(text, origin, twin?.label === text.label ? marked(text.text, twin.text) : text.text);
  });
}

function call(step, body, open) {
  const { kind, title, status, note, texts } = step;
  const gist = kind === "model" ? note : texts[0]?.text.slice(0, 200).replace(/\s+/g, " ");
  return h(
    `details.call.${kind}`,
    { open },
    h(
      "summary",
      h("span.kind", DONE[kind]),
      h("code.title", title),
      h("span.gist", gist),
      status && status !== "completed" && badge(TONES[status] ?? "skipped", status),
      step.end > step.start && h("span.muted.took", duration(step.end - step.start)),
    ),
    h(".body", body, kind !== "model" && note && h("p.muted.aside", capital(note))),
  );
}

function content(step, body, open) {
  const { kind, title, status, note } = step;
  if (kind in DONE) return call(step, body, open);
  if (kind in SAID) return h(`.said.${kind}`, h(".who", h("span.kind", SAID[kind]), h("span.muted", note)), body);
  if (kind === "session") return h(".session", h("b", title), h("code.muted", note));
  if (kind === "stop")
    return h(".notice.skipped", h(".who", h("strong", "The simulated user stopped"), h("code", title)), body);
  if (kind === "failure") return h(".notice.failed", h(".who", h("strong", title), h("code.muted", note)), body);
  const outcome = badge(TONES[status] ?? "skipped", status === "pending" ? "unanswered" : status);
  return h(".request", h(".who", h("span.kind", capital(note || "request")), h("code.title", title), outcome), body);
}

// `other` is its counterpart in another trial, against which it is marked.
export function drawStep(step, origin, { open = false, other = null } = {}) {
  const rails = Array.from({ length: Math.min(step.depth ?? 0, MOST_INDENTS) }, () => h("span.rail"));
  open ||= startsOpen(step) || Boolean(other && startsOpen(other));
  return h(".step", rails, content(step, values(step, origin, other), open));
}
