"""One trial of one eval: the sessions, assertions and errors that `t`, its sessions and its turns share."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from itertools import count
from typing import Any, Protocol, cast

from msgspec import UNSET, Struct, field
from msgspec.structs import replace

from sparring.checks.score import Score, as_score
from sparring.checks.turns import succeeded
from sparring.checks.visibility import unobservable
from sparring.core.capabilities import Capability
from sparring.core.errors import ErrorSource, Skip, TrialError, UsageError, describe
from sparring.core.facts import Facts, join
from sparring.core.log import SessionLog
from sparring.core.records import TurnRecord
from sparring.core.results import AssertionResult
from sparring.core.tracebacks import Locations, is_library, user_traceback
from sparring.core.values import clean
from sparring.evals.config import Config
from sparring.evals.definition import Eval
from sparring.evals.handle import Handle
from sparring.evals.hints import advice
from sparring.evals.plain_asserts import explain_assert
from sparring.runtime.context import TrialState
from sparring.secrets.redactor import Redactor
from sparring.targets.protocol import Target
from sparring.traffic.trial import TrialTraffic

Check = Callable[..., Score]


class Stop(BaseException):
    """Ends the body after a missed `require`, which has already recorded why."""


def _session_ids() -> Iterator[str]:
    """Unique across runs and workers. AgentCore wants at least 33 characters."""
    return map(f"session-%06x{os.urandom(11).hex()}".__mod__, count())


class Settings(Struct):
    """What is the same for every trial of a run."""

    config: Config
    locations: Locations
    redactor: Redactor
    judge: Any = None
    """The flag's, which beats the eval's and the config's."""
    by: Sequence[str] = ()
    """The keys of `--by`, whose values are copied from a row to its results' metadata."""
    context: Any = None
    session_ids: Iterator[str] = field(default_factory=_session_ids)


class Problem(Struct, frozen=True, gc=False):
    """An error of a trial, as opposed to a missed assertion."""

    source: ErrorSource
    message: str
    traceback: str | None = None


class OpenSession(Protocol):
    """A session, as the trial that must close it knows it."""

    async def _close(self, abort: bool) -> None: ...


class Trial(Struct, eq=False):
    """All that one trial has done so far, and what remains to be done when its body ends."""

    state: TrialState
    eval: Eval
    settings: Settings
    target: Target | None
    metadata: dict[str, Any] = {}
    session_logs: list[SessionLog] = []
    sessions: list[OpenSession] = []
    assertions: list[AssertionResult] = []
    problems: list[Problem] = []
    at_end: list[tuple[AssertionResult, Check, tuple[Any, ...]]] = []
    scoring: list[tuple[AssertionResult, asyncio.Task[None]]] = []
    cleanups: list[Callable[[], Any]] = []
    excused: list[TurnRecord] = []
    metrics: dict[str, list[float]] | None = None
    skip_reason: str | None = None
    yielded: Any = UNSET
    """By the config's `each`."""
    read_state: bool = False
    signal: asyncio.Event | None = None
    stopped: bool = False
    """It timed out, or the run was interrupted."""
    unawaited: int = 0
    """Calls that would talk to the agent, and have yet to be awaited."""
    ended_at: Sequence[Any] = ()
    """The places in the user's code at which an exception ended the body."""
    closed: bool = False
    """The body is over, and no turn may start."""

    @property
    def traffic(self) -> TrialTraffic:
        return cast(TrialTraffic, self.state.traffic)

    def facts(self) -> Facts:
        """Those of all of its sessions together."""
        logs = self.session_logs
        return logs[0].facts if len(logs) == 1 else join([log.facts for log in logs])

    def need_target(self) -> Target:
        if self.target is None:
            raise UsageError(
                'This eval has no target. Pass --target, or set Config(target="module:function") in evals/config.py.'
            )
        return self.target

    def need(self, capability: Capability) -> None:
        if capability not in self.need_target().capabilities:
            raise unobservable(capability)

    def open(self, name: str, tools: Sequence[str] = (), depth: int | None = 1) -> AssertionResult:
        """A gate with no score yet, placed at the eval's own line, which is at least `depth` callers away.

        None says that no code of the user's asked for it, so there is no line to look for.
        """
        result = AssertionResult(clean(name))
        result.location, result.tools = None if depth is None else self.settings.locations.caller(depth + 1), tools
        self.assertions.append(result)
        return result

    def evaluate(self, result: AssertionResult, check: Check, *args: Any) -> None:
        """Scores `check(*args)`."""
        try:
            _fill(result, check(*args))
        except (Exception, SystemExit) as error:
            mark_errored(result, error, "eval")

    def apply(self, result: AssertionResult, check: Check, facts: Facts, args: tuple[Any, ...]) -> None:
        """Scores `check(facts, *args)`, if there was a turn for it to be about."""
        try:
            if not facts.turns and check is not succeeded:
                raise TrialError("eval", "Nothing was sent to the agent, so there is nothing to check.")
            _fill(result, check(facts, *args))
        except (Exception, SystemExit) as error:
            mark_errored(result, error, "eval")

    def defer(self, result: AssertionResult, score: Awaitable[Any], source: ErrorSource = "eval") -> Handle:
        """Starts a scorer that has to wait for something. The trial ends only when it has answered."""
        self.scoring.append((result, asyncio.create_task(_scored(result, score, source))))
        return Handle(result)

    def note(self, error: BaseException) -> None:
        """Takes in whatever ended the body, or a step after it."""
        if isinstance(error, BaseExceptionGroup):
            for inner in error.exceptions:
                self.note(inner)
        elif isinstance(error, Skip) or (type(error).__name__ == "Skipped" and not isinstance(error, Exception)):
            # The second is `pytest.skip`'s.
            self.skip_reason = clean(str(error))
        elif isinstance(error, AssertionError):
            self._note_assert(error)
        elif self.stopped and isinstance(error, asyncio.CancelledError):
            if self.problems and self.problems[0].traceback is None:  # the timeout, and this is where it struck
                self.problems[0] = replace(self.problems[0], traceback=user_traceback(error))
        elif not isinstance(error, Stop):
            source = error.source if isinstance(error, TrialError) else "eval"
            hint = advice(error)
            self.problems.append(Problem(source, clean(describe(error) + (hint and "." + hint)), user_traceback(error)))

    def _note_assert(self, error: AssertionError) -> None:
        result = AssertionResult("assert", 0.0, message=clean(explain_assert(error, self.state.operands)))
        traceback = error.__traceback__
        while traceback:
            filename = traceback.tb_frame.f_code.co_filename
            if not is_library(filename):
                result.location = self.settings.locations.at(filename, traceback.tb_lineno) or result.location
            traceback = traceback.tb_next
        self.assertions.append(result)


async def _scored(result: AssertionResult, score: Awaitable[Any], source: ErrorSource) -> None:
    try:
        _fill(result, as_score(await score))
    except (Exception, SystemExit) as error:
        mark_errored(result, error, source)


def _fill(result: AssertionResult, score: Score) -> None:
    result.score, result.about, result.labels = score.score, score.about, score.labels
    if score.message is not None:
        result.message = clean(score.message)
    if score.metadata:
        result.metadata = score.metadata


def mark_errored(result: AssertionResult, error: BaseException, source: ErrorSource) -> None:
    result.errored, result.message = True, clean(describe(error))
    result.error_source = error.source if isinstance(error, TrialError) else source
