"""Turns a trial that has ended into its result."""

from asyncio import CancelledError

from sparring.core.errors import TrialError
from sparring.core.facts import Facts
from sparring.core.results import Result, SessionResult
from sparring.core.values import clean, snapshot
from sparring.core.verdicts import grade, trial_verdict
from sparring.evals.assertions import after_a_turn
from sparring.evals.trial import Problem, Trial, spoil
from sparring.runner.loose_ends import never_awaited
from sparring.runner.selection import Case

UNANSWERED = TrialError("timeout", "It hadn't answered when the eval ended.")
_EMPTY = Problem("eval", "This eval sent nothing and checked nothing.")


def score_at_end(trial: Trial, facts: Facts, raised: bool) -> None:
    """The assertions on `t`. They run the user's predicates, so the watchdog may cut one short."""
    overdue = False
    for assertion, check, args in trial.at_end:
        if raised and not facts.turns:  # a skip or an error came first, and says all there is to say
            trial.assertions.remove(assertion)
            continue
        try:
            if not overdue:
                trial.evaluate(assertion, after_a_turn, check, facts, args)
        except CancelledError:
            overdue = True
        if overdue:
            spoil(assertion, UNANSWERED, "timeout")


def trial_result(case: Case, trial: Trial, facts: Facts, raised: bool, started_at: float, seconds: float) -> Result:
    state, locations = trial.state, trial.settings.locations
    problems = _problems(trial, facts, raised)
    # The agent of an audit does nothing, so leaving a script unused is no failure of its.
    traffic = state.traffic.finish(not (raised or problems or (trial.target and trial.target.kind == "idle")))
    if traffic.error:  # the cause of whatever the agent then did
        problems = [Problem(traffic.error.source, clean(str(traffic.error)))]

    for assertion in trial.assertions:
        grade(assertion)
        if not assertion.passed:
            assertion.code = assertion.location and clean(locations.code(assertion.location))
            if assertion.score is None and not problems:
                problems = [Problem(assertion.error_source or "eval", f"{assertion.name}: {assertion.message}")]

    verdict = trial_verdict(trial.assertions, bool(problems), trial.skip_reason is not None)
    result = Result(state.id, state.index, verdict, traffic.mode, skip_reason=trial.skip_reason)
    if problems:
        result.error = "\nAlso: ".join(dict.fromkeys(problem.message for problem in problems))
        result.error_source, result.traceback = problems[0].source, problems[0].traceback
    if facts.turns:
        last = facts.turns[-1]
        result.status, result.output, result.final_message = last.status, last.output, last.message
        result.tool_calls, result.usage = facts.tool_calls.copy(), facts.usage
        result.agent_seconds = sum([turn.seconds for turn in facts.turns])
    result.logs, result.assertions = state.logs.copy(), trial.assertions.copy()
    result.started_at, result.seconds = started_at, seconds
    result.judge_usage, result.simulator_usage = traffic.judge_usage, traffic.simulator_usage
    result.sessions = [SessionResult.of(log) for log in trial.logs]
    if case.eval.metadata or trial.metadata or traffic.metadata:
        result.metadata = snapshot({**case.eval.metadata, **trial.metadata, **traffic.metadata})
    result.description, result.tags = case.described("description") or case.eval.description, case.tags
    code = getattr(case.eval.function, "__code__", None)
    result.location = case.described("location") or (code and locations.at(code.co_filename, code.co_firstlineno))
    return result


def _problems(trial: Trial, facts: Facts, raised: bool) -> list[Problem]:
    """The likeliest cause first."""
    failures = [
        Problem("agent", f"Turn {turn.index + 1} failed: {turn.failure.message}", turn.failure.traceback)
        for turn in facts.turns
        if turn.failure and not any(turn is excused for excused in trial.excused)
    ]
    # An agent error in the body, such as having no request to answer, only repeats a failed turn.
    problems = failures + [problem for problem in trial.problems if not failures or problem.source != "agent"]
    if (trial.unawaited or trial.state.unawaited) and not raised:
        problems.insert(0, never_awaited(trial))
    elif not (raised or problems or facts.turns or trial.assertions or trial.state.asserted):
        problems.append(_EMPTY)
    return problems
