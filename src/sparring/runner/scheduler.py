"""The bounded pool: streams cases in, runs their trials, and hands on the results."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from time import monotonic
from typing import Any, Protocol

from msgspec import Struct

from sparring.core.ambient import TrialState
from sparring.core.errors import UsageError
from sparring.core.results import EvalResult, Result
from sparring.core.verdicts import conclude
from sparring.evals.trial import Trial
from sparring.runner.attempt import Attempt
from sparring.runner.plan import Plan, Policy
from sparring.runner.selection import Case
from sparring.runner.watchdog import TICK, Watchdog
from sparring.traffic.tape import Tape

_FLUSH_SECONDS = 0.25


class Entry(Struct, gc=False):
    """A case at its place in the run."""

    position: int
    case: Case
    digest: int = 0
    results: list[Result] = []
    """Its finished trials, which a resumed run may start with."""


class Sink(Protocol):
    def eval_started(self, entry: Entry) -> None: ...

    def trial_done(self, entry: Entry, result: Result) -> Result:
        """Gives the result as it was kept."""

    def eval_done(self, entry: Entry, result: EvalResult) -> None: ...

    def problem(self, message: str) -> None: ...

    def flush(self) -> None: ...

    async def catch_up(self) -> None:
        """Awaited before more is started, so that a slow reporter holds the run back."""


class StoppingRule(Protocol):
    one_trial_at_a_time: bool
    reason: str | None
    """Once set, nothing more starts."""

    def started(self, eval_id: str, trial: int, planned: int) -> None: ...

    def finished(self, result: Result) -> None: ...

    def notes(self) -> list[str]: ...

    def settled(self, results: Sequence[Result], planned: int, min_pass_rate: float | None) -> bool:
        """True starts no more trials of this eval."""


class _Job(Struct, gc=False, eq=False):
    entry: Entry
    policy: Policy
    tape: Tape
    planned: int
    alone: bool
    todo: deque[int] | None = None
    """The trials after the first, once that has shown that the eval is live."""
    running: int = 0
    begun: bool = False
    queued: bool = False


class Scheduler:
    def __init__(self, plan: Plan, sink: Sink, rule: StoppingRule | None = None) -> None:
        self._plan, self._sink, self._rule = plan, sink, rule
        self._running: dict[Attempt, _Job] = {}
        self._ready: deque[_Job] = deque()
        self._wake = asyncio.Event()
        self._exclusive = False
        self._aborted = False
        self._flushed = monotonic()
        self._failure: Exception | None = None
        self._watchdog = Watchdog(self._running.keys(), partial(self._guarded, sink.flush))

    async def run(self, entries: Iterable[Entry]) -> bool:
        """Whether everything ran. If cancelled, it ends the running trials and keeps none of their results."""
        self._entries = iter(entries)
        with self._watchdog:
            self._tick()
            try:
                while self._fill():
                    await self._wait()
                    await self._sink.catch_up()
                    if self._failure:
                        raise self._failure
            finally:
                self._aborted = True
                for attempt in list(self._running):
                    if not attempt.trial.stopped:
                        attempt.expire()
                while self._running:
                    await self._wait()
                self._timer.cancel()
        return not self._ready

    async def _wait(self) -> None:
        await self._wake.wait()
        self._wake.clear()

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(TICK, self._tick)
        self._watchdog.beat()
        now = monotonic()
        for attempt in [attempt for attempt in self._running if attempt.trial.state.deadline < now]:
            attempt.expire()
        if now > self._flushed + _FLUSH_SECONDS:
            self._flushed = now
            self._guarded(self._sink.flush)

    def _guarded(self, step: Callable[..., None], *args: Any) -> None:
        """For a step that runs outside `run`, where an exception would be lost."""
        try:
            step(*args)
        except Exception as error:
            self._failure = self._failure or error
            self._wake.set()

    def _fill(self) -> bool:
        """Starts what may start, and tells whether anything is running."""
        running, ready, rule = self._running, self._ready, self._rule
        while len(running) < self._plan.max_concurrency and (ready or self._admit()):
            job = ready[0]
            if (rule and rule.reason) or (running and (self._exclusive or job.alone)):
                break
            index = 0 if job.todo is None else job.todo.popleft()
            if not job.todo or (rule and rule.one_trial_at_a_time):
                ready.popleft().queued = False
            self._start(job, index)
        return bool(running)

    def _admit(self) -> bool:
        for entry in self._entries:
            case, policy = entry.case, self._plan.policy(entry.case.eval)
            tape = self._plan.traffic.for_eval(case.id, policy.target_name, use_script=not case.twin)
            alone = case.eval.serial or (policy.target is not None and policy.target.one_at_a_time())
            self._advance(_Job(entry, policy, tape, policy.trials, alone))
            if self._ready:
                return True
        return False

    def _start(self, job: _Job, index: int) -> None:
        case = job.entry.case
        if not job.begun:
            job.begun = True
            self._sink.eval_started(job.entry)
        if self._rule:
            self._rule.started(case.id, index, job.planned)
        state = TrialState(case.id, index)
        state.traffic = job.tape.begin(state)
        trial = Trial(state, case.eval, self._plan.settings, job.policy.target)
        job.running += 1
        self._exclusive = job.alone
        self._running[Attempt(case, trial, job.policy.timeout, self._ended)] = job

    def _ended(self, attempt: Attempt, result: Result) -> None:
        job = self._running.pop(attempt)
        job.running -= 1
        self._wake.set()
        if not self._aborted and not self._watchdog.interrupted():
            self._guarded(self._keep, job, result)

    def _keep(self, job: _Job, result: Result) -> None:
        if result.trial or not job.tape.should_run_again(result):
            if self._rule:
                self._rule.finished(result)
            job.entry.results.append(self._sink.trial_done(job.entry, result))
        self._advance(job)

    def _advance(self, job: _Job) -> None:
        """Queues the eval's next trials, or concludes it."""
        results, rate = job.entry.results, job.policy.min_pass_rate
        if results and job.todo is None:
            if results[0].mode != "live" or results[0].verdict == "skipped":
                job.planned = 1
            if job.planned > 1:
                job.todo = deque(sorted(set(range(job.planned)) - {result.trial for result in results}))
        if job.todo and self._rule and self._rule.settled(results, job.planned, rate):
            job.todo.clear()
            if job.queued:
                self._ready.remove(job)
                job.queued = False
        if job.todo or not results:
            if not job.queued:
                job.queued = True
                self._ready.appendleft(job)
        elif not job.running:
            if len(results) > 1:
                results.sort(key=lambda result: result.trial)
            done = conclude(results, job.planned, rate)
            try:
                job.tape.conclude(done)
            except UsageError as error:
                self._sink.problem(str(error))
            self._sink.eval_done(job.entry, done)
