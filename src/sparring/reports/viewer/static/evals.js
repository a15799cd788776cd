// A page of a run's evals, as a list with each one's cause, or as a grid of evals by trials.

import { cells, strip, tally } from "./cells.js";
import { h } from "./dom.js";
import { duration, number } from "./format.js";
import { changed, link } from "./route.js";
import { button, mark, tags } from "./widgets.js";

const GRID_COLUMNS = 25;

const linker = (run, row) => (trial) => link("trial", { run, eval: row.id, trial });

export function evalList(rows, run) {
  const item = (row) =>
    h(
      ".row.eval-row",
      { "data-row": true, tabindex: -1 },
      mark(row.verdict),
      h(
        ".stack",
        h("span.named", h("a.cover.id", { href: linker(run, row)() }, row.id), tags(row.tags)),
        row.headline && h("span.headline", row.headline),
      ),
      strip(row, linker(run, row)),
      h("span.muted.wide", row.mode),
      h("span.muted.figure.wide", duration(row.seconds)),
    );
  return h(".card.list", rows.map(item));
}

export function evalGrid(rows, run, params) {
  const most = Math.max(...rows.map((row) => row.trials.length));
  const start = Math.max(Math.min(parseInt(params.from) || 0, most - 1), 0);
  const end = Math.min(start + GRID_COLUMNS, most);
  const numbers = Array.from({ length: end - start }, (_, offset) =>
    h("th.trial", { scope: "col" }, String(start + offset)),
  );
  const line = (row) =>
    h(
      "tr",
      { "data-row": true, tabindex: -1 },
      h("th", { scope: "row" }, h("a.id", { href: linker(run, row)() }, mark(row.verdict), row.id)),
      h("td.muted.figure", tally(row)),
      cells(row, start, end, linker(run, row)).map((cell) => h("td.trial", cell)),
      h("td.headline.wide", row.headline),
    );
  const from = (trial) => changed({ from: trial || null, page: params.page });
  const head = h("tr", h("th", { scope: "col" }, "Eval"), h("th.figure", { scope: "col" }, "Passed"), numbers, h("td"));
  return [
    most > GRID_COLUMNS &&
      h(
        "nav.pager",
        { "aria-label": "Trials" },
        h("span.muted", `Trials ${number(start)} to ${number(end - 1)}, of ${number(most)}`),
        button("Earlier", start > 0 && from(Math.max(start - GRID_COLUMNS, 0)), ","),
        button("Later", end < most && from(end), "."),
      ),
    h(".card.scrolls", h("table.grid", h("thead", head), h("tbody", rows.map(line)))),
  ];
}
