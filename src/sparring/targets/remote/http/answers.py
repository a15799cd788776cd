"""The answer in a reply's JSON, whether that came whole or as a frame of a stream."""

from collections.abc import Callable
from typing import Any

from sparring.core.errors import describe
from sparring.core.log import SessionLog
from sparring.core.values import preview
from sparring.targets.protocol import Settled, TurnFailed
from sparring.targets.remote.http.paths import Paths
from sparring.targets.remote.http.strands import StrandsReader, is_message
from sparring.targets.reported_errors import raise_reported_error

NO_DATA = Settled()


def read_strands(read: Callable[..., None], frame: Any, what: str = "frame") -> None:
    try:
        read(frame)
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        problem = f"The agent sent a malformed Strands {what} ({describe(error)}): {preview(frame)}"
        raise TurnFailed(f"malformed_{what}", problem) from None


def checked_answer(body: Any, paths: Paths) -> Any:
    """The answer in a body that reports no error. An error is raised even if the path can't be applied to it."""
    answer = None
    try:
        answer = paths.answer_in(body)
    finally:
        raise_reported_error(body, answer)
    for envelope in _holding(body, answer)[1:] if answer and isinstance(answer, str) else ():
        raise_reported_error(envelope, answer)
    return answer


def _holding(data: Any, answer: str) -> list[dict[str, Any]]:
    """The objects that the answer is inside of, from the outermost."""
    for value in data.values() if isinstance(data, dict) else ():
        if value is answer:
            return [data]
        if inner := _holding(value, answer):
            return [data, *inner]
    return []


def settle_with(answer: Any, log: SessionLog) -> Settled:
    if isinstance(answer, str):
        log.message(answer)
    elif is_message(answer):
        read_strands(StrandsReader(log).message, answer, "reply")
    elif answer is None:
        raise TurnFailed("no_message", "The agent answered null. Have it return its reply, or set --response-path.")
    else:
        return Settled(answer)
    return NO_DATA


def unmatched(paths: Paths, sample: Any) -> TurnFailed:
    where = (
        f"--response-path {paths.response.expression!r} matches nothing in" if paths.response else "No message is in"
    )
    fix = "" if paths.response else " Name its place with --response-path."
    return TurnFailed("no_message", f"{where} the agent's reply: {preview(sample, 500)}.{fix}")
