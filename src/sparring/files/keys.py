"""Keys and column names as people type them."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from sparring.core.errors import DataError

ROW_LISTS = ("scenarios", "cases", "tests", "examples", "rows", "data")


@lru_cache(maxsize=1024)
def fold(key: str) -> str:
    """The same for "Expected Response", "expected_response" and "expectedResponse"."""
    return "".join(filter(str.isalnum, key.casefold())) or key


def key_of_rows(path: Path, lists: Iterable[str]) -> str | None:
    """Which of a document's lists holds its rows. None means that the document is itself one row."""
    found = [key for key in lists if fold(key) in ROW_LISTS]
    if len(found) > 1:
        raise DataError(path, None, f"both {found[0]!r} and {found[1]!r} could hold the rows. Keep one list.")
    return found[0] if found else None


def repeated(key: str) -> str:
    return f"the key {key!r} appears twice, and one value would be lost. Remove one."
