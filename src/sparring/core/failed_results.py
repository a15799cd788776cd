"""Tells that a tool failed from the result that went back to the model, where nothing else shows its outcome."""

from typing import Any

from sparring.core.facts import Facts
from sparring.core.regex import regex
from sparring.core.values import preview

_AN_ERROR = regex(r"^\W*(?i:error)\b(?!\W+(null|false))|[a-z](Error|Exception)\b|(?i:(unknown|no such) (tool|func))")
# What OpenAI Agents, LangGraph and pydantic-ai tell a model about a tool that failed.
_FAILURE_STARTS = ("An error occurred while running the tool.",)
_FAILURE_ENDS = ("Please fix your mistakes.", "Please fix the error and try again.", "Fix the errors and try again.")


def reads_as_failed(facts: Facts, tool: str, result: Any) -> bool:
    """Whether the result is a framework's error, or any error of a tool that the agent lacks."""
    if isinstance(result, str) and (result.startswith(_FAILURE_STARTS) or result.endswith(_FAILURE_ENDS)):
        return True
    match result:
        case {"error": [{"type": _, "loc": _, "msg": _}, *_]}:  # pydantic-ai's, for arguments that aren't valid
            return True
    return facts.all_watched and tool not in facts.watched and bool(_AN_ERROR.search(preview(result, 80)))
