"""Recognises a reply that says of itself that it stopped short of an answer."""

from typing import Any

_KEYS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")
_HOLDERS = (
    *("choices", "candidates", "response_metadata", "metadata", "output", "response", "result", "message", "data"),
    *("delta", "messageStop"),
)
_CUT = (
    *("length", "model_length", "max_tokens", "max_output_tokens", "model_context_window_exceeded", "incomplete"),
    *("content_filter", "content_filtered", "safety", "recitation", "blocklist", "prohibited_content", "spii"),
    *("error", "abort", "malformed_function_call"),
)


def finish_reason(reply: Any) -> str | None:
    """The reason that a message or a response gives for its end: itself, in its metadata or in its first choice."""
    if not isinstance(reply, dict):
        return None
    for key in _KEYS:
        if (reason := reply.get(key)) and isinstance(reason, str):
            return reason
    if reply.get("incomplete_details") or (reply.get("status") == "incomplete" and "role" in reply):
        return "incomplete"  # as OpenAI's Responses say it
    for held in filter(None, map(reply.get, _HOLDERS)):
        if reason := finish_reason(held[0] if isinstance(held, list) else held):
            return reason
    messages = reply.get("messages")  # a graph's state
    return finish_reason(messages[-1]) if messages and isinstance(messages, list) else None


def is_cut(reason: Any) -> bool:
    return isinstance(reason, str) and reason.lower().replace("-", "_") in _CUT
