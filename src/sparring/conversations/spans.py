"""One span of OTLP JSON, under OpenTelemetry's GenAI conventions or OpenInference's."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from sparring.conversations.known import known, unknown_type, words
from sparring.conversations.messages import mark_if_cut, read_unlinked
from sparring.conversations.parts import called
from sparring.core.errors import UsageError
from sparring.core.json_text import Json, as_data
from sparring.core.values import as_text
from sparring.wire.models import reading
from sparring.wire.models.records import Message

_MODEL_OPERATIONS = ("chat", "generate_content", "text_completion")
_AGENTS = words("invoke_agent AGENT")
_WITHOUT_CALLS = words(
    "embeddings retrieval create_agent invoke_workflow invoke_graph invoke_swarm execute_event_loop_cycle plan"
    " CHAIN RETRIEVER EMBEDDING RERANKER GUARDRAIL EVALUATOR PROMPT"
)
"""GenAI's operations and OpenInference's kinds of span that are neither a model's answer nor a tool's run."""
_TOOL_NAME = ("gen_ai.tool.name", "tool.name", "traceloop.entity.name")
_MODEL_CONTENT = ("gen_ai.input.messages", "gen_ai.prompt", "llm.input_messages", "gcp.vertex.agent.llm_request")
_FLAT_MESSAGE_KEYS = words(
    "role name content contents tool_calls tool_call_id function_call_name function_call_arguments_json"
)
_NO_CONTENT = (
    "has no messages, so its tool calls are unknown. Have the instrumentation put message content in its spans: for"
    " OpenTelemetry's, set OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental and"
    " OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY."
)
_CUT = "lost some of its attributes, which may hold tool calls. Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT, and trace again."


class Span(Struct, gc=False):
    id: str
    parent: str | None
    kind: Literal["model", "tool", "agent", "other"] = "other"
    sent: list[Message] = []
    """What a model was sent, or a tool's call."""
    received: list[Message] = []
    """What either gave back."""
    problem: str | None = None
    error: str | None = None
    """Why it failed."""
    end: int = 0
    """In nanoseconds, or 0 if the export doesn't say."""


def spans_of(export: Json) -> Iterator[tuple[str, str | None, int, Span]]:
    """Each span with its trace's id, its conversation's id if it has one, and when it began."""
    for resource in export.get("resourceSpans") or ():
        for scope in resource["scopeSpans"]:
            for written in scope.get("spans") or ():
                # Some instrumentation puts the messages in an event of the span.
                sources = [*(written.get("events") or ()), written]
                attributes = _pairs([pair for source in sources for pair in source.get("attributes") or ()])
                span = Span(str(written["spanId"]), written.get("parentSpanId") or None)
                span.end = int(written.get("endTimeUnixNano") or 0)
                try:
                    _fill(span, written, attributes)
                except UsageError as error:
                    span.problem = f"the span {written.get('name')!r} {error}"
                session = attributes.get("gen_ai.conversation.id") or attributes.get("session.id")
                yield str(written["traceId"]), session and str(session), int(written["startTimeUnixNano"]), span


