"""A session and its turns, as an eval sees them."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, Unpack

from msgspec import UNSET

from sparring.checks import calls, events, turns
from sparring.checks.steps import call
from sparring.checks.visibility import seen_subagent_calls, seen_tool_calls
from sparring.core.errors import TrialError, UsageError
from sparring.core.events import Event
from sparring.core.facts import Facts
from sparring.core.records import (
    CallStatus,
    EvalObject,
    Failure,
    InputRequest,
    Ready,
    SubagentCall,
    ToolCall,
    TurnStatus,
    Usage,
)
from sparring.evals.answers import Answers, matching_requests, one_request, pending
from sparring.evals.assertions import OutputAssertions
from sparring.evals.driver import SessionDriver
from sparring.evals.requests import FilePath, TurnOptions, message_and_file
from sparring.evals.trial import Stop
from sparring.targets.protocol import TurnRequest


class Records(list[Any]):
    """Calls or events. No name is ever in them, so `"refund" not in turn.tool_calls` would always hold."""

    __slots__ = ()

    def __contains__(self, item: object) -> bool:
        if isinstance(item, str):
            raise UsageError(
                f"This list holds records, and never {item!r} itself. Use an assertion such as `not_called_tool`,"
                " or a list of each record's `name` or `type`."
            )
        return super().__contains__(item)


class Turn(OutputAssertions):
    """One `send` or `respond`, up to where the agent finished or parked."""

    __slots__ = ("_facts", "_trial", "session")

    def __init__(self, session: "Session", facts: Facts) -> None:
        self.session, self._trial, self._facts = session, session._trial, facts

    def __repr__(self) -> str:
        return f"<Turn {self.status}: {self._facts.turns[0].output!r}>"

    @property
    def session_id(self) -> str:
        return self.session.session_id

    @property
    def message(self) -> str | None:
        """The last thing that the agent said in this turn."""
        return self._facts.turns[0].message

    @property
    def data(self) -> Any:
        """Structured output, as JSON data."""
        return self._facts.turns[0].data

    @property
    def status(self) -> TurnStatus:
        return self._facts.turns[0].status

    @property
    def failure(self) -> Failure | None:
        return self._facts.turns[0].failure

    @property
    def events(self) -> list[Event]:
        return Records(self._facts.events)

    @property
    def tool_calls(self) -> list[ToolCall]:
        return Records(seen_tool_calls(self._facts))

    @property
    def subagent_calls(self) -> list[SubagentCall]:
        return Records(seen_subagent_calls(self._facts))

    @property
    def input_requests(self) -> list[InputRequest]:
        """Those on which this turn parked."""
        return self._facts.pending_input_requests.copy()

    @property
    def usage(self) -> Usage:
        """Where some tokens couldn't be seen, its counts are None, so that no limit holds by default."""
        return self._facts.usage

    def require_tool_call(
        self, name: str, input: Any = UNSET, *, output: Any = UNSET, status: CallStatus | None = None
    ) -> ToolCall:
        """The one call that matches, a completed one unless `status` is given. Otherwise the body stops."""
        step = call(name, input, output=output, status=status)
        if not self._record(f"require_tool_call({name})", calls.called_tool, (step, 1), (name,))._result.score:
            raise Stop
        return next(made for made in self._facts.tool_calls if calls.fits(step, made, "completed"))

    def expect_ok(self) -> "Turn":
        """Stops the body with an error if this turn failed."""
        if self.failure:
            raise TrialError("agent", f"Expected a turn that didn't fail, but {turns.outcome(self._facts.turns[0])}")
        return self


