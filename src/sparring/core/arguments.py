"""What a tool ran with, as against what a model asked for."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from sparring.core.json_text import as_data, from_json
from sparring.core.values import snapshot


def as_run(asked: Any, given: Any, defaults: Mapping[str, Any]) -> Any:
    """The input that was asked for, changed wherever a function was `given` something else.

    A value that was only converted, renamed or wrapped keeps the model's spelling, and a default isn't added.
    """
    if not (isinstance(asked, dict) and isinstance(given, dict)):
        return asked
    added = {key: each for key, each in given.items() if key not in asked and each != defaults.get(key)}
    if asked and asked.keys().isdisjoint(given):
        for whole in map(as_data, added.values()):  # one parameter holds all the arguments
            if isinstance(whole, dict) and asked.keys() & whole.keys():
                return as_run(asked, whole, {})
    ran = {}
    for key, value in asked.items():
        if key in given:
            ran[key] = _value_as_run(value, given[key])
        elif key in defaults or value is None:
            ran[key] = _value_as_run(value, defaults.get(key))
        elif (renamed := next((name for name, each in added.items() if is_same(value, each)), None)) is not None:
            ran[key] = value
            del added[renamed]
    return ran | added


def _value_as_run(asked: Any, given: Any) -> Any:
    if isinstance(asked, dict) and isinstance(given, dict):
        return as_run(asked, given, {})
    if isinstance(asked, list) and isinstance(given, list) and len(asked) == len(given):
        return list(map(_value_as_run, asked, given))
    return asked if is_same(asked, given) else given


def is_same(one: Any, other: Any) -> bool:
    """Whether they are one value, perhaps as JSON text or as two spellings of a moment."""
    with suppress(TypeError, ValueError):
        return datetime.fromisoformat(one) == datetime.fromisoformat(other)
    return bool(one == other or from_json(one) == from_json(other))


def defaults_of(function: Callable[..., Any]) -> dict[str, Any]:
    """Each parameter's default, as the log would hold it."""
    parameters = inspect.signature(function).parameters.values()
    return {each.name: snapshot(each.default) for each in parameters if each.default is not each.empty}


def defaults_in(schema: Any) -> dict[str, Any]:
    """The defaults that the JSON Schema of a tool's arguments states."""
    fields = schema.get("properties") if isinstance(schema, dict) else None
    described = fields.items() if isinstance(fields, dict) else ()
    return {key: each["default"] for key, each in described if isinstance(each, dict) and "default" in each}


def with_defaults(value: Any, schema: Any, root: Any) -> Any:
    """The value, with the defaults that its schema gives to what is inside it. `root` is the whole schema."""
    if not (isinstance(schema, dict) and isinstance(value, dict | list)):
        return value
    if isinstance(reference := schema.get("$ref"), str):
        schema = (root.get("$defs") or root.get("definitions") or {}).get(reference.rpartition("/")[2], {})
    for option in (*schema.get("anyOf", ()), *schema.get("allOf", ())):
        value = with_defaults(value, option, root)
    if isinstance(value, list):
        return [with_defaults(item, schema.get("items"), root) for item in value]
    fields = schema.get("properties") or {}
    stated = {key: each for key, each in defaults_in(schema).items() if each is not None and key not in value}
    return {key: with_defaults(each, fields.get(key), root) for key, each in value.items()} | stated
