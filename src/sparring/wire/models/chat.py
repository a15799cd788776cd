"""OpenAI Chat Completions, and the dialects of the providers that are compatible with it."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from sparring.core.json_text import Json, decode
from sparring.core.values import as_text
from sparring.wire.models import reading, writing
from sparring.wire.models.blocks import Blocks, PartialCall
from sparring.wire.models.openai_usage import Usage, write_error
from sparring.wire.models.records import Codec, Draft, Message, ModelReply, ModelRequest, Response, ToolRequest


def _messages(item: Json) -> list[Message]:
    role, content = item["role"], item.get("content")
    if role in ("tool", "function"):
        return [reading.result(item.get("tool_call_id"), content, name=item.get("name"))]
    calls = [_past_call(call) for call in item.get("tool_calls") or ()]
    if legacy := item.get("function_call"):
        calls.append(_past_call({"function": legacy}))
    role = "system" if role == "developer" else role
    return [
        reading.message(
            role, reading.content_text(content or item.get("refusal")), calls, reading.attachments_of(content)
        )
    ]


def _past_call(call: Json) -> ToolRequest:
    if custom := call.get("custom"):
        return ToolRequest(call.get("id"), custom["name"], custom.get("input"))
    return reading.tool_request(call.get("id"), call["function"]["name"], call["function"].get("arguments"))


def _tools(body: Json) -> list[Json]:
    specs = [tool.get("function") or tool.get("custom") or tool for tool in body.get("tools") or ()]
    return [reading.tool(spec, spec.get("parameters")) for spec in (*specs, *(body.get("functions") or ()))]


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None
    input: str | None = None
    """What a custom tool has in place of arguments: free text."""


class _ToolCallDelta(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    custom: _Function | None = None


class _Delta(Struct, gc=False):
    content: str | list[Json] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: Any = None
    reasoning_details: list[Json] | None = None
    tool_calls: list[_ToolCallDelta] | None = None
    function_call: _Function | None = None
    executed_tools: list[Json] | None = None
    annotations: list[Json] | None = None


class _Choice(Struct, gc=False):
    index: int | None = None
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    usage: Usage | None = None
    """Where Moonshot's streams have it."""
    error: Any = None
    content_filter_results: Any = None
    """What Azure sends in place of a delta."""


class _Groq(Struct, gc=False):
    usage: Usage | None = None
    error: Any = None


class _Chunk(Struct, gc=False):
    """One event of a stream, or a whole completion, which has `message` in place of `delta`."""

    choices: tuple[_Choice, ...] | None = None
    model: str | None = None
    usage: Usage | None = None
    x_groq: _Groq | None = None
    error: Any = None
    type: Any = None
    message: Any = None


_CHUNK = Decoder(_Chunk)
_PARTS = {"text", "thinking", "reasoning", "refusal", "reference", "image_url", "document_url", "audio"}


def _continues(call: PartialCall, delta: _ToolCallDelta) -> bool:
    """Whether a named delta is of this call. Providers repeat names, and give parallel calls one index."""
    if delta.id and call.id:
        return delta.id == call.id
    return delta.index is not None and (not any(call.deltas) or call.request().malformed)


class _ReplyBuilder(Blocks):
    """Joins the deltas of the first choice."""

    def __init__(self, streamed: bool, reply: ModelReply) -> None:
        super().__init__()
        self.streamed, self.reply = streamed, reply
        self.refusal: list[str] = []
        self.server_calls: dict[Any, ToolRequest] = {}

    def add(self, deltas: list[_Delta]) -> None:
        for said in deltas:
            content = said.content
            if isinstance(content, str):
                self.text.append(content)
            elif content:
                self._add_parts(content)
            if said.refusal:
                self.refusal.append(said.refusal)
            if thought := said.reasoning_content or said.reasoning:
                self.reasoning.append(reading.content_text(thought))
            elif said.reasoning_details:
                self.reasoning += [part.get("text") or part.get("summary") or "" for part in said.reasoning_details]
            if said.tool_calls:
                for call in said.tool_calls:
                    self._add_call(call)
            if said.function_call:
                self._add_call(_ToolCallDelta(-1, None, said.function_call))
            if said.executed_tools:  # Groq sends each twice, the second time with its output
                for ran in said.executed_tools:
                    name = ran.get("name") or ran["type"]
                    self.server_calls[ran.get("index")] = reading.tool_request(None, name, ran.get("arguments"))
            if said.annotations and any(note.get("type") == "url_citation" for note in said.annotations):
                self.server_calls = self.server_calls or {None: ToolRequest(None, "web_search", {})}

    def _add_parts(self, parts: list[Json]) -> None:
        """Adds content that is a list of parts, among which Mistral and Databricks put reasoning."""
        for part in parts:
            if thought := part.get("thinking") or part.get("summary"):
                self.reasoning += [thought] if isinstance(thought, str) else [p.get("text", "") for p in thought]
            elif part.get("type") == "text":
                self.text.append(part["text"])
            else:
                reading.expect_type(self.reply, "part", part.get("type"), _PARTS)

    def _add_call(self, delta: _ToolCallDelta) -> None:
        function = delta.function or delta.custom or _Function()
        call = self.by_index.get(delta.index) if self.streamed else None
        if call is None or (function.name and not _continues(call, delta)):
            call = self.start_call(delta.index, PartialCall(None, "", free_text=delta.custom is not None))
        call.id = call.id or delta.id
        if function.name and function.name != call.name:
            call.name += function.name
        if (arguments := function.input if call.free_text else function.arguments) is not None:
            call.deltas.append(as_text(arguments))


