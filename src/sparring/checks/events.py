"""Assertions about the events themselves."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from msgspec import UNSET, Struct

from sparring.checks.calls import listing
from sparring.checks.matchers import Count, checked_count, count_holds, counted, difference, holds, show
from sparring.checks.score import HELD, Score
from sparring.checks.steps import checked_name
from sparring.checks.visibility import need
from sparring.core.capabilities import EVENT_NEEDS
from sparring.core.errors import TrialError, UsageError, nearest
from sparring.core.events import EVENT_TYPES, Event
from sparring.core.facts import Facts
from sparring.core.values import preview


class EventStep(Struct, frozen=True, gc=False):
    type: str
    data: Any = UNSET
    count: Count = None

    def fits(self, event: Event) -> bool:
        return event.type == self.type and (self.data is UNSET or difference(self.data, event.data) is None)


def checked_event_steps(steps: Iterable[str | Mapping[str, Any]]) -> list[EventStep]:
    if isinstance(steps, str | Mapping):
        raise UsageError(f"The steps go in a list, such as [{steps!r}].")
    checked = []
    for step in steps:
        parts: Mapping[str, Any] = step if isinstance(step, Mapping) else {"type": step}
        if "type" not in parts or parts.keys() - {"type", "data", "count"}:
            raise UsageError(f"A step is an event type, or a dict of `type`, `data` and `count`, not {show(step)}.")
        count = checked_count(parts.get("count"))
        checked.append(EventStep(checked_name(parts["type"]), parts.get("data", UNSET), count))
    return checked


def _need_type(facts: Facts, type: str) -> None:
    """Seeing no event of a type means something only if one could have been seen."""
    if any(event.type == type for event in facts.events):
        return
    if type in EVENT_NEEDS:
        need(facts, EVENT_NEEDS[type])
    elif type not in EVENT_TYPES and (guess := nearest(type, EVENT_TYPES, cutoff=0.88)):
        raise TrialError("eval", f"There is no event type {type!r}. Did you mean {guess!r}?")


def event(facts: Facts, step: EventStep) -> Score:
    _need_type(facts, step.type)
    matched = [event for event in facts.events if step.fits(event)]
    if count_holds(step.count, len(matched)):
        return HELD
    lines = [f"wanted {counted(step.count, step.type + ' event')}, saw {len(matched)}"]
    if matched:
        lines.append(f"saw: {preview(matched[0].data)} in turn {matched[0].turn_index + 1}")
    else:
        lines.append(_nearest(facts.events, step))
    return Score(0.0, "\n".join(lines))


def _nearest(events: Sequence[Event], step: EventStep) -> str:
    for event in reversed(events):
        if event.type == step.type and step.data is not UNSET and (found := difference(step.data, event.data)):
            return f"nearest: {step.type} in turn {event.turn_index + 1}: {found.explain('its data')}"
    return f"event types seen: {listing(list(dict.fromkeys(event.type for event in events)))}"


def event_order(facts: Facts, steps: Sequence[EventStep]) -> Score:
    """The steps are a subsequence of the events. A step's `count` is of all the events that fit it."""
    rest = iter(facts.events)
    for number, step in enumerate(steps, 1):
        whole = event(facts, step)
        if not whole.score:
            return Score(0.0, f"step {number}: {whole.message}")
        if step.count != 0 and not any(step.fits(later) for later in rest):
            return Score(0.0, f"step {number}: wanted {step.type} after {steps[number - 2].type}, but it came before")
    return HELD


def events_satisfy(facts: Facts, predicate: Callable[[list[Event]], object]) -> Score:
    if holds(predicate, facts.events.copy()):
        return HELD
    return Score(0.0, f"the predicate doesn't hold for the {len(facts.events)} events")
