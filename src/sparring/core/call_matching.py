"""Recognises one tool call when several sources report it: the model's traffic, the agent, a marked tool."""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

from sparring.core.arguments import is_same
from sparring.core.records import ToolCall
from sparring.core.values import as_text

CallSource = Literal["model", "agent", "tool"]


class CallMatcher(Struct, gc=False):
    """The calls since the user's last message, and which of them each source has yet to report."""

    _calls: list[ToolCall] = []
    _unclaimed: dict[CallSource, dict[str, list[ToolCall]]] = {}
    _altered: dict[str, Any] = {}
    """By call id, the input that a call ran with, where that isn't the one that was asked for."""

    def add(self, source: CallSource, call: ToolCall) -> None:
        self._calls.append(call)
        for other, by_name in self._unclaimed.items():
            if other != source:
                by_name.setdefault(call.name, []).append(call)

    def release(self, source: CallSource, call: ToolCall) -> None:
        """Lets `source` report this call once more."""
        if source in self._unclaimed:
            self._unclaimed[source].setdefault(call.name, []).insert(0, call)

    def claim(self, source: CallSource, name: str, input: Any, call_id: str | None, since: int) -> ToolCall | None:
        """The call that another source already reported, at or after event `since`, if this is the same one."""
        by_name = self._unclaimed.get(source)
        if by_name is None:
            by_name = self._unclaimed[source] = {}
            for call in self._calls:
                by_name.setdefault(call.name, []).append(call)
        candidates = by_name.get(name)
        if not candidates:
            return None
        fallback = None
        for position, call in enumerate(candidates):
            if call.event_index < since:
                continue
            if call.call_id == call_id or input in (call.input, self._altered.get(call.call_id, call.input)):
                return candidates.pop(position)
            if fallback is None and _compatible(call.input, input):
                fallback = position
        return None if fallback is None else candidates.pop(fallback)

    def claim_altered(
        self, source: CallSource, name: str, input: Any, is_waiting: Callable[[ToolCall], bool]
    ) -> ToolCall | None:
        """After `claim` found none: the waiting request that is most like a run with other arguments."""
        if not (candidates := self._unclaimed[source].get(name)) or not isinstance(input, dict):
            return None
        if not (waiting := [call for call in candidates if isinstance(call.input, dict) and is_waiting(call)]):
            return None
        nearest = max(waiting, key=lambda call: sum(call.input.get(key) == value for key, value in input.items()))
        candidates.remove(nearest)
        self._altered[nearest.call_id] = input
        return nearest


def _compatible(one: Any, other: Any) -> bool:
    """Whether two inputs agree, allowing for the defaults and conversions between a model and a function."""
    if isinstance(one, dict) and isinstance(other, dict):
        return all(_compatible(one[key], other[key]) for key in one.keys() & other.keys())
    return one is None or other is None or is_same(one, other) or as_text(one) == as_text(other)


def has_prefix(shown: str, name: str) -> bool:
    """Whether `shown` is `name` with a server's name before it, as some clients show a tool to the model."""
    return shown.endswith((f"_{name}", f"-{name}", f".{name}"))
