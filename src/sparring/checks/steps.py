"""A tool call as an eval writes it: a step of a trajectory, or a call in a scripted reply."""

from collections.abc import Sized
from typing import Any, Literal, get_args

from msgspec import UNSET, Struct

from sparring.checks.matchers import pinned
from sparring.core.errors import UsageError
from sparring.core.options import check_choice
from sparring.core.records import CallStatus

Order = Literal["exact", "in_order", "any_order"]
_STATUSES = get_args(CallStatus)


class CallSpec(Struct, frozen=True, gc=False):
    name: str
    input: Any = UNSET
    output: Any = UNSET
    status: CallStatus | None = None
    id: str | None = None


def call(
    name: str, input: Any = UNSET, *, output: Any = UNSET, status: CallStatus | None = None, id: str | None = None
) -> CallSpec:
    """A tool call. In a trajectory, `input` and `output` are matchers; in a script, `input` is the arguments."""
    if status is not None:
        check_status(status)
    return CallSpec(checked_name(name), pinned(input), output if output is UNSET else pinned(output), status, id)


def check_status(status: str) -> None:
    check_choice("A call's status", status, _STATUSES)


def checked_name(name: object) -> str:
    if not isinstance(name, str) or not name:
        raise UsageError(f'A name is text, such as "refund", and this one is {name!r}.')
    return name


def refuse_empty(steps: Sized, assertion: str, instead: str) -> None:
    if not steps:
        raise UsageError(f"{assertion}([]) has no steps, so anything would meet it. {instead}")


def refuse_unordered(steps: object) -> None:
    if isinstance(steps, set | frozenset) and len(steps) > 1:
        raise UsageError("These steps are a set, whose order changes from run to run. Put them in a list.")
