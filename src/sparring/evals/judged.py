"""The members of `t` that use a model of Sparring's own. What they need is imported when one is first called."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, overload

from msgspec import UNSET

from sparring.checks.requirement import Requirement
from sparring.checks.score import Score
from sparring.core.errors import ErrorSource, TrialError, UsageError
from sparring.core.facts import Facts
from sparring.core.records import EvalObject
from sparring.core.values import as_text, is_opaque, preview, safe_repr, shorten, snapshot
from sparring.evals.handle import Handle
from sparring.evals.session import Session, Turn
from sparring.evals.trial import Trial, mark_errored

if TYPE_CHECKING:
    from sparring.evals.approvals import Approvals
    from sparring.evals.simulated_user import Conversation
    from sparring.judging.evaluators import BuiltinEvaluator
    from sparring.judging.ground_truth import GroundTruth
    from sparring.judging.questions import Question, WrittenQuestion
    from sparring.judging.settings import Judge

_Options = Mapping[str, Any] | None
_NOTHING_YET = "There is nothing to judge yet. Send a message first, or give t.judge a value with on=."
_UNREADABLE = "`on` is {}, which has nothing for a judge to read. Give it a turn, a session, text or data."


class Judged:
    _trial: Trial
    _simulated: tuple[Session, ...] = ()

    @overload
    def judge(
        self, question: "str | WrittenQuestion", *, on: Any = ..., model: Any = None, options: _Options = None
    ) -> Handle: ...

    @overload
    def judge(
        self, question: Mapping[str, Any], *, on: Any = ..., model: Any = None, options: _Options = None
    ) -> dict[str, Handle]: ...

    def judge(
        self, question: Any, *, on: Any = UNSET, model: Any = None, options: _Options = None
    ) -> Handle | dict[str, Handle]:
        """Asks a model about the latest turn, or about `on`: a turn, a session or any value.

        `question` is plain criteria, a boolean, score or choice question, or a batch of those by name. The call
        starts at once, and its result is a gate, with a threshold of 0.5.
        """
        from sparring.judging.exchanges import shown_value
        from sparring.judging.grading import batch
        from sparring.judging.questions import DEFAULT_THRESHOLD, is_batch, read_batch, read_question

        several = is_batch(question)
        questions, state = read_batch(question) if several else ({"": read_question(question)}, UNSET)
        if state is not UNSET and on is not UNSET:
            raise UsageError('Give either the batch\'s "state" or `on`, not both.')
        ask = partial(_ask, self._layers(model, options))
        state, about = self._state(on) if state is UNSET else (shown_value(state), ())
        scores = batch(ask, questions, state, about)
        trial, handles = self._trial, {}
        for name, asked in questions.items():
            label = f".{name}" if several else f"({shorten(as_text(asked.instructions), 60)})"
            result = trial.open(f"judge.{asked.type}{label}")
            handle = trial.defer(result, scores[name](), "judge")
            handles[name] = handle._requiring(Requirement(DEFAULT_THRESHOLD))._measured()
        return handles if several else handles[""]

    def evaluate(
        self,
        name: str,
        *,
        on: "Session | Turn | Facts | None" = None,
        assertions: Sequence[str] = (),
        expected_responses: Sequence[Any] = (),
        expected_trajectory: Sequence[str] | None = None,
        context: Any = None,
        model: Any = None,
        options: _Options = None,
    ) -> list[Handle]:
        """Runs an evaluator, such as "Builtin.Helpfulness", over the sessions as they stand.

        It records a result for the whole, for each turn or for each tool call. `expected_responses` has an entry, or
        None, for each message that the user sent. The judge is shown `context` as what the replies should agree with.
        """
        from sparring.judging.evaluators import find_evaluator
        from sparring.judging.ground_truth import GroundTruth

        evaluator = find_evaluator(name)
        truth = GroundTruth(snapshot(expected_responses), None, assertions, expected_trajectory, (), snapshot(context))
        evaluator.check(truth)
        if handles := self._evaluate(evaluator, self._evaluated(on), truth, model, options):
            return handles
        nothing = (
            f"{name} found no {evaluator.level} call to judge. If none is needed, put `if turn.tool_calls:` above it."
        )
        mark_errored(result := self._trial.open(name), UsageError(nothing), "eval")
        return [Handle(result)]

    def _evaluate(
        self,
        evaluator: "BuiltinEvaluator",
        facts: Facts,
        truth: "GroundTruth",
        model: Any = None,
        options: _Options = None,
    ) -> list[Handle]:
        """`evaluate` with no check of the ground truth, for a dataset, which counts what went ungraded itself."""
        from sparring.judging.grading import gradings

        return [
            self._trial.defer(self._trial.open(g.name), g.score(), g.source)
            ._requiring(Requirement(g.threshold))
            ._measured(evaluator.name)
            for g in gradings(evaluator, facts, truth, partial(_ask, self._layers(model, options)))
        ]

    async def simulate_user(
        self,
        goal: str | None = None,
        *,
        actor_profile: Mapping[str, Any] | None = None,
        profile: Any = None,
        context: Any = None,
        traits: Mapping[str, Any] | None = None,
        known_info: Any = None,
        unknown_info: Any = None,
        description: str | None = None,
        input: Any = None,
        max_turns: int = 10,
        approvals: "Approvals" = None,
        session: Session | None = None,
        model: Any = None,
        options: _Options = None,
    ) -> "Conversation":
        """Has a model play the user, until it meets its goal, gives up or has spoken `max_turns` times.

        `input` is its opening message; without one, it writes its own. Its model is the judge's unless one is given.
        `actor_profile` and `context` are a dataset row's ways to say who it is.
        """
        from sparring.evals.approvals import checked_approvals
        from sparring.evals.simulated_user import SimulatedUser
        from sparring.judging.actor import read_persona

        if profile is not None and context is not None:
            raise UsageError("`profile` and `context` are the same option. Keep one.")
        persona = read_persona(
            actor_profile,
            goal=goal,
            context=context if profile is None else profile,
            traits=traits,
            known_info=known_info,
            unknown_info=unknown_info,
            description=description,
        )
        if type(max_turns) is not int or max_turns < 1:
            raise UsageError(f"max_turns is a whole number from 1, not {preview(max_turns)}.")
        approvals = checked_approvals(approvals)
        judge = _chosen(self._layers(model, options), "simulator")
        session = session or Session(self._trial, {})
        self._simulated += (session,)
        session._log.passthrough("simulation.started", {"goal": goal})
        return await SimulatedUser(session, judge, persona, approvals).play(input, max_turns)

    def _layers(self, model: Any, options: _Options) -> tuple[Any, ...]:
        """Where a judge may be set, strongest first."""
        from sparring.judging.settings import Judge, as_judge

        trial = self._trial
        call = Judge(options={} if options is None else options), as_judge(model)
        return *call, trial.settings.judge, trial.eval.judge, trial.settings.config.judge

    def _conversation(self, on: Any) -> Any:
        """What `t`, or the result of `simulate_user`, stands for. Anything else stands for itself."""
        if on is self:
            return self._trial.facts()
        return getattr(on, "session", on) if isinstance(on, EvalObject) and not isinstance(on, Turn) else on

    def _evaluated(self, on: Any) -> Facts:
        from sparring.judging.exchanges import exchange_facts

        on = self._conversation(on)
        if isinstance(on, Turn):
            return exchange_facts(on.session._facts, on._facts.turns[0].index)
        facts = self._trial.facts() if on is None else on._facts if isinstance(on, Session) else on
        if not isinstance(facts, Facts):
            raise UsageError(f"An evaluator reads a session or a turn, not {preview(on)}. For any value, use t.judge.")
        if not facts.turns:
            raise UsageError(_NOTHING_YET)
        return facts

    def _state(self, on: Any) -> tuple[Any, Sequence[tuple[str, int]]]:
        """What the judge is shown, and the turn that it is about, if it is about one."""
        from sparring.judging.exchanges import (
            conversation_state,
            exchange_facts,
            exchange_state,
            last_settled,
            shown_value,
        )

        if isinstance(on := self._conversation(on), Session | Facts):
            return conversation_state(self._evaluated(on)), ()
        if isinstance(on, Turn):
            return exchange_state(self._evaluated(on))
        latest = last_settled(log.facts for log in self._trial.session_logs)
        if on is not UNSET:
            if on is None or isinstance(on, EvalObject) or (is_opaque(shown := shown_value(on)) and shown is not on):
                raise UsageError(_UNREADABLE.format(shorten(safe_repr(on), 60)))
            asked = {"input": exchange_facts(*latest).turns[0].input} if latest else {}
            return {**asked, "output": shown}, ()
        if latest is None:
            raise UsageError(_NOTHING_YET)
        if any(session._facts is latest[0] for session in self._simulated):
            return conversation_state(latest[0]), ()  # the eval didn't choose its turns, and the last may be a goodbye
        return exchange_state(exchange_facts(*latest))


def _chosen(layers: tuple[Any, ...], source: ErrorSource) -> "Judge":
    from sparring.judging.settings import choose_judge

    try:
        return choose_judge(*layers)
    except UsageError as error:
        raise TrialError(source, str(error)) from None


async def _ask(layers: tuple[Any, ...], questions: Mapping[str, "Question"], state: Any) -> dict[str, Score]:
    """Asks the judge. It is chosen only now, so that without one only the judged assertions are errored."""
    from sparring.judging.asking import ask

    return await ask(_chosen(layers, "judge"), questions, state)
