"""Other tools' checks in a dataset file. Kept as metadata, they would let a row pass with its checks never run."""

from functools import lru_cache
from typing import Any

from sparring.core.errors import UsageError
from sparring.core.values import shorten
from sparring.datasets.spellings import TRUTH_KEYS, known_key
from sparring.datasets.values import absent
from sparring.files.keys import fold

_CHECKS = frozenset(
    fold(key)
    for key in (
        *("assert", "asserts", "assertScoringFunction"),  # promptfoo
        *("evaluators", "report_evaluators"),  # pydantic-evals
        *("expected_tool_use", "final_session_state"),  # ADK
        *("evaluator", "scorer", "scorers", "grader", "graders", "testing_criteria"),
    )
)
_INSTEAD = "Write it as 'expected_response' or 'assertions', or as a function for --evaluators"


@lru_cache(maxsize=1024)
def is_check(key: str) -> bool:
    return fold(key) in _CHECKS or key.lower().startswith("__expected")


def is_empty(value: Any) -> bool:
    return absent(value) or value in ([], {})


def refusal(key: str, value: Any, mappable: bool) -> str:
    """The problem with a check. It names the kinds of check alone, so that many rows share one message."""
    kinds = dict.fromkeys(_kind(each) for each in (value if isinstance(value, list) else [value]))
    leave_out = f"pass --map 'metadata.{key}={key}'" if mappable else "remove it"
    return (
        f"{key!r} holds a check that Sparring can't run: {shorten(', '.join(kinds), 200)!r}. {_INSTEAD}."
        f" To go on without it, {leave_out}."
    )


def _kind(check: Any) -> str:
    if isinstance(check, dict):
        return str(check.get("type") or check.get("name") or ", ".join(check))
    return str(check).partition(":")[0]


def refuse_beside_rows(key: str, value: Any) -> None:
    """Refuses a check that stands beside a file's list of rows, and so is meant for all of them."""
    if fold(key) == "defaulttest":
        for inner, check in value.items() if isinstance(value, dict) else [("assert", value)]:
            if is_check(inner) and not is_empty(check):
                raise UsageError(refusal(key, check, mappable=False))
    elif fold(key).startswith(("default", "common", "shared")) and isinstance(value, dict):
        if inner := next((each for each in map(str, value) if known_key(each) in TRUTH_KEYS or is_check(each)), None):
            raise UsageError(f"{inner!r} stands under {key!r}, so no row would get it. Put it in the rows.")
    elif is_check(key) and not is_empty(value):
        raise UsageError(refusal(key, value, mappable=False))
