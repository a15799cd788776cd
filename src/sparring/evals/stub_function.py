"""The function of `stub_tool(calls=…)`. An agent may catch what it raises, so its own faults go to the trial too."""

from collections.abc import Awaitable, Callable
from inspect import isawaitable
from typing import Any

from sparring.core.errors import UsageError
from sparring.evals.trial import Trial


def reporting_faults(function: Callable[..., Any], tool: str, trial: Trial) -> Callable[..., Any]:
    """`function`, such that a failed `assert` in it or a call that doesn't fit it fails the trial."""

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            result = function(*args, **kwargs)
        except AssertionError as error:
            trial.note(error)
            raise
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next is None:  # it never began
                fix = "Give it the tool's parameters and their defaults, or **arguments."
                trial.note(UsageError(f"The stub for {tool} can't take the call's arguments: {error}. {fix}"))
            raise
        return finish(result) if isawaitable(result) else result

    async def finish(result: Awaitable[Any]) -> Any:
        try:
            return await result
        except AssertionError as error:
            trial.note(error)
            raise

    return call
