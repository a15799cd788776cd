"""Two runs, eval by eval: the `comparison` of `--json`."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from heapq import merge
from itertools import groupby

from msgspec import Struct

from sparring.reports.statistics import hides_calls, is_uncounted
from sparring.stats.change import Change, Direction, Pair, change, collapsed
from sparring.stats.intervals import Estimate
from sparring.store.run_file import RunFile
from sparring.store.tallies import Tally, is_pass, is_unpriced, tallies


class Moved(Struct, frozen=True, gc=False):
    """An eval whose verdict changed, or that passed some trials and now passes none."""

    id: str
    base_passes: int
    base_graded: int
    new_passes: int
    new_graded: int
    passes_now: bool
    live: bool


class Shift(Struct, frozen=True):
    """A figure's mean in both runs, over the evals that have it in both. It is described, and not tested."""

    name: str
    base: float
    new: float
    evals: int


class Comparison(Struct, kw_only=True):
    base_run: str
    new_run: str
    verdict: Direction
    paired: int = 0
    """Evals that were graded in both runs."""
    base_pass_rate: float | None = None
    new_pass_rate: float | None = None
    difference: Estimate | None = None
    """Over every paired eval; scripted and replayed ones add no width. None, like the rates, for a stopped run."""
    live: Change | None = None
    """The test. It sees only live evals, so that a repaired deterministic one can't hide their fall."""
    regressions: list[Moved] = []
    """Evals that are a regression by themselves."""
    flipped: list[Moved] = []
    added: list[str] = []
    missing: list[str] = []
    """Graded in the baseline, and absent or skipped now."""
    changed_mode: int = 0
    """Evals that were live in only one of the runs."""
    soft_scores: list[Shift] = []
    usage: list[Shift] = []
    """For each trial: "cost", "tokens", "model_calls" and "seconds"."""
    failures: list[str] = []
    """With `--baseline`, why the run fails."""


class _Shifts:
    def __init__(self) -> None:
        self._sums: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0.0, 0])

    def add(self, base: dict[str, float], new: dict[str, float]) -> None:
        for name in base:
            if name in new:
                sums = self._sums[name]
                sums[:] = sums[0] + base[name], sums[1] + new[name], sums[2] + 1

    def means(self) -> list[Shift]:
        return [Shift(name, base / n, new / n, int(n)) for name, (base, new, n) in self._sums.items()]


def comparison(base: RunFile, new: RunFile, strict: bool) -> Comparison:
    """Both runs are whole. With no eval in common, `paired` is 0."""
    found = Comparison(base_run=base.info.run_id, new_run=new.info.run_id, verdict="no detectable change")
    live: Counter[Pair] = Counter()
    exact: Counter[Pair] = Counter()
    suspects: list[tuple[Pair, Moved]] = []
    soft, usage, has_collapsed = _Shifts(), _Shifts(), lru_cache(4096)(collapsed)
    for id, before, after in _by_id(base, new, strict):
        if before is None or after is None:
            (found.added if after else found.missing).append(id)
            continue
        pair = Pair(before.passes, len(before.trials), after.passes, len(after.trials))
        passed, passes = is_pass(before.verdict, strict), is_pass(after.verdict, strict)
        moved = Moved(id, *pair, passes, after.live)
        (live if before.live or after.live else exact)[pair] += 1
        found.changed_mode += before.live != after.live
        if passed != passes or (before.passes and not after.passes):
            found.flipped.append(moved)
        if passed and not passes and not after.live:
            found.regressions.append(moved)
        elif has_collapsed(pair, 1):
            suspects.append((pair, moved))
        soft.add(_soft_scores(before), _soft_scores(after))
        usage.add(_usage(before), _usage(after))
    evals = live.total()
    found.regressions += [moved for pair, moved in suspects if has_collapsed(pair, evals)]
    found.soft_scores = sorted(soft.means(), key=lambda shift: shift.new - shift.base)
    found.usage = [shift for shift in usage.means() if shift.base or shift.new]
    if live or exact:
        _conclude(found, live, exact)
    return found


def _conclude(found: Comparison, live: Counter[Pair], exact: Counter[Pair]) -> None:
    every = live + exact
    found.paired = evals = every.total()
    found.base_pass_rate = sum(pair.base_passes / pair.base_trials * count for pair, count in every.items()) / evals
    found.new_pass_rate = sum(pair.new_passes / pair.new_trials * count for pair, count in every.items()) / evals
    found.live = change(live) if live else None
    noisy = found.live.difference if found.live else Estimate(0.0, 0.0, 0.0)
    certain = sum(pair.difference * count for pair, count in exact.items())
    found.difference = Estimate(*((certain + x * live.total()) / evals for x in (noisy.value, noisy.low, noisy.high)))
    if found.regressions or noisy.high < 0:
        found.verdict = "regressed"
    elif noisy.low > 0 or found.difference.low > 0:
        found.verdict = "improved"


def _by_id(base: RunFile, new: RunFile, strict: bool) -> Iterator[tuple[str, Tally | None, Tally | None]]:
    def graded(run: RunFile, side: int) -> Iterator[tuple[str, int, Tally]]:
        return ((tally.id, side, tally) for tally in tallies(run, strict, "id") if tally.trials)

    for id, group in groupby(merge(graded(base, 0), graded(new, 1)), key=lambda entry: entry[0]):
        sides = {side: tally for _, side, tally in group}
        yield id, sides.get(0), sides.get(1)


def _soft_scores(tally: Tally) -> dict[str, float]:
    scores: defaultdict[str, list[float]] = defaultdict(list)
    for trial in tally.trials:
        for name, score in trial.marks.soft:
            scores[name].append(score)
    return {name: sum(values) / len(values) for name, values in scores.items()}


def _usage(tally: Tally) -> dict[str, float]:
    trials = tally.trials
    totals = {"seconds": sum([trial.agent_seconds for trial in trials])} if tally.live else {}
    if not any(map(hides_calls, trials)):
        totals["model_calls"] = sum([trial.model_calls for trial in trials])
    if not any(map(is_uncounted, trials)):
        totals["tokens"] = sum([trial.input_tokens + trial.output_tokens for trial in trials])
    if not any(map(is_unpriced, trials)):
        totals["cost"] = sum([trial.cost or 0.0 for trial in trials])
    return {name: total / len(trials) for name, total in totals.items()}
