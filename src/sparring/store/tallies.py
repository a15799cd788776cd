"""A run file's trials, eval by eval, as statistics count them."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Literal

from msgspec import Struct

from sparring.core.results import Verdict
from sparring.store.run_file import RunFile
from sparring.store.schema import TrialRow

_JOINED = (
    "SELECT trials.*, evals.verdict, planned, min_pass_rate FROM trials LEFT JOIN evals USING (position)"
    " ORDER BY {order}, trial"
)
_ORDERS = {"position": "position", "id": "trials.id, position"}


def is_pass(verdict: Verdict | None, strict: bool) -> bool:
    return verdict == "passed" or (verdict == "scored" and not strict)


def is_unpriced(trial: TrialRow) -> bool:
    """A trial that used no model has no cost either, and that one is really zero."""
    return trial.cost is None and bool(trial.input_tokens or trial.output_tokens or trial.model_calls)


class Tally(Struct, gc=False):
    id: str
    live: bool
    trials: list[TrialRow]
    """Those that were graded, which leaves out only skipped ones. An error is a failure."""
    passes: int
    verdict: Verdict | None
    """None, like `planned`, for an eval that the run didn't finish."""
    planned: int | None
    min_pass_rate: float | None


def tallies(run: RunFile, strict: bool, order: Literal["position", "id"] = "position") -> Iterator[Tally]:
    for _, group in groupby(run.query(_JOINED.format(order=_ORDERS[order])), itemgetter(0)):
        rows = list(group)
        trials = [TrialRow._make(row[:-3]) for row in rows]
        graded = [trial for trial in trials if trial.verdict != "skipped"]
        passes = sum([is_pass(trial.verdict, strict) for trial in graded])
        yield Tally(trials[0].id, trials[0].mode == "live", graded, passes, *rows[0][-3:])


def was_cut_short(run: RunFile) -> bool:
    """Whether `--early-stop` ended any eval's trials, which makes their number depend on how they went."""
    return any(run.eval_rows("ran < planned"))
