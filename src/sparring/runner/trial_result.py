"""Turns a trial that has ended into its result."""

from asyncio import CancelledError

from sparring.core.errors import TrialError
from sparring.core.events import SAVED
from sparring.core.facts import Facts
from sparring.core.results import Result, SessionResult
from sparring.core.values import clean, snapshot
from sparring.core.verdicts import grade, trial_verdict
from sparring.evals.definition import DescribedRow
from sparring.evals.trial import Problem, Trial, mark_errored
from sparring.runner.case import Case
from sparring.runner.tools import bypassed_tools
from sparring.runner.unawaited import never_awaited
from sparring.targets.protocol import Target

UNANSWERED = TrialError("timeout", "It hadn't answered when the eval ended.")
_STATE_UNTOUCHED = Problem(
    "eval",
    "`state` was read in a trial that replayed a tool, which never ran and so changed nothing. Take that tool out of"
    " Config(record_tools=…), or name an MCP tool in allow_tools, and run --record.",
)
_EMPTY = Problem("eval", "This eval sent nothing and checked nothing.")


def score_at_end(trial: Trial, facts: Facts, raised: bool) -> None:
    """Scores the assertions on `t`. They run the user's predicates, so the watchdog may cut one short."""
    overdue = False
    for assertion, check, args in trial.at_end:
        if raised and not facts.turns:  # a skip or an error came first, and says all there is to say
            trial.assertions.remove(assertion)
            continue
        try:
            if not overdue:
                trial.apply(assertion, check, facts, args)
        except CancelledError:
            overdue = True
        if overdue:
            mark_errored(assertion, UNANSWERED, "timeout")


def trial_result(case: Case, trial: Trial, facts: Facts, raised: bool, started_at: float, seconds: float) -> Result:
    state, locations = trial.state, trial.settings.locations
    problems = _problems(trial, facts, raised)
    # The agent of an audit does nothing, so leaving a script unused is no failure of its.
    traffic = trial.traffic.finish(not (raised or problems or (trial.target and trial.target.kind == "idle")))
    if traffic.error:  # the cause of whatever the agent then did
        problems = [Problem(traffic.error.source, clean(str(traffic.error)))]
    elif (raised or trial.stopped) and facts.turns and trial.skip_reason is None:
        from sparring.runner.unreached import note_unreached

        note_unreached(trial)

    for assertion in trial.assertions:
        grade(assertion)
        if not assertion.passed:
            assertion.code = assertion.location and clean(locations.code(assertion.location))
            if assertion.score is None and not problems:
                problems = [Problem(assertion.error_source or "eval", f"{assertion.name}: {assertion.message}")]

    eval, agent_seconds = case.eval, 0.0
    for turn in facts.turns:
        agent_seconds += turn.seconds
    last = facts.turns[-1] if facts.turns else None
    if trial.settings.by and not isinstance(case.row, DescribedRow):  # whose own metadata is there already
        from sparring.runner.slice_keys import row_fields

        fields = row_fields(case.row)
        trial.metadata.update({key: fields[key] for key in trial.settings.by if key in fields})
    described = eval.metadata or trial.metadata or traffic.metadata
    return Result(
        state.id,
        state.index,
        trial_verdict(trial.assertions, bool(problems), trial.skip_reason is not None),
        traffic.mode,
        "\nAlso: ".join(dict.fromkeys(problem.message for problem in problems)) if problems else None,
        problems[0].source if problems else None,
        trial.skip_reason,
        last.status if last else None,
        last.output if last else None,
        last.message if last else None,
        state.output_lines.copy(),
        facts.tool_calls.copy(),
        facts.usage,
        trial.assertions.copy(),
        started_at,
        seconds,
        agent_seconds,
        problems[0].traceback if problems else None,
        case.location(locations),
        case.description,
        case.tags,
        snapshot({**eval.metadata, **trial.metadata, **traffic.metadata}) if described else {},
        traffic.judge_usage,
        traffic.simulator_usage,
        list(map(SessionResult.of, trial.session_logs)),
        bool(trial.target and trial.target.url and not _is_proxied(trial.target)),
        started_at + seconds,
        {name: sum(values) / len(values) for name, values in trial.metrics.items()} if trial.metrics else {},
        bool(trial.target and trial.target.kind == SAVED),
    )


def _is_proxied(target: Target) -> bool:
    """Whether Sparring starts this agent's server, and stands between it and its model."""
    spec = getattr(target, "spec", None)
    return bool(spec and spec.serve and spec.model_proxy)


def _problems(trial: Trial, facts: Facts, raised: bool) -> list[Problem]:
    """The trial's errors, with the likeliest cause first."""
    problems = []
    for turn in facts.turns:
        if turn.failure and id(turn) not in map(id, trial.excused):
            message = f"Turn {turn.index + 1} failed: {turn.failure.message}"
            problems.append(Problem("agent", message, turn.failure.traceback))
    # An agent error in the body, such as having no request to answer, only repeats a failed turn.
    problems += [problem for problem in trial.problems if problem.source != "agent"] if problems else trial.problems
    if facts.tool_calls or trial.state.stubs:
        problems += [Problem("eval", message) for message in bypassed_tools(trial)]
    if trial.read_state and trial.traffic.replayed_a_tool:
        problems.insert(0, _STATE_UNTOUCHED)
    if (trial.unawaited or trial.state.unawaited) and not raised:
        problems.insert(0, never_awaited(trial))
    elif not (raised or problems or facts.turns or trial.assertions or trial.state.asserted):
        problems.append(_EMPTY)
    return problems
