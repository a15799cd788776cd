"""`@sparring.tool`: a function that reports its own calls during a turn, and that an eval can stub."""

import inspect
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Set
from functools import partial, wraps
from typing import Any, TypeVar, cast, overload

from msgspec import Struct

from sparring.core.arguments import defaults_of
from sparring.core.errors import TrialError, UsageError
from sparring.core.log import SessionLog
from sparring.core.regex import regex
from sparring.core.values import as_text
from sparring.runtime.context import CURRENT, TrialContext, TrialState
from sparring.tools.dispatch import Body, LoggedCall, note_inner, resolved, run_tool
from sparring.tools.rules import RUNS, note_if_unseen

_Function = TypeVar("_Function", bound=Callable[..., Any])

# What a framework hands a tool beside the model's arguments. It is large, and can hold clients and their keys.
_INJECTED = regex(
    r"\b(RunContext|RunContextWrapper|ToolContext|ToolRuntime|RunnableConfig|AgentContext|CallbackManagerForToolRun|Injected\w+)\b"
)


class Mark(Struct, frozen=True):
    """A function that reports its own calls."""

    name: str
    function: Body
    """The code that does the tool's work."""
    marked_in: str = ""
    """The module that called `sparring.tool`. It is empty for a function that `Config(tools=…)` lists."""

    @property
    def listed(self) -> bool:
        return not self.marked_in

    @property
    def defined_in(self) -> str:
        return self.function.__module__ or self.marked_in


class Watched(Collection[str]):
    """One session's watched tools: the agent's `names`, of which those that are `shared` count once they have run."""

    def __init__(self, names: Collection[str], shared: Callable[[], Set[str]]) -> None:
        self._names, self._shared, self.ran = names, shared, set[str]()
        self.on_servers: frozenset[str] = frozenset()
        """The tools of the MCP servers that the session has used."""

    def unproved(self) -> Set[str]:
        return self._shared() - self.ran

    def __contains__(self, name: object) -> bool:
        return name in self.on_servers or (name in self._names and name not in self.unproved())

    def __iter__(self) -> Iterator[str]:
        return filter(self.__contains__, self.on_servers.union(self._names))

    def __len__(self) -> int:
        return sum(1 for _ in self)


MARKS: dict[object, Mark] = {}
"""One for each `def`, though a factory may mark a new function on every turn."""
_stubbed_by: dict[str, list[TrialState]] = {}
"""Every marked or watched name, with the trials that have stubbed it."""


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
    mark = Mark(name or function.__name__, function, sys._getframe(1).f_globals.get("__name__", "__main__"))
    MARKS[mark.name, mark.marked_in, mark.defined_in, function.__qualname__] = mark
    return reporting(mark)


def protect(name: str, trial: TrialState) -> None:
    """Refuses, until `trial` ends, any call to this tool that belongs to no running eval: it may be that trial's."""
    if name in _stubbed_by:
        _stubbed_by[name] = [trial, *(other for other in _stubbed_by[name] if not other.ended and other is not trial)]


