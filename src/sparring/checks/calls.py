"""Assertions about tool calls and subagent calls."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from inspect import isfunction
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from sparring.checks.definitions import as_taken, typed_argument
from sparring.checks.generous import resembles
from sparring.checks.matchers import Count, count_holds, counted, difference, holds
from sparring.checks.score import HELD, Score
from sparring.checks.steps import CallSpec
from sparring.checks.visibility import (
    need,
    need_each_outcome,
    need_for_count,
    need_outcomes,
    need_reasons,
    need_subagent,
    need_tool,
)
from sparring.core.errors import TrialError, nearest
from sparring.core.facts import Facts
from sparring.core.json_text import as_data
from sparring.core.records import CallStatus, ToolCall
from sparring.core.values import preview, shorten

_LISTED = 8
_SHOWN = 3
POINTED_AT = 100
"""The most events that an assertion points at, so that one on each turn of a long session stays small."""


def fits(step: CallSpec, call: ToolCall, default_status: str | None) -> bool:
    """Whether a call matches a step. `default_status` applies to a step that gives none; None accepts any."""
    return (
        call.name == step.name
        and (step.status or default_status or call.status) == call.status
        and (step.input is UNSET or difference(step.input, call.input) is None)
        # A call with no outcome has no output, so a predicate isn't handed None for it.
        and (step.output is UNSET or (call.status != "pending" and _output_fits(step.output, call)))
    )


def _output_fits(wanted: Any, call: ToolCall) -> bool:
    """Whether the output matches. One seen going back to a model is logged as data, so its JSON text matches too."""
    if call.inferred and type(call.output) is not str and (data := as_data(wanted)) is not wanted:
        return difference(data, call.output, exact=True) is None
    return difference(wanted, call.output) is None


def fitting(step: CallSpec, calls: Sequence[ToolCall], default_status: str | None, enough: int = 0) -> list[ToolCall]:
    """The calls that fit, or the latest `enough` of them."""
    found, name = [], step.name
    for call in reversed(calls):
        if call.name == name and fits(step, call, default_status):
            found.append(call)
            if len(found) == enough:
                break
    found.reverse()
    return found


def signature(call: ToolCall) -> str:
    return f"{call.name}({_arguments(call.input)})"


def _arguments(input: Any) -> str:
    if isinstance(input, dict):
        return shorten(", ".join(f"{key}={preview(value, 60)}" for key, value in input.items()))
    return "" if input is None else shorten(preview(input))


def call_summary(call: ToolCall) -> str:
    owner = f" by {call.subagent}" if call.subagent else ""
    asked = "" if call.asked is None else f" (the model asked for {_arguments(call.asked)})"
    turn = (call.settled_turn_index or call.turn_index) + 1
    return f"{signature(call)}, {call.status} in turn {turn}{owner}{asked}"


def listing(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more if names else "nothing"


def about(calls: Sequence[ToolCall]) -> list[tuple[str, int]]:
    return [(call.session_id, call.event_index) for call in calls[-POINTED_AT:]]


def near_miss(step: CallSpec, calls: Sequence[ToolCall], default_status: str | None) -> tuple[str, list[ToolCall]]:
    """A line on the call that came nearest to `step` without fitting it, and that call."""
    named = [call for call in calls if call.name == step.name]
    faulted = [(_faults(step, call, default_status), call) for call in named[-POINTED_AT:]]
    if faulted := [pair for pair in faulted if pair[0]]:
        faults, call = min(faulted, key=lambda pair: len(pair[0]))
        return f"nearest: {call_summary(call)}: {'; '.join(faults)}", [call]
    names = list(dict.fromkeys(call.name for call in calls))
    guess = None if step.name in names else nearest(step.name, names)
    return f"called: {listing(names)}" + (f". Did you mean {guess!r}?" if guess else ""), []


def _faults(step: CallSpec, call: ToolCall, default_status: str | None) -> list[str]:
    faults = []
    status = step.status or default_status or call.status
    if step.input is not UNSET and (found := difference(step.input, call.input)):
        faults.append(found.explain("the input"))
    if status != call.status:
        faults.append(f"it is {call.status}, not {status}" + (f" ({shorten(call.error)})" if call.error else ""))
    elif not faults and step.output is not UNSET and (found := difference(step.output, call.output)):
        faults.append(found.explain("the output"))
    return faults


def called(calls: Sequence[ToolCall], step: CallSpec, count: Count) -> Score:
    # Without a count, one match is enough, and an assertion on a long session is mostly about its latest turn.
    matched = fitting(step, calls, "completed", 1 if count is None and len(calls) > POINTED_AT else 0)
    if count_holds(count, len(matched)):
        return Score(1.0, None, None, about(matched))
    lines = [f"wanted {counted(count, (step.status or 'completed') + ' call')}, saw {len(matched)}"]
    lines += [f"saw: {call_summary(call)}" for call in matched[:_SHOWN]]
    if not matched or (type(count) is int and len(matched) < count):
        line, near = near_miss(step, calls, "completed")
        lines.append(line)
        matched += near
    return Score(0.0, "\n".join(lines), None, about(matched))


def _owned(facts: Facts, subagent: str | None) -> Sequence[ToolCall]:
    return facts.tool_calls if subagent is None else [call for call in facts.tool_calls if call.subagent == subagent]


def called_tool(facts: Facts, step: CallSpec, count: Count, subagent: str | None = None) -> Score:
    if count == 0:
        return not_called_tool(facts, replace(step, status=step.status or "completed"), subagent)
    calls = _owned(facts, subagent)
    score = called(calls, step, count)
    if count is None and score.score and not step.status:
        return score

    def seen() -> None:
        if subagent is not None:
            need(facts, "subagents")
        need_tool(facts, step.name)

    matched = fitting(step, calls, "completed")
    need_for_count(count, len(matched), seen)
    if score.score and step.status in (None, "completed"):  # one whose result never went back to a model may have run
        unsettled = [call for call in _resembling(facts, step, calls) if call.status == "pending" and call.inferred]
        need_for_count(count, len(matched), lambda: need_each_outcome(facts, unsettled))
    if step.status in ("failed", "rejected") and not (score.score and count is None):
        need_each_outcome(facts, _resembling(facts, step, calls))
    elif step.status not in (None, "pending") and score.score:
        known = [call for call in matched if not call.inferred]
        need_each_outcome(facts, (known or matched)[-1:] if count is None else matched)
    return score


def not_called_tool(facts: Facts, step: CallSpec, subagent: str | None = None) -> Score:
    if subagent is not None:
        need_subagent(facts, subagent)
    calls = _resembling(facts, step, _owned(facts, subagent))
    if step.status:
        need_each_outcome(facts, calls)
        if step.status == "failed":
            need_reasons(facts, calls)
        calls = [call for call in calls if call.status == step.status]
    if step.output is not UNSET:
        calls = [call for call in calls if call.status != "pending" and resembles(step.output, call.output)]
    if not calls:
        from sparring.checks.slips import refuse_slips

        need_tool(facts, step.name)
        named = (call for call in _owned(facts, subagent) if call.name == step.name)
        if step.input not in (UNSET, None) and any(call.input is None for call in named):
            fix = "Have the agent report it under `input`, or leave `input` out of the assertion."
            raise TrialError("eval", f"{step.name} was called, and the call's input is unknown. {fix}")
        refuse_slips(facts, step)
    shown = [replace(call, input=as_taken(facts, step.name, call.input, step.input)) for call in calls[:_SHOWN]]
    return _none_of([*shown, *calls[_SHOWN:]], f"no {step.status or 'such'} call")


def _resembling(facts: Facts, step: CallSpec, calls: Sequence[ToolCall]) -> list[ToolCall]:
    """The calls that a claim of absence is about, whatever became of them."""
    named = [call for call in calls if call.name == step.name]
    if step.input is UNSET or step.input is None:
        return named
    # A status or an output is that of the run, so only a claim with neither is also about what was asked for.
    asked_too = not step.status and step.output is UNSET
    return [
        call
        for call in named
        if _ran_like(facts, step, call.input)
        or (asked_too and call.asked is not None and resembles(step.input, call.asked))
    ]


def _ran_like(facts: Facts, step: CallSpec, input: Any) -> bool:
    """Whether the input resembles the step's. A predicate is also asked about the value that the tool itself got."""
    input, wanted = as_taken(facts, step.name, input, step.input), step.input
    if isinstance(wanted, Mapping) and isinstance(input, dict):
        for key in [key for key in wanted if isfunction(wanted[key]) and key in input]:
            if (typed := typed_argument(facts, step.name, key, input[key])) != input[key]:
                with suppress(TypeError, AttributeError):  # it was written for the JSON
                    if holds(wanted[key], typed):
                        wanted = {**wanted, key: input[key]}
    return resembles(wanted, input)


