"""Assertions about how turns ended, what was said, and what it all cost."""

import re
from typing import Any

from msgspec import UNSET

from sparring.checks.matchers import difference, show, text_has
from sparring.checks.score import HELD, Score
from sparring.checks.visibility import need
from sparring.core.errors import TrialError
from sparring.core.facts import Facts
from sparring.core.records import InputRequest, TurnRecord, Usage
from sparring.core.values import preview, shorten


def outcome(turn: TurnRecord) -> str:
    if turn.failure:
        return f"turn {turn.index + 1} failed: {shorten(turn.failure.message, 1000)}"
    ending = {"completed": "completed", "waiting": "parked", "cancelled": "was cancelled", "running": "is running"}
    return f"turn {turn.index + 1} {ending.get(turn.status)}"


def asking(request: InputRequest) -> str:
    subject = f"{request.tool} with {preview(request.input)}" if request.tool else preview(request.prompt)
    return f"{request.kind} of {subject}" if request.tool else f"{request.kind} {subject}"


def _miss(wanted: str, turn: TurnRecord) -> Score:
    return Score(0.0, f"wanted {wanted}, but {outcome(turn)}", about=[(turn.session_id, turn.event_index)])


def succeeded(facts: Facts) -> Score:
    if not facts.turns:
        return Score(0.0, "wanted success, but nothing was sent to the agent")
    for turn in facts.turns:
        if turn.status != "completed" and turn.status != "waiting":
            return _miss("success", turn)
    if facts.pending_input_requests:
        return Score(0.0, f"wanted success, but the {asking(facts.pending_input_requests[0])} is unanswered")
    return HELD


def parked(facts: Facts) -> Score:
    need(facts, "input_requests")
    failure = next((turn for turn in facts.turns if turn.failure), None)
    return HELD if facts.parked and not failure else _miss("a parked turn", failure or facts.turns[-1])


def failed_turns(facts: Facts, code: Any) -> list[TurnRecord]:
    return [t for t in facts.turns if t.failure and (code is UNSET or difference(code, t.failure.code) is None)]


def failed(facts: Facts, code: Any) -> Score:
    if failed_turns(facts, code):
        return HELD
    if code is not UNSET and facts.failure_code:
        return Score(0.0, f"wanted the failure code {show(code)}, saw {preview(facts.failure_code)}")
    return _miss("a failed turn", facts.turns[-1])


def cancelled(facts: Facts) -> Score:
    statuses = [turn.status for turn in facts.turns]
    return HELD if "cancelled" in statuses else _miss("a cancelled turn", facts.turns[-1])


def message_includes(facts: Facts, wanted: str | re.Pattern[str], ignore_case: bool) -> Score:
    said = "\n".join(facts.messages)
    if said and text_has(said, wanted, ignore_case):
        return HELD
    hint = " (it differs only in letter case)" if said and text_has(said, wanted, True) else ""
    seen = f"the agent said: {preview(said, 400)}{hint}" if said else "the agent said nothing"
    return Score(0.0, f"wanted a message that includes {show(wanted)}\n{seen}")


def _counted_usage(facts: Facts) -> Usage:
    usage = facts.usage
    if usage.uncounted or not usage.counted:
        reason = f"{usage.uncounted} model call(s) came with none" if usage.uncounted else "none was seen or reported"
        raise TrialError("eval", f"This needs token counts, and {reason}.")
    return usage


def _at_most(name: str, seen: float, limit: float) -> Score:
    message = None if seen <= limit else f"wanted at most {limit:,g} {name}, saw {seen:,g}"
    return Score(float(seen <= limit), message, {name: seen})


def max_tokens(facts: Facts, limit: float) -> Score:
    return _at_most("tokens", _counted_usage(facts).total_tokens, limit)


def max_cost(facts: Facts, limit: float) -> Score:
    cost = _counted_usage(facts).cost
    if cost is None:
        raise TrialError("eval", "The cost is unknown: a model has no known price, or no model extra is installed.")
    return _at_most("dollars", cost, limit)


def max_seconds(facts: Facts, limit: float) -> Score:
    return _at_most("seconds", sum(turn.seconds for turn in facts.turns), limit)
