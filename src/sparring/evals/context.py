"""`t`, the first argument of every eval."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Generator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from inspect import isawaitable, iscoroutine
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar, Unpack

from msgspec import UNSET, Struct

from sparring.checks.expect import Evaluating, Expectation, Scorer, requirement_of
from sparring.checks.matchers import refuse_unrun
from sparring.checks.requirement import TRACKED
from sparring.checks.score import Score, as_score, scorer_of
from sparring.checks.steps import checked_name
from sparring.core.errors import Skip, UsageError
from sparring.core.results import AssertionResult, Mode
from sparring.core.stubs import Stub, is_exception
from sparring.core.values import as_text, clean, preview, snapshot
from sparring.core.verdicts import grade
from sparring.evals.assertions import Assertions
from sparring.evals.handle import Handle
from sparring.evals.judged import Judged
from sparring.evals.requests import TurnOptions
from sparring.evals.session import Session, Turn
from sparring.evals.stub_function import reporting_faults
from sparring.evals.trial import Stop, Trial, mark_errored
from sparring.tools.marked import protect

if TYPE_CHECKING:
    from sparring.evals.target_view import TargetView

_T = TypeVar("_T")
_LARGEST_METRIC = 1e300  # so that a sum of them is finite too


class EvalContext(Assertions, Judged):
    """An eval's `t`. Its assertions see all of the eval's sessions as they stand at the end."""

    def __init__(self, trial: Trial) -> None:
        self._trial, self._facts = trial, None

    @property
    def id(self) -> str:
        return self._trial.state.id

    @property
    def trial(self) -> int:
        """Which trial this is, from 0."""
        return self._trial.state.index

    @property
    def context(self) -> Any:
        """What the config's `setup` returned."""
        return self._trial.settings.context

    @property
    def state(self) -> Any:
        """What the config's `each(t)` yielded for this trial."""
        if self._trial.yielded is UNSET:
            raise UsageError("`state` is what the config's `each(t)` yields, and there is none. Set Config(each=…).")
        self._trial.read_state = True
        return self._trial.yielded

    @property
    def mode(self) -> Mode:
        """Where the agent's model answers come from."""
        mode: Mode = self._trial.traffic.mode
        return mode

    @property
    def signal(self) -> asyncio.Event:
        """Set when the eval times out or the run is cancelled."""
        trial = self._trial
        trial.signal = trial.signal or asyncio.Event()
        if trial.stopped:
            trial.signal.set()
        return trial.signal

    @property
    def target(self) -> "TargetView":
        from sparring.evals.target_view import TargetView

        return TargetView(self._trial)

    def session(
        self,
        *,
        history: Sequence[Any] | None = None,
        options: Mapping[str, Any] | None = None,
        **turn_options: Unpack[TurnOptions],
    ) -> Session:
        """Opens a conversation, after `history`. `options` go to a framework target; the rest hold for each turn."""
        seeded = () if history is None else _checked_history(history)
        if options is None:
            return Session(self._trial, turn_options, history=seeded)
        target, stubs = self._trial.need_target(), self._trial.state.stubs
        if not isinstance(options, Mapping):
            raise UsageError(f"`options` is a dict, such as {{'deps': ...}}, not {options!r}.")
        if not hasattr(target, "with_options"):
            raise UsageError(f"`options` are for a framework's agent, and this {target.kind} target takes none.")
        own = target.with_options(options)
        return Session(self._trial, turn_options, lambda log: own.open(log, stubs), seeded)

    def send(self, message: Any, **options: Unpack[TurnOptions]) -> Coroutine[Any, Any, Turn]:
        """Opens a new session with this message. Go on with `turn.session.send`."""
        return Session(self._trial, {}).send(message, **options)

    def check(self, value: Any, expectation: Scorer | Evaluating) -> Handle:
        """Records an `expect` assertion, or one of your own, about any value."""
        handle, scorer = self._expecting(value, expectation)
        self._score(handle._result, scorer, value)
        return handle

    def require(self, value: _T, expectation: Scorer | Evaluating) -> Awaitable[_T]:
        """Like `check`, but always a gate, and a miss stops the body. It gives `value` back."""
        handle, scorer = self._expecting(value, expectation)
        result = handle.gate()._result
        required = _Required(value, result, self._score(result, scorer, value))
        if required.scoring is None:
            required.stop_on_a_miss()
        return required

    def score(self, name: str, value: float | Score | Awaitable[Any] | Callable[[], Any]) -> Handle:
        """Records a number from 0 to 1. It is only tracked until it is given a threshold, or made a gate."""
        result = self._trial.open(checked_name(name))
        self._score(result, value if callable(value) else lambda: value)
        return Handle(result)._requiring(TRACKED)._measured()

    def metric(self, name: str, value: float) -> None:
        """Tracks a finite number, whose mean the reports show. It checks nothing."""
        name, number = clean(checked_name(name)), float("nan")
        with suppress(TypeError, ValueError, OverflowError):
            number = number if isinstance(value, str | bytes) else float(value)
        if not abs(number) <= _LARGEST_METRIC:
            raise UsageError(f"The metric {name!r} takes a finite number within ±1e300, not {preview(value)}.")
        if self._trial.metrics is None:
            self._trial.metrics = {}
        self._trial.metrics.setdefault(name, []).append(number)

    def _expecting(self, value: Any, expectation: object) -> tuple[Handle, Callable[[Any], Any]]:
        if iscoroutine(value):
            refuse_unrun(value, "The value to check")
        if (scorer := scorer_of(expectation)) is None:
            advice = "satisfies(fn, label)" if callable(expectation) else f"equals({preview(expectation, 60)})"
            raise UsageError(f"A check takes a value and then an expectation, such as expect.{advice}.")
        requirement = requirement_of(expectation)
        result = self._trial.open(str(getattr(expectation, "name", type(expectation).__name__)), (), 2)
        result.metric = expectation.metric if isinstance(expectation, Expectation) else result.name
        return Handle(result)._requiring(requirement), scorer

    def _score(self, result: AssertionResult, scorer: Callable[..., Any], *args: Any) -> asyncio.Task[None] | None:
        try:
            answer = scorer(*args)
        except (Exception, SystemExit) as error:
            mark_errored(result, error, "eval")
            return None
        if type(answer) is not Score and isawaitable(answer):
            self._trial.defer(result, answer)
            return self._trial.scoring[-1][1]
        self._trial.evaluate(result, as_score, answer)
        return None

    def skip(self, reason: str = "") -> NoReturn:
        """Ends the eval as skipped. Whatever has already failed still fails it."""
        raise Skip(reason)

    def log(self, *values: Any) -> None:
        """Keeps a line with the result."""
        self._trial.state.output_lines.append(" ".join(as_text(snapshot(value)) for value in values))
        self._trial.state.line_open = False

    async def sleep(self, seconds: float = 1.0) -> None:
        await asyncio.sleep(seconds)

    def cleanup(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        """Calls a plain or async function when the trial ends, however it ends. The last one added runs first."""
        self._trial.cleanups.append(partial(function, *args, **kwargs))

    def script(self, *steps: Any) -> None:
        """Answers the agent's model calls with `sparring.reply` and `sparring.fault` steps, in order."""
        self._trial.traffic.script(steps)

    def stub_tool(
        self,
        name: str,
        *,
        returns: Any = UNSET,
        raises: Any = UNSET,
        results: Sequence[Any] | Any = UNSET,
        calls: Callable[..., Any] | None = None,
    ) -> None:
        """Answers this eval's calls of a tool in place of its real code. The last of `results` repeats.

        `calls` is a plain or async function, which gets the call's arguments by name.
        """
        from sparring.tools.mcp.stubs import may_be_listed, unknown_stub

        name, target, state = checked_name(name), self._trial.need_target(), self._trial.state
        if [returns is UNSET, raises is UNSET, results is UNSET, calls is None].count(False) != 1:
            raise UsageError("`stub_tool` takes exactly one of `returns`, `raises`, `results` and `calls`.")
        if calls is not None and not callable(calls):
            raise UsageError(f"`calls` takes a function, not {preview(calls)}. For a fixed answer, use `returns`.")
        if calls is not None and target.url:
            raise UsageError(f"This {target.kind} target runs its tools elsewhere, where `calls` is out of reach.")
        if raises is not UNSET and not is_exception(raises):
            raise UsageError(f"`raises` takes an exception, such as RuntimeError({raises!r}).")
        if results is not UNSET and not (isinstance(results, list | tuple) and results):
            raise UsageError(f"`results` is a list with an answer for each call, not {preview(results)}.")
        if "stubs" not in target.capabilities:
            raise UsageError(f"This {target.kind} target can't stub tools, so the real {name} would have run.")
        known = target.tool_names()
        if known is not None and name not in known and not may_be_listed(name, target):
            raise UsageError(unknown_stub(name, known))
        results = [raises if returns is UNSET else returns] if results is UNSET else results
        state.stubs[name] = Stub(name, results, None if calls is None else reporting_faults(calls, name, self._trial))
        protect(name, state)


def _checked_history(history: Any) -> Sequence[Any]:
    from sparring.conversations.history import read_history

    try:
        return read_history(history)
    except UsageError as error:
        raise UsageError(f"`history` {error}") from None


class _Required(Struct, Generic[_T]):
    value: _T
    result: AssertionResult
    scoring: asyncio.Task[None] | None

    def stop_on_a_miss(self) -> None:
        grade(self.result)
        if not self.result.passed:
            raise Stop

    def __await__(self) -> Generator[Any, None, _T]:
        if self.scoring:
            yield from self.scoring
            self.stop_on_a_miss()
        return self.value
