"""Finds the signs of a tool call that nothing has read: in a reply's text, or anywhere in some data."""

import re
from collections.abc import Iterator
from typing import Any

from sparring.core.json_text import Json

NAME_KEYS = ("name", "tool", "tool_name", "toolName")
_LISTS_OF_CALLS = ("tool_calls", "toolCalls", "function_calls", "functionCalls")
_CALL_IN_TEXT = re.compile(
    r"""(?:["'](?:name|action|tool|tool_name)["']\s*:|Action:|function=|name=)\s*["']?([\w.-]+)"""
)
# With no tool offered, any name may be a tool's. These are a line of code, a ReAct step, a JSON action and a tag.
_ANY_CALL_IN_TEXT = re.compile(
    r"""^[ \t]*(?:<code>|`)?(?:\w+ ?= ?)?(?:await )?([A-Za-z_][\w.]*)\((?!s\))|^Action: *([\w.-]+)"""
    r"""|"(?:action|tool|tool_name|name(?="[^{}]{1,200}"(?:arguments|args|parameters)"))"\s*:\s*"([\w.-]+)"""
    r"""|<(?:function=|invoke name=")([\w.-]+)""",
    re.M,
)
_IN_ANY_CALL = ("(", "Action:", '"', "<")
"""Each of those forms has one of these, which are far quicker to look for."""


def called_in(text: str, tools: list[Json]) -> str | None:
    """The name of a tool that the text calls. `tools` are those that the model was offered."""
    if not tools:
        found = _ANY_CALL_IN_TEXT.search(text) if any(map(text.__contains__, _IN_ANY_CALL)) else None
        return found and next(filter(None, found.groups()))
    offered = {tool["name"] for tool in tools if isinstance(tool["name"], str)}
    return next((name for name in _CALL_IN_TEXT.findall(text) if name in offered), None)


def calls_within(data: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """The named objects that are a tool's call, by their type or by the `key` of their list. None is looked into."""
    if isinstance(data, list):
        for each in data:
            yield from calls_within(each, key)
    elif isinstance(data, dict):
        kind = str(data.get("type") or data.get("run_type") or data.get("kind")).lower()
        if "tool" in kind or "function" in kind or key in _LISTS_OF_CALLS:
            call = data | inner if isinstance(inner := data.get("function"), dict) else data
            if name := next((call[each] for each in NAME_KEYS if isinstance(call.get(each), str)), None):
                if "description" not in call:  # or it is a definition
                    yield name, data
                return
        for inner_key, each in data.items():
            if isinstance(each, dict | list):
                yield from calls_within(each, inner_key)