def reporting(mark: Mark) -> Body:
    """The function that stands in front of a marked or watched one."""
    name, function = mark.name, mark.function
    signature = inspect.signature(function)
    is_async = any(map(inspect.iscoroutinefunction, (function, inspect.unwrap(function))))
    injected = {key for key, parameter in signature.parameters.items() if _INJECTED.search(str(parameter.annotation))}
    defaults = defaults_of(function)
    _stubbed_by.setdefault(name, [])

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        context = CURRENT.get()
        if context is None or context.trial.ended or not context.trial.id:
            note_if_unseen(name, context)
            _refuse_outside_its_eval(name, context)
        if context is None or _is_answered(mark, outer := cast("LoggedCall | None", context.tool)):
            return function(*args, **kwargs)
        try:
            input, misfit = _input(signature.bind(*args, **kwargs), injected), None
        except TypeError as error:
            input, misfit = kwargs, TypeError(f"{function.__name__}() {error}")
        log_id = "" if mark.listed and _is_helper(name, context, outer) else log_request(context, name, input, defaults)
        logged = LoggedCall(context, name, input, log_id, function=function)
        if misfit:
            logged.mode = "refused"
            with logged:
                raise misfit
        if mark.listed and context.log:
            logged.listed_at = len(context.log.facts.events)
        real = partial(function, *args, **kwargs)
        return run_tool(logged, real, _awaiting) if is_async else run_tool(logged, real)

    @wraps(function)
    async def async_call(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    return async_call if inspect.iscoroutinefunction(function) else call


def _is_answered(mark: Mark, outer: LoggedCall | None) -> bool:
    """Whether the running call already stands for this one: as its stub, its recording, or its mark."""
    if outer is None or outer.name != mark.name:
        return False
    return not outer.is_real or (mark.listed and outer.listed_at is None)


def _is_helper(name: str, context: TrialContext, outer: LoggedCall | None) -> bool:
    """Whether a listed function is calling this one for itself. Once it has asked a model, it may be an agent."""
    if outer is None or outer.listed_at is None or context.log is None or outer.context.owner != context.owner:
        return False
    events = context.log.facts.events[outer.listed_at :]
    if outer.settled or any(event.type == "model.call" and event.data.get("messages") for event in events):
        return False
    return not _dispatches(outer, name, context.log)


def _dispatches(outer: LoggedCall, name: str, log: SessionLog) -> bool:
    """Whether `outer` was told to run this tool: by its arguments, or by a model that asked for it and not `outer`."""
    while not outer.log_id and isinstance(outer.context.tool, LoggedCall):
        outer = outer.context.tool
    if (logged := log.tools.latest(outer.log_id)) is None:
        return False
    if re.search(rf"\b{re.escape(name)}\b", as_text(logged.input)):
        return True
    if log.facts.events[logged.event_index].data.get("inferred"):
        return False
    return any(call.name == name and call.inferred and call.status == "pending" for call in log.facts.tool_calls)


async def _awaiting(body: Body) -> Any:
    return await resolved(body())


def _refuse_outside_its_eval(name: str, context: TrialContext | None) -> None:
    if context and name in context.trial.stubs:
        return
    held = [f"stubbed by {trial.id}" for trial in _stubbed_by[name] if not trial.ended]
    held += ["in `record_tools`" for rules in RUNS if rules.records(name) and rules.is_playing()]
    if held:
        raise TrialError(
            "agent",
            f"{name} is {held[0]}, but was called from a thread or task that belongs to no running eval, so it was "
            "not run. Start that worker during the turn, or hand it contextvars.copy_context().",
        )


def log_request(context: TrialContext, name: str, input: dict[str, Any], defaults: Mapping[str, Any]) -> str:
    """Logs a call that is starting. It can't be one that was denied or has failed, however alike they are."""
    call_id = ""
    note_inner(context, name)
    if context.log and isinstance(watched := context.log.facts.watched, Watched):
        watched.ran.add(name)
    while log := context.log:
        earlier = len(log.facts.events)
        call_id = log.tool_requested(name, input, owner=context.owner, source="tool")
        call = log.tools.latest(call_id)
        if call is None or call.inferred or call.status in ("pending", "completed"):
            if call and call.event_index < earlier:  # a call that was logged just now has this input already
                log.tool_given(call_id, input, defaults)
            break
    return call_id


def _input(arguments: inspect.BoundArguments, injected: set[str]) -> dict[str, Any]:
    """The arguments by name, as a model would have sent them."""
    input: dict[str, Any] = {}
    for position, (key, value) in enumerate(arguments.arguments.items()):
        parameter = arguments.signature.parameters[key]
        if parameter.kind is parameter.VAR_KEYWORD:
            input.update(value)
        elif position == 0 and key in ("self", "cls"):
            continue
        elif key not in injected and not _INJECTED.search(type(value).__name__):
            input[key] = value
    return input
