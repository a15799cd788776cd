// Whether one run is really worse or better than another, in the words of `sparring compare`.

import { h } from "./dom.js";
import { notice } from "./widgets.js";

const TONES = { regressed: "failed", improved: "passed" };

export function conclusion({ verdict, lines, failures }, title, upshot) {
  const [first, ...rest] = lines;
  return notice(
    failures.length ? "failed" : (TONES[verdict] ?? "skipped"),
    `${title}: ${verdict}`,
    first && h("p", first),
    upshot && h("p", upshot),
    failures.length > 0 && [
      h("p", "What fails this run:"),
      h(
        "ul",
        failures.map((failure) => h("li.lines", failure)),
      ),
    ],
    rest.length > 0 && h("details", h("summary", "Details"), h("p.lines", rest.join("\n"))),
  );
}
