// Two trials of one eval side by side, from just before where their conversations part.

import { inOrder, likest, sharedStart } from "./align.js";
import { causes } from "./assertions.js";
import { h } from "./dom.js";
import { moment, plural } from "./format.js";
import { changed, link, paged } from "./route.js";
import { all, ask } from "./source.js";
import { STEPS_A_PAGE, drawStep } from "./steps.js";
import { trialFacts, trialPicker } from "./trial.js";
import { badge, facts, notice, pager, section } from "./widgets.js";

const CONTEXT = 2; // shared steps that are shown before the parting
const MOST_CELLS = 1_000_000; // past that, steps are paired in order

const same = (a, b) => Boolean(a && b) && a.digest === b.digest;

function likeness(a, b) {
  if (same(a, b)) return 3;
  return a.kind === b.kind && a.depth === b.depth && (a.title === b.title || a.kind === "model") ? 2 : 0;
}

// `shared` is how many steps both begin with.
function align(left, right) {
  const shared = sharedStart(left, right, same);
  const rest = [left.slice(shared), right.slice(shared)];
  const after = rest[0].length * rest[1].length > MOST_CELLS ? inOrder(...rest) : likest(...rest, likeness);
  return { shared, pairs: [...inOrder(left.slice(0, shared), right.slice(0, shared)), ...after] };
}

function side(label, run, trial, origin, param) {
  const started = h("a", { href: link("trial", origin) }, h("b", moment(run.started_at)));
  return h(
    ".card.side",
    h(".who", h("span.label", label), started, badge(trial.verdict)),
    facts(h("code", run.run_id), trialFacts(trial)),
    trialPicker(trial, (other) => changed({ [param]: other })),
  );
}

function missed(which, trial, origin) {
  const why = causes(trial, origin, false);
  return why && section(trial.verdict === "failed" ? `Why ${which} failed` : `What ${which} missed`, why);
}

function line(pair, origins, first) {
  const alike = same(...pair);
  const half = (step, index) => {
    const other = alike ? null : pair[1 - index];
    const drawn = step && drawStep(step, origins[index], { other, open: first });
    return h(`.half.${index ? "new" : "old"}`, drawn && [h("span.label.which", index ? "New" : "Base"), drawn]);
  };
  return [
    first && h(".parting", "They part here"),
    h(`.paired.${alike ? "alike" : "differs"}`, { "data-row": true, tabindex: -1 }, pair.map(half)),
  ];
}

function conversations(old, now, origins, params) {
  const { shared, pairs } = align(old.steps, now.steps);
  const parted = shared < pairs.length;
  const hidden = params.all || !parted ? 0 : Math.max(shared - CONTEXT, 0);
  const shown = paged(pairs.slice(hidden), params.page, STEPS_A_PAGE);
  return section(
    "Conversations",
    !parted && h(".notices", notice("skipped", pairs.length ? "They are the same, step for step" : "Neither has any")),
    pairs.length > 0 &&
      h(
        ".card.conversation",
        hidden > 0 &&
          h("a.earlier", { href: changed({ all: 1 }) }, `Show ${plural(hidden, "earlier step")}, the same in both`),
        shown.rows.map((pair, offset) => line(pair, origins, hidden + shown.start + offset === shared)),
      ),
    pager(shown, "steps"),
  );
}

export const pairView = {
  load({ base, run, eval: id, base_trial: baseTrial, trial }) {
    return all({
      base: ask("run", { run: base }),
      run: ask("run", { run }),
      old: ask("trial", { run: base, eval: id, trial: baseTrial }),
      now: ask("trial", { run, eval: id, trial }),
    });
  },

  draw({ base, run, old, now }, params) {
    const origins = [
      [base, old],
      [run, now],
    ].map(([{ run_id: id }, one]) => ({ run: id, eval: one.id, trial: one.trial }));
    const crumbs = [[run.run_id, link("run", { run: run.run_id })]];
    if (base.run_id !== run.run_id) crumbs.push(["Two runs", link("compare", { base: base.run_id, run: run.run_id })]);
    const body = [
      h(".heading", h("h1", h("span.id", now.id))),
      h(".sides", side("Base", base, old, origins[0], "base_trial"), side("New", run, now, origins[1], "trial")),
      missed("the new trial", now, origins[1]),
      conversations(old, now, origins, params),
      missed("the base trial", old, origins[0]),
    ];
    return { title: now.id, crumbs, body };
  },
};