def _fill(span: Span, written: Json, attributes: Json) -> None:
    operation, kind = attributes.get("gen_ai.operation.name"), attributes.get("openinference.span.kind")
    failed = (status := written.get("status") or {}).get("code") in (2, "STATUS_CODE_ERROR")

    span.error = f"{written.get('name')}: {status.get('message') or 'error'}" if failed else None

    def first(*names: str) -> Any:
        return next((attributes[name] for name in names if name in attributes), None)

    names_a_tool = "gen_ai.tool.name" in attributes or attributes.get("traceloop.span.kind") == "tool"
    if operation == "execute_tool" or kind == "TOOL" or (names_a_tool and not (operation or kind)):
        id, name = first("gen_ai.tool.call.id", "tool.id"), first(*_TOOL_NAME) or written["name"]
        if name == "(merged tools)":  # ADK's summary of parallel calls, each of which has its own span
            return
        input = first("gen_ai.tool.call.arguments", "input.value", "gcp.vertex.agent.tool_call_args")
        output = first("gen_ai.tool.call.result", "output.value", "gcp.vertex.agent.tool_response")
        span.kind, span.sent = "tool", [called(reading.tool_request(id, name, input))]
        if output is not None or failed:
            span.received = [reading.result(id, output or status.get("message"), name=name, is_error=failed)]
    elif operation in _MODEL_OPERATIONS or kind == "LLM" or not (operation or kind):
        if not (operation or kind or any(name.startswith(_MODEL_CONTENT) for name in attributes)):
            return
        span.kind = "model"
        if written.get("droppedAttributesCount"):
            raise UsageError(_CUT)
        sent = first("gen_ai.input.messages", "gcp.vertex.agent.llm_request") or _flat("llm.input_messages", attributes)
        received = first("gen_ai.output.messages", "gcp.vertex.agent.llm_response")
        received = received or _flat("llm.output_messages", attributes)
        if "{}" in (sent, received) or not (sent and (received or failed)):
            raise UsageError(_NO_CONTENT)
        if instructions := as_data(first("gen_ai.system_instructions")):
            sent = [{"role": "system", "parts": instructions}, sent]
        reason = first("llm.finish_reason") or next(iter(first("gen_ai.response.finish_reasons") or ()), None)
        span.sent, span.received = (
            read_unlinked(sent),
            mark_if_cut(read_unlinked(received), "error" if failed else reason),
        )
    elif (operation or kind) in _AGENTS:
        span.kind = "agent"
    elif (operation or kind) not in _WITHOUT_CALLS:
        raise unknown_type("operation", operation or kind)


def _pairs(pairs: list[Json]) -> Json:
    return {pair["key"]: _value(pair.get("value") or {}) for pair in pairs}


def _value(written: Json) -> Any:
    if "arrayValue" in written:
        return [_value(each) for each in written["arrayValue"].get("values") or ()]
    if "kvlistValue" in written:
        return _pairs(written["kvlistValue"].get("values") or [])
    return int(written["intValue"]) if "intValue" in written else next(iter(written.values()), None)


def _flat(prefix: str, attributes: Json) -> list[Json]:
    """The messages that OpenInference spreads over attributes such as `PREFIX.0.message.role`, in OpenAI's shape."""
    tree: Json = {}
    for name, value in attributes.items():
        if name.startswith(f"{prefix}."):
            *path, last = name[len(prefix) + 1 :].split(".")
            node = tree
            for key in path:
                node = node.setdefault(key, {})
            node[last] = value
    return [_as_chat(known(each["message"], _FLAT_MESSAGE_KEYS, "a message")) for each in _numbered(tree)]


def _numbered(node: Json) -> list[Json]:
    return [node[key] for key in sorted(node, key=int)]


def _as_chat(flat: Json) -> Json:
    parts = [
        _part(known(each, ("message_content", "tool_call"), "a part")) for each in _numbered(flat.pop("contents", {}))
    ]
    if parts:
        flat["content"] = [as_text(flat.get("content", "")), *parts]
    flat["tool_calls"] = [_call(each["tool_call"]) for each in _numbered(flat.get("tool_calls", {}))]
    if "function_call_name" in flat:
        name, arguments = flat.pop("function_call_name"), flat.pop("function_call_arguments_json", None)
        flat["function_call"] = {"name": name, "arguments": arguments}
    return flat


def _call(call: Json) -> Json:
    return {key: value for key, value in call.items() if key != "reasoning_signature"}


def _part(part: Json) -> Json:
    if "tool_call" not in part:
        return {"type": "text", **part["message_content"]}
    call = _call(part["tool_call"])
    function = call.pop("function")
    return {"type": "tool_call", **call, **function}
