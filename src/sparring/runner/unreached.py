"""Finds the `must_hold` assertions that a trial never came to, as no pass rate may excuse what wasn't checked."""

import dis
from collections.abc import Sequence
from traceback import walk_tb
from types import CodeType, FunctionType, ModuleType
from typing import Any

from sparring.core.results import AssertionResult
from sparring.core.tracebacks import is_projects
from sparring.evals.trial import Trial

Place = tuple[CodeType, dict[str, Any], int]
"""Some code, its globals, and the last of its lines that ran."""

_MESSAGE = (
    "The trial ended before it reached a must_hold assertion, so no pass rate or baseline excuses it."
    " Make that assertion on `t` before the first `send`, and it is checked however the trial ends."
)


def places_of(error: BaseException) -> list[Place]:
    """Where each of the project's functions stood when `error` ended it."""
    frames = walk_tb(error.__traceback__)
    return [(frame.f_code, frame.f_globals, line) for frame, line in frames if is_projects(frame.f_code.co_filename)]


def note_unreached(trial: Trial) -> None:
    """Adds a missed `must_hold` to a trial that ended early, if one was still to come. It may not be known where."""
    places: Sequence[Place] = trial.ended_at
    if not places and isinstance(function := trial.eval.function, FunctionType):
        places = [(function.__code__, function.__globals__, 0)]
    if any(_comes_later(*place, set()) for place in places):
        trial.assertions.append(AssertionResult("must_hold", 0.0, message=_MESSAGE, must_hold=True))


def _comes_later(code: CodeType, scope: dict[str, Any], line: int, seen: set[CodeType]) -> bool:
    """Whether the code after `line` says `must_hold`, or names a function of the project's that does."""
    later = [
        step.argval for step in dis.get_instructions(code) if step.positions and (step.positions.lineno or 0) > line
    ]
    names = {each for each in later if isinstance(each, str)}
    if "must_hold" in names:
        return True
    named = [scope.get(name) for name in names]
    named += [vars(each).get(name) for each in named if isinstance(each, ModuleType | type) for name in names]
    others = [(each.__code__, each.__globals__) for each in named if isinstance(each, FunctionType)]
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    others += [(each, scope) for each in inner if each.co_name in names or each.co_firstlineno > line]
    for other, its_scope in others:
        if other not in seen and is_projects(other.co_filename):
            seen.add(other)
            if _comes_later(other, its_scope, 0, seen):
                return True
    return False
