"""Finds a tool call in a reply's text. Some agents look there when the model makes no call of its own."""

import re

from sparring.core.json_text import Json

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
