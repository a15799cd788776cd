"""A conversation as a judge is shown it. Nothing here differs between runs: no ids and no times."""

from bisect import bisect_left
from collections.abc import Iterable
from operator import attrgetter, itemgetter
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from sparring.checks.visibility import seems_whole
from sparring.core.events import UNANSWERED, Event
from sparring.core.facts import Facts
from sparring.core.records import InputRequest, SubagentCall, ToolCall, TurnRecord
from sparring.core.values import as_text, snapshot

_Call = TypeVar("_Call", bound=ToolCall)

_RECORD_KEYS = {record.__struct_fields__ for record in (ToolCall, SubagentCall, InputRequest, Event)}
_VOLATILE = ("session_id", "child_session_id", "call_id", "request_id", "event_index", "at", "hosted")
_UNSEEN_TOOLS = "This agent's tool calls couldn't be observed, so it may have made calls that aren't shown."
_HISTORY = "These came before all the rest. They are only context: don't judge them, and don't count their tool calls."
_CLOSING = "The user said these last. The log ends here, so the lack of a reply shows nothing."
_INFERRED = "this result went back to the model, and only the result shows whether the tool succeeded"


class Exchange(Struct, gc=False):
    """One message from the user and all that came of it, across any approvals and questions on the way."""

    input: Any
    about: tuple[str, int]
    """Its first event, as a session id and an index."""
    output: Any = None
    steps: list[dict[str, Any] | ToolCall] = []
    """What came before the output, in order."""
    model_calls: list[dict[str, Any]] = []
    """The agent's own `model.call`s, which hold its prompts and its tools."""

    def shown(self) -> dict[str, Any]:
        steps = {"steps": [shown_step(step) for step in self.steps]} if self.steps else {}
        return {"input": self.input, **steps, "output": self.output}

    def last_words(self) -> str | None:
        """What the agent said after its last step, if its output is data."""
        last = self.steps[-1] if self.steps and not isinstance(self.output, str) else None
        return last.get("agent_said") if isinstance(last, dict) else None


def agent_prompts(played: list[Exchange], calls: list[dict[str, Any]]) -> list[str]:
    """The user messages of these model calls that the agent wrote itself, such as a question with retrieved text."""
    typed = {as_text(exchange.input).strip() for exchange in played}
    sent = (each["content"] for call in calls for each in call.get("messages", ()) if each["role"] == "user")
    return [text for text in dict.fromkeys(as_text(content).strip() for content in sent) if text and text not in typed]


def shown_step(step: dict[str, Any] | ToolCall) -> dict[str, Any]:
    if isinstance(step, dict):
        return step
    shown = {
        "subagent" if isinstance(step, SubagentCall) else "tool": step.name,
        "called_by_subagent": step.subagent,
        "arguments": step.input,
        "status": _INFERRED if step.inferred and step.status == "completed" else step.status,
        "result": step.output,
        "error": step.error,
    }
    return {key: value for key, value in shown.items() if value is not None}


def shown_value(value: Any) -> Any:
    """Any value as JSON data. Sparring's own records in it, such as `turn.tool_calls`, lose their ids and times."""
    return _without_volatile(snapshot(value))


def _without_volatile(data: Any) -> Any:
    if isinstance(data, list):
        return [_without_volatile(item) for item in data]
    if isinstance(data, dict):
        dropped = _VOLATILE if tuple(data) in _RECORD_KEYS else ()
        return {key: _without_volatile(item) for key, item in data.items() if key not in dropped}
    return data


def background(facts: Facts) -> dict[str, Any]:
    """Tells a judge whether no tool calls means none, and what its sessions started after."""
    seen = {"tool_calls": "All are shown in the steps." if seems_whole(facts) else _UNSEEN_TOOLS}
    earlier = [_shown_earlier(message) for session in facts.sessions or [facts] for message in session.history]
    return {**seen, "history": {"note": _HISTORY, "messages": earlier}} if earlier else seen


