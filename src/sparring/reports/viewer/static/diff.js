// Marks what differs between two texts.

import { likest, sharedStart } from "./align.js";
import { h } from "./dom.js";

const MOST_CELLS = 40_000; // past that, all between the shared ends is marked
const MOST_CHANGED = 0.6;
const SHORT = 40;

const words = (text) => text.match(/[\p{L}\p{N}_]+\s*|\s+|[^]\s*/gu) ?? [];
const equal = (a, b) => a === b;

// Stretches of `own`, each with whether `theirs` lacks it.
function stretches(own, theirs) {
  if (own.length * theirs.length > MOST_CELLS) return [[own.join(""), true]];
  const found = [];
  for (const [word, twin] of likest(own, theirs, equal).filter(([word]) => word)) {
    if (found.at(-1)?.[1] === !twin) found.at(-1)[0] += word;
    else found.push([word, !twin]);
  }
  return found;
}

// `text`, with the words that `other` lacks marked. Texts with little in common are left plain, as marks would be noise.
export function marked(text, other) {
  if (text === other) return text;
  const [own, theirs] = [words(text), words(other)];
  const start = sharedStart(own, theirs, equal);
  const end = sharedStart(own.slice(start).reverse(), theirs.slice(start).reverse(), equal);
  const middle = stretches(own.slice(start, own.length - end), theirs.slice(start, theirs.length - end));
  const changed = middle.reduce((sum, [part, differs]) => sum + (differs ? part.length : 0), 0);
  const longer = Math.max(text.length, other.length);
  if (longer > SHORT && text.length - changed < longer * (1 - MOST_CHANGED)) return text;
  const drawn = middle.map(([part, differs]) => (differs ? h("mark", part) : part));
  return [own.slice(0, start).join(""), drawn, own.slice(own.length - end).join("")];
}

// A stale recording's diff has a line for each path that changed, and then its old and new lines.
export function staleDiff(diff) {
  const lines = diff.split("\n").map((line) => line.match(/^ {4}([-+]) ([^]*)/)?.slice(1) ?? ["", line.trim()]);
  const drawn = lines.map(([sign, text], index) => {
    if (!sign) return h(".path", text);
    const [otherSign, other] = lines[index + (sign === "-" ? 1 : -1)] ?? [];
    const paired = otherSign && otherSign !== sign;
    return h(
      sign === "-" ? ".old" : ".new",
      h("span.label", sign === "-" ? "− recorded" : "+ now"),
      h("span", paired ? marked(text, other) : text),
    );
  });
  return h(".diff", drawn);
}
