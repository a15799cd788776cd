"""What is known of the agent's tools apart from their calls: the schemas that a model got, and their functions."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, get_type_hints

import msgspec

from sparring.core.arguments import defaults_in, defaults_of, with_defaults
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


def as_taken(facts: Facts, tool: str, input: Any, wanted: Any) -> Any:
    """The input, with the defaults of the arguments that `wanted` names. One of None is for a predicate no value."""
    if not (isinstance(wanted, Mapping) and isinstance(input, dict)):
        return input
    if any(isinstance(input.get(key), dict | list) for key in wanted):
        filled = with_defaults(input, schema := offered_tools(facts).get(tool), schema)
        input = {key: filled[key] if key in wanted else each for key, each in input.items()}
    left = wanted.keys() - input.keys()
    defaults = default_arguments(facts, tool).items() if left else ()
    return input | {key: each for key, each in defaults if key in left and (each is not None or wanted[key] is None)}


def typed_argument(facts: Facts, tool: str, key: str, value: Any) -> Any:
    """The argument as its function's annotation makes it, such as a date or an enum's member, or else as it is."""
    for function in (function for name, function in tool_functions(facts) if name == tool):
        with suppress(Exception):  # evaluating an annotation may raise anything
            return msgspec.convert(value, get_type_hints(function)[key])
    return value
