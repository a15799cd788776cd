"""Reads the tool calls that `--tool-calls-path` picks out of a reply."""

from typing import Any

from sparring.core.log import SessionLog
from sparring.core.records import CallStatus
from sparring.core.values import as_text, preview, snapshot
from sparring.targets.protocol import TurnFailed
from sparring.targets.strands import as_data

_ID = ("id", "call_id", "tool_call_id", "toolCallId", "toolUseId")
_NAME = ("name", "tool", "tool_name", "toolName")
_INPUT = ("input", "arguments", "args", "parameters")
_OUTPUT = ("output", "result")
_STATUSES: dict[str, CallStatus] = {
    **dict.fromkeys(("completed", "success", "succeeded", "ok"), "completed"),
    **dict.fromkeys(("failed", "error"), "failed"),
    **dict.fromkeys(("rejected", "denied"), "rejected"),
    **dict.fromkeys(("pending", "running"), "pending"),
}


class ReportedCalls:
    """One turn's calls. A later frame that repeats a call's id says what became of it."""

    def __init__(self, log: SessionLog) -> None:
        self._log = log
        self._earlier: dict[str, tuple[str, Any, str]] = {}
        self._outputs: dict[str, Any] = {}
        """Of the calls that gave no outcome."""
        self._matched = False

    def add(self, found: Any) -> None:
        """None means that the path matched nothing, which may be a mistake in the path, and so shows nothing."""
        if found is None:
            return
        self._matched = True
        self._log.observe("tool_requests")
        fresh = {}
        for item in found if isinstance(found, list) else [found]:
            call = _flattened(item)
            own_id, name, input = _first(call, _ID), _first(call, _NAME), _first(call, _INPUT)
            own_id = None if own_id is None else as_text(snapshot(own_id))
            input = as_data(input) if isinstance(input, str) else input
            known = self._earlier.get(own_id) if own_id else None
            if known and name in (None, known[0]) and input in (None, known[1]):
                self._settle(known[2], call)
                continue
            if not (name and isinstance(name, str)):
                raise _malformed(item, "it has no `name`")
            # The log's own id keeps apart two calls to which the agent gave one id.
            call_id = self._log.tool_requested(name, input, None if own_id in self._outputs else own_id)
            self._outputs[call_id] = None
            self._settle(call_id, call)
            if own_id:
                fresh[own_id] = (name, input, call_id)
        self._earlier |= fresh

    def _settle(self, call_id: str, call: dict[str, Any]) -> None:
        status, output = _status(call), _first(call, _OUTPUT)
        if status is None:
            if call_id in self._outputs and output is not None:
                self._outputs[call_id] = output
            return
        self._outputs.pop(call_id, None)
        self._log.observe("tool_outcomes")
        if status != "pending":
            error = call.get("error")
            self._log.tool_settled(call_id, status, output, as_text(snapshot(error)) if error else None)

    def finish(self) -> None:
        """A call with no stated outcome counts as one seen in model traffic does: completed, as far as is known."""
        if self._matched and not self._outputs:
            self._log.observe("tool_outcomes")
        for call_id, output in self._outputs.items():
            self._log.tool_settled(call_id, "completed", output, inferred=True)


def _flattened(item: Any) -> dict[str, Any]:
    if not isinstance(item, dict):
        return {"name": item}
    inner = item.get("function") or item.get("toolUse")
    return item | inner if isinstance(inner, dict) else item


def _first(call: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((call[key] for key in keys if call.get(key) is not None), None)


def _status(call: dict[str, Any]) -> CallStatus | None:
    word = call.get("status")
    status = _STATUSES.get(str(word).lower())
    if word is not None and status is None:
        raise _malformed(call, f"its `status` isn't one of {', '.join(_STATUSES)}")
    if call.get("error") or call.get("is_error"):
        return "rejected" if status == "rejected" else "failed"
    return status or ("completed" if "error" in call or "is_error" in call else None)


def _malformed(item: Any, why: str) -> TurnFailed:
    return TurnFailed("malformed_reply", f"--tool-calls-path found {preview(item)}, which is no tool call: {why}.")
