"""What a stretch of events adds up to: one turn, one session, or every session of a trial."""

from collections.abc import Callable, Collection, Iterable, Sequence
from operator import itemgetter
from typing import Any, TypeVar

from msgspec import Struct

from sparring.core.capabilities import Capability
from sparring.core.events import UNANSWERED, Event
from sparring.core.records import NO_USAGE, InputRequest, SubagentCall, ToolCall, TurnRecord, Usage
from sparring.core.values import as_text

_InTurn = TypeVar("_InTurn", ToolCall, SubagentCall, InputRequest)
_Total = TypeVar("_Total")
_FEW_TURNS = 8


class Facts(Struct, gc=False):
    """Everything that an assertion may read."""

    observes: frozenset[Capability]
    events: list[Event] = []
    turns: list[TurnRecord] = []
    tool_calls: list[ToolCall] = []
    subagent_calls: list[SubagentCall] = []
    input_requests: list[InputRequest] = []
    pending_input_requests: list[InputRequest] = []
    watched: Collection[str] = ()
    """Tools that report their own calls and outcomes, whatever else is observable."""
    all_watched: bool = False
    """The user has listed the agent's tools, so counts take `watched` to be all of them."""
    session_subagents: Sequence[SubagentCall] = ()
    """Those of the whole session, if these are the facts of one turn."""
    tool_functions: Callable[[], Iterable[tuple[str, Callable[..., Any]]]] | None = None
    """The agent's Python functions that may be tools, each with its name as one."""
    server_tools: frozenset[str] = frozenset()
    """The tools of the MCP servers that the session has used, by the servers' own names."""
    sessions: "Sequence[Facts]" = ()
    """The sessions that took a turn, if these are several joined. What was visible is asked of each."""
    origins: Sequence[tuple[str, int]] = ()
    """Where each event stands in its own session, if these are several sessions joined."""
    history: Sequence[dict[str, Any]] = ()
    """The messages that the session started after, as a `model.call` has them. No assertion reads them."""
    _folded: dict[object, tuple[list[Event], int, Any]] | None = None
    """For each step of `fold`: the events that it read, how many of their turns, and what those came to."""

    def fold(self, step: Callable[[_Total, list[TurnRecord], list[Event]], _Total], start: _Total) -> _Total:
        """What `step` makes of the turns and their events, which it may get in several stretches.

        Only the latest turn can still change, so what the earlier ones came to is kept, and reading a session after
        each turn doesn't grow with its length. `step` must be a module's function, and leave its total unchanged.
        """
        turns, events = self.turns, self.events
        if len(turns) < _FEW_TURNS or self.sessions:
            return step(start, turns, events)
        folded = self._folded = self._folded or {}
        read, done, total = folded.get(step, (None, 0, start))
        if read is not events:  # or these facts are a copy, with other events
            done, total = 0, start
        # A stretch starts with a message of the user's, never with an answer to a parked turn.
        end = next((at for at in range(len(turns) - 1, done, -1) if turns[at].input is not None), done)
        first, last = (at and turns[at].event_index for at in (done, end))
        total = step(total, turns[done:end], events[first:last])
        folded[step] = events, end, total
        return step(total, turns[end:], events[last:])

    def origin(self, position: int) -> tuple[str, int]:
        """The session of `events[position]`, and its index there. There must be a turn."""
        if self.origins:
            return self.origins[position]
        first = self.turns[0]
        return first.session_id, position + (first.event_index if self.events[0].type == "turn.started" else 0)

    @property
    def messages(self) -> list[str]:
        """What the agent said to the user. A subagent's words are not among them."""
        return [event.data["text"] for event in self.events if event.type == "message" and event.owner is None]

    @property
    def parked(self) -> bool:
        return bool(self.pending_input_requests)

    @property
    def failure_code(self) -> str | None:
        for turn in reversed(self.turns):
            if turn.failure:
                return turn.failure.code
        return None

    @property
    def usage(self) -> Usage:
        return self.fold(_with_usage, NO_USAGE)

    @property
    def conversation(self) -> list[dict[str, str]]:
        """The words of both sides as `role` and `content` pairs, with no tool activity."""
        return _conversation(self.events)

    @property
    def earlier_words(self) -> list[dict[str, str]]:
        """The history in the form of `conversation`."""
        spoken = (message for message in self.history if message["role"] != "tool" and message["content"])
        return [{"role": message["role"], "content": message["content"]} for message in spoken]

    @property
    def transcript(self) -> str:
        return self.fold(_with_words, "")


def _with_usage(total: Usage, turns: list[TurnRecord], _: list[Event]) -> Usage:
    for turn in turns:
        if (usage := turn.usage) is not NO_USAGE:
            total += usage
    return total


def _with_words(transcript: str, _: list[TurnRecord], events: list[Event]) -> str:
    lines = (f"{line['role'].title()}: {line['content']}" for line in _conversation(events))
    return "\n\n".join(filter(None, (transcript, *lines)))


def _conversation(events: list[Event]) -> list[dict[str, str]]:
    said: list[dict[str, str]] = []
    for event in events:
        data = event.data
        if event.owner is not None:
            continue
        if event.type == "turn.started" and data.get("input") is not None:
            said.append({"role": "user", "content": as_text(data["input"])})
        elif event.type == "message":
            said.append({"role": "assistant", "content": data["text"]})
        elif event.type == UNANSWERED and "text" in data:
            said.append({"role": "user", "content": data["text"]})
        elif event.type == "turn.settled" and "data" in data and not (said and said[-1]["role"] == "assistant"):
            said.append({"role": "assistant", "content": as_text(data["data"])})
    return said


def join(sessions: Sequence[Facts]) -> Facts:
    """Several sessions as one, turn by turn in the order that the turns started.

    Going by turns rather than by single events keeps the order the same on every run of concurrent sessions.
    """

    def began(session: Facts, turn_index: int) -> float:
        return session.turns[max(turn_index, 0)].started_at if session.turns else 0.0

    def merged(part: Callable[[Facts], Iterable[_InTurn]]) -> list[_InTurn]:
        timed = [(began(session, item.turn_index), item) for session in sessions for item in part(session)]
        return [item for _, item in sorted(timed, key=itemgetter(0))]

    events = [
        (began(session, event.turn_index), event, (session.turns[0].session_id if session.turns else "", index))
        for session in sessions
        for index, event in enumerate(session.events)
    ]
    events.sort(key=itemgetter(0))
    played = [session for session in sessions if session.turns] or sessions
    return Facts(
        frozenset.intersection(*(session.observes for session in played)) if played else frozenset(),
        [event for _, event, _ in events],
        sorted((turn for session in sessions for turn in session.turns), key=lambda turn: turn.started_at),
        merged(lambda facts: facts.tool_calls),
        merged(lambda facts: facts.subagent_calls),
        merged(lambda facts: facts.input_requests),
        merged(lambda facts: facts.pending_input_requests),
        sessions=played,
        origins=[origin for _, _, origin in events],
    )
