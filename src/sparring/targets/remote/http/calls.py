"""Reads the tool calls that `--tool-calls-path` picks out of a reply."""

from typing import Any

from sparring.core.json_text import as_data
from sparring.core.log import SessionLog
from sparring.core.records import CallStatus
from sparring.core.regex import regex
from sparring.core.values import as_text, preview, snapshot
from sparring.targets.protocol import TurnFailed, limit_events
from sparring.wire.models.unread_calls import NAME_KEYS, calls_within

_ID = ("id", "call_id", "tool_call_id", "toolCallId", "toolUseId")
_INPUT = ("input", "arguments", "args", "parameters", "tool_input", "tool_args", "params", "kwargs")
_OUTPUT = ("output", "result", "tool_output", "observation")
_NO_NAME = regex(r"[,;|=\n{\[]|\w\(")
_NESTED = ("tool_calls", "toolCalls", "calls", "tools", "steps", "children")
_STATUSES: dict[str, CallStatus] = {
    **dict.fromkeys(("completed", "success", "succeeded", "ok"), "completed"),
    **dict.fromkeys(("failed", "error"), "failed"),
    **dict.fromkeys(("rejected", "denied"), "rejected"),
    **dict.fromkeys(("pending", "running"), "pending"),
}

_Open = tuple[str, Any, str]
"""The name, the input and the log's id of a call that has yet to end."""


class ReportedCalls:
    """One turn's calls. A later frame that repeats an open call's id says what became of it."""

    def __init__(self, log: SessionLog, max_reply_mb: float) -> None:
        self._log, self._max_reply_mb = log, max_reply_mb
        self._open: dict[str, _Open] = {}
        self._outputs: dict[str, Any] = {}
        """Of the calls that gave no outcome."""
        self._matched = False
        self._named: dict[str, Any] = {}
        """By name, what reads as a call anywhere in the reply, whether or not the path found it."""

    def add(self, found: Any, body: Any) -> None:
        """Logs the calls that the path found in `body`. None shows nothing, since the path itself may be wrong."""
        self._named.update(calls_within(body))
        if (found := as_data(found)) is None:
            return
        self._matched = True
        self._log.observe("tool_requests")
        opened: dict[str, _Open] = {}  # kept apart, since each item of one list is a call of its own
        for item in found if isinstance(found, list) else [found]:
            call = _flattened(item)
            if isinstance(body, dict) and body.get("type") == "content_block_start":  # later frames have its input
                call = call | {"input": call.get("input") or None}
            self._add_one(call, opened)
            limit_events(self._log, self._max_reply_mb)
        self._open |= opened

    def _add_one(self, call: dict[str, Any], opened: dict[str, _Open]) -> None:
        own_id, name, input = _first(call, _ID), _first(call, NAME_KEYS), as_data(_first(call, _INPUT))
        own_id = "" if own_id is None else as_text(snapshot(own_id))
        known = self._open.pop(own_id, None)
        if known and name in (None, known[0]) and input in (None, known[1]):
            name, input, call_id = known
        elif isinstance(name, str) and _NO_NAME.search(name):
            raise _malformed(name, "a name is of one tool, with no arguments")
        elif name and isinstance(name, str):
            # The log's own id keeps apart two open calls to which the agent gave one id.
            call_id = self._log.tool_requested(name, input, None if own_id in self._outputs else own_id)
            if nested := next((key for key in _NESTED if call.get(key)), None):
                why = f"The call to {name} has calls of its own under {nested!r}."
                self._log.hidden("tools", why=why, remedy="Have --tool-calls-path list those too, and leave it out.")
        else:
            raise _malformed(call, "it has no `name`")
        status, output = _status(call), _first(call, _OUTPUT)
        if own_id and status in (None, "pending") and output is None:
            opened[own_id] = (name, input, call_id)
        if status is None:
            self._outputs[call_id] = output
            return
        self._outputs.pop(call_id, None)
        self._log.observe("tool_outcomes")
        if status != "pending":
            error = call.get("error")
            self._log.tool_settled(call_id, status, output, as_text(snapshot(error)) if error else None)

    def finish(self) -> None:
        """Settles the calls with no stated outcome as traffic does: completed, as far as is known."""
        if not self._matched:
            why = "--tool-calls-path matched nothing in the agent's reply."
            hide_calls(self._log, why, "Check the path. If the agent leaves out an empty list, end it with: || `[]`")
        elif missed := self._named.keys() - {call.name for call in self._log.facts.tool_calls}:
            why = f"--tool-calls-path passed over {preview(self._named[min(missed)])}."
            hide_calls(self._log, why, "Have the path match that too.")
        elif not self._outputs:
            self._log.observe("tool_outcomes")
        for call_id, output in self._outputs.items():
            self._log.tool_settled(call_id, "completed", output, inferred=True)


def hide_calls(log: SessionLog, why: str, remedy: str) -> None:
    """Notes that this turn's reply doesn't show its calls, so that another turn's can't vouch for it."""
    if not log.facts.turns[-1].shows_tools:  # as a served agent's traffic may
        log.hidden("tools", why=why, remedy=remedy)


def _flattened(item: Any) -> dict[str, Any]:
    if not isinstance(item := as_data(item), dict):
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
    if call.get("error") or call.get("is_error") or call.get("isError") or call.get("success") is False:
        return "rejected" if status == "rejected" else "failed"
    return status or ("completed" if "error" in call or "is_error" in call else None)


def _malformed(item: Any, why: str) -> TurnFailed:
    return TurnFailed("malformed_reply", f"--tool-calls-path found {preview(item)}, which is no tool call: {why}.")
