"""An agent behind an OpenAI-compatible chat endpoint. The endpoint keeps no state, so each turn sends the history."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from sparring.checks.schemas import json_schema
from sparring.conversations.history import as_chat
from sparring.core.capabilities import Capability
from sparring.core.errors import UsageError
from sparring.core.log import SessionLog
from sparring.core.stubs import Stub
from sparring.core.values import as_text, preview
from sparring.targets.protocol import AgentSession, File, Settled, TurnFailed, TurnRequest
from sparring.targets.remote.endpoint import Endpoint
from sparring.targets.remote.reply import parse_json
from sparring.targets.remote.spec import Http
from sparring.targets.reported_errors import raise_failed_answer
from sparring.traffic.prices import cost_of
from sparring.wire.models import chat
from sparring.wire.models.calls import read_reply, read_tools
from sparring.wire.models.records import ModelReply, ModelRequest

_PATH = "/chat/completions"
_WHOLE = (None, "stop", "tool_calls", "function_call", "end_turn", "stop_sequence", "eos", "eos_token")
"""The finish reasons of an answer that was neither cut nor filtered."""
_FAILURES = {"error": "agent_error", "cut": "stream_cut", "unreadable": "malformed_reply"}


class OpenAIChatTarget(Endpoint):
    """An agent behind a chat endpoint. The tools that it runs for itself don't show in this protocol."""

    kind = "openai"
    capabilities: frozenset[Capability] = frozenset({"headers", "files", "structured_output", "history"})

    def __init__(self, spec: Http) -> None:
        super().__init__(spec)
        fields = {} if spec.payload_template is None else spec.template()
        if not (isinstance(fields, dict) and isinstance(fields.get("messages", []), list)) or "{input}" in str(fields):
            raise UsageError(
                "For the protocol openai, --payload-template is an object of fields to add to each request, with no "
                f"""{{input}}, such as '{{"stream": true}}'. This one is {preview(fields)}."""
            )
        self.fields = {**fields, "model": spec.model or fields.get("model", "default")}
        self.offered = read_tools(ModelRequest(chat.CODEC, self.fields["model"], False, self.fields, _PATH, 0))

    def session(self, log: SessionLog, stubs: Mapping[str, Stub]) -> AgentSession:
        return _Session(self, log)

    def identity(self) -> str:
        return f"{super().identity()} {self.fields['model']}"

    async def complete(self, body: dict[str, Any], headers: Mapping[str, str] | None, log: SessionLog) -> ModelReply:
        path = self.base.path.rstrip("/")
        url = self.base if path.endswith(_PATH) else self.route(_PATH if path else f"/v1{_PATH}")
        with await self.request("POST", url, json=body, headers=headers, log=log) as reply:
            asked = ModelRequest(chat.CODEC, body["model"], bool(body.get("stream")), body, _PATH, 0)
            sent = await reply.read()
        answer = read_reply(asked, reply.status, sent)
        if answer.tokens:
            answer.tokens = replace(answer.tokens, cost=cost_of(asked, answer, str(url)))
        return answer


class _Session(AgentSession):
    def __init__(self, target: OpenAIChatTarget, log: SessionLog) -> None:
        self._target, self._log = target, log
        self._messages: list[dict[str, Any]] = [*target.fields.get("messages", []), *map(as_chat, log.facts.history)]

    async def run(self, request: TurnRequest) -> Settled:
        text = as_text(request.input)
        content = [{"type": "text", "text": text}, *map(_part, request.files)] if request.files else text
        messages = [*self._messages, {"role": "user", "content": content}]
        body = {**self._target.fields, "messages": messages}
        if request.output_schema is not None:
            schema = {"name": "output", "schema": json_schema(request.output_schema)}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        reply = await self._target.complete(body, request.headers, self._log)
        if reply.outcome != "complete":
            raise TurnFailed(_FAILURES[reply.outcome], f"The chat endpoint gave no whole answer. {reply.error}")
        said = reply.text or reply.refusal
        self._write(reply, said)
        if (reason := reply.finish_reason and reply.finish_reason.lower()) not in _WHOLE:
            code = "stream_cut" if reason == "length" else "agent_error"
            raise TurnFailed(code, f"The chat endpoint gave no whole answer: its finish reason is {preview(reason)}.")
        if request.output_schema is None:
            raise_failed_answer(said, " If that is its answer, send with an `output_schema`.")
        self._messages = [*messages, {"role": "assistant", "content": said}]
        return Settled(None if request.output_schema is None else parse_json(said, "reply"))

    def _write(self, reply: ModelReply, said: str) -> None:
        log = self._log
        if reply.reasoning:
            log.observe("reasoning")
            log.reasoning(reply.reasoning)
        if said:
            log.message(said)
        for call in reply.tool_calls:  # they are for the client to run, and so stay pending
            log.tool_requested(call.name, call.input, call.id)
        if reply.tool_calls:
            self._note_clients_tools(reply)
        if reply.tokens:
            log.usage_reported(reply.tokens.input, reply.tokens.output, reply.tokens.cost)

    def _note_clients_tools(self, reply: ModelReply) -> None:
        """Every call of a tool that is the client's shows in a reply. That says nothing of the endpoint's own tools."""
        facts, spec = self._log.facts, self._target.spec
        offered = {tool["name"] for tool in self._target.offered if isinstance(tool["name"], str)}
        facts.watched = frozenset({*facts.watched, *offered, *(call.name for call in reply.tool_calls)})
        if not (spec.serve and spec.model_proxy):
            why = "A chat endpoint shows only the calls that it leaves to its client, and may run other tools itself."
            self._log.hidden("tools", why=why, remedy="Assert on the client's tools by name, or use --serve.")


def _part(file: File) -> dict[str, Any]:
    if file.media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": file.data_url}}
    return {"type": "file", "file": {"filename": file.name, "file_data": file.data_url}}
