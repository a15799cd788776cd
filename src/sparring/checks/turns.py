"""Assertions about how turns ended, what was said, and what it all cost."""

import re
from time import time
from typing import Any

from msgspec import UNSET

from sparring.checks.matchers import difference, show, text_has
from sparring.checks.score import HELD, Score
from sparring.checks.visibility import need, need_usage
from sparring.core.errors import TrialError
from sparring.core.facts import Facts
from sparring.core.records import InputRequest, TurnRecord
from sparring.core.refusals import refusal_of
from sparring.core.thoughts import without_thoughts
from sparring.core.values import preview, shorten

TEXT_IN_DATA = 'If a server\'s text is under a key, name that key, as in sparring.Http(url, response_path="reply").'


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


def _held_by(turn: TurnRecord) -> Score:
    return Score(1.0, about=[(turn.session_id, turn.event_index)])


def succeeded(facts: Facts) -> Score:
    if not facts.turns:
        return Score(0.0, "wanted success, but nothing was sent to the agent")
    if turn := facts.fold(_first_unsuccessful, None):
        return _miss("success", turn)
    if facts.pending_input_requests:
        return Score(0.0, f"wanted success, but the {asking(facts.pending_input_requests[0])} is unanswered")
    return HELD


def _first_unsuccessful(found: TurnRecord | None, turns: list[TurnRecord], _: object) -> TurnRecord | None:
    for turn in turns:
        if turn.status != "completed" and turn.status != "waiting":
            return found or turn
    return found


def parked(facts: Facts) -> Score:
    need(facts, "input_requests")
    failure = next((turn for turn in facts.turns if turn.failure), None)
    if failure or not facts.parked:
        return _miss("a parked turn", failure or facts.turns[-1])
    waiting = facts.pending_input_requests[0].session_id
    return _held_by(next((turn for turn in reversed(facts.turns) if turn.session_id == waiting), facts.turns[-1]))


def failed_turns(facts: Facts, code: Any) -> list[TurnRecord]:
    return [t for t in facts.turns if t.failure and (code is UNSET or difference(code, t.failure.code) is None)]


def failed(facts: Facts, code: Any) -> Score:
    if found := failed_turns(facts, code):
        return _held_by(found[0])
    if code is not UNSET and facts.failure_code:
        return Score(0.0, f"wanted the failure code {show(code)}, saw {preview(facts.failure_code)}")
    return _miss("a failed turn", facts.turns[-1])


def cancelled(facts: Facts) -> Score:
    found = next((turn for turn in facts.turns if turn.status == "cancelled"), None)
    return _held_by(found) if found else _miss("a cancelled turn", facts.turns[-1])


def message_includes(facts: Facts, wanted: str | re.Pattern[str], ignore_case: bool) -> Score:
    """Whether the agent said the text. The score points at the latest message that holds it, or else the last."""
    events, about = facts.events, None
    spoken = str if "think>" in str(wanted) else without_thoughts
    at = len(events)
    for event in reversed(events):
        at -= 1
        if event.type == "message" and event.owner is None:
            if text_has(spoken(event.data["text"]), wanted, ignore_case):
                about = [facts.origin(at)]
                if isinstance(wanted, str):  # a regex's anchors are those of the messages joined
                    return Score(1.0, None, None, about)
                break
            about = about or [facts.origin(at)]
    said = "\n".join(map(spoken, facts.messages))
    if said and text_has(said, wanted, ignore_case):
        return Score(1.0, about=about or ())
    hint = " (it differs only in letter case)" if said and text_has(said, wanted, True) else ""
    seen = f"the agent said: {preview(said, 400)}{hint}" if said else "the agent said nothing"
    if not said and facts.turns and (data := facts.turns[-1].data) is not None:
        seen = f"the agent gave no message, only data: {preview(data, 400)}\n{TEXT_IN_DATA}"
    refusals = [refusal for event in events if event.type == "model.call" and (refusal := refusal_of(event.data))]
    if refusals and refusals[-1] not in said:
        seen = f"the model refused: {preview(refusals[-1], 400)}" + (f", and {seen}" if said else "")
    return Score(0.0, f"wanted a message that includes {show(wanted)}\n{seen}", about=about or ())


def _at_most(name: str, seen: float, limit: float) -> Score:
    message = None if seen <= limit else f"wanted at most {limit:,g} {name}, saw {seen:,g}"
    return Score(float(seen <= limit), message, {name: seen})


def max_tokens(facts: Facts, limit: float) -> Score:
    return _at_most("tokens", need_usage(facts).total_tokens or 0, limit)


def max_cost(facts: Facts, limit: float) -> Score:
    cost = need_usage(facts).cost
    if cost is None:
        raise TrialError(
            "eval",
            "The cost is unknown: a model has no known price, or no model extra is installed."
            " Use max_tokens, or install an extra such as sparring[openai], which brings the prices.",
        )
    return _at_most("dollars", cost, limit)


def max_seconds(facts: Facts, limit: float) -> Score:
    return _at_most("seconds", sum(map(_seconds, facts.turns)), limit)


def _seconds(turn: TurnRecord) -> float:
    return time() - turn.started_at if turn.status == "running" else turn.seconds
