"""`--response-path` and `--tool-calls-path`: where a reply holds its message and its tool calls."""

from typing import Any

from sparring.core.errors import UsageError
from sparring.core.regex import regex
from sparring.core.values import preview, shorten
from sparring.targets.protocol import TurnFailed
from sparring.targets.remote.spec import Http

_PROJECTION = regex(r"\[[\]?]|\*")
"""Such a path gives an empty list when it matches nothing."""


class Paths:
    """Compiled JMESPath expressions, and how much they may read."""

    def __init__(self, spec: Http) -> None:
        self.response = _compiled(spec.response_path, "--response-path")
        self.tool_calls = _compiled(spec.tool_calls_path, "--tool-calls-path")
        self.max_reply_mb = spec.max_reply_mb

    @property
    def take_all(self) -> bool:
        """Whether the user says that the whole reply is the answer, whatever its keys suggest."""
        return bool(self.response) and self.response.expression.strip() == "@"

    def answer_in(self, body: Any) -> Any:
        if self.response:
            found = search(self.response, body)
            return None if found == [] and _PROJECTION.search(self.response.expression) else found
        return body.get("result") if isinstance(body, dict) else None


def _compiled(expression: str | None, flag: str) -> Any:
    if expression is None:
        return None
    import jmespath

    try:
        return jmespath.compile(expression)
    except jmespath.exceptions.JMESPathError as error:
        raise UsageError(f"{flag} {expression!r} isn't JMESPath, such as 'choices[0].text'. {error}") from None


def search(path: Any, body: Any) -> Any:
    try:
        return path.search(body)
    except (ValueError, TypeError) as error:  # JMESPath's own errors are ValueErrors
        problem = f"The path {path.expression!r} can't be applied to {preview(body)}: {shorten(str(error))}"
        raise TurnFailed("malformed_reply", problem) from None
