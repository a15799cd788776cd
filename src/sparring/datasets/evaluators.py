"""`--evaluators`: what grades an example."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, cast

from msgspec import Struct
from msgspec.structs import replace

from sparring.checks.score import Score, checked_threshold
from sparring.core.errors import UsageError, did_you_mean
from sparring.core.facts import Facts
from sparring.core.options import as_tuple
from sparring.datasets import comparisons
from sparring.datasets.example import Example
from sparring.datasets.own_evaluator import OwnEvaluator
from sparring.evals.context import EvalContext
from sparring.evals.handle import Handle
from sparring.judging import evaluators as judged
from sparring.judging.exchanges import Exchange, exchanges
from sparring.judging.ground_truth import GroundTruth
from sparring.runtime.imports import import_attribute

DEFAULTS = ("expected_response", "assertions", "tool_order")
NONE = "none"
SIMILAR_ENOUGH = 0.8

Names = str | Iterable[Any] | Callable[..., Any] | None
"""Names, or a string of them with commas between. From Python, a function may stand for its `module:attr`."""


class Evaluator(Struct, frozen=True):
    name: str
    grade: Callable[[EvalContext, Example, Facts], list[Handle]]
    """Records its results. It has none if the example holds nothing for it."""
    reads: Sequence[str] = ()
    """The kinds of ground truth that it grades."""
    requires: Sequence[str] = ()
    """The `truth_kinds` without which it has nothing to grade."""
    needs_judge: bool = False
    threshold: float | None = None
    named: bool = True
    """The user asked for it, so it must apply to something. A default needn't."""
    of_calls: bool = False
    """It grades tool or skill calls, so only a run can show whether it applies."""


def stand_in(name: str) -> Evaluator:
    """An evaluator that records nothing. With it, a row that nothing grades here passes if its turns complete."""
    return Evaluator(name, grades_nothing)


def grades_nothing(t: EvalContext, example: Example, facts: Facts) -> list[Handle]:
    return []


def truth_kinds(truth: GroundTruth) -> frozenset[str]:
    """The fields that have something to grade, and "any_expected_trajectory" even if that one is an empty list."""
    return frozenset(truth.pieces() + ([] if truth.expected_trajectory is None else ["any_expected_trajectory"]))


def split_names(names: Names) -> list[Any]:
    """The names and functions that were given, once each. It is empty for the defaults."""
    given = as_tuple(names)
    parts = [part for each in given for part in (map(str.strip, each.split(",")) if isinstance(each, str) else [each])]
    parts = [part for position, part in enumerate(parts) if part and part not in parts[:position]]
    if names is not None and not parts:
        raise UsageError(f"--evaluators is empty. Name some, or {NONE}, or leave it out for the defaults.")
    if NONE in parts and len(parts) > 1:
        raise UsageError(f"--evaluators {NONE} means that nothing is graded, so it goes with no other.")
    return parts


def choose_all(names: Sequence[Any]) -> list[Evaluator]:
    return [choose(name) for name in names] or [replace(_named(name), named=False) for name in DEFAULTS]


def choose(given: Any) -> Evaluator:
    """The evaluator for a function, or for a name, which may have a threshold as in `similarity=0.9`."""
    if not isinstance(given, str):
        return _own(getattr(given, "__name__", type(given).__name__), given)
    if given == NONE:
        return stand_in(NONE)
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
    """Whether Sparring runs this evaluator itself. Only AWS may know others, such as an account's own."""
    name = name_and_threshold(given)[0]
    return ":" in name or given == NONE or name in _KEYLESS or name in judged.evaluator_names()


def _named(name: str) -> Evaluator:
    if name == NONE:
        raise UsageError(f"--evaluators {NONE} grades nothing, so it takes no threshold.")
    if name in _KEYLESS:
        return _KEYLESS[name]
    if ":" in name:
        return _own(name, import_attribute(name, "evaluator"))
    if not is_local(name) and not name.startswith("Builtin."):
        builtin = [each for each in judged.evaluator_names() if each.casefold() == f"builtin.{name}".casefold()]
        hint = did_you_mean(builtin[0] if builtin else name, [*_KEYLESS, NONE, *judged.evaluator_names()])
        others = f" Use {', '.join(dict.fromkeys([*_KEYLESS, *DEFAULTS]))}, a Builtin.… name or module:function."
        raise UsageError(f"There is no evaluator named {name!r}.{hint or others}")
    found = judged.find_evaluator(name)
    reads = [found.reads.replace("responses", "response")] if found.reads else []
    requires = ["any_expected_trajectory"] if found.order == "exact" else reads if found.needs_truth else []
    of_calls = found.level in ("tool", "skill")
    return Evaluator(name, partial(_built_in, found), reads, requires, found.needs_judge, of_calls=of_calls)


def _own(name: str, function: Any) -> Evaluator:
    own = OwnEvaluator(name, function)
    requires = [kind.replace("expected_trajectory", "any_expected_trajectory") for kind in own.requires]
    return Evaluator(name, own.grade, own.reads, requires)


def _built_in(found: judged.BuiltinEvaluator, t: EvalContext, example: Example, facts: Facts) -> list[Handle]:
    truth = example.truth
    # An empty trajectory is met by any calls at all, unless it has to be exact.
    names = truth.expected_trajectory if found.order == "exact" else truth.expected_trajectory or None
    return t._evaluate(
        found, facts, replace(truth, expected_responses=truth.by_message(facts), expected_trajectory=names)
    )


def _tool_order(t: EvalContext, example: Example, facts: Facts) -> list[Handle]:
    steps = example.truth.steps()
    return [t._steps("tool_order", steps, "in_order", None, any_status=True)] if steps else []


def _each_response(
    name: str, compare: Callable[[Any, Any], Score], t: EvalContext, example: Example, facts: Facts
) -> list[Handle]:
    expected = example.truth.by_message(facts)
    # Data that no schema can have asked for, as at the end of a server's stream, is only beside what was said.
    has_both = "structured_output" not in facts.observes and any(turn.message and turn.data for turn in facts.turns)
    played = facts.turns if (len(facts.turns) == 1 or not expected) and not has_both else exchanges(facts)
    handles = []
    for index, wanted in enumerate(expected):
        if wanted is not None:
            result = t._trial.open(f"{name}({comparisons.shown(name, wanted)})", depth=None)
            output, asked = (played[index].output, played[index].input) if index < len(played) else (None, None)
            if has_both and output is not None and not comparisons.is_json(wanted):
                output = cast(Exchange, played[index]).last_words() or output
            t._trial.evaluate(result, comparisons.best, compare, wanted, output, asked)
            handles.append(Handle(result).label(f"turn {index + 1}") if len(expected) > 1 else Handle(result))
    return handles


def _comparing(name: str, compare: Callable[[Any, Any], Score], threshold: float | None = None) -> Evaluator:
    kinds = ["expected_response"]
    return Evaluator(name, partial(_each_response, name, compare), kinds, kinds, threshold=threshold)


_KEYLESS = {
    "contains": _comparing("contains", comparisons.contains),
    "equals": _comparing("equals", comparisons.equals),
    "numeric": _comparing("numeric", comparisons.numeric),
    "similarity": _comparing("similarity", comparisons.similarity, SIMILAR_ENOUGH),
    "tool_order": Evaluator("tool_order", _tool_order, ["expected_trajectory"], ["expected_trajectory"]),
}
