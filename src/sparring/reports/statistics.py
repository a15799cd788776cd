"""The live report: the `stats` of `--json`, and its lines on the console."""

from array import array
from collections import Counter
from collections.abc import Iterator
from heapq import nsmallest

from msgspec import Struct

from sparring.reports.text import one_line, plural
from sparring.stats.intervals import Estimate, pass_rate
from sparring.stats.reliability import Reliability, reliability
from sparring.store.run_file import RunFile
from sparring.store.schema import TrialRow
from sparring.store.tallies import Tally, is_unpriced, tallies, was_cut_short

_LISTED = 50
_MOST_MISSED = 10


class EvalRate(Struct, frozen=True, gc=False):
    id: str
    passes: int
    graded: int
    planned: int
    pass_rate: Estimate | None
    """None where the run's figures are withheld. Even an eval that ran in full then did so because of how it went."""

    @property
    def flaky(self) -> bool:
        return 0 < self.passes < self.graded


class Missed(Struct, frozen=True):
    """Where assertions of one name missed or errored."""

    name: str
    trials: int
    evals: int


class Amount(Struct, frozen=True):
    total: float
    mean: float | None
    """For each trial."""
    trials: int
    """How many it is known for."""


class Latency(Struct, frozen=True):
    """Seconds in the agent's turns, over the live trials that had any."""

    p50: float
    p90: float
    p99: float
    trials: int


class Statistics(Struct, kw_only=True):
    pass_at_k: dict[str, float]
    pass_hat_k: dict[str, float]
    by_k: list[Reliability]
    """The same figures with their intervals."""
    graded: int
    planned: int | None
    """Trials. None if the run is unfinished, since an eval's first trial decides how many it gets."""
    graded_evals: int
    planned_evals: int | None
    single_samples: int
    """Scripted and replayed evals."""
    withheld: str | None
    """Why rates, means and percentiles are left out."""
    evals: list[EvalRate]
    """Those with more than one trial planned."""
    flaky: list[str]
    most_missed: list[Missed]
    latency: Latency | None
    model_calls: Amount | None
    input_tokens: Amount | None
    output_tokens: Amount | None
    cost: Amount | None
    grader_tokens: Amount | None
    """The judge's and the simulated user's. The figures above are the agent's alone."""
    grader_cost: Amount | None


def is_uncounted(trial: TrialRow) -> bool:
    """Its model calls came with no token count, which isn't a count of zero."""
    return bool(trial.model_calls) and not (trial.input_tokens or trial.output_tokens)


def hides_calls(trial: TrialRow) -> bool:
    """The agent reported its tokens, and its model calls were out of sight."""
    return bool(trial.input_tokens or trial.output_tokens) and not trial.model_calls


class _Sums:
    def __init__(self, fair: bool) -> None:
        self._fair = fair
        self.evals_by_tally: Counter[tuple[int, int]] = Counter()
        self.rates: list[EvalRate] = []
        self.missed_trials: Counter[str] = Counter()
        self.missed_evals: Counter[str] = Counter()
        self.seconds = array("d")
        self.evals = self.planned = self.graded = self.single_samples = 0
        self.model_calls = self.input_tokens = self.output_tokens = self.grader_tokens = 0
        self.cost = self.grader_cost = 0.0
        self.hidden = self.uncounted = self.unpriced = self.grader_unpriced = 0

    def add_eval(self, tally: Tally) -> None:
        graded, missed = len(tally.trials), set[str]()
        self.graded += graded
        for trial in tally.trials:
            self._add_trial(trial)
            if trial.verdict != "passed":
                names = set(trial.marks.missed)
                self.missed_trials.update(names)
                missed |= names
        if missed:
            self.missed_evals.update(missed)
        if tally.planned is None:
            return
        self.evals += 1
        self.planned += tally.planned
        if graded:
            self.evals_by_tally[tally.passes, graded] += 1
            self.single_samples += not tally.live
            if tally.planned > 1:
                rate = pass_rate(tally.passes, graded) if self._fair else None
                self.rates.append(EvalRate(tally.id, tally.passes, graded, tally.planned, rate))

    def _add_trial(self, trial: TrialRow) -> None:
        if trial.mode == "live" and trial.status:
            self.seconds.append(trial.agent_seconds)
        if trial.model_calls or trial.input_tokens or trial.output_tokens:
            self.model_calls += trial.model_calls
            self.input_tokens += trial.input_tokens
            self.output_tokens += trial.output_tokens
            self.cost += trial.cost or 0.0
            self.hidden += hides_calls(trial)
            self.uncounted += is_uncounted(trial)
            self.unpriced += is_unpriced(trial)
        if trial.grader_tokens:
            self.grader_tokens += trial.grader_tokens
            self.grader_cost += trial.grader_cost or 0.0
            self.grader_unpriced += trial.grader_cost is None