class Session(SessionDriver[Turn], OutputAssertions, Ready):
    """One conversation with the agent. A turn that is sent while another runs starts when that one has settled."""

    __slots__ = ()
    _facts: Facts
    _turn_type = Turn

    def __repr__(self) -> str:
        return f"<Session {self.session_id}>"

    @property
    def session_id(self) -> str:
        return self._log.session_id

    @property
    def events(self) -> list[Event]:
        return Records(self._facts.events)

    @property
    def tool_calls(self) -> list[ToolCall]:
        return Records(seen_tool_calls(self._facts))

    @property
    def transcript(self) -> str:
        """The words of both sides, with no tool activity."""
        return self._facts.transcript

    @property
    def pending_input_requests(self) -> list[InputRequest]:
        return self._facts.pending_input_requests.copy()

    @property
    def state(self) -> dict[str, Any]:
        """Where the conversation stands, as JSON data."""
        return self._log.state(self._agent.state())

    @property
    def workspace(self) -> Path:
        """This session's own copy of a command's `workspace`. It lasts until the eval's cleanups are over."""
        copied: Callable[[], Path | None] | None = getattr(self._agent, "workspace", None)
        if path := copied and copied():
            return path
        raise UsageError('This target has no workspace. One that has is Command([...], workspace="fixtures/repo").')

    def send(self, message: Any, **options: Unpack[TurnOptions]) -> Coroutine[Any, Any, Turn]:
        """Sends text or JSON data, and waits until the agent has finished or parked."""
        return self._must_await(self._play(self._request(message, None, options)))

    def start(self, message: Any, **options: Unpack[TurnOptions]) -> Coroutine[Any, Any, "LiveTurn"]:
        """Like `send`, but returns as soon as the turn has begun."""
        return self._must_await(self._start(self._request(message, None, options)))

    def send_file(
        self, message: FilePath = "", path: FilePath = "", media_type: str | None = None, **options: Any
    ) -> Coroutine[Any, Any, Turn]:
        """Sends a message and a file, in either order. A relative path starts at the calling file, or else the root."""
        text, file = message_and_file(message, path, media_type, self._trial.settings.locations)
        return self.send(text, files=[file], **options)

    def respond(self, answers: Answers, **options: Unpack[TurnOptions]) -> Coroutine[Any, Any, Turn]:
        """Answers pending requests by id, each with an option's id, text or an `Answer`."""
        return self._must_await(self._play(self._request(None, answers or {}, options)))

    def start_respond(self, answers: Answers, **options: Unpack[TurnOptions]) -> Coroutine[Any, Any, "LiveTurn"]:
        return self._must_await(self._start(self._request(None, answers or {}, options)))

    def respond_all(self, option_id: Any, **options: Unpack[TurnOptions]) -> Coroutine[Any, Any, Turn]:
        """Gives every pending request the same answer, such as "approve" or "deny"."""
        return self.respond({request.request_id: option_id for request in pending(self._facts)}, **options)

    def require_input_request(
        self, tool: Any = UNSET, *, input: Any = UNSET, prompt: Any = UNSET, kind: Any = UNSET, options: Any = UNSET
    ) -> InputRequest:
        """The one pending request that matches. Otherwise the body stops."""
        wanted = {"tool": tool, "input": input, "prompt": prompt, "kind": kind, "options": options}
        tools = (tool,) if isinstance(tool, str) else ()
        name = f"require_input_request({tool})" if tools else "require_input_request"
        if not self._record(name, one_request, (wanted,), tools)._result.score:
            raise Stop
        return matching_requests(self._facts, wanted)[0]

    def cancel(self) -> Coroutine[Any, Any, Turn | None]:
        """Cancels the running turn, or drops the requests on which the session is parked. Gives that turn."""
        self._trial.need("cancel")
        return self._must_await(self._cancel())

    async def _start(self, request: TurnRequest) -> "LiveTurn":
        self._awaited()
        begun = asyncio.get_running_loop().create_future()
        task = asyncio.create_task(self._play(request, begun))
        self._tasks += (task,)
        return LiveTurn(self, task, await begun)


class LiveTurn(EvalObject):
    """A turn that is running. The eval ends only when it has settled."""

    def __init__(self, session: Session, task: asyncio.Task[Turn], first_event: int) -> None:
        self.session, self._task, self._first_event = session, task, first_event

    @property
    def session_id(self) -> str:
        return self.session.session_id

    @property
    def events(self) -> list[Event]:
        return self._events_from(0)

    def _events_from(self, index: int) -> list[Event]:
        if self._task.done() and not self._task.cancelled():
            return self._task.result()._facts.events[index:]
        return self.session._facts.events[self._first_event + index :]

    async def result(self) -> Turn:
        return await asyncio.shield(self._task)

    async def cancel(self) -> Turn:
        """Cancels the turn, or drops the requests on which it parked, and returns it once it has settled."""
        turn = self.session._facts.turns[-1]
        return (turn.event_index == self._first_event and await self.session.cancel()) or await self.result()

    async def wait_for_event(self, type: str, data: Any = UNSET) -> Event:
        """The turn's first event that matches, past or to come. If the turn ends without one, the body stops."""
        step, log, loop = events.event_step(type, data), self.session._log, asyncio.get_running_loop()
        arrived = asyncio.Event()

        def wake(*_: object) -> None:
            with suppress(RuntimeError):  # an abandoned thread may outlive the loop
                loop.call_soon_threadsafe(arrived.set)

        log.watchers += (wake,)
        self._task.add_done_callback(wake)
        try:
            seen = 0
            while True:
                arrived.clear()
                with log.lock:
                    over, fresh = self._task.done(), self._events_from(seen)
                if found := next(filter(step.fits, fresh), None):
                    return found
                if over:
                    break
                seen += len(fresh)
                await arrived.wait()
        finally:
            log.watchers = tuple(watcher for watcher in log.watchers if watcher is not wake)
            self._task.remove_done_callback(wake)
        (await self.result())._record(f"wait_for_event({type})", events.event, (step,))
        raise Stop
