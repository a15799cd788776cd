"""The one verdict rule, for a trial and for an eval."""

from collections.abc import Sequence

from sparring.core.results import AssertionResult, EvalResult, Result, Verdict


def grade(assertion: AssertionResult) -> None:
    """Compares a score with its threshold, once nothing can change either."""
    score, threshold = assertion.score, assertion.threshold
    if threshold is None and assertion.severity == "gate":
        threshold = assertion.threshold = 1.0
    assertion.passed = score is not None and score >= (threshold or 0.0)


def trial_verdict(assertions: Sequence[AssertionResult], errored: bool, skipped: bool) -> Verdict:
    verdict: Verdict = "skipped" if skipped else "passed"
    for assertion in assertions:
        if assertion.passed and not assertion.errored:
            continue
        if assertion.errored or assertion.severity == "gate" or assertion.must_hold:
            return "failed"
        if not skipped:
            verdict = "scored"
    return "failed" if errored else verdict


def broke_must_hold(result: Result) -> bool:
    return any(assertion.must_hold and not assertion.passed for assertion in result.assertions)


def meets(passes: int, graded: int, min_pass_rate: float | None) -> bool:
    return passes / graded >= (min_pass_rate or 1.0) - 1e-9


def conclude(results: Sequence[Result], planned: int, min_pass_rate: float | None) -> EvalResult:
    """An eval is only scored if its pass rate is met just by counting its scored trials as passes."""
    first = results[0]
    verdicts = [result.verdict for result in results]
    graded = len(verdicts) - verdicts.count("skipped")
    passes = graded - verdicts.count("failed")
    verdict: Verdict
    if not graded:
        verdict = "skipped"
    elif passes < graded and (not meets(passes, graded, min_pass_rate) or any(map(broke_must_hold, results))):
        verdict = "failed"
    else:
        verdict = "passed" if meets(verdicts.count("passed"), graded, min_pass_rate) else "scored"
    errored = verdict == "failed" and any(result.errored for result in results)
    return EvalResult(first.id, verdict, errored, first.mode, passes, graded, planned, min_pass_rate, results)
