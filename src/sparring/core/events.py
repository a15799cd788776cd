"""The event: the one record that every target writes and everything else reads.

`sparring.core.log.SessionLog` has a typed method for each event type, and so defines the keys of `data`.
"""

from typing import Any

from msgspec import Struct

EVENT_TYPES = (
    "session.started",
    "turn.started",
    "message",
    "reasoning",
    "tool.requested",
    "tool.settled",
    "input.requested",
    "input.resolved",
    "subagent.started",
    "subagent.settled",
    "model.call",
    "usage.reported",
    "turn.settled",
)


class Event(Struct, frozen=True, gc=False, omit_defaults=True):
    """Something that happened in a session. `data` holds only JSON's types."""

    type: str
    data: dict[str, Any]
    at: float
    """Seconds since the epoch."""
    turn_index: int
    """The session's latest turn when this happened, from 0; -1 before the first."""
    owner: str | None = None
    """The call id of the subagent in which this happened."""
