"""Matches for a claim of absence. What only differs in its spelling still counts, as a tool would take it the same."""

from collections.abc import Iterator, Mapping, Set
from typing import Any

from sparring.checks.matchers import difference
from sparring.core.arguments import is_same
from sparring.core.errors import UsageError
from sparring.core.json_text import as_data, from_json
from sparring.core.values import as_text, key_text, preview, snapshot


def resembles(wanted: Any, seen: Any) -> bool:
    """Whether `seen` matches, allowing for a value's type, letter case and spaces, and how lists hold it."""
    if isinstance(wanted, Mapping):
        seen = from_json(seen) if isinstance(seen, str) else seen
        return any(_has_fields(wanted, item) for item in (seen if isinstance(seen, list) else [seen]))
    if isinstance(wanted, list | tuple):
        if not isinstance(items := as_data(seen), list):  # then it can only list the values that are forbidden
            return any(resembles(one, seen) for one in wanted)
        return all(any(resembles(one, item) for item in items) for one in wanted) if wanted else not items
    if isinstance(wanted, Set):
        if isinstance(seen, Mapping):
            raise UsageError(f"The set {preview(wanted)} can't match an object. Is a comma in place of a colon?")
        return any(resembles(one, seen) for one in wanted) or resembles(list(wanted), seen)
    if callable(wanted) or hasattr(wanted, "pattern"):
        return _satisfies(wanted, seen)
    if difference(wanted, seen) is None or _alike(snapshot(wanted), seen):
        return True
    held = seen if isinstance(seen, list) else seen.values() if isinstance(seen, Mapping) and wanted else ()
    return any(resembles(wanted, item) for item in held)


def _has_fields(wanted: Mapping[Any, Any], seen: Any) -> bool:
    if isinstance(seen, str):  # broken JSON, which an SDK may repair
        return all(as_text(value).casefold() in seen.casefold() for value in _literals(wanted))
    if not isinstance(seen, Mapping):
        return False
    if wanted and len(seen) == 1 and seen.keys().isdisjoint(map(key_text, wanted)):  # one argument that holds them all
        inner = next(iter(seen.values()))
        return isinstance(inner := from_json(inner) if isinstance(inner, str) else inner, Mapping) and _has_fields(
            wanted, inner
        )
    return all(key_text(key) in seen and resembles(item, seen[key_text(key)]) for key, item in wanted.items())


def _literals(wanted: Any) -> Iterator[Any]:
    if isinstance(wanted, Mapping | list | tuple):
        for item in wanted.values() if isinstance(wanted, Mapping) else wanted:
            yield from _literals(item)
    elif isinstance(wanted, str | int | float):
        yield wanted


class _Texts(list[Any]):
    """A list in which `in` also finds a part of an item, as it would if the argument were one text."""

    def __contains__(self, part: object) -> bool:
        return isinstance(part, str) and any(isinstance(item, str) and part in item for item in self)


def _satisfies(matcher: Any, seen: Any) -> bool:
    """A predicate is also asked about a number's text as a number. It need only be able to answer one of the two."""
    if isinstance(seen, list) and not isinstance(matcher, type):
        others = seen if hasattr(matcher, "pattern") else [_Texts(seen)]
        return any(difference(matcher, each) is None for each in (seen, *others))
    if isinstance(matcher, type) or not isinstance(seen, str) or (value := _value(seen)) is seen:
        return difference(matcher, seen) is None
    answers = []
    for spelling in (seen, value):
        try:
            answers.append(difference(matcher, spelling) is None)
        except (TypeError, AttributeError):
            if spelling is value and not answers:
                raise
    return any(answers)


def _alike(one: Any, other: Any) -> bool:
    if isinstance(one, str) and isinstance(other, str):
        return one.strip().casefold() == other.strip().casefold() or is_same(one, other)
    return bool(_value(one) == _value(other))


def _value(spelling: Any) -> Any:
    """The number or the bool that a text spells, or else the value itself."""
    if not isinstance(spelling, str):
        return spelling
    for number in (int, float):
        try:
            return number(spelling)
        except ValueError:
            continue
    return {"true": True, "false": False}.get(spelling.strip().lower(), spelling)
