"""`@sparring.tool`: a function that reports its own calls during a turn, and that an eval can stub."""

import inspect
import re
import sys
from collections.abc import Awaitable, Callable, Collection, Iterator
from functools import partial, wraps
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any, TypeVar, cast, overload

from sparring.core.ambient import PLACE, Place, TrialState
from sparring.core.errors import TrialError, UsageError, describe
from sparring.core.log import SessionLog
from sparring.core.stubs import Stub
from sparring.core.tracebacks import is_library

_Function = TypeVar("_Function", bound=Callable[..., Any])

# What a framework hands a tool beside the model's arguments. It is large, and can hold clients and their keys.
_INJECTED = re.compile(
    r"\b(RunContext|RunContextWrapper|ToolContext|ToolRuntime|RunnableConfig|AgentContext|Injected\w+)\b"
)
# How a tool parks its turn in pydantic-ai and LangGraph. It is called again once the user has answered.
_PAUSES = frozenset({"ApprovalRequired", "CallDeferred", "GraphInterrupt"})

_stubbed_by: dict[str, list[TrialState]] = {}
"""Every marked name, with the trials that have stubbed it."""
_homes: dict[str, set[str]] = {}
"""Every marked name, with the modules that define a tool of that name."""


@overload
def tool(function: _Function, /, *, name: str | None = None) -> _Function: ...
@overload
def tool(function: str | None = None, /, *, name: str | None = None) -> Callable[[_Function], _Function]: ...
def tool(function: Any = None, /, *, name: str | None = None) -> Any:
    """Marks a function or method as a tool, under its own name or the one that the model knows it by.

    Put it directly above the `def`, beneath a framework's own decorator. Outside an eval it only calls the function.
    """
    if function is None or isinstance(function, str):
        return partial(tool, name=function or name)
    if not inspect.isroutine(function) or isinstance(function, staticmethod | classmethod):
        raise UsageError(
            f"@sparring.tool takes a function, not this {type(function).__name__}. "
            "Put it directly above the `def`, beneath any other decorator."
        )
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError(
            f"@sparring.tool can't mark {function.__name__}: a generator has no single result to report or to stub. "
            "Mark a function that returns its result."
        )
    name = name or function.__name__
    _stubbed_by.setdefault(name, [])
    _homes.setdefault(name, set()).add(function.__module__)
    return (_marked_async if inspect.iscoroutinefunction(function) else _marked)(function, name)


def marked_names() -> Collection[str]:
    """The names of all the tools marked so far in this process."""
    return _stubbed_by.keys()


class MarkedFor(Collection[str]):
    """The marked tools in the modules that an agent's own imports lead to.

    Another agent's marked `refund` says nothing of whether this agent's unmarked one ran.
    """

    def __init__(self, agent: Callable[..., Any]) -> None:
        self._modules: set[str] = set()
        todo = [getattr(getattr(agent, "func", agent), "__module__", "")]
        while todo:
            if (name := todo.pop()) not in self._modules and (module := sys.modules.get(name)):
                self._modules.add(name)
                if len(self._modules) == 1 or not (
                    is_library(getattr(module, "__file__", None) or "") or name.startswith("sparring")
                ):
                    todo += [home for value in list(vars(module).values()) for home in _modules_behind(value)]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and not self._modules.isdisjoint(_homes.get(name, ()))

    def __iter__(self) -> Iterator[str]:
        return filter(self.__contains__, list(_homes))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _modules_behind(value: object) -> list[str]:
    """Where a global comes from, or the functions in it if it is a table of tools."""
    kind = type(value)  # a lazy proxy may answer `isinstance` by loading itself
    if issubclass(kind, ModuleType):
        return [vars(value).get("__name__", "")]
    items: Any = cast(Any, value).values() if kind is dict else value if kind in (list, tuple) else [value]
    return [
        (item if issubclass(type(item), type | FunctionType) else type(item)).__module__ for item in islice(items, 1000)
    ]