def _shown_earlier(message: dict[str, Any]) -> dict[str, Any]:
    calls = [{"tool": call["name"], "arguments": call["input"]} for call in message.get("tool_calls", ())]
    return {key: value for key, value in {**message, "tool_call_id": None, "tool_calls": calls}.items() if value}


def conversation_state(facts: Facts) -> dict[str, Any]:
    state = {"conversation": [exchange.shown() for exchange in exchanges(facts)], **background(facts)}
    closing = [event.data["text"] for event in facts.events if event.type == UNANSWERED and "text" in event.data]
    return {**state, "closing_user_messages": {"note": _CLOSING, "messages": closing}} if closing else state


def exchange_state(facts: Facts) -> tuple[dict[str, Any], list[tuple[str, int]]]:
    """The last exchange, and its place."""
    last = exchanges(facts)[-1]
    return last.shown() | background(facts), [last.about]


def last_settled(sessions: Iterable[Facts]) -> tuple[Facts, int] | None:
    """The session whose turn settled last, and that turn's index."""
    settled = [(turn, facts) for facts in sessions for turn in facts.turns[-2:] if turn.status != "running"]
    if not settled:
        return None
    turn, facts = max(reversed(settled), key=lambda pair: pair[0].started_at + pair[0].seconds)
    return facts, turn.index


def exchange_facts(session: Facts, turn_index: int) -> Facts:
    """The exchange that one of a session's turns belongs to, as far as that turn."""
    first, after = turn_index, session.turns[turn_index + 1 : turn_index + 2]
    while first and session.turns[first].input is None:
        first -= 1

    def within(calls: list[_Call]) -> list[_Call]:
        start, end = (bisect_left(calls, index, key=attrgetter("turn_index")) for index in (first, turn_index + 1))
        return calls[start:end]

    return replace(
        session,
        events=session.events[session.turns[first].event_index : after[0].event_index if after else None],
        turns=session.turns[first : turn_index + 1],
        tool_calls=within(session.tool_calls),
        subagent_calls=within(session.subagent_calls),
    )


def exchanges(facts: Facts) -> list[Exchange]:
    calls: dict[tuple[str, int], list[ToolCall]] = {}
    for call in (*facts.tool_calls, *facts.subagent_calls):
        calls.setdefault((call.session_id, call.turn_index), []).append(call)
    found: list[Exchange] = []
    latest: dict[str, Exchange] = {}
    for turn, events in zip(facts.turns, _by_turn(facts.events), strict=True):
        if turn.input is not None or turn.session_id not in latest:
            latest[turn.session_id] = Exchange(turn.input, (turn.session_id, turn.event_index))
            found.append(latest[turn.session_id])
        _add_turn(latest[turn.session_id], turn, events, calls.get((turn.session_id, turn.index), []))
    return found


def _by_turn(events: list[Event]) -> list[list[Event]]:
    turns: list[list[Event]] = []
    for event in events:
        if event.type == "turn.started":
            turns.append([])
        if turns:
            turns[-1].append(event)
    return turns


def _add_turn(exchange: Exchange, turn: TurnRecord, events: list[Event], calls: list[ToolCall]) -> None:
    placed: list[tuple[int, Any]] = [(call.event_index, call) for call in calls]
    for index, event in enumerate(events, turn.event_index):
        if event.type == "model.call" and event.owner is None:
            exchange.model_calls.append(event.data)
        elif step := _spoken(event):
            placed.append((index, step))
    steps = [step for _, step in sorted(placed, key=itemgetter(0))]
    if turn.output is not None:
        exchange.output = turn.output
    if turn.status != "waiting" and steps and steps[-1] == {"agent_said": turn.output}:
        steps.pop()
    exchange.steps += steps


def _spoken(event: Event) -> dict[str, Any] | None:
    data = event.data
    if event.type == "message" and event.owner is None:
        return {"agent_said": data["text"]}
    if event.type == "input.requested":
        return {"agent_asked_to_run": data["tool"]} if data["kind"] == "approval" else {"agent_asked": data["prompt"]}
    if event.type == "input.resolved" and not data["withdrawn"]:
        return {"user_answered": ": ".join(filter(None, (data["option_id"], data["text"])))}
    return None