def _read(request: ModelRequest, body: bytes, reply: ModelReply) -> None:
    if streamed := not reading.is_json(body):
        chunks, done = reading.read_stream(_CHUNK, body, reply)
    else:
        chunks, done = [decode(_CHUNK, body)], True
        if chunks[0].choices is None and not chunks[0].error:
            raise ValueError("it has no choices")
    deltas, usage = [], None
    for chunk in chunks:
        groq = chunk.x_groq
        usage = chunk.usage or (groq and groq.usage) or usage
        if error := chunk.error or (groq and groq.error) or (chunk.type == "error" and (chunk.message or "error")):
            reply.fail(reading.error_text(error))
        elif not chunk.choices and not (streamed and (chunk.choices == () or (usage and reply.finish_reason))):
            reply.unknown.append("a chunk with no choices")
        for choice in chunk.choices or ():
            said = choice.delta if streamed else choice.message
            if choice.index:
                if said and (said.tool_calls or said.function_call):
                    reply.unknown.append("a tool call in a choice after the first")
                continue
            if said:
                deltas.append(said)
            elif choice.message or not _may_be_empty(choice, streamed):
                reply.unknown.append("a choice with no message")
            if choice.finish_reason or choice.error:
                reply.finish_reason, usage = choice.finish_reason or reply.finish_reason, usage or choice.usage
                if choice.error or choice.finish_reason == "error":
                    reply.fail(reading.error_text(choice.error or "The provider ended its answer with an error."))
    answer = _ReplyBuilder(streamed, reply)
    answer.add(deltas)
    reply.model = next((chunk.model for chunk in reversed(chunks) if chunk.model), None)
    answer.fill(reply)
    reply.refusal, reply.server_calls = "".join(answer.refusal), list(answer.server_calls.values())
    reading.account_for_calls(reply, body)
    reply.tokens = usage.tokens() if usage else None
    # Some servers never say [DONE]. Their stream is whole if nothing that was asked for is missing.
    if not done and not (reply.finish_reason and (usage or not _wants_usage(request))):
        reply.cut()


def _may_be_empty(choice: _Choice, streamed: bool) -> bool:
    filtered = choice.finish_reason == "content_filter"
    return filtered or (streamed and bool(choice.finish_reason or choice.content_filter_results))


def _wants_usage(request: ModelRequest) -> bool:
    options = request.body.get("stream_options")
    return isinstance(options, dict) and bool(options.get("include_usage"))


def _write(request: ModelRequest, draft: Draft) -> Response:
    head = {"id": f"chatcmpl-{draft.id}", "created": writing.CREATED, "model": request.model}
    finish = "tool_calls" if draft.calls else "stop"
    tokens = draft.tokens
    usage = {
        "prompt_tokens": tokens.input,
        "completion_tokens": tokens.output,
        "total_tokens": tokens.input + tokens.output,
    }
    if not request.stream:
        choice = {"index": 0, "message": _whole_message(draft), "logprobs": None, "finish_reason": finish}
        return writing.json_response({**head, "object": "chat.completion", "choices": [choice], "usage": usage})
    head["object"] = "chat.completion.chunk"
    chunks = [{**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in _deltas(draft)]
    chunks.append({**head, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    if _wants_usage(request):
        chunks.append({**head, "choices": [], "usage": usage})
    return writing.sse_response([*map(writing.data_frame, chunks), b"data: [DONE]\n\n"])


def _whole_message(draft: Draft) -> Json:
    said: Json = {"role": "assistant", "content": draft.text or (None if draft.calls else ""), "refusal": None}
    if draft.reasoning:
        said["reasoning_content"] = draft.reasoning
    if draft.calls:
        said["tool_calls"] = [_call(call, call.arguments) for call in draft.calls]
    return said


def _call(call: ToolRequest, arguments: str) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def _deltas(draft: Draft) -> Iterator[Json]:
    yield {"role": "assistant", "content": None if draft.calls and not draft.text else ""}
    for piece in writing.pieces(draft.reasoning):
        yield {"reasoning_content": piece}
    for piece in writing.pieces(draft.text):
        yield {"content": piece}
    for index, call in enumerate(draft.calls):
        yield {"tool_calls": [{"index": index, **_call(call, "")}]}
        for piece in writing.pieces(call.arguments):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


CODEC = Codec("chat", "messages", lambda body: "", _messages, _tools, _read, _write, write_error)
