"""`--evaluators`: what grades an example."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from sparring.checks import expect
from sparring.checks.score import Score, checked_threshold
from sparring.core.errors import UsageError, did_you_mean
from sparring.core.facts import Facts
from sparring.core.options import as_tuple
from sparring.core.values import preview
from sparring.datasets import comparisons
from sparring.datasets.example import Example
from sparring.evals.context import EvalContext
from sparring.evals.handle import Handle
from sparring.judging.exchanges import exchanges

DEFAULTS = ("expected_response", "assertions", "tool_order")
SIMILAR_ENOUGH = 0.8

Names = str | Iterable[Any] | Callable[..., Any] | None
"""Names, or a string of them with commas between. From Python, a function may stand for its `module:attr`."""


class Evaluator(Struct, frozen=True):
    name: str
    grade: Callable[[EvalContext, Example, Facts], list[Handle]]
    """Records its results. It has none if the example holds nothing for it."""
    reads: Sequence[str] = ()
    """The kinds of ground truth that it grades."""
    needs_truth: bool = True
    needs_judge: bool = False
    threshold: float | None = None


def split_names(names: Names) -> list[Any]:
    given = as_tuple(DEFAULTS if names is None else names)
    parts = [part for each in given for part in (map(str.strip, each.split(",")) if isinstance(each, str) else [each])]
    if not any(parts):
        raise UsageError("--evaluators is empty. Name some, or leave it out for the defaults.")
    return [part for position, part in enumerate(parts) if part and part not in parts[:position]]


def choose(given: Any) -> Evaluator:
    """`given` is a name, with a threshold if it is written like `similarity=0.9`, or a function."""
    if not isinstance(given, str):
        return _own(getattr(given, "__name__", type(given).__name__), given)
    name, threshold = name_and_threshold(given)
    evaluator = _named(name)
    return evaluator if threshold is None else replace(evaluator, threshold=threshold)


def name_and_threshold(given: str) -> tuple[str, float | None]:
    name, *threshold = re.split(r"\s*>?=\s*", given, maxsplit=1)
    try:
        return name, checked_threshold(float(threshold[0])) if threshold else None
    except ValueError:
        raise UsageError(f"A threshold is a number, as in {name}=0.9, not {threshold[0]!r}.") from None


def is_local(given: str) -> bool:
    """False for what only AWS may know, such as the id of an account's own evaluator."""
    from sparring.judging.evaluators import evaluator_names

    name = name_and_threshold(given)[0]
    return ":" in name or name in _KEYLESS or name in evaluator_names()


def _named(name: str) -> Evaluator:
    if name in _KEYLESS:
        return _KEYLESS[name]
    if ":" in name:
        from sparring.core.imports import import_attribute

        return _own(name, import_attribute(name, "evaluator"))
    from sparring.judging.evaluators import evaluator_names, find_evaluator

    if not is_local(name) and not name.startswith("Builtin."):
        builtin = [each for each in evaluator_names() if each.casefold() == f"builtin.{name}".casefold()]
        hint = did_you_mean(builtin[0] if builtin else name, [*_KEYLESS, *evaluator_names()])
        others = f" Use {', '.join(dict.fromkeys([*_KEYLESS, *DEFAULTS]))}, a Builtin.… name or module:function."
        raise UsageError(f"There is no evaluator named {name!r}.{hint or others}")
    found = find_evaluator(name)
    reads = [found.reads.replace("responses", "response")] if found.reads else []
    return Evaluator(name, partial(_built_in, name, found.order), reads, found.needs_truth, found.needs_judge)


def _own(name: str, function: Any) -> Evaluator:
    from sparring.datasets.own_evaluator import OwnEvaluator

    own = OwnEvaluator(name, function)
    return Evaluator(name, own.grade, own.reads, bool(own.requires))


def _built_in(name: str, order: str, t: EvalContext, example: Example, facts: Facts) -> list[Handle]:
    truth = example.truth
    return t.evaluate(
        name,
        on=facts,
        assertions=truth.assertions,
        expected_responses=truth.by_message(facts),
        # An empty trajectory is met by any calls at all, unless it has to be exact.
        expected_trajectory=truth.expected_trajectory if order == "exact" else truth.expected_trajectory or None,
    )


def _tool_order(t: EvalContext, example: Example, facts: Facts) -> list[Handle]:
    names = example.truth.expected_trajectory
    return [t.tool_order(names)] if names else []


def _each_response(
    name: str, compare: Callable[[Any, Any], Score], t: EvalContext, example: Example, facts: Facts
) -> list[Handle]:
    expected = example.truth.by_message(facts)
    played = exchanges(facts) if expected else []
    handles = []
    for index, wanted in enumerate(expected):
        if wanted is not None:
            output = played[index].output if index < len(played) else None
            handle = t.check(output, expect.Expectation(f"{name}({preview(wanted, 60)})", partial(compare, wanted)))
            handles.append(handle.label(f"turn {index + 1}") if len(expected) > 1 else handle)
    return handles


def _comparing(name: str, compare: Callable[[Any, Any], Score], threshold: float | None = None) -> Evaluator:
    return Evaluator(name, partial(_each_response, name, compare), ["expected_response"], threshold=threshold)


_KEYLESS = {
    "contains": _comparing("contains", comparisons.contains),
    "equals": _comparing("equals", comparisons.equals),
    "similarity": _comparing("similarity", comparisons.similarity, SIMILAR_ENOUGH),
    "tool_order": Evaluator("tool_order", _tool_order, ["expected_trajectory"]),
}
