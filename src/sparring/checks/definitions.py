"""What is known of the agent's tools apart from their calls: the schemas that a model got, and their functions."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from sparring.core.arguments import defaults_in, defaults_of
from sparring.core.events import Event
from sparring.core.facts import Facts


def offered_tools(facts: Facts) -> dict[str, Any]:
    """Each tool that a model was offered, with the schema of its arguments."""
    return facts.fold(_with_offers, {})


def _with_offers(offered: dict[str, Any], _: object, events: list[Event]) -> dict[str, Any]:
    offers = {id(tools): tools for event in events if event.type == "model.call" and (tools := event.data.get("tools"))}
    return offered | {tool["name"]: tool.get("parameters") for tools in offers.values() for tool in tools}


def tool_functions(facts: Facts) -> Iterator[tuple[str, Callable[..., Any]]]:
    for session in facts.sessions or (facts,):
        if session.tool_functions:
            yield from session.tool_functions()


def default_arguments(facts: Facts, tool: str) -> dict[str, Any]:
    """What the tool takes for the arguments that a call leaves out. Its schema has the last word."""
    defaults: dict[str, Any] = {}
    for name, function in tool_functions(facts):
        if name == tool and not inspect.isbuiltin(function):
            defaults |= defaults_of(function)
    return defaults | defaults_in(offered_tools(facts).get(tool))
