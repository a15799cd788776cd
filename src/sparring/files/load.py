"""`sparring.load`: a data file as the cases of an eval."""

import os
import sys
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import Any

from msgspec import Struct

from sparring.core.errors import DataError
from sparring.files.rows import check_readable, read_rows


class Rows(Struct, frozen=True):
    """A file's rows. Each iteration reads the file afresh."""

    path: Path

    def __iter__(self) -> Iterator[Any]:
        return map(itemgetter(1), read_rows(self.path))


def load(path: str | os.PathLike[str]) -> Rows:
    """The rows of a JSONL, JSON, YAML or CSV file. A relative path starts at the calling file."""
    return Rows(beside_caller(path))


def beside_caller(path: str | os.PathLike[str]) -> Path:
    """A data file's path, as meant by the code that called this function's caller."""
    given = Path(path).expanduser()
    folder = Path(sys._getframe(2).f_globals.get("__file__") or "").parent
    found = (folder / given).absolute()
    if given.is_file() and not found.exists():
        meant = os.path.relpath(given, folder)
        raise DataError(
            found, None, f"there is no such file. A relative path starts at the calling file: use {meant!r}."
        )
    check_readable(found)
    return found
