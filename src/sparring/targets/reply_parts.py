"""Tells an agent's reply from what comes with it: an envelope, its reasoning or an echo of the question."""

import re
from typing import Any

from sparring.core.regex import regex
from sparring.core.values import as_text

_REPLY_KEY = regex(r"response|reply|answer|message|text|content|output|result|body|completion|data", re.I)
_WHOLE_REPLY_KEY = regex(r"response|reply|answer|output|completion", re.I)
"""These hold the reply whatever is beside them. A `text` or a `message` may be only a part of it."""
_AROUND_A_REPLY = regex(
    r"(\w+_)?id|\w+I[dD]|(?i:time\w*|status\w*|success|ok|error|role|type|model|usage|headers|meta\w*"
    r"|\w*tokens|(latency|elapsed)\w*)"
)
_SUPPORT = regex(r"\w*(sources?|citations|references|contexts?|documents|docs|confidence|score)", re.I)
_QUESTION_KEY = regex(r"question|query|input|prompt|user|message|request|^q$", re.I)
_REASONING = ("thinking", "reasoning", "reasoning_content", "reasoningContent", "reasoning_details")
_MESSAGE_TYPES = ("system", "human", "ai", "tool")


def named_replies(reply: dict[Any, Any]) -> list[Any]:
    """What an object holds under a key that can only mean its reply."""
    return [value for key, value in reply.items() if _WHOLE_REPLY_KEY.fullmatch(str(key))]


def enveloped(reply: dict[Any, Any]) -> list[Any]:
    """What an object holds as its reply, if all else in it is bookkeeping."""
    held = [value for key, value in reply.items() if may_hold_reply(key)]
    around = sum(map(is_bookkeeping, reply)) if held else 0
    return held if len(held) + around == len(reply) else []


def may_hold_reply(key: Any) -> bool:
    return bool(_REPLY_KEY.fullmatch(str(key)))


def is_bookkeeping(key: Any) -> bool:
    return bool(_AROUND_A_REPLY.fullmatch(str(key)))


def without_support(reply: dict[Any, Any]) -> dict[Any, Any]:
    """The object without what only backs an answer up, and so says nothing without one."""
    return {key: each for key, each in reply.items() if not _SUPPORT.fullmatch(str(key))}


def as_state(reply: Any) -> Any:
    """A bare conversation or an `(answer, sources)` pair as the object that would say so. Anything else is itself."""
    match reply:
        case [str(answer), list(sources)]:
            return {"answer": answer, "sources": sources}
        case [_, _, *_] if all(map(_is_message, reply)):
            return {"messages": reply}
    return reply


def _is_message(item: Any) -> bool:
    return (
        isinstance(item, dict)
        and ("role" in item or item.get("type") in _MESSAGE_TYPES)
        and not item.keys().isdisjoint(("content", "tool_calls"))
    )


def last_message(state: dict[Any, Any]) -> dict[Any, Any] | None:
    """The last of a graph's `messages`, which is empty unless it is the assistant's. None if this is no such state."""
    match state:
        case {"messages": [*_, dict(last)]} if "role" in last or "type" in last:
            return last if last.get("role", last.get("type")) in ("assistant", "ai", "model") else {}
    return None


def model_message(reply: dict[Any, Any]) -> dict[Any, Any] | None:
    """The assistant's message, if the reply is an SDK's result that was passed on whole."""
    match reply:
        case {"choices": [{"message": {"role": "assistant", **rest}}]} | {"message": {"role": "assistant", **rest}}:
            return rest
        case {"role": "assistant", "content": _} | {"type": "ai", "content": _} if not named_replies(reply):
            return reply
        case {"final_output": output, "raw_responses": _} | {"output": output, "_state": _}:  # an agent's run
            return {"content": output if isinstance(output, str | None) else as_text(output)}
        case {"type": "result", "subtype": _, "result": str(text)} if "structured_output" not in reply:  # Claude Code's
            return {"content": text}
        case {"candidates": [{"content": {"role": "model", "parts": parts}}]}:
            return {"content": parts}
        case {"object": "response", "output": list(items)}:
            said = [item for item in items if isinstance(item, dict) and item.get("type") == "message"]
            others = [item for item in items if item not in said]
            return {"content": [part for item in said for part in item.get("content") or ()], "tool_calls": others}
    return None


def without_question(reply: dict[Any, Any], asked: Any) -> dict[Any, Any]:
    """The object without the fields that only repeat the question, unless the reply can only be one of them."""
    echoes = [key for key, each in reply.items() if asked and each == asked and _QUESTION_KEY.search(str(key))]
    if not echoes or enveloped(reply) == [asked]:
        return reply
    return {key: each for key, each in reply.items() if key not in echoes}


def without_reasoning(data: Any) -> Any:
    """A copy of the data, without the fields and the parts in which a model gives its reasoning."""
    if isinstance(data, dict):
        if data.get("type") in _REASONING or data.get("thought") is True:
            return None
        return {key: without_reasoning(each) for key, each in data.items() if key not in _REASONING}
    return [without_reasoning(each) for each in data] if isinstance(data, list) else data
