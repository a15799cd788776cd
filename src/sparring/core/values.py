"""Any Python value as JSON data, so that the log keeps it as it was when reported."""

import dataclasses
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Set
from enum import Enum
from itertools import repeat
from pathlib import PurePath
from typing import Any

import msgspec

MAX_DEPTH = 100
_WIDEST_INT_BITS = 10_000  # Python refuses to print integers of more than 4,300 digits
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def clean(text: str) -> str:
    """Text that can be written as UTF-8: a lone surrogate becomes its escape."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def snapshot(value: Any, _parents: tuple[int, ...] = ()) -> Any:
    """A deep copy made only of JSON's types. It never raises: what has no JSON form becomes its `repr`."""
    kind = type(value)
    if kind is str:
        return value if value.isascii() else clean(value)
    if value is None or kind is bool:
        return value
    if kind is int:
        return value if value.bit_length() < _WIDEST_INT_BITS else hex(value)
    if kind is float:
        return value if math.isfinite(value) else _NOT_FINITE[repr(value)]
    if id(value) in _parents:
        return "<circular reference>"
    if len(_parents) >= MAX_DEPTH:
        return f"<nested more than {MAX_DEPTH} deep>"
    parents = _parents + (id(value),)  # noqa: RUF005  (unpacking goes by way of a list)
    try:
        if kind is dict:
            copy = {}
            for key, item in value.items():  # a comprehension would make every call, even for text, build a cell
                name = key if type(key) is str and key.isascii() else key_text(key)
                copy[name] = item if type(item) is str and item.isascii() else snapshot(item, parents)
            return copy
        if kind is list or kind is tuple:
            return list(map(snapshot, value, repeat(parents)))
        return snapshot(_simpler(value), parents)
    except Exception:
        return clean(safe_repr(value))


def copied(value: Any, leaf: Callable[[Any], Any] | None = None) -> Any:
    """Its dicts and lists, at any depth, are new. What they hold is the same, or what `leaf` makes of it."""
    if type(value) is dict:
        copy = value.copy()
        for key, item in value.items():
            if type(item) is not str:
                copy[key] = copied(item, leaf)
        return copy
    if type(value) is list:
        return list(map(copied, value, repeat(leaf)))
    return leaf(value) if leaf else value


def key_text(key: Any) -> str:
    """A dict key as the log spells it."""
    return as_text(snapshot(key))


def _simpler(value: Any) -> Any:
    """One step from an arbitrary object towards JSON data. Raises if there is none."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value).decode("utf-8", "backslashreplace")
    if isinstance(value, Mapping) or repr(type(value)) == "<class 'sqlite3.Row'>":  # with no need to import it
        return dict(value)
    if isinstance(value, list | tuple | deque):
        return list(value)
    if isinstance(value, Set):
        return sorted(value, key=repr)
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, type):
        raise TypeError
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    for method in ("model_dump", "tolist"):  # pydantic and numpy; asked of the class, as mocks answer to any name
        if hasattr(type(value), method):
            return getattr(value, method)()
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    return msgspec.to_builtins(value)  # dates, times, UUIDs, decimals and attrs classes


def is_opaque(data: Any) -> bool:
    """Whether a snapshot shows only its object's address."""
    return isinstance(data, str) and data.startswith("<") and data.endswith(">") and " at 0x" in data


def safe_repr(value: object) -> str:
    try:
        return repr(value)
    except Exception:
        return f"<{type(value).__name__} object>"


def as_text(data: Any) -> str:
    """JSON data as text: a string is itself, and anything else is its JSON."""
    return data if isinstance(data, str) else msgspec.json.encode(data).decode()


def strings_in(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from strings_in(item)


def shorten(text: str, limit: int = 200) -> str:
    return text if len(text) <= limit else f"{text[:limit]}… ({len(text):,} characters)"


def preview(value: Any, limit: int = 200) -> str:
    """A value on one line for a message, with strings quoted so that "1" and 1 look different."""
    return shorten(msgspec.json.format(msgspec.json.encode(snapshot(value)), indent=0).decode(), limit)
