// Two runs side by side, eval by eval, with what got worse first.

import { strip } from "./cells.js";
import { conclusion } from "./conclusion.js";
import { h } from "./dom.js";
import { duration, moment, percent, runCost } from "./format.js";
import { link } from "./route.js";
import { all, ask, served } from "./source.js";
import {
  badge,
  button,
  chips,
  countsText,
  empty,
  facts,
  mark,
  notice,
  pager,
  runBar,
  runState,
  searchBox,
} from "./widgets.js";

const CHANGES = { worse: "failed", better: "passed", missing: "scored", added: "skipped" };

function side(label, run) {
  return h(
    "a.card.side",
    { href: link("run", { run: run.run_id }) },
    h(".who", h("span.label", label), h("b", moment(run.started_at)), badge(...runState(run))),
    h("span.rate", percent(run.pass_rate), h("span.muted", countsText(run))),
    runBar(run),
    facts(h("code", run.run_id), run.completed_at && duration(run.seconds), run.cost != null && runCost(run)),
  );
}

function outcome(row, run) {
  if (!row) return h("span.outcome.muted", "not run");
  const trials = strip(row, (trial) => link("trial", { run, eval: row.id, trial }));
  return h("span.outcome", mark(row.verdict), row.trials.length > 1 ? trials : row.verdict);
}

function item({ kind, base: old, new: now }, base, run) {
  const { id } = now ?? old;
  const href = old && now ? link("pair", { base, run, eval: id }) : link("trial", { run: now ? run : base, eval: id });
  return h(
    ".row.change-row",
    { "data-row": true, tabindex: -1 },
    badge(CHANGES[kind] ?? "skipped", kind),
    h(".stack", h("a.cover.id", { href }, id), now?.headline && h("span.headline", now.headline)),
    outcome(old, base),
    outcome(now, run),
  );
}

function listing(changes, base, run, { q, show }) {
  if (!changes.total) return empty(q || show ? "No eval matches" : "No eval changed");
  const columns = h(
    ".row.change-row.columns",
    ["Change", "Eval", "Base", "New"].map((name) => h("span", name)),
  );
  return [
    h(
      ".card.list",
      columns,
      changes.rows.map((row) => item(row, base, run)),
    ),
    pager(changes, "evals"),
  ];
}

export const compareView = {
  async load(params) {
    const run = await ask("run", { run: params.run });
    const base = params.base ?? run.previous;
    if (!base) throw new Error(`There is no finished run before ${run.run_id} to compare it with.`);
    // It takes longest, so it starts now. `loadLater` reports its failure.
    const testing = ask("conclusion", { base, run: run.run_id });
    testing.catch(() => {});
    const changes = ask("changes", { ...params, base });
    return { ...(await all({ run, base: ask("run", { run: base }), changes })), testing };
  },

  loadLater: ({ testing }) => all({ tested: testing }),

  draw({ base, run, changes, tested }, params) {
    const kinds = Object.keys(CHANGES);
    const changed = kinds.reduce((sum, kind) => sum + (changes.counts[kind] ?? 0), 0);
    const swap = served && button("Swap", link("compare", { base: run.run_id, run: base.run_id }));
    const waiting = notice("skipped", "The new run: being tested…", h("p", "Is the change more than chance?"));
    const body = [
      h(".heading", h("h1", "Two runs"), h(".actions", swap)),
      h(".sides", side("Base", base), side("New", run)),
      h(".notices", tested ? conclusion(tested, "The new run") : waiting),
      h(".filters", searchBox(params.q, "Search ids")),
      chips(
        [["", "changed", changed], ...[...kinds, "same"].map((kind) => [kind, kind, changes.counts[kind]])],
        params.show,
      ),
      listing(changes, base.run_id, run.run_id, params),
    ];
    return { title: "Two runs", crumbs: [[run.run_id, link("run", { run: run.run_id })]], body };
  },
};