def protect(name: str, trial: TrialState) -> None:
    """Until `trial` ends, a call to this tool that belongs to no running eval is refused: it may be that trial's."""
    if name in _stubbed_by:
        _stubbed_by[name] = [trial, *(other for other in _stubbed_by[name] if not other.ended and other is not trial)]


def is_pause(error: BaseException) -> bool:
    """Whether a tool raised this to park its turn. It goes by name, so as to import no framework."""
    return any(kind.__name__ in _PAUSES for kind in type(error).__mro__)


def _marked(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    signature = inspect.signature(function)
    is_async = inspect.iscoroutinefunction(inspect.unwrap(function))

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        place = PLACE.get()
        if place is None and not _stubbed_by[name]:
            return function(*args, **kwargs)
        stub, report = _stub(name, place), _Report(name, place, signature.bind(*args, **kwargs))
        with report:
            result = (_answer(stub) if is_async else stub.answer()) if stub else function(*args, **kwargs)
        return report.awaited(result) if inspect.iscoroutine(result) else report.completed(result)

    return call


def _marked_async(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    signature = inspect.signature(function)

    @wraps(function)
    async def call(*args: Any, **kwargs: Any) -> Any:
        place = PLACE.get()
        if place is None and not _stubbed_by[name]:
            return await function(*args, **kwargs)
        stub, report = _stub(name, place), _Report(name, place, signature.bind(*args, **kwargs))
        with report:
            return report.completed(stub.answer() if stub else await function(*args, **kwargs))

    return call


async def _answer(stub: Stub) -> Any:
    return stub.answer()


def _stub(name: str, place: Place | None) -> Stub | None:
    if place and (stub := place.trial.stubs.get(name)):
        return stub
    if place and place.trial.id and not place.trial.ended:
        return None
    if running := [trial.id for trial in _stubbed_by[name] if not trial.ended]:
        raise TrialError(
            "agent",
            f"{name} is stubbed by {running[0]}, but was called from a thread or task that belongs to no running "
            "eval, so it was not run. Start that worker during the turn, or hand it contextvars.copy_context().",
        )
    return None


class _Report:
    """One call in its session's log. Outside a turn there is no log, and nothing is written."""

    __slots__ = ("_call_id", "_log")

    def __init__(self, name: str, place: Place | None, arguments: inspect.BoundArguments) -> None:
        self._log = place.log if place else None
        if place and place.log:
            self._call_id = _request(place.log, name, _input(arguments), place.owner)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or self._log is None:
            return
        if is_pause(error):
            self._log.tool_paused(self._call_id)
        else:
            self._log.tool_settled(self._call_id, "failed", error=describe(error))

    def completed(self, result: Any) -> Any:
        if self._log:
            self._log.tool_settled(self._call_id, "completed", result)
        return result

    async def awaited(self, result: Awaitable[Any]) -> Any:
        """For an async function behind a plain decorator, which has done nothing yet when it returns."""
        with self:
            return self.completed(await result)


def _request(log: SessionLog, name: str, input: dict[str, Any], owner: str | None) -> str:
    """The id of this call. It is running, so it can't be one that was denied or has failed, however alike they are."""
    while True:
        call_id = log.tool_requested(name, input, owner=owner, witness="tool")
        call = log.tools.latest(call_id)
        if call is None or call.inferred or call.status in ("pending", "completed"):
            return call_id


def _input(arguments: inspect.BoundArguments) -> dict[str, Any]:
    """The arguments by name, as a model would have sent them."""
    input: dict[str, Any] = {}
    for position, (key, value) in enumerate(arguments.arguments.items()):
        parameter = arguments.signature.parameters[key]
        if parameter.kind is parameter.VAR_KEYWORD:
            input.update(value)
        elif position == 0 and key in ("self", "cls"):
            continue
        elif not _INJECTED.search(f"{parameter.annotation} {type(value).__name__}"):
            input[key] = value
    return input
