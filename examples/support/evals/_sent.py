"""A file whose name starts with an underscore holds no evals."""

from collections.abc import Callable


def ends_with_result(text: str) -> Callable[[list[dict]], bool]:
    """A matcher for a `model.call`'s messages: the last is a tool's result that holds `text`."""
    return lambda messages: messages[-1]["role"] == "tool" and text in messages[-1]["content"]
