"""A logged conversation as a session's events, and a session's events as a conversation."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from sparring.core.events import LOGGED, UNANSWERED, Event
from sparring.core.json_text import Json
from sparring.core.log import SessionLog
from sparring.core.values import as_text, snapshot
from sparring.wire.models import reading
from sparring.wire.models.records import Message, ToolRequest
from sparring.wire.models.unread_calls import called_in

_SPEAKERS = ("user", "assistant")
_LOG_THE_CALLS = "Log the conversation's messages, with their tool calls."


class _PastLog(SessionLog):
    """A log whose clock stands still, so that nothing in it seems to have taken longer than is known."""

    elapsed = 0.0

    def _append(self, type: str, data: dict[str, Any], owner: str | None = None) -> Event:
        if not (events := self.facts.events):
            return super()._append(type, data, owner)
        events.append(Event(type, data, events[0].at + self.elapsed, self._turn_index, owner))
        return events[-1]


def turn_starts(messages: list[Message]) -> list[int]:
    """Where each turn's first reply is. A turn runs up to the user's next words, and last words start none."""
    spoken = [(index, message["role"]) for index, message in enumerate(messages) if message["role"] in _SPEAKERS]
    return [index for (_, last), (index, role) in pairwise([(0, "user"), *spoken]) if (last, role) == _SPEAKERS]


def as_log(
    id: str,
    messages: list[Message],
    tools: list[Json],
    history: Sequence[Message] = (),
    seconds: Sequence[float] = (),
    unlogged: str | None = None,
) -> SessionLog:
    """The messages as a log. `seconds` is how long each turn took, if that is known.

    `unlogged` says why the messages may lack some tool calls.
    """
    log, starts = _PastLog(id, frozenset({"tool_requests"})), set(turn_starts(messages))
    log.session_started(LOGGED)
    if history:
        log.history_seeded(history)
    setup = [message for message in messages if message["role"] == "system"]
    model_call = snapshot({"model": None, "messages": setup, "tools": tools}) if setup or tools else None
    unanswered: list[str] = []
    for index, message in enumerate(messages):
        if message["role"] == "user":
            unanswered.append(message["content"])
        elif message["role"] == "assistant":
            if index in starts:
                _settle(log, seconds)
                log.turn_started("\n\n".join(unanswered) if unanswered else None)
                unanswered = []
                if unlogged:
                    log.hidden("tools", why=unlogged, remedy=_LOG_THE_CALLS)
            _reply(log, message, model_call)
            if "tool_calls" not in message and (name := called_in(message["content"], tools)):
                log.hidden("tools", why=f"A reply has what reads as a call of {name}.", remedy=_LOG_THE_CALLS)
        elif message["role"] == "tool" and message.get("is_error"):
            log.tool_settled(message["tool_call_id"], "failed", error=message["content"], inferred=True)
        elif message["role"] == "tool":
            log.tool_settled(message["tool_call_id"], "completed", message["content"], inferred=True)
    _settle(log, seconds)
    for text in unanswered:
        log.passthrough(UNANSWERED, {"text": text})
    return log


def _reply(log: SessionLog, message: Message, model_call: Json | None) -> None:
    if model_call:
        log.model_call(model_call)
    if message["content"]:
        log.message(message["content"])
    for call in message.get("tool_calls", ()):
        log.tool_requested(call["name"], call["input"], call["id"], source="model")


def _settle(log: _PastLog, seconds: Sequence[float]) -> None:
    if turns := len(log.facts.turns):
        log.elapsed += seconds[turns - 1] if seconds else 0
        log.turn_settled("completed")


def as_messages(events: Sequence[Event]) -> Iterator[Message]:
    """What the user and the agent itself said and did. A user's message keeps what was sent under `input`."""
    spoke = False
    for event in events:
        data = event.data
        match event.type if event.owner is None else None:
            case "history.seeded":
                yield from snapshot(data["messages"])
            case "turn.started" if data.get("input") is not None:
                files = [kind.partition("/")[0] for _, kind, _ in data.get("files", ())]
                kinds = [kind if kind in ("image", "audio", "video") else "file" for kind in files]
                yield reading.message("user", as_text(data["input"]), [], kinds) | {"input": data["input"]}
                spoke = False
            case "user.unanswered":
                yield reading.message("user", data["text"], [], [])
            case "message":
                yield reading.message("assistant", data["text"], [], [])
                spoke = True
            case "turn.settled" if "data" in data and not spoke:
                yield reading.message("assistant", as_text(data["data"]), [], [])
            case "tool.requested":
                yield reading.message("assistant", "", [ToolRequest(data["call_id"], data["name"], data["input"])], [])
            case "tool.settled":
                failed = data["status"] != "completed"
                output = as_text(data.get("error") or ("" if data["output"] is None else data["output"]))
                yield reading.result(data["call_id"], output, name=data["name"], is_error=failed)
