"""How large and how deep a data file's rows may be."""

from pathlib import Path
from typing import TextIO

from sparring.core.errors import DataError
from sparring.core.values import MAX_DEPTH

MAX_ROW_CHARACTERS = 20_000_000
MAX_DOCUMENT_BYTES = 100_000_000
MAX_COLUMNS = 20_000
MAX_YAML_VALUES = 500_000
"""In one row. YAML is read a value at a time, far more slowly than JSON."""
MAX_ALIASED_VALUES = 2_000_000
MAX_ALIASED_CHARACTERS = 1_000_000_000

TOO_LARGE = f"this row is longer than {MAX_ROW_CHARACTERS:,} characters. Keep large content in a file of its own."
TOO_DEEP = f"this row is nested more than {MAX_DEPTH} levels deep. Flatten it."


def whole_text(path: Path, file: TextIO) -> str:
    """The text of a format that can't be read a line at a time."""
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise DataError(
            path,
            None,
            f"a JSON or YAML file may hold {MAX_DOCUMENT_BYTES:,} bytes. Save it as JSONL, which is streamed.",
        )
    return file.read()
