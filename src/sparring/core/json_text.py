"""Reads text that may or may not be JSON, such as a tool's arguments or result."""

import json
from typing import Any, TypeVar

import msgspec
from msgspec.json import Decoder

from sparring.core.values import snapshot

Json = dict[str, Any]
"""A JSON object."""
ANY: Decoder[Any] = Decoder()
_T = TypeVar("_T")


def decode(decoder: Decoder[_T], text: bytes | str) -> _T:
    """Decodes JSON, even with the lone surrogates and NaN that SDKs write and msgspec alone refuses."""
    try:
        return decoder.decode(text)
    except (msgspec.DecodeError, UnicodeEncodeError) as error:
        try:
            data = snapshot(json.loads(text))
        except ValueError:
            raise error from None
        converted: _T = msgspec.convert(data, decoder.type, strict=False)
        return converted


def from_json(value: Any) -> Any:
    """The data that a JSON text holds. Anything else, such as other text, comes back as the same object."""
    try:
        return decode(ANY, value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def looks_like_data(value: Any) -> bool:
    """Whether it is text that starts as a JSON object or list does."""
    return isinstance(value, str) and value.lstrip()[:1] in ("{", "[")


def as_data(value: Any) -> Any:
    """Like `from_json`, but only for an object or a list, so that the text "42" stays text."""
    return from_json(value) if looks_like_data(value) else value


def ending_data(text: str) -> Any:
    """`as_data` of the text from its last line that opens an object, as when a log comes first."""
    return as_data(text[text.rfind("\n{") + 1 :])