def _none_of(calls: Sequence[ToolCall], wanted: str) -> Score:
    if not calls:
        return HELD
    lines = [
        f"saw: {call_summary(call)}" + (f": {shorten(call.error)}" if call.error else "") for call in calls[:_SHOWN]
    ]
    return Score(0.0, "\n".join([f"wanted {wanted}, saw {len(calls)}", *lines]), None, about(calls))


def max_tool_calls(facts: Facts, limit: float) -> Score:
    calls = facts.tool_calls
    if len(calls) > limit:
        return _none_of(calls, f"at most {limit} tool call{'' if limit == 1 else 's'}" if limit else "no tool calls")
    need(facts, "tool_requests")
    return HELD


def no_failed_actions(facts: Facts) -> Score:
    failed = [call for call in (*facts.tool_calls, *facts.subagent_calls) if call.status == "failed"]
    if not failed:
        need_outcomes(facts)
        need_reasons(facts, facts.tool_calls)
    return _none_of(failed, "no failed calls")


def called_subagent(facts: Facts, step: CallSpec, count: Count) -> Score:
    seen = len(fitting(step, facts.subagent_calls, "completed"))
    need_for_count(count, seen, lambda: need(facts, "subagents"))
    return called(facts.subagent_calls, step, count)


def skill_step(name: str, output: Any, status: CallStatus | None) -> CallSpec:
    def names_the_skill(input: Any) -> bool:
        return bool(name in (input.get("skill"), input.get("name")) if isinstance(input, dict) else input == name)

    names_the_skill.__name__ = f"the skill {name!r}"
    return CallSpec("load_skill", names_the_skill, output, status)
