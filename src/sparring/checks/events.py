"""Assertions about the events themselves."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from msgspec import UNSET, Struct

from sparring.checks.calls import POINTED_AT, listing
from sparring.checks.generous import resembles
from sparring.checks.matchers import (
    Count,
    checked_count,
    count_holds,
    counted,
    difference,
    holds,
    pinned,
    show,
    text_has,
)
from sparring.checks.score import HELD, Score
from sparring.checks.steps import check_status, checked_name, refuse_unordered
from sparring.checks.turns import TEXT_IN_DATA
from sparring.checks.visibility import need, need_each_outcome, need_for_count, need_nothing_hidden, need_tool
from sparring.core.capabilities import EVENT_NEEDS
from sparring.core.errors import TrialError, UsageError, did_you_mean, nearest
from sparring.core.events import EVENT_TYPES, Event
from sparring.core.facts import Facts
from sparring.core.values import preview, strings_in

_NO_TYPES: frozenset[str] = frozenset()
_SETTLED = ("tool.settled", "subagent.settled")
_OTHER_NAMES_OF_A_CALL = ("tool", "tool.call", "tool.called", "tool.use", "tool.used")


class EventStep(Struct, frozen=True, gc=False):
    type: str
    data: Any = UNSET
    count: Count = None

    def fits(self, event: Event) -> bool:
        if event.type != self.type or self.data is UNSET:
            return event.type == self.type
        if self.count == 0 and event.type in ("message", "reasoning"):  # forbidden words are seldom all that is said
            words = self.data.get("text") if isinstance(self.data, Mapping) else self.data
            if words and isinstance(words, str):
                return text_has(event.data["text"], words.strip(), ignore_case=True)
        return resembles(self.data, event.data) if self.count == 0 else difference(self.data, event.data) is None


def event_step(type: str, data: Any = UNSET, count: Count = None) -> EventStep:
    keys = EVENT_TYPES.get(checked_name(type))
    for key in data if keys and isinstance(data, Mapping) else ():
        if keys and key not in keys:
            hint = did_you_mean(str(key), keys) or f" It has {', '.join(keys)}."
            raise UsageError(f"The data of a {type} event has no key {key!r}, so this could never match.{hint}")
    if type in _SETTLED and isinstance(data, Mapping) and isinstance(status := data.get("status"), str):
        check_status(status)
    return EventStep(type, pinned(data), checked_count(count))


def checked_event_steps(steps: Iterable[str | Mapping[str, Any]]) -> list[EventStep]:
    if isinstance(steps, str | Mapping):
        raise UsageError(f"The steps go in a list, such as [{steps!r}].")
    refuse_unordered(steps)
    checked = []
    for step in steps:
        parts: Mapping[str, Any] = step if isinstance(step, Mapping) else {"type": step}
        if "type" not in parts or parts.keys() - {"type", "data", "count"}:
            raise UsageError(f"A step is an event type, or a dict of `type`, `data` and `count`, not {show(step)}.")
        checked.append(event_step(**parts))
    return checked


def _need_type(facts: Facts, step: EventStep, shown: bool) -> None:
    """Raises unless every event of the step's type was seen. `shown` is whether any was."""
    type, data = step.type, step.data if isinstance(step.data, Mapping) else {}
    if EVENT_NEEDS.get(type) == "tool_requests":
        if isinstance(name := data.get("name"), str):
            need_tool(facts, name)
        else:
            need(facts, "tool_requests")
        if data.keys() & {"status", "error"} and count_holds(step.count, 0):
            need_each_outcome(facts, [call for call in facts.tool_calls if resembles(name or call.name, call.name)])
    elif type == "message" and step.count == 0 and step.data is not UNSET:
        for text in strings_in([turn.data for turn in facts.turns]):
            if step.fits(Event(type, {"text": text}, 0.0, 0, None)):
                raise TrialError(
                    "eval", f"No message has it, but the agent's data does: {preview(text)}. {TEXT_IN_DATA}"
                )
    elif type in EVENT_NEEDS:
        (need_nothing_hidden if shown and not facts.sessions else need)(facts, EVENT_NEEDS[type])
    elif not shown and type not in EVENT_TYPES and (guess := nearest(type, EVENT_TYPES, cutoff=0.88)):
        raise TrialError("eval", f"There is no event type {type!r}. Did you mean {guess!r}?")
    elif not shown and facts.tool_calls and type.replace("_", ".") in _OTHER_NAMES_OF_A_CALL:
        raise TrialError("eval", f"There is no event type {type!r}. Did you mean 'tool.requested'?")


def _with_types(types: frozenset[str], _: object, events: list[Event]) -> frozenset[str]:
    return types.union([event.type for event in events])


def event(facts: Facts, step: EventStep) -> Score:
    events, type = facts.events, step.type
    shown = type in facts.fold(_with_types, _NO_TYPES)
    backwards = zip(range(len(events) - 1, -1, -1), reversed(events) if shown else (), strict=False)
    latest = (at for at, event in backwards if event.type == type and step.fits(event))
    matched = list(islice(latest, 1 if step.count is None and len(events) > POINTED_AT else None))[::-1]
    if not matched or step.count is not None:
        need_for_count(step.count, len(matched), lambda: _need_type(facts, step, shown))
    about = list(map(facts.origin, matched[-POINTED_AT:]))
    if count_holds(step.count, len(matched)):
        return Score(1.0, about=about)
    head = f"wanted {counted(step.count, step.type + ' event')}, saw {len(matched)}"
    if matched:
        first = events[matched[0]]
        return Score(0.0, f"{head}\nsaw: {preview(first.data)} in turn {first.turn_index + 1}", about=about)
    for at, near in reversed(list(enumerate(events))):
        if near.type == step.type and (found := difference(step.data, near.data)):
            line = f"nearest: {step.type} in turn {near.turn_index + 1}: {found.explain('its data')}"
            return Score(0.0, f"{head}\n{line}", about=[facts.origin(at)])
    return Score(0.0, f"{head}\nevent types seen: {listing(list(dict.fromkeys(event.type for event in events)))}")


def event_order(facts: Facts, steps: Sequence[EventStep]) -> Score:
    """The steps are a subsequence of the events. A step's `count` is of all the events that fit it."""
    rest, about = enumerate(facts.events), []
    for number, step in enumerate(steps, 1):
        found = None if step.count == 0 else next((at for at, later in rest if step.fits(later)), None)
        if found is None or step.count is not None:
            whole = event(facts, step)
            if not whole.score:
                return Score(0.0, f"step {number}: {whole.message}", about=whole.about)
            if found is None and step.count != 0:
                problem = f"step {number}: wanted {step.type} after {steps[number - 2].type}, but it came before"
                return Score(0.0, problem, about=whole.about)
        if found is not None:
            about.append(facts.origin(found))
    return Score(1.0, about=about[-POINTED_AT:])


def events_satisfy(facts: Facts, predicate: Callable[[list[Event]], object]) -> Score:
    if holds(predicate, facts.events.copy()):
        need_nothing_hidden(facts, "tool_requests")
        return HELD
    return Score(0.0, f"the predicate doesn't hold for the {len(facts.events)} events")
