"""Follows a framework's tool calls and subagents from request to outcome, and writes them to the log.

A framework's options don't reach an agent that a tool runs for itself, so each target patches a few public methods
of its framework's classes. A patch acts only inside a `Scope`, and no agent, graph or tool is ever changed.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from inspect import iscoroutinefunction
from threading import Lock
from typing import Any

from msgspec.structs import replace

from sparring.core.errors import describe
from sparring.core.json_text import from_json
from sparring.core.log import SessionLog
from sparring.core.open_calls import OpenCalls
from sparring.core.records import CallStatus
from sparring.runtime.context import CURRENT, TrialContext
from sparring.runtime.patching import Patches
from sparring.tools.dispatch import LoggedCall, is_pause, note_inner
from sparring.tools.rules import note_if_unseen


class TrackedCall(LoggedCall, kw_only=True):
    """A call that a framework's model requested. It waits in its tracker while it is neither running nor settled."""

    tracker: "ToolTracker"
    id: str | None
    """The framework's id, which may not be the log's."""
    hooked: bool = True
    """Whether a hook would see its tool run."""
    delegated: bool = False
    """Its tool was seen to run a subagent."""
    subagent_parked: bool = False

    def settle(
        self, status: CallStatus, output: Any = None, error: str | None = None, *, inferred: bool = False
    ) -> None:
        self.tracker.stop_waiting(self)
        if self.mode is None and status == "failed" and self.hooked and not inferred:
            self.mode = "refused"
        super().settle(status, output, error, inferred=inferred)

    def pause(self, reason: tuple[Any, ...] = ()) -> None:
        self.paused_by = reason
        self.tracker.wait(self)


class Scope(TrialContext, frozen=True, gc=True, kw_only=True):
    """The context of code that runs inside a framework target's turn."""

    tracker: "ToolTracker"
    call: TrackedCall | None = None
    """The tool that is running."""
    nested: bool = False
    """The target's own agent has started, so any other is a subagent."""
    entering: object = None
    """An agent whose run is logged already, for a framework whose entry points call each other."""


def current_scope() -> Scope | None:
    context = CURRENT.get()
    if not isinstance(context, Scope):
        return None
    return context if context.role == "agent" or (context.role == "internal" and context.tool) else None