def measure(run: RunFile) -> Statistics:
    withheld = _bias(run)
    sums = _Sums(fair=not withheld)
    for tally in tallies(run, run.info.strict):
        sums.add_eval(tally)

    def amount(total: float, unknown: int = 0) -> Amount | None:
        """A total of zero means that nothing was seen, as with an agent whose model calls are out of sight."""
        known = sums.graded - unknown
        return Amount(total, None if withheld else total / known, known) if total else None

    by_k = [] if withheld else reliability(sums.evals_by_tally)
    worst = nsmallest(_MOST_MISSED, sums.missed_trials.items(), key=lambda item: (-item[1], item[0]))
    return Statistics(
        pass_at_k={str(figure.k): figure.pass_at_k.value for figure in by_k},
        pass_hat_k={str(figure.k): figure.pass_hat_k.value for figure in by_k},
        by_k=by_k,
        graded=sums.graded,
        planned=sums.planned if run.finished else None,
        graded_evals=sums.evals_by_tally.total(),
        planned_evals=sums.evals if run.finished else run.info.selected,
        single_samples=sums.single_samples,
        withheld=withheld,
        evals=sums.rates,
        flaky=[rate.id for rate in sums.rates if rate.flaky],
        most_missed=[Missed(name, trials, sums.missed_evals[name]) for name, trials in worst],
        latency=None if withheld or not sums.seconds else _latency(sums.seconds),
        model_calls=amount(sums.model_calls, sums.hidden),
        input_tokens=amount(sums.input_tokens, sums.uncounted),
        output_tokens=amount(sums.output_tokens, sums.uncounted),
        cost=amount(sums.cost, sums.unpriced),
        grader_tokens=amount(sums.grader_tokens),
        grader_cost=amount(sums.grader_cost, sums.grader_unpriced),
    )


def _bias(run: RunFile) -> str | None:
    if not run.finished:
        return "An unfinished run is no fair sample."
    if was_cut_short(run):
        return "Trials that --early-stop chose are no fair sample."
    return None


def _latency(seconds: "array[float]") -> Latency:
    from statistics import quantiles

    cuts = quantiles(seconds, n=100, method="inclusive") if len(seconds) > 1 else [seconds[0]] * 99
    return Latency(cuts[49], cuts[89], cuts[98], len(seconds))


def percent(estimate: Estimate) -> str:
    return f"{estimate.value:.1%} ({estimate.low * 100:.1f} to {estimate.high * 100:.1f})"


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 else f"${amount:.6f}".rstrip("0").ljust(5, "0")


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{number(seconds * 1000)} ms"


def lines(stats: Statistics) -> list[str]:
    trials, evals = _out_of(stats.graded, stats.planned, "trial"), _out_of(stats.graded_evals, stats.planned_evals)
    head = f"Graded {trials} and {evals}."
    if stats.single_samples:
        head += f" Scripted or replayed, and so one sample each: {plural(stats.single_samples, 'eval')}."
    body = [*_suite_lines(stats), *_eval_lines(stats), *_missed_lines(stats), *_usage_lines(stats)]
    return [head, *(f"  {line}" for line in body)]


def _out_of(count: int, planned: int | None, noun: str = "eval") -> str:
    return plural(count, noun) if planned is None else f"{count:,} of {plural(planned, noun)}"


def _suite_lines(stats: Statistics) -> Iterator[str]:
    if stats.withheld:
        yield f"{stats.withheld} Rates, means and percentiles are left out."
    if stats.by_k:
        yield f"{'k':>4}  {'pass@k (95% interval)':<26}pass^k"
    for figure in stats.by_k:
        if figure.k <= 5 or figure.k in (10, len(stats.by_k)):
            at_k, hat_k = percent(figure.pass_at_k), percent(figure.pass_hat_k)
            yield f"{figure.k:>4}  {at_k:<26}{hat_k:<26}{_out_of(figure.evals, stats.planned_evals)}"


def _eval_lines(stats: Statistics) -> Iterator[str]:
    if stats.evals:
        yield f"Evals, worst first ({len(stats.flaky):,} flaky{' in the trials that ran' * bool(stats.withheld)}):"
    for rate in nsmallest(_LISTED, stats.evals, key=lambda rate: rate.passes / rate.graded):
        figure = percent(rate.pass_rate).ljust(26) if rate.pass_rate else ""
        counts = f"{rate.passes} passed, {rate.graded} of {rate.planned} graded"
        yield f"  {figure}{counts:<28}{one_line(rate.id)}{'  (flaky)' * rate.flaky}"
    if len(stats.evals) > _LISTED:
        yield f"  and {len(stats.evals) - _LISTED:,} more, which --json lists"


def _missed_lines(stats: Statistics) -> Iterator[str]:
    if stats.most_missed:
        yield "Assertions that missed most:"
    for missed in stats.most_missed:
        yield f"  {one_line(missed.name)}: {plural(missed.trials, 'trial')}, in {plural(missed.evals, 'eval')}"


def _usage_lines(stats: Statistics) -> Iterator[str]:
    if latency := stats.latency:
        cuts = f"p50 {duration(latency.p50)}, p90 {duration(latency.p90)}, p99 {duration(latency.p99)}"
        yield f"Latency: {cuts} ({_out_of(latency.trials, stats.planned, 'trial')})"
    for name, amount, show in (
        ("Model calls", stats.model_calls, number),
        ("Input tokens", stats.input_tokens, number),
        ("Output tokens", stats.output_tokens, number),
        ("Cost", stats.cost, dollars),
        ("Judge and simulator tokens", stats.grader_tokens, number),
        ("Judge and simulator cost", stats.grader_cost, dollars),
    ):
        if amount:
            mean = "" if amount.mean is None else f", {show(amount.mean)} a trial"
            yield f"{name}: {show(amount.total)}{mean} ({_out_of(amount.trials, stats.planned, 'trial')})"


def number(value: float) -> str:
    return f"{value:,.1f}".removesuffix(".0")
