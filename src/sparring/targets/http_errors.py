"""The ways in which an agent says, under HTTP 200, that it failed."""

from typing import Any

from sparring.core.values import as_text, shorten, snapshot
from sparring.targets.protocol import TurnFailed


def raise_reported_error(body: Any) -> None:
    """For a whole reply, or any frame of a stream."""
    if not isinstance(body, dict):
        return
    event = body.get("event")
    if body.get("error") or body.get("error_type") or body.get("force_stop") is True:
        raise reported(body)
    if body.get("type") == "error" or event == "error":
        raise reported(body)
    if isinstance(event, dict) and any(key.endswith("Exception") for key in event):
        raise reported(event)


def raise_failed_outcome(body: Any) -> None:
    """For a whole reply, or a stream's last frame. Earlier in a stream, these may be about a step that it got past."""
    if not isinstance(body, dict):
        return
    status, code = body.get("status"), body.get("statusCode")
    failed = isinstance(status, str) and status.lower() in ("error", "failed")
    if failed or body.get("errors") or body.get("errorMessage") or (type(code) is int and code >= 400):
        raise reported(body, " If that is its answer, and no failure, pass --response-path @.")


def reported(error: Any, advice: str = "") -> TurnFailed:
    return TurnFailed("agent_error", f"The agent reported an error: {shorten(as_text(snapshot(error)), 1000)}{advice}")
