"""A user's function as an evaluator. It is handed whatever its parameters name."""

import inspect
from collections.abc import Callable
from typing import Any

from sparring.checks.turns import TEXT_IN_DATA
from sparring.checks.visibility import need
from sparring.core.errors import UsageError, did_you_mean
from sparring.core.facts import Facts
from sparring.core.values import as_text, preview, snapshot
from sparring.datasets.example import Example
from sparring.datasets.spellings import TRUTH_KEYS
from sparring.evals.context import EvalContext
from sparring.evals.handle import Handle
from sparring.evals.session import Records
from sparring.judging.exchanges import exchanges
from sparring.judging.ground_truth import right_answers
from sparring.runtime.threads import call_sync_or_async

_PARAMETERS = (
    "input",
    "output",
    *TRUTH_KEYS,
    "tool_calls",
    "transcript",
    "id",
    "metadata",
    "context",
    "state",
    "facts",
)


class _DictOutput(dict[str, Any]):
    """An output that is an object, for an evaluator that may take it for text."""

    def __contains__(self, wanted: object) -> bool:
        return super().__contains__(wanted) or _refuse_words(wanted, self, list(self.values()))


class _ListOutput(list[Any]):
    """Likewise a list. One of texts alone, such as labels, is meant to be searched by its items."""

    def __contains__(self, wanted: object) -> bool:
        return super().__contains__(wanted) or _refuse_words(wanted, self, self)


def _refuse_words(wanted: object, output: Any, values: list[Any]) -> bool:
    """False, unless `in` would have found these words if the output were text."""
    if isinstance(wanted, str) and wanted.casefold() in as_text(values[:]).casefold():
        kind, parts = ("dict", "keys") if isinstance(output, dict) else ("list", "whole items")
        raise UsageError(
            f"The agent gave data, so `{wanted!r} in output` looks only at its {parts}: {preview(output)}."
            f" Search a part of it, or declare `output: {kind}` if you mean that. {TEXT_IN_DATA}"
        )
    return False


class OwnEvaluator:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        try:
            parameters = inspect.signature(function).parameters.values()
        except (TypeError, ValueError):
            raise UsageError(f"The evaluator {name!r} is a {type(function).__name__}, not a function.") from None
        required = [
            p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        ]
        for parameter in required:
            if parameter not in _PARAMETERS:
                hint = did_you_mean(parameter, _PARAMETERS) or f" It may take {', '.join(_PARAMETERS)}."
                raise UsageError(f"The evaluator {name!r} takes {parameter!r}, which no example has.{hint}")
        self._name, self._function = name, function
        self._takes = [parameter.name for parameter in parameters if parameter.name in _PARAMETERS]
        if not self._takes:
            raise UsageError(f"The evaluator {name!r} takes none of {', '.join(_PARAMETERS)}, so it can grade nothing.")
        self._output_type = next((p.annotation for p in parameters if p.name == "output"), None)
        self.reads = [each for each in TRUTH_KEYS if each in self._takes]
        self.requires = [each for each in TRUTH_KEYS if each in required]

    def grade(self, t: EvalContext, example: Example, facts: Facts) -> list[Handle]:
        """Calls the function for each expected response, if it takes those, or else once for the last exchange."""
        truth, played = example.truth, exchanges(facts)
        whole = {"assertions": truth.assertions or None, "expected_trajectory": truth.expected_trajectory}
        expected = truth.by_message(facts) if "expected_response" in self._takes else ()
        handles = []
        for index, wanted in [each for each in enumerate(expected) if each[1] is not None] or [(-1, None)]:
            answer = right_answers(wanted) or wanted
            given = {key: value for key, value in {**whole, "expected_response": answer}.items() if value is not None}
            if given.keys() >= set(self.requires):
                given.update(input=played[index].input, output=played[index].output)
                handle = t._trial.defer(t._trial.open(self._name), self._call(t, given, example, facts))._measured()
                handles.append(handle.label(f"turn {index + 1}") if len(expected) > 1 else handle)
        return handles

    async def _call(self, t: EvalContext, given: dict[str, Any], example: Example, facts: Facts) -> Any:
        if self._output_type in (str, "str") and not isinstance(output := given["output"], str | None):
            # `"sorry" not in output` would look only at a dict's keys, and pass.
            raise UsageError(f"It takes `output: str`, but the agent gave data: {preview(output)}. {TEXT_IN_DATA}")
        given = snapshot(given | {"id": example.id, "metadata": example.metadata, "context": example.truth.context})
        if self._output_type is inspect.Parameter.empty:
            if isinstance(output := given["output"], dict):
                given["output"] = _DictOutput(output)
            elif isinstance(output, list) and not all(isinstance(item, str) for item in output):
                given["output"] = _ListOutput(output)
        given["facts"] = facts
        if "transcript" in self._takes:
            given["transcript"] = facts.transcript
        if "tool_calls" in self._takes:
            need(facts, "tool_requests")
            given["tool_calls"] = Records(facts.tool_calls)
        arguments = {name: given[name] for name in self._takes if name in given}
        if "state" not in self._takes:
            return await call_sync_or_async(self._function, **arguments)
        if example.past:
            raise UsageError("A saved conversation has no `state`. Play it again with `sparring simulate`.")
        # It runs where `each` did, since a connection such as sqlite3's works only in the thread that opened it.
        answer = self._function(**arguments, state=t.state)
        return await answer if inspect.isawaitable(answer) else answer
