"""`--map`: reads a file whose columns or keys have other names."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from sparring.core.errors import UsageError, did_you_mean
from sparring.core.options import as_tuple
from sparring.core.regex import regex
from sparring.datasets.spellings import ID_KEYS, ROW_KEYS, holds_text, known_key
from sparring.files.keys import fold

NESTED = ("metadata", "actor_profile")
"""The objects whose members may be given as columns, such as `actor_profile.goal`."""

_BETWEEN_PAIRS = re.compile(r",(?=\s*[\w.]+\s*=(?!=))")
_ONLY_WORDS = regex(r"(?!.*tool)\[\s*\{.*\}\s*\]")

Pairs = Mapping[str, str] | str | Iterable[str] | None


class MappedWords(list[Any]):
    """Messages that `--map` made of a row's plain texts, and which so have no place for a tool call."""


class FieldMap:
    """Where each field comes from: a column, a key, or a JMESPath expression."""

    def __init__(self, pairs: Pairs) -> None:
        self.sources: dict[str, str] = {}
        for written, source in pairs.items() if isinstance(pairs, Mapping) else _split(as_tuple(pairs)):
            field = _field(written, source)
            if field in self.sources:
                raise UsageError(f"--map gives {field!r} twice. Keep one.")
            self.sources[field] = source
        self.unfound = set(self.sources)
        """The fields whose source no row has had yet."""
        self._text = {fold(source.rpartition(".")[2]) for field, source in self.sources.items() if holds_text(field)}

    def holds_text(self, key: str) -> bool:
        return holds_text(key) or fold(key) in self._text

    def apply(self, row: dict[str, Any]) -> dict[str, Any]:
        """The row under the fields' own names. What a mapped field displaces, or was picked out of, is metadata."""
        keys = {fold(key): key for key in row}
        mapped: dict[str, Any] = {}
        used, kept = set(), set()
        for field, source in self.sources.items():
            key = source if source in keys.values() else keys.get(fold(source))
            if key is not None:
                mapped[field] = row[key]
                used.add(key)
            else:
                mapped[field] = _search(source, row)
                if field == "messages" and _ONLY_WORDS.fullmatch(source) and mapped[field]:
                    mapped[field] = MappedWords(mapped[field])
                kept.add(re.split(r"[.\[]", source)[0])
            if key is not None or mapped[field] is not None:
                self.unfound.discard(field)
        displaced = {*self.sources, *(ID_KEYS if self.sources.keys() & ID_KEYS else ())}
        for key, value in row.items():
            if key not in used:
                aside = known_key(key) in displaced or (key in kept and known_key(key) not in (*NESTED, "messages"))
                mapped[f"metadata.{key}" if aside else key] = value
        return mapped


def _split(options: Iterable[str]) -> Iterable[tuple[str, str]]:
    for pair in (pair for option in options for pair in _BETWEEN_PAIRS.split(option)):
        field, _, source = pair.partition("=")
        yield field.strip(), source.strip()


def _field(written: str, source: str) -> str:
    if not source:
        raise UsageError(f"--map takes FIELD=SOURCE, such as input=question, and {written!r} has no source.")
    head, dot, member = written.partition(".")
    field = known_key(head)
    if field in (NESTED if dot else ROW_KEYS):
        return f"{field}{dot}{member}"
    if known_key(source) in ROW_KEYS:
        raise UsageError(f"--map takes the field first: write '{source}={written}'.")
    hint = did_you_mean(written, ROW_KEYS) or f" The fields are {', '.join(ROW_KEYS)}."
    raise UsageError(f"--map names {written!r}, which is no field of an example.{hint}")


def _search(source: str, row: dict[str, Any]) -> Any:
    from jmespath.exceptions import JMESPathError

    try:
        expression = _compiled(source)
        return expression and expression.search(row)
    except JMESPathError as error:
        raise UsageError(f"--map can't read {source!r} from this row: {error}") from None


@cache
def _compiled(source: str) -> Any:
    """A JMESPath expression, or None for what can only be a column's name, such as "Ideal answer"."""
    import jmespath

    try:
        return jmespath.compile(source)
    except jmespath.exceptions.JMESPathError:
        return None
