"""Derives a session's facts from its events, one event at a time.

A live session and one read back from a run file go through this same code.
"""

from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from msgspec import Struct, convert
from msgspec.structs import replace

from sparring.core.capabilities import SEEN_IN_TRAFFIC, Capability
from sparring.core.events import Event
from sparring.core.facts import Facts
from sparring.core.records import Failure, Hidden, InputRequest, SubagentCall, ToolCall, TurnRecord, Usage

_Call = TypeVar("_Call", bound=ToolCall)


class Calls(Struct, Generic[_Call], gc=False):
    """A session's tool or subagent calls. Providers reuse ids, so an outcome goes to the latest open call with one."""

    all: list[_Call]
    _by_id: dict[str, list[int]] = {}
    _turn_start: int = 0
    _carried: list[int] = []
    _altered: list[int] = []
    """The latest turn's calls that ran with another input than was asked for."""

    def add(self, call: _Call) -> None:
        if self._altered and not call.inferred:
            self._take_back(call)
        self._by_id.setdefault(call.call_id, []).append(len(self.all))
        self.all.append(call)

    def _take_back(self, call: _Call) -> None:
        """A request ran as it was made after all, so the run that was taken for it was the agent's own."""
        for index in self._altered:
            other = self.all[index]
            if other.name == call.name and other.asked is not None and other.asked == call.input:
                self.all[index] = replace(other, asked=None)
                self._take_back(other)
                return

    def dispatch(self, event: Event) -> None:
        """Notes that the agent took up a call, perhaps with another input."""
        index = self._by_id[event.data["call_id"]][-1]
        call = self.all[index] = replace(self.all[index], inferred=False)
        if (input := event.data.get("input", call.input)) != call.input:
            self.all[index] = replace(call, input=input, asked=call.input if call.asked is None else call.asked)
            self._altered.append(index)

    def latest(self, call_id: str) -> _Call | None:
        indexes = self._by_id.get(call_id)
        return self.all[indexes[-1]] if indexes else None

    def open_index(self, call_id: str, *, inferred: bool = False) -> int | None:
        """The call that an outcome belongs to. A known outcome may also replace one inferred from traffic."""
        guessed = None
        for index in reversed(self._by_id.get(call_id, ())):
            call = self.all[index]
            if call.status == "pending":
                return index
            if guessed is None and call.inferred and not inferred:
                guessed = index
        return guessed

    def settle(self, event: Event, index: int | None = None) -> None:
        """Gives an open call its outcome. `index` is the call's, where the caller has looked it up already."""
        data = event.data
        inferred = data.get("inferred", False)
        if index is None and (index := self.open_index(data["call_id"], inferred=inferred)) is None:
            return
        self.all[index] = replace(
            self.all[index],
            status=data["status"],
            output=data["output"],
            error=data.get("error"),
            inferred=inferred,
            settled_turn_index=event.turn_index,
            hosted=data.get("hosted", self.all[index].hosted),
        )
        if index < self._turn_start:
            self._carried.append(index)

    def start_turn(self) -> None:
        self._turn_start, self._carried, self._altered = len(self.all), [], []

    def of_turn(self) -> list[_Call]:
        """Those requested in the latest turn, after those that an earlier turn requested and this one settled."""
        requested = self.all[self._turn_start :]
        return [*map(self.all.__getitem__, sorted(set(self._carried))), *requested] if self._carried else requested


