"""What an eval puts in the place of a real tool."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import count
from typing import Any


class Stub:
    """Answers calls with `results` in order, and then repeats the last. A result that is an exception is raised."""

    __slots__ = ("_calls", "name", "results")

    def __init__(self, name: str, results: Sequence[Any]) -> None:
        self.name = name
        self.results = tuple(results)
        self._calls = count()

    def answer(self) -> Any:
        result = self.results[min(next(self._calls), len(self.results) - 1)]
        if is_exception(result):
            raise result
        return deepcopy(result)  # evals share these values, and an agent may change what it is handed


def is_exception(value: object) -> bool:
    return isinstance(value, BaseException) or (isinstance(value, type) and issubclass(value, BaseException))
