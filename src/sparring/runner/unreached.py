"""Finds the `must_hold` assertions that a trial never came to, as no pass rate may excuse what wasn't checked."""

import dis
import inspect
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType

from sparring.core.results import AssertionResult
from sparring.core.tracebacks import is_projects
from sparring.evals.trial import Trial

_MESSAGE = (
    "The trial ended before it reached every must_hold assertion, so no pass rate or baseline excuses it."
    " Make those assertions on `t` before the first `send`, and they are checked however it ends."
)


def note_unreached(trial: Trial) -> None:
    """Adds a missed `must_hold` to a trial that ended early, if its code has more of them than it made."""
    made = {assertion.location for assertion in trial.assertions if assertion.must_hold}
    if isinstance(function := trial.eval.function, FunctionType) and len(made) < _written(function):
        trial.assertions.append(AssertionResult("must_hold", 0.0, message=_MESSAGE, must_hold=True))


@lru_cache(64)
def _written(eval: FunctionType) -> int:
    """How often the eval, and the project's functions that it names, say `must_hold`."""
    waiting, seen, count = [eval], {eval}, 0
    while waiting:
        function = waiting.pop()
        codes = list(_nested(function.__code__))
        own = (code for code in codes if "must_hold" in code.co_names)
        count += sum(step.argval == "must_hold" for code in own for step in dis.get_instructions(code))
        names = {name for code in codes for name in code.co_names}
        named = [function.__globals__.get(name) for name in names] + [getattr(function, "__wrapped__", None)]
        named += [vars(each).get(name) for each in named if isinstance(each, ModuleType | type) for name in names]
        found = {each for each in named if inspect.isfunction(each) and is_projects(each.__code__.co_filename)} - seen
        seen |= found
        waiting += found
    return count


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _nested(inner)