class FactsBuilder:
    """One session's events and facts. An event is appended first, and then applied to the other facts."""

    def __init__(self, session_id: str, observes: frozenset[Capability]) -> None:
        self.session_id = session_id
        self.facts = facts = Facts(observes)
        self.tools = Calls(facts.tool_calls)
        self.subagents = Calls(facts.subagent_calls)
        self.trace_ids: list[str] = []
        self.target_state: dict[str, Any] = {}
        """The target's own part of `state`, as it was when the session closed."""
        self._requests_before_turn = self.message_count = self.reasoning_count = 0

    def state(self, target_state: dict[str, Any]) -> dict[str, Any]:
        """Where the conversation stands, as JSON data."""
        return {"session_id": self.session_id, "event_count": len(self.facts.events), **target_state}

    def add(self, event: Event) -> None:
        """Takes in a stored event."""
        self.facts.events.append(event)
        self._apply(event)

    def _apply(self, event: Event) -> None:
        match event.type:
            case "turn.started":
                self._on_turn_started(event)
            case "turn.settled":
                self._on_turn_settled(event)
            case "message":
                self._on_message(event)
            case "reasoning":
                self.reasoning_count += 1
            case "tool.requested":
                self._on_tool_requested(event)
            case "tool.dispatched":
                self.tools.dispatch(event)
            case "tool.settled":
                self.tools.settle(event)
            case "subagent.started":
                call, given = self._call(SubagentCall, event), event.data.get
                self.subagents.add(replace(call, child_session_id=given("session_id"), remote_url=given("remote_url")))
            case "subagent.settled":
                self.subagents.settle(event)
            case "input.requested":
                self._on_input_requested(event)
            case "input.resolved":
                self._on_input_resolved(event)
            case "model.call":
                self._on_model_call(event)
            case "usage.reported" if self.facts.turns:
                self.facts.turns[-1].reported_usage += _counted(event.data, model_calls=0)
            case "history.seeded":
                self.facts.history = event.data["messages"]
            case "activity.hidden" if self.facts.turns:
                self._on_hidden(event)

    def latest_turn(self) -> Facts:
        """The facts of the latest turn as they stand, unchanged by whatever happens next."""
        facts = self.facts
        turn = facts.turns[-1]
        return Facts(
            facts.observes,
            facts.events[turn.event_index :],
            [turn],
            self.tools.of_turn(),
            self.subagents.of_turn() if facts.subagent_calls else [],
            facts.input_requests[self._requests_before_turn :],
            facts.pending_input_requests.copy(),
            facts.watched,
            facts.all_watched,
            facts.subagent_calls,
            facts.tool_functions,
            facts.server_tools,
        )

    def _call(self, kind: type[_Call], event: Event) -> _Call:
        data = event.data
        owner = self.subagents.latest(event.owner) if event.owner else None
        return kind(
            data["name"],
            data["input"],
            None,
            "pending",
            event.turn_index,
            self.session_id,
            owner.name if owner else event.owner,
            data["call_id"],
            len(self.facts.events) - 1,
            None,
            data.get("inferred", False),
        )

    def _on_turn_started(self, event: Event) -> None:
        facts = self.facts
        facts.turns.append(
            TurnRecord(len(facts.turns), self.session_id, len(facts.events) - 1, event.at, event.data.get("input"))
        )
        if facts.tool_calls or facts.subagent_calls:
            self.tools.start_turn()
            self.subagents.start_turn()
        self._requests_before_turn = len(facts.input_requests)

    def _on_turn_settled(self, event: Event) -> None:
        turn, data = self.facts.turns[-1], event.data
        turn.status, turn.data, turn.seconds = data["status"], data.get("data"), event.at - turn.started_at
        if "waited" in data:
            turn.seconds = max(0.0, turn.seconds - data["waited"])
        if "error" in data:
            turn.failure = convert(data["error"], Failure)

    def _on_message(self, event: Event) -> None:
        if event.owner is None:
            self.message_count += 1
            turns = self.facts.turns
            if turns and turns[-1].status == "running":
                turns[-1].message = event.data["text"]

    def _on_tool_requested(self, event: Event) -> ToolCall:
        self.tools.add(call := self._call(ToolCall, event))
        if call.inferred and self.facts.turns:
            self.facts.turns[-1].shows_tools = True
        return call

    def _on_hidden(self, event: Event) -> None:
        turn, gap = self.facts.turns[-1], convert(event.data, Hidden)
        turn.hidden += (gap,)
        turn.uncounted += "usage" in gap.what and gap.unless == "reported"

    def _on_input_requested(self, event: Event) -> None:
        request = InputRequest(**event.data, turn_index=event.turn_index, session_id=self.session_id)
        self.facts.input_requests.append(request)
        self.facts.pending_input_requests.append(request)
        # Traffic may have shown the call first, but the agent now vouches that it is held back.
        if request.call_id and (index := self.tools.open_index(request.call_id, inferred=True)) is not None:
            self.tools.all[index] = replace(self.tools.all[index], inferred=False)

    def _on_input_resolved(self, event: Event) -> None:
        pending = self.facts.pending_input_requests
        for index, request in enumerate(pending):
            if request.request_id == event.data["request_id"]:
                del pending[index]
                break

    def _on_model_call(self, event: Event) -> None:
        data = event.data
        if not (embedding := data.get("format") == "embeddings"):
            self.facts.observes |= SEEN_IN_TRAFFIC
        if not self.facts.turns:
            return
        turn = self.facts.turns[-1]
        usage = _counted(data["usage"], model_calls=1) if data.get("usage") else Usage(model_calls=1)
        uncounted = not (usage.counted or data.get("error"))
        if embedding:
            turn.embedding_usage += replace(usage, uncounted=int(uncounted))
        else:
            turn.model_usage += usage
            turn.uncounted += uncounted
            # A refused call vouches for no answered one: some agents then fall back on asking for tools in text.
            if not (turn.answered or data.get("error")):
                turn.answered, turn.shows_tools = True, False
            if not (turn.answered and data.get("error")):
                turn.shows_tools |= bool(data.get("tools"))


def _counted(data: dict[str, Any], model_calls: int) -> Usage:
    return Usage(data["input_tokens"], data["output_tokens"], data.get("cost"), model_calls, counted=1)


def derive(session_id: str, observes: Iterable[Capability], events: Iterable[Event]) -> Facts:
    """The facts of a stored session."""
    builder = FactsBuilder(session_id, frozenset(observes))
    for event in events:
        builder.add(event)
    return builder.facts
