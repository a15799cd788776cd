"""The one rule for an empty reply: a turn in which the agent said nothing and did nothing fails."""

from typing import Any

from sparring.core.events import EVENT_TYPES, Event
from sparring.core.facts import Facts
from sparring.core.json_text import as_data
from sparring.core.refusals import refusal_of
from sparring.core.regex import regex
from sparring.core.thoughts import without_thoughts
from sparring.core.values import preview
from sparring.targets.protocol import Settled, TurnFailed, TurnRequest
from sparring.targets.reply_parts import (
    as_state,
    enveloped,
    is_bookkeeping,
    last_message,
    may_hold_reply,
    model_message,
    named_replies,
    without_question,
    without_reasoning,
    without_support,
)

_SAID = regex(r"content|refusal|parsed|audio|images?|attachments|\w*calls?")


def refuse_empty(facts: Facts, request: TurnRequest, settled: Settled) -> None:
    """Fails the running turn if it is empty. One that only answers a request may end with nothing more."""
    if settled.failure or settled.cancelled or request.input is None:
        return
    said, data, asked = facts.turns[-1].message, settled.data, request.input
    if not (_is_blank(said, asked) and _is_blank(data, asked)) or (
        data is not None and request.output_schema is not None
    ):
        return
    events = turn_events(facts)
    if not any(is_word_or_deed(event, asked) or event.type not in EVENT_TYPES for event in events):
        reply = said if data is None else data
        shown = "" if reply is None else f" ({preview(reply)})"
        refusals = (refusal_of(event.data) for event in reversed(events) if event.type == "model.call")
        why = f" Its model refused: {preview(refusal)}." if (refusal := next(refusals, None)) else ""
        raise TurnFailed(
            "no_message",
            f"The agent's reply is empty{shown}, and it was seen to call no tool.{why} Have it return its answer."
            ' If silence is right, assert failed(code="no_message").',
        )


def turn_events(facts: Facts) -> list[Event]:
    return facts.events[facts.turns[-1].event_index :]


def is_word_or_deed(event: Event, asked: Any = None) -> bool:
    if event.type == "message":
        return event.owner is None and not _is_blank(event.data["text"], asked)
    if event.type == "subagent.settled":
        return not _is_blank(event.data["output"])
    return event.type in ("tool.requested", "input.requested")


def _is_blank(reply: Any, asked: Any = None) -> bool:
    """Whether it is nothing, or an envelope round nothing, such as `{"response": "", "session_id": "7"}`."""
    if isinstance(reply := as_state(as_data(reply)), dict):
        if (message := model_message(reply)) is not None:
            return _is_blank_message(message)
        if (message := last_message(reply)) is not None and _is_blank_message(message):
            reply = {key: each for key, each in reply.items() if key != "messages"} | {"message": None}
        if named_replies(reply):
            kept = without_support(reply)
            reply = {key: each for key, each in kept.items() if may_hold_reply(key) or each not in (None, [])}
        reply = without_question(reply, asked)
        return not reply or (bool(held := enveloped(reply)) and all(map(_is_blank, held)))
    if isinstance(reply, list) and len(reply) == 1 and isinstance(reply[0], dict):  # as workflow tools wrap a reply
        only = reply[0]
        return bool(named_replies(only) or (len(only) > 1 and enveloped(only))) and _is_blank(only, asked)
    if isinstance(reply, list) and reply and all(isinstance(part, str) for part in reply):
        reply = "".join(reply)
    if isinstance(reply, str):
        reply = without_thoughts(reply)
    return reply is None or (isinstance(reply, str | bytes) and not reply.strip())


def _is_blank_message(message: dict[Any, Any]) -> bool:
    """Whether a model's message has no words, calls or media. An SDK's object has many other fields."""
    if "content" not in (message := without_reasoning(message) or {}):
        return all(_is_blank(each or None) for key, each in message.items() if not is_bookkeeping(key))
    return all(_is_blank_content(each) for key, each in message.items() if _SAID.fullmatch(str(key)))


def _is_blank_content(content: Any) -> bool:
    if isinstance(content, list):
        return all(map(_is_blank_content, content))
    if isinstance(content, dict) and isinstance(content.get("text"), str):
        return _is_blank(content["text"])
    return _is_blank(content or None)
