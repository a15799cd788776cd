"""JSONL and JSON. The standard library parses them because, unlike faster parsers, it can show a repeated key."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from sparring.core.errors import DataError
from sparring.core.values import MAX_DEPTH
from sparring.files.keys import key_of_rows, repeated
from sparring.files.limits import MAX_ROW_CHARACTERS, TOO_DEEP, TOO_LARGE, whole_text

_SPACE = re.compile(r"\s*")
_SEPARATORS = re.compile(r"[\s,:]*")
_CAUSES = (
    (r",\s*[\]}]", "Remove the comma before the closing bracket."),
    (r".?\s*(//|/\*|#)", "JSON has no comments."),
    (r".?\s*['“”]", 'JSON takes straight double quotes (").'),
    (r".?\s*(True|False|None)\b", "JSON spells these true, false and null."),
)


class _Refused(Exception):
    """JSON that is well formed, and can't be a row."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise _Refused(repeated(Counter(key for key, _ in pairs).most_common(1)[0][0]))
    return members


_decode = json.JSONDecoder(object_pairs_hook=_object).raw_decode
_skim = json.JSONDecoder(object_pairs_hook=lambda _: None, parse_int=len).raw_decode


def jsonl_rows(path: Path, file: TextIO) -> Iterator[tuple[int, Any]]:
    number, readline = 0, file.readline
    while line := readline(MAX_ROW_CHARACTERS + 2):
        number += 1
        if len(line) > MAX_ROW_CHARACTERS + 1:
            raise DataError(path, number, TOO_LARGE)
        if not (text := line.strip()):
            continue
        if text == "{" or text == "[":
            raise DataError(
                path, number, "JSONL has one whole row on each line. Name this file .json to read it as is."
            )
        yield number, _row(path, number, text)


def json_rows(path: Path, file: TextIO, holds_text: Callable[[str], bool]) -> Iterator[tuple[int, Any]]:
    text = whole_text(path, file)
    line, counted = 1, 0
    for start, end in _row_spans(path, text, holds_text):
        line += text.count("\n", counted, start)
        counted = start
        if end - start > MAX_ROW_CHARACTERS:
            raise DataError(path, line, TOO_LARGE)
        yield line, _row(path, line, text[start:end])


def _row(path: Path, line: int, text: str) -> Any:
    try:
        value, end = _decode(text)
    except json.JSONDecodeError as error:
        return DataError(path, line, _invalid(error))
    except _Refused as error:
        return DataError(path, line, str(error))
    except RecursionError:
        return DataError(path, line, TOO_DEEP)
    except ValueError:
        return DataError(path, line, "a number has too many digits to read. Put it in quotes.")
    if end < len(text):
        return DataError(
            path, line, f"{text[end : end + 20]!r} follows the row. A line holds one row and nothing else."
        )
    if end > 2 * MAX_DEPTH and text.count("[") + text.count("{") > MAX_DEPTH and _too_deep(value):
        return DataError(path, line, TOO_DEEP)
    return value


def _too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if type(outer) is dict else outer)
            if type(inner) in (dict, list)
        ]
        if not level:
            return False
    return True


def _invalid(error: json.JSONDecodeError) -> str:
    around = error.doc[max(error.pos - 1, 0) : error.pos + 30]
    if error.pos >= len(error.doc.rstrip()):
        return "the JSON ends too soon. Close its brackets, or check whether the file was cut."
    before = error.doc[: error.pos].rstrip()[-1:] + error.doc[error.pos : error.pos + 30]
    fix = next((f" {fix}" for sign, fix in _CAUSES if re.match(sign, before) or re.match(sign, before[1:])), "")
    return f"invalid JSON at column {error.colno}, near {around!r}: {error.msg.removesuffix(' at')}.{fix}"


def _row_spans(path: Path, text: str, holds_text: Callable[[str], bool]) -> list[tuple[int, int]]:
    """Where each row starts and ends: in a list, in a list under a key such as "scenarios", or one after another."""
    documents = list(_spans(path, text, 0, len(text), _SPACE))
    if len(documents) != 1:
        return documents
    start, end = documents[0]
    if text[start] == "{":
        parts = list(_spans(path, text, start + 1, end - 1, _SEPARATORS))
        members = [(json.loads(text[slice(*key)]), span) for key, span in zip(parts[::2], parts[1::2], strict=True)]
        if key := key_of_rows(path, [(key, text[span[0]] == "[") for key, span in members], holds_text):
            start, end = next(span for name, span in members if name == key and text[span[0]] == "[")
    return list(_spans(path, text, start + 1, end - 1, _SEPARATORS)) if text[start] == "[" else documents


def _spans(path: Path, text: str, at: int, stop: int, gap: re.Pattern[str]) -> Iterator[tuple[int, int]]:
    while (skipped := gap.match(text, at)) and (start := skipped.end()) < stop:
        try:
            at = _skim(text, start)[1]
        except json.JSONDecodeError as error:
            raise DataError(path, error.lineno, _invalid(error)) from None
        except RecursionError:
            raise DataError(path, None, TOO_DEEP) from None
        yield start, at