def patch_in_turns(patches: Patches, owner: type, name: str, hook: Callable[..., Any]) -> None:
    """Makes a method call `hook(scope, original, ...)` inside a framework target's turn, and nowhere else."""

    def call(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        scope = current_scope()
        return hook(scope, original, *args, **kwargs) if scope else original(*args, **kwargs)

    async def async_call(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    patches.wrap(owner, name, async_call if iscoroutinefunction(hook) else call)


@contextmanager
def entered(scope: Scope) -> Iterator[Scope]:
    token = CURRENT.set(scope)
    try:
        yield scope
    finally:
        CURRENT.reset(token)


def shield_if_threaded(run: Awaitable[Any], threaded: bool) -> Awaitable[Any]:
    """Lets a tool that runs in a thread, which a cancel can't stop, go on until the log has its real outcome."""
    return asyncio.shield(run) if threaded else run


def tool_input(arguments: Any) -> Any:
    """A model's arguments as data, or as they came if they are no JSON."""
    return {} if arguments in (None, "") else from_json(arguments)


class ToolTracker:
    """One session's calls. Its methods may be called from any thread."""

    def __init__(self, log: SessionLog) -> None:
        self.log = log
        self.known_ids: set[str | None] = set()
        self.offered: set[str] = set()
        """The agents' own tools, for a framework in which a tool may also wrap one that no model knows of."""
        self.wrappers: dict[object, object] = {}
        """Wrapped tools, for a framework that needs the same wrapper each time."""
        self._waiting = OpenCalls[TrackedCall]()
        self._running: set[Future[None]] = set()
        self._parked_subagents: dict[tuple[str, str | None, TrackedCall | None], list[str]] = {}
        self._lock = Lock()

    def responded(self, scope: Scope, thoughts: list[str], input_tokens: int, output_tokens: int) -> None:
        """Reports a model's response. Its reasoning is left out if the model's traffic has already shown it."""
        if not self.log.facts.turns[-1].model_usage.model_calls:
            for thought in filter(None, thoughts):
                self.log.reasoning(thought, owner=scope.owner)
        if input_tokens or output_tokens:
            self.log.usage_reported(input_tokens, output_tokens)

    def request(self, scope: Scope, name: str, input: Any, id: str | None) -> TrackedCall:
        call = self._logged(scope, name, input, id)
        self.wait(call)
        return call

    def waiting(self) -> list[TrackedCall]:
        """The calls that were requested, and are neither running nor settled."""
        with self._lock:
            return list(self._waiting)

    def find(self, id: str | None, name: str | None = None, input: Any = None) -> TrackedCall | None:
        """A waiting call by its id, or by its name and input where there is none. Subagents may share an id."""
        calls = list(self._waiting[id]) if id else [call for call in self.waiting() if call.input == input]
        calls = [call for call in calls if name in (None, call.name)]
        return next((call for call in calls if call.input == input), calls[0] if calls else None)

    @contextmanager
    def running(
        self, scope: Scope, name: str, input: Any, id: str | None, *, as_asked: bool = False
    ) -> Iterator[TrackedCall]:
        """Gives the call to pass to `run_tool`, and makes it the scope's running tool.

        A run that nothing was waiting for is a call of its own, so a tool that runs twice, or though denied, shows.
        `as_asked` says that `input` may differ from the request's only by the framework's own validation.
        """
        note_if_unseen(name, scope)
        call = self.find(id, name, input)
        if call is None or not self.stop_waiting(call):
            call = self._logged(scope, name, input, id)
        if not as_asked:
            self.log.tool_given(call.log_id, input, {})
        call.paused_by, call.subagent_parked, call.mode, call.arguments = None, False, None, input
        call.context = replace(scope, owner=call.context.owner)  # the branch that runs it, for the recording
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()
        self._running.add(done)
        try:
            with entered(replace(scope, call=call, entering=None)):
                yield call
        finally:
            self._running.discard(done)
            done.set_result(None)

    async def idle(self) -> None:
        """Waits for the tools that a cancel could not stop, as they run in threads."""
        for done in self._running.copy():
            await asyncio.wrap_future(done)

    def running_agent(self, scope: Scope, name: str | None, input: Any) -> AbstractContextManager[Scope]:
        """Gives the scope of an agent's run: the target's own agent if this is the first, or else a subagent."""
        if scope.nested or scope.call:
            return self.delegating(scope, name, input)
        return entered(replace(scope, nested=True))

    def agent_returned(self, scope: Scope, output: Any) -> None:
        """Logs a subagent's last words and its end. The session does so for the target's own agent."""
        if scope.owner:
            if output and isinstance(output, str):
                self.log.message(output, owner=scope.owner)
            self.subagent_ended(scope, output)

    def subagent_parked(self, parent: Scope, child: Scope) -> None:
        if child.owner and (call := self.log.subagents.latest(child.owner)):
            with self._lock:
                self._parked_subagents.setdefault((call.name, parent.owner, parent.call), []).append(child.owner)
        if parent.call:
            parent.call.subagent_parked = True

    def subagent_ended(self, child: Scope, output: Any = None, error: BaseException | None = None) -> None:
        if error is None:
            self.log.subagent_settled(child.owner or "", "completed", output)
        else:
            self.log.subagent_settled(child.owner or "", "failed", error=describe(error))

    def hide(self, subagent: str) -> None:
        """Makes the turn's tools unknown, as the agent has handed work to one whose steps can't be seen."""
        why = f"The agent handed work to {subagent}, whose steps can't be seen."
        self.log.hidden("subagents", why=why, remedy="Stub the tool that runs it, or test it as a target of its own.")

    @contextmanager
    def delegating(self, scope: Scope, name: str | None, input: Any) -> Iterator[Scope]:
        """Enters the scope of a `subagent`."""
        with self.subagent(scope, name, input) as child, entered(child):
            yield child

    @contextmanager
    def subagent(self, scope: Scope, name: str | None, input: Any) -> Iterator[Scope]:
        """Gives the scope of a subagent that is starting or resuming. The caller reports its end, unless it raises."""
        name = name or (scope.call.name if scope.call else "agent")
        note_inner(scope, name)
        with self._lock:
            parked = self._parked_subagents.get((name, scope.owner, scope.call))
            resumed = parked.pop(0) if parked else None
        owner = resumed or self.log.subagent_started(name, input, owner=scope.owner)
        child = replace(scope, call=None, owner=owner, nested=True)
        if scope.call:
            scope.call.delegated = True
        try:
            yield child
        except BaseException as error:
            if is_pause(error):
                self.subagent_parked(scope, child)
            else:
                self.subagent_ended(child, error=error)
            raise

    def drop_subagents(self, reason: str) -> None:
        with self._lock:
            parked, self._parked_subagents = self._parked_subagents, {}
        for call_ids in parked.values():
            for call_id in call_ids:
                self.log.subagent_settled(call_id, "rejected", error=reason)

    def _logged(self, scope: Scope, name: str, input: Any, id: str | None) -> TrackedCall:
        self.known_ids.add(id)
        note_inner(scope, name)
        log_id = self.log.tool_requested(name, input, id, owner=scope.owner)
        return TrackedCall(scope, name, input, log_id, tracker=self, id=id)

    def wait(self, call: TrackedCall) -> None:
        with self._lock:
            self._waiting.add(call.id, call)

    def stop_waiting(self, call: TrackedCall) -> bool:
        """Returns whether the call was waiting."""
        with self._lock:
            return self._waiting.remove(call.id, call)
