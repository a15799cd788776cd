"""Turns the events of one AG-UI run into ours, and into the thread's next messages. It does no I/O."""

from collections import Counter
from typing import Any

from msgspec import Struct

from sparring.core.json_text import Json, from_json
from sparring.core.log import SessionLog
from sparring.core.records import CallStatus
from sparring.core.values import as_text, preview
from sparring.targets.protocol import text_of
from sparring.targets.remote.ag_ui.thread import AgUiCall, Thread, new_id

# Fragments, and copies of the whole conversation or of the framework's own events.
_NOT_KEPT = ("_CONTENT", "_ARGS", "_CHUNK", "MESSAGES_SNAPSHOT", "RAW")
_FAMILIES = ("TEXT_MESSAGE", "REASONING_MESSAGE", "TOOL_CALL")
_PHASES = ("START", "CONTENT", "ARGS", "CHUNK", "END")
_NO_CALLS = ("STEP_", "ACTIVITY_", "REASONING_", "THINKING_", "CUSTOM", "RAW")
"""The starts of the types that are only passed through, as they never tell of a tool."""
_NO_STATE = ("STATE_SNAPSHOT", "RUN_", "STEP_", "RAW", "TEXT_MESSAGE_", "MESSAGES_", "REASONING_", "THINKING_")
_ENVELOPE = ("type", "rawEvent", "timestamp", "input")
_IDS = ("messageId", "parentMessageId", "toolCallId", "subagentRunId", "parentSubagentRunId")

_Key = tuple[str, str, str | None]
"""A draft's family, id and subagent."""


class _Draft(Struct, gc=False):
    """A message or a call that is still streaming. `body` is what joins the history."""

    body: Json
    owner: str | None
    parent_id: str | None = None
    parts: list[str] = []


