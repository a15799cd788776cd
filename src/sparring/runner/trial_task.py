"""Plays one trial: its body, then everything that must happen however the body ended."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextlib import asynccontextmanager, contextmanager
from contextvars import copy_context
from time import monotonic, time
from typing import Any

from msgspec import UNSET

from sparring.checks.matchers import refuse_unrun
from sparring.core.errors import Skip, UsageError
from sparring.core.records import EvalObject, Ready
from sparring.core.results import Result
from sparring.core.values import copied, safe_repr, shorten
from sparring.evals.context import EvalContext
from sparring.evals.trial import Problem, Trial, mark_errored
from sparring.runner.case import Case
from sparring.runner.own_threads import note_thread_errors
from sparring.runner.trial_result import UNANSWERED, score_at_end, trial_result
from sparring.runner.unawaited import note_lost_errors
from sparring.runtime.context import CURRENT, TrialContext
from sparring.runtime.threads import child_processes

_UNWIND_SECONDS = 1.0
"""For a body to heed its cancellation, and then for each session to close."""
_WIND_DOWN_SECONDS = 10.0
_FORKED = ". A child process is running, and a fork can deadlock beside other evals. If so, give this one serial=True"


class TrialTask:
    """Runs one trial's body and then its cleanups, and reports one result even if the user's code hangs."""

    def __init__(
        self,
        case: Case,
        trial: Trial,
        timeout: float,
        loop: asyncio.AbstractEventLoop,
        done: Callable[["TrialTask", Result], None],
    ) -> None:
        self.case, self.trial, self._timeout, self._done = case, trial, timeout, done
        self._raised = self._winding = False
        self._started_at, self._began = time(), monotonic()
        trial.state.deadline = self._began + timeout
        self._task: asyncio.Task[None] | None = asyncio.Task(self._run(True), loop=loop, name=case.id)

    async def _run(self, body: bool) -> None:
        """Runs the body, unless an earlier task hangs in it. Then it ends the sessions, scorers and cleanups."""
        case, trial = self.case, self.trial
        CURRENT.set(TrialContext(trial.state))
        if body:
            try:
                if case.error:
                    raise case.error
                if case.eval.scripted_only and trial.traffic.settings.mode == "live":
                    raise Skip("It is scripted_only, and this run is live.")
                t, function = EvalContext(trial), case.eval.function
                # It prepares for an agent, as by stubbing a tool, and `grade` runs none.
                if (each := trial.settings.config.each) and not (trial.target and trial.target.kind == "saved"):
                    await _enter(each, t)
                returned = function(t) if case.row is UNSET else function(t, _own(case.row))
                if (returned := await returned if inspect.isawaitable(returned) else returned) is not None:
                    _check_returned(returned)
            except BaseException as error:
                if isinstance(error, GeneratorExit) or self._winding:
                    return
                from sparring.runner.unreached import places_of

                self._raised, trial.ended_at = True, places_of(error)
                trial.note(error)
        if self._winding:
            return
        self._winding = True
        if trial.stopped:
            trial.state.deadline = monotonic() + _WIND_DOWN_SECONDS
        if trial.unawaited or trial.state.tasks:
            await asyncio.sleep(0)  # a task that the body made last has yet to start
        trial.closed = True
        for session in trial.sessions:
            await self._step(session._close(self._raised or trial.stopped), trial.stopped)
        for result, task in trial.scoring:
            await self._step(task, trial.stopped)
            if result.score is None and not result.errored:
                mark_errored(result, UNANSWERED, "timeout")
        while trial.cleanups:
            await self._step(_called(trial.cleanups.pop()), brief=False)
        if trial.state.threads:
            await self._step(note_thread_errors(trial), brief=False)
        self._finish()

    async def _step(self, work: Awaitable[Any], brief: bool) -> None:
        try:
            await (_briefly(work) if brief else work)
        except GeneratorExit:
            raise
        except BaseException as error:
            self.trial.note(error)

    def expire(self) -> None:
        """Acts on a missed deadline. The first time it cancels the trial; after that it leaves what hangs behind."""
        trial, task = self.trial, self._task
        if task is None:
            return
        if not trial.stopped:
            self._time_out()
            trial.state.deadline = monotonic() + (_WIND_DOWN_SECONDS if self._winding else _UNWIND_SECONDS)
            task.get_loop().call_soon(task.cancel)  # after whatever waits on `t.signal` has woken
        elif not self._winding:
            task.cancel()
            trial.state.deadline = monotonic() + _WIND_DOWN_SECONDS
            self._task = asyncio.create_task(self._run(body=False))
        else:
            task.cancel()
            copy_context().run(self._finish_abandoned)

    def _finish_abandoned(self) -> None:
        CURRENT.set(TrialContext(self.trial.state))
        self.trial.state.deadline = monotonic() + _UNWIND_SECONDS
        self._finish()

    def _time_out(self) -> None:
        self.trial.stopped = True
        if self.trial.signal:
            self.trial.signal.set()
        self.trial.problems.insert(0, Problem("timeout", f"Timed out after {self._timeout:g} s{self._waiting_for()}."))

    def _waiting_for(self) -> str:
        logs = [log for log in self.trial.session_logs if log.facts.turns and log.facts.turns[-1].status == "running"]
        pending = [call for log in logs for call in log.facts.tool_calls if call.status == "pending"]
        if started := [call for call in pending if not call.inferred] or pending:
            return f", waiting for the agent's call to {', '.join(dict.fromkeys(call.name for call in started))}"
        if logs:
            return ", waiting for the agent" + _FORKED * bool(child_processes())
        return ", after the body had ended" if self._winding else ""

    def _finish(self) -> None:
        if self._task is None:
            return
        trial = self.trial
        if trial.state.tasks:
            note_lost_errors(trial)
        score_at_end(trial, facts := trial.facts(), self._raised)
        CURRENT.set(None)  # none of the user's code runs from here on, so the watchdog has nothing to cut short
        self._task, now = None, monotonic()
        if now > trial.state.deadline and not trial.stopped:  # it held up the event loop, so nothing could tell it
            self._winding = False
            self._time_out()
        result = trial_result(self.case, trial, facts, self._raised, self._started_at, now - self._began)
        trial.state.ended, trial.state.tasks = True, None
        for step in trial.state.afterwards:
            step()
        trial.sessions.clear()  # they refer to the trial, and a cycle would wait for the garbage collector
        self._done(self, result)


def _check_returned(value: Any) -> None:
    """Refuses what may be meant as a verdict, as nothing reads it. A one-line eval returns turns or handles."""
    refuse_unrun(value, "What the eval returned")
    parts = value.values() if type(value) is dict else value if type(value) in (list, tuple) else [value]
    if not parts or not all(part is True or part is None or isinstance(part, EvalObject | Ready) for part in parts):
        raise UsageError(
            f"The eval returned {shorten(safe_repr(value))}, which checks nothing. Use `assert` or `t.check`."
        )


def _own(row: Any) -> Any:
    """A copy of the row for one trial, as trials and evals share their rows and a body may change its own."""
    try:
        return copied(row)
    except RecursionError:  # it holds itself
        return row


async def _called(function: Callable[[], Any]) -> None:
    if inspect.isawaitable(going := function()):
        await going


async def _briefly(work: Awaitable[Any]) -> None:
    task = asyncio.ensure_future(work)
    await asyncio.wait([task], timeout=_UNWIND_SECONDS)
    if not task.cancel() and not task.cancelled():
        task.result()


async def _enter(each: Callable[[Any], Any], t: EvalContext) -> None:
    """Enters the config's `each`. Like a pytest fixture, it never sees the trial's exception, and so can't hide it."""
    if inspect.isgeneratorfunction(each):
        each = contextmanager(each)
    elif inspect.isasyncgenfunction(each):
        each = asynccontextmanager(each)
    manager = each(t)
    if hasattr(manager, "__aenter__"):
        t._trial.yielded = await manager.__aenter__()
        t.cleanup(manager.__aexit__, None, None, None)
    elif hasattr(manager, "__enter__"):
        t._trial.yielded = manager.__enter__()
        t.cleanup(manager.__exit__, None, None, None)
    else:
        raise UsageError(f"The config's `each(t)` must yield or return a context manager, not {manager!r}.")
