// Where a trial's time went: a lane for each kind of work, and a bar for each step.

import { h } from "./dom.js";
import { duration, number, share } from "./format.js";
import { changed } from "./route.js";

const LANES = { model: "Model", tool: "Tools", subagent: "Subagents", request: "Waiting" };
const MOST_BARS = 200; // in a lane, the longest

const length = (step) => step.end - step.start;

// Time in which several ran at once counts once.
function busySeconds(steps) {
  let [total, reached] = [0, -Infinity];
  for (const { start, end } of steps.toSorted((a, b) => a.start - b.start)) {
    total += Math.max(end - Math.max(start, reached), 0);
    reached = Math.max(reached, end);
  }
  return total;
}

export function timeline(trial) {
  const timed = trial.steps.map((step, index) => ({ ...step, index })).filter((step) => step.kind in LANES);
  if (!timed.length) return null;
  const span = timed.reduce((last, step) => Math.max(last, step.end), trial.seconds) || 1;
  const bar = (step) => {
    const label = `${step.title || step.note || step.kind}: ${duration(length(step))}`;
    const style = { left: share(Math.max(step.start, 0) / span), width: share(length(step) / span) };
    const attributes = { href: changed({ step: step.index }), title: label, "aria-label": label, tabindex: -1, style };
    return h(`a.span.${step.status === "failed" ? "failed" : step.kind}`, attributes, h("span", step.title));
  };
  const lane = ([kind, name]) => {
    const steps = timed.filter((step) => step.kind === kind);
    const longest = steps.toSorted((a, b) => length(b) - length(a)).slice(0, MOST_BARS);
    return (
      steps.length > 0 && [
        h("span", name, h("span.muted", ` ${number(steps.length)}`)),
        h(".lane", longest.map(bar)),
        h("span.figure", duration(busySeconds(steps))),
      ]
    );
  };
  const axis = h(".axis", h("span", "0"), span >= 0.002 && h("span", duration(span / 2)), h("span", duration(span)));
  return h(".card.timeline", Object.entries(LANES).map(lane), axis);
}