class AgUiRun:
    def __init__(self, thread: Thread, log: SessionLog) -> None:
        self.thread, self.log = thread, log
        self.ending: Json | None = None
        """RUN_FINISHED or RUN_ERROR."""
        self.custom_interrupts: list[Json] = []
        self.is_empty = True
        """Whether it has sent no new state, call or event of its own, any of which could stand for a reply."""
        self._drafts: dict[_Key, _Draft] = {}
        self._chunked: dict[str | None, _Key] = {}
        """By subagent, the draft that a chunk with no id goes on with."""
        self._written: dict[tuple[str, str], Json] = {}
        """This run's messages and calls, by the protocol's words for them."""
        self._results: dict[str, tuple[AgUiCall, Any]] = {}
        self._denied_results: dict[AgUiCall, Any] = {}

    def apply(self, event: Json) -> None:
        type = event["type"]
        if not type.isupper():
            raise ValueError("AG-UI's event types are in capitals")
        _check_ids(event)
        family, _, local = type.rpartition("_")
        owner = event.get("subagentRunId")
        self.is_empty &= type.startswith(_NO_STATE)
        if local != "CHUNK" and type != "RAW":
            for whose in list(self._chunked) if type == "MESSAGES_SNAPSHOT" else [owner]:
                self._end_chunks(whose)
        if family in _FAMILIES and local in _PHASES:
            self._stream(family, local, event, owner)
        else:
            self._translate(event)
        if not type.endswith(_NOT_KEPT):
            data = {key: value for key, value in event.items() if key not in _ENVELOPE}
            if isinstance(data.get("snapshot"), dict):
                data["snapshot"] = {key: value for key, value in data["snapshot"].items() if key != "messages"}
            self.log.passthrough(type, data, owner=owner)

    def _translate(self, event: Json) -> None:
        match event["type"]:
            case "TOOL_CALL_RESULT":
                self._result(event)
            case "REASONING_ENCRYPTED_VALUE":
                self._encrypted_value(event)
            case "MESSAGES_SNAPSHOT":
                self._messages_snapshot(event)
            case "STATE_SNAPSHOT":
                self.is_empty &= _own_state(event["snapshot"]) == _own_state(self.thread.state)
                self.thread.state = event["snapshot"]
            case "STATE_DELTA":
                self._state_delta(event)
            case "CUSTOM" if event["name"] == "on_interrupt":
                self.custom_interrupts.append(event)
            case "SUBAGENT_STARTED":
                self._subagent_started(event)
            case "SUBAGENT_FINISHED" | "SUBAGENT_ERROR":
                self._subagent_ended(event)
            case "RUN_STARTED":
                self.ending = None
            case "RUN_FINISHED" | "RUN_ERROR":
                self._run_ended(event)
            case type if not type.startswith(_NO_CALLS):
                self._hide(f"The agent sent an AG-UI event of the unknown type {preview(type, 60)}.")

    def _hide(self, why: str) -> None:
        self.log.hidden("subagents", why=why, remedy="Have its server send each call as TOOL_CALL events.")

    def close(self) -> None:
        """Logs whatever is still streaming, or was held back for a sign of its outcome."""
        for key in list(self._drafts):
            self._end(key)
        for call, content in self._denied_results.items():
            self.log.tool_settled(call.log_id, "completed", from_json(content), inferred=True)
        self._denied_results.clear()

    def _stream(self, family: str, local: str, event: Json, owner: str | None) -> None:
        id = event.get("toolCallId" if family == "TOOL_CALL" else "messageId")
        key = (family, id or "", owner) if local == "START" else self._key(family, id, owner, local == "CHUNK")
        if local == "CHUNK" and key != self._chunked.get(key[2]):
            self._end_chunks(key[2])
            self._chunked[key[2]] = key
        name, draft = event.get("toolCallName"), self._drafts.get(key)
        if family == "TOOL_CALL" and name and draft and name != draft.body["function"]["name"]:
            self._end(key)  # another call with the same id
        if local in ("START", "CHUNK") and key not in self._drafts:
            self._drafts[key] = _draft(family, id or new_id(), event)
        if local == "END":
            self._end(key)
        elif delta := event["delta"] if local in ("CONTENT", "ARGS") else event.get("delta"):
            self._drafts[key].parts.append(text_of(delta))

    def _key(self, family: str, id: str | None, owner: str | None, is_chunk: bool) -> _Key:
        """The draft that an event goes on with, or else a new key. A later event need not repeat its subagent."""
        open_keys = self._chunked.values() if id is None and is_chunk else self._drafts
        fitting = [key for key in open_keys if key[0] == family and (key[1] == id or (id is None and is_chunk))]
        if own := [key for key in fitting if key[2] == owner]:
            return own[0]
        if owner is None and len(fitting) > 1:
            raise ValueError("it doesn't say which subagent it belongs to")
        return fitting[0] if owner is None and fitting else (family, id or "", owner)

    def _end_chunks(self, owner: str | None) -> None:
        if key := self._chunked.pop(owner, None):
            self._end(key)

    def _end(self, key: _Key) -> None:
        if (draft := self._drafts.pop(key, None)) is None:
            return
        text, body = "".join(draft.parts), draft.body
        if key[0] == "TOOL_CALL":
            body["function"]["arguments"] = text or "{}"
            if not self._is_repeat(body, draft.owner):
                parent = self._message({"id": draft.parent_id or new_id(), "role": "assistant"}, draft.owner)
                parent.setdefault("toolCalls", []).append(body)
                self._written["tool-call", body["id"]] = body
                self._request(body, draft.owner)
            return
        message = self._message(body, draft.owner)
        message["content"] = message.get("content", "") + text
        self._log_text(body["role"], text, draft.owner)

    def _is_repeat(self, body: Json, owner: str | None) -> bool:
        """Whether an open call is being announced again. Some providers give different parallel calls one id."""
        call, function = self.thread.open_call(body["id"], owner), body["function"]
        if call is None or (call.name, call.owner) != (function["name"], owner):
            return False
        resumed = ("tool-call", call.id) not in self._written
        return resumed or from_json(function["arguments"]) in (call.input, {})

    def _message(self, body: Json, owner: str | None) -> Json:
        """This run's message with that id, which is added to the history if it is new."""
        self._shows_steps(owner)
        message = self._written.setdefault(("message", body["id"]), body)
        if message is body:
            self.thread.messages.append(body)
            if owner:
                body["subagentRunId"] = owner
        return message

    def _shows_steps(self, owner: str | None) -> None:
        if owner and owner in self.thread.subagents:
            self.thread.subagents[owner] = True

    def _log_text(self, role: str, text: str, owner: str | None) -> None:
        if text and role == "assistant":
            self.thread.said.add(text)
            self.log.message(text, owner=owner)
        elif text and role == "reasoning":
            self.log.observe("reasoning")
            self.log.reasoning(text, owner=owner)

    def _request(self, body: Json, owner: str | None) -> None:
        function = body["function"]
        call = AgUiCall(text_of(body["id"]), text_of(function["name"]), owner, from_json(function["arguments"] or "{}"))
        # An outcome may be corrected later, so a call whose id was used before gets one of its own.
        log_id = f"{call.id}#{len(self.log.facts.tool_calls)}" if self.log.tools.latest(call.id) else call.id
        call.log_id = self.log.tool_requested(call.name, call.input, log_id, owner=owner)
        self.thread.add_call(call)

    def _result(self, event: Json) -> None:
        id, owner = event["toolCallId"], event.get("subagentRunId")
        self._end(self._key("TOOL_CALL", id, owner, is_chunk=False))
        self._need_call(id)
        if call := self.thread.open_call(id, owner):
            message = self.thread.answer(call, event["content"], id=event.get("messageId") or new_id())
            self._written["message", message["id"]] = message
            self._results[message["id"]] = call, event["content"]
            self._log_result(call, event["content"])

    def _need_call(self, id: str) -> None:
        if not self.log.tools.latest(id):
            self._hide(f"The agent sent the result of the tool call {preview(id, 60)}, and never the call.")

    def _log_result(self, call: AgUiCall, content: Any) -> None:
        """Logs a result as inferred: it is only what went back to the model, and may be an error or a denial."""
        if call.option_id == "deny":
            self._denied_results[call] = content
        else:
            self.log.tool_settled(call.log_id, "completed", from_json(content), inferred=True)

    def _settle_unsuccessful(self, call: AgUiCall, status: CallStatus, content: Any) -> None:
        self._denied_results.pop(call, None)
        self.log.tool_settled(call.log_id, status, error=as_text(content))

    def _encrypted_value(self, event: Json) -> None:
        value = event["encryptedValue"]
        if entity := self._written.get((event["subtype"], event["entityId"])):
            entity["encryptedValue"] = value
        # pydantic-ai puts a result's outcome here, in the clear, whenever it isn't success.
        claim = from_json(value)
        if isinstance(claim, dict) and event["entityId"] in self._results:
            call, content = self._results[event["entityId"]]
            if outcome := claim.get("pydantic_ai", {}).get("outcome"):
                self._settle_unsuccessful(call, "rejected" if outcome in ("denied", "skipped") else "failed", content)

    def _messages_snapshot(self, event: Json) -> None:
        """Replaces the history, and logs what a graph did without streaming it, which shows only here."""
        thread = self.thread
        thread.messages = [_checked_message(message) for message in event["messages"]]
        self._written = {("message", message["id"]): message for message in thread.messages}
        seen: Counter[str] = Counter()
        last, logged_last = "", None
        for message in thread.since_user_message():
            owner, content = message.get("subagentRunId"), message.get("content")
            self._shows_steps(owner)
            if message["role"] == "assistant" and content:
                last = last if owner else content
                if content not in thread.said and not self._drafts:
                    self._log_text("assistant", content, owner)
                    logged_last = logged_last if owner else content
            for body in message.get("toolCalls") or ():
                seen[body["id"]] += 1
                if seen[body["id"]] > len(thread.calls.get(body["id"], ())):
                    self._request(body, owner)
            if message["role"] == "tool" and (count := seen[message["toolCallId"]]):
                self._snapshot_result(thread.calls[message["toolCallId"]][count - 1], message)
            elif message["role"] == "tool":
                self._need_call(message["toolCallId"])
        if logged_last not in (None, last):  # an earlier message came to light, and must not pass for the reply
            self.log.message(last)

    def _snapshot_result(self, call: AgUiCall, message: Json) -> None:
        was_open = self.thread.open_calls.remove(call.id, call)
        if message.get("error"):
            self._settle_unsuccessful(call, "rejected" if call.option_id == "deny" else "failed", message["content"])
        elif was_open:
            self._log_result(call, message["content"])

    def _state_delta(self, event: Json) -> None:
        import jsonpatch

        try:
            self.thread.state = jsonpatch.apply_patch(self.thread.state, event["delta"], in_place=True)
        except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException) as error:
            raise ValueError(f"the patch doesn't fit the state: {error}") from None

    def _subagent_started(self, event: Json) -> None:
        self.log.observe("subagents")
        if text_of(event["subagentRunId"]) not in self.thread.subagents:  # a suspended one starts again
            self.thread.subagents[event["subagentRunId"]] = False
            owner = event.get("parentSubagentRunId")
            self._end_chunks(owner)
            self._shows_steps(owner)
            call = self.thread.open_call(event.get("parentToolCallId"), owner)
            name = text_of(event["name"])
            self.log.subagent_started(name, call and call.input, event["subagentRunId"], owner=owner)

    def _subagent_ended(self, event: Json) -> None:
        if (event.get("outcome") or {}).get("type") != "suspended":
            if not self.thread.subagents.pop(event["subagentRunId"], False):
                self._hide(f"The subagent {preview(event['subagentRunId'], 60)} ran, and sent none of its steps.")
            status: CallStatus = "failed" if event["type"] == "SUBAGENT_ERROR" else "completed"
            self.log.subagent_settled(event["subagentRunId"], status, event.get("result"), event.get("message"))

    def _run_ended(self, event: Json) -> None:
        self.ending = event
        self.close()
        for usage in event.get("usage") or ():
            if usage.get("inputTokens") is not None and usage.get("outputTokens") is not None:
                self.log.usage_reported(int(usage["inputTokens"]), int(usage["outputTokens"]))


def _check_ids(fields: Json) -> None:
    for key in _IDS:
        if fields.get(key) is not None:
            text_of(fields[key])


def _checked_message(message: Json) -> Json:
    _check_ids(message)
    return {**message, "id": text_of(message["id"])}


def _draft(family: str, id: str, event: Json) -> _Draft:
    if family == "TOOL_CALL":
        body: Json = {"id": id, "type": "function", "function": {"name": text_of(event["toolCallName"])}}
    else:
        body = {"id": id, "role": "reasoning" if family == "REASONING_MESSAGE" else event.get("role") or "assistant"}
    return _Draft(body, event.get("subagentRunId"), event.get("parentMessageId"))


def _own_state(state: Any) -> Any:
    """A state without the conversation and the empty fields, which an adapter sends whatever the agent did."""
    if not isinstance(state, dict):
        return None if state in ("", []) else state
    fields = ((key, _own_state(value)) for key, value in state.items() if key != "messages")
    return {key: value for key, value in fields if value is not None} or None
