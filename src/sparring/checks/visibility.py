"""The one rule for absence: a claim that something didn't happen, or stayed under a limit, needs all of its scope seen.

A scope is a turn, a session, or every session of a trial. No session vouches for another, and no turn's traffic for
another turn's. A claim that can't be judged is an error that says what was hidden and how to show it.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

from sparring.checks.matchers import Count, count_holds
from sparring.core.capabilities import MEANINGS, Capability
from sparring.core.errors import TrialError, did_you_mean
from sparring.core.facts import Facts
from sparring.core.records import Activity, Hidden, SubagentCall, ToolCall, TurnRecord, Usage
from sparring.core.values import preview

_LIST = 'List the agent\'s tools in Config(tools=["shop.tools"]).'
_REPORT = f"{_LIST} Or have the agent report them through `ctx`, or mark the tools with @sparring.tool."
_ONLY_MARKED = (
    "No model calls were seen, so only its @sparring.tool functions show, and it may have other tools."
    f" {_LIST} If it has no others, give it a parameter named `ctx`."
)
_NONE_OFFERED = "No model call of turn {turn} offered a tool, so the agent may run tools from the model's text."
_ADVICE: dict[Capability, str] = {
    "input_requests": "A function can once it takes `ctx`, and so can a framework object, or an eve or AG-UI agent.",
    "history": "A function can once it takes `ctx` and reads `ctx.history`, and an HTTP agent once its"
    " --payload-template has {history}. So can a framework object, and an openai or AG-UI agent.",
    "model_calls": "None was seen in this eval.",
}
_REPORT_USAGE = (
    "Have the agent report its usage with ctx.usage(input_tokens, output_tokens, cost)."
    " One that takes `ctx` is trusted to report its tools too."
)
_USAGE_ELSEWHERE = "An agent in another process shows it in its model calls, if it is run with --command or --serve."
_ELSEWHERE = (
    "The tools of an agent in another process show in model calls that offer them, if it is run with --command or"
    " --serve, or in a server's replies, with --tool-calls-path."
)
_OUTCOMES_ELSEWHERE = (
    "A plain HTTP server can report each call's `status`, with --tool-calls-path. With any other agent, assert on the"
    " call's `output`, or make its Python function or object the target."
)
_COUNTS_TRIED = 100
_GAPS = attrgetter("hidden")
_NO_TURNS: tuple[TurnRecord, ...] = ()

# The hidden activity that may hold some of what each capability sees.
_HIDDEN_BY: dict[Capability, set[Activity]] = {
    "tool_requests": {"tools", "subagents"},
    "tool_outcomes": {"tools", "subagents", "outcomes"},
    "subagents": {"subagents"},
    "model_calls": {"model_calls"},
    "reasoning": {"model_calls"},
}


def unobservable(capability: Capability, advice: str = "") -> TrialError:
    advice = advice or _ADVICE.get(capability, "")
    return TrialError("eval", f"This target can't {MEANINGS[capability]}. {advice}".strip())


def need(facts: Facts, capability: Capability) -> None:
    """Raises unless everything of this kind that happened in the scope was seen."""
    if error := why_unseen(facts, capability):
        raise error


def why_unseen(facts: Facts, capability: Capability) -> TrialError | None:
    for session in _sessions(facts):
        if error := _hidden(session, capability) or _undeclared(session, capability):
            return error
    return None


def need_nothing_hidden(facts: Facts, capability: Capability) -> None:
    """Raises if some of this kind is known to be missing. It is for the user's own code, which may ask anything."""
    for session in _sessions(facts):
        if error := _hidden(session, capability):
            raise error


def seems_whole(facts: Facts) -> bool:
    """Whether every tool call that a model could make is shown. That is enough to tell a judge, but proves nothing."""
    return all(
        not _hidden(session, "tool_requests")
        and (not _undeclared(session, "tool_requests") or all(turn.model_usage.model_calls for turn in session.turns))
        for session in _sessions(facts)
    )


def need_tool(facts: Facts, name: str) -> None:
    """Raises unless every call of this tool was seen. A watched or marked tool always is."""
    for session in _sessions(facts):
        if name in session.watched:
            continue
        listed = False  # the list is complete for counts, but a name that isn't on it may be a slip
        if error := _hidden(session, "tool_requests", listed) or _undeclared(session, "tool_requests", listed):
            if session.all_watched:
                hint = did_you_mean(name, session.watched)
                raise TrialError("eval", f"{name!r} isn't among Config(tools=…), and nothing else shows it.{hint}")
            raise error


def need_subagent(facts: Facts, name: str) -> None:
    """Raises unless a subagent has this name, since no call could ever be of one that doesn't exist."""
    known = {call.name for session in _sessions(facts) for call in session.session_subagents or session.subagent_calls}
    if name not in known:
        need(facts, "subagents")
        hint = did_you_mean(name, known) or f" To check that it didn't run, use called_subagent({name!r}, count=0)."
        raise TrialError("eval", f"No subagent named {name!r} has run, so this checks nothing.{hint}")


def need_for_count(count: Count, seen: int, needed: Callable[[], None]) -> None:
    """Calls `needed` if matches that weren't seen could change what `count` comes to."""
    try:
        needed()
    except TrialError:
        more = (*range(seen + 1, seen + _COUNTS_TRIED), count if type(count) is int and count > seen else sys.maxsize)
        if any(count_holds(count, number) != count_holds(count, seen) for number in more):
            raise


def seen_tool_calls(facts: Facts) -> list[ToolCall]:
    """The tool calls, or an error if they can't be seen: an empty list would pass for proof that there were none."""
    need_nothing_hidden(facts, "tool_requests")
    for session in _sessions(facts):
        if not session.tool_calls:
            need(session, "tool_requests")
    return facts.tool_calls.copy()


def seen_subagent_calls(facts: Facts) -> list[SubagentCall]:
    """Likewise the subagents' calls."""
    if not facts.subagent_calls:
        need(facts, "subagents")
    return facts.subagent_calls.copy()


def need_outcomes(facts: Facts) -> None:
    """Raises unless every call was seen, and how it ended."""
    for session in _sessions(facts):
        need_nothing_hidden(session, "tool_outcomes")
        need(session, "tool_requests" if session.watched or session.all_watched else "tool_outcomes")
        need_each_outcome(session, session.tool_calls)


def need_each_outcome(facts: Facts, calls: Sequence[ToolCall]) -> None:
    """Raises unless each call's outcome is known, as a claim that it did or didn't end in some way requires."""
    if not calls:
        return
    scopes = [(session, list(_gaps(session, {"outcomes"}, listed=False))) for session in (facts, *facts.sessions)]
    scope_of = {id(call): scope for scope in scopes[1:] for call in scope[0].tool_calls}
    for call in calls:
        session, gaps = scope_of.get(id(call), scopes[0])
        _need_outcome(session, gaps, call)


def _need_outcome(facts: Facts, gaps: list[tuple[TurnRecord, Hidden]], call: ToolCall) -> None:
    if call.hosted or (call.name in facts.watched and not (call.inferred and call.status != "pending")):
        return
    for turn, gap in gaps:
        if turn.index >= call.turn_index:
            raise _hidden_error(facts, "tool_outcomes", turn, gap)
    if call.inferred and facts.all_watched and call.name not in facts.watched:
        raise TrialError("eval", f"{call.name!r} isn't among Config(tools=…), so nothing shows how its call ended.")
    if call.inferred or "tool_outcomes" not in facts.observes:
        raise _no_outcomes(facts)
    if call.status != "pending" or facts.parked:
        return
    own = [turn for turn in facts.turns if turn.index >= call.turn_index]
    if any(turn.status == "cancelled" for turn in own):
        raise TrialError(
            "agent",
            f"The turn was cancelled during the call to {call.name}, which may have run all the same."
            " Have the agent end it with `reject` if it didn't.",
        )
    if own and own[-1].status == "completed":
        raise TrialError("agent", f"The agent finished without saying what became of its call to {call.name}.")


def need_reasons(facts: Facts, calls: Sequence[ToolCall]) -> None:
    """Raises if a model asked for a listed tool that never ran, and nothing says that the call was denied."""
    is_over = bool(calls) and not facts.parked and facts.turns[-1].status == "completed"
    for call in calls:
        answered = call.status == "rejected" and call.error is None and call.output is not None
        if answered or (is_over and call.status == "pending" and call.inferred):
            told = f"was told {preview(call.output)}" if answered else "got no result"
            raise TrialError(
                "eval",
                f"{call.name} never ran, and the model {told}, so the agent refused or failed the call."
                " If it refused, have it say so with ctx.start_tool_call(…).reject().",
            )


def need_usage(facts: Facts) -> Usage:
    """The scope's usage, if the tokens of every turn were counted."""
    usage = facts.usage
    report = _REPORT_USAGE if all(map(_runs_here, _sessions(facts))) else _USAGE_ELSEWHERE
    for turn in facts.turns if usage.uncounted else ():
        if missing := turn.usage.uncounted:
            if gap := next((gap for gap in turn.hidden if "usage" in gap.what), None):
                raise _no_usage(f"some of turn {turn.index + 1}'s were hidden. {gap.why}", gap.remedy or report)
            remedy = f'A streamed OpenAI call needs stream_options={{"include_usage": True}}. {report}'
            raise _no_usage(f"{missing} model call(s) came with none.", remedy)
    for turn, gap in _gaps(facts, {"abandoned"}, listed=False):
        remedy = "Have it wait for the answer, or assert on the other turns."
        raise _no_usage(f"some of turn {turn.index + 1}'s never came. {gap.why}", remedy)
    if not usage.counted:
        raise _no_usage("none was seen or reported.", report)
    if silent := facts.fold(_first_with_no_call, None):
        remedy = f"If it called no model, assert on the other turns. {report}"
        raise _no_usage(f"no generating call was seen or reported in turn {silent.index + 1}.", remedy)
    return usage


def _first_with_no_call(found: TurnRecord | None, turns: list[TurnRecord], _: object) -> TurnRecord | None:
    for turn in turns:
        # A turn that parks and the one that answers it are two halves, of which either may call no model.
        halved = turn.input is None or turn.status == "waiting"
        if not (turn.model_usage.model_calls or turn.reported_usage.counted or halved):
            return found or turn
    return found


def _no_usage(why: str, remedy: str) -> TrialError:
    return TrialError("eval", f"This needs token counts, and {why} {remedy}")


def _no_outcomes(session: Facts) -> TrialError:
    remedy = _REPORT if _runs_here(session) else _OUTCOMES_ELSEWHERE
    return unobservable("tool_outcomes", f"A request alone doesn't show a tool's outcome. {remedy}")


def _runs_here(session: Facts) -> bool:
    """Whether `Config(tools=…)` and `ctx` can reach the agent. They can wherever a stub can."""
    return "stubs" in session.observes


def _remedy(session: Facts, here: str = _REPORT) -> str:
    return here if _runs_here(session) else _ELSEWHERE


def _sessions(facts: Facts) -> Sequence[Facts]:
    return facts.sessions or (facts,)


def _gaps(session: Facts, kinds: set[Activity], listed: bool) -> Iterator[tuple[TurnRecord, Hidden]]:
    """The hidden activity of these kinds that nothing makes up for."""
    reported = "tools" in kinds and "tool_requests" in session.observes
    for turn in session.fold(_with_gaps, _NO_TURNS):
        for gap in turn.hidden:
            made_up = (gap.unless and listed) or (gap.unless == "reported" and reported)
            if not (made_up or kinds.isdisjoint(gap.what)):
                yield turn, gap


def _with_gaps(found: tuple[TurnRecord, ...], turns: list[TurnRecord], _: object) -> tuple[TurnRecord, ...]:
    return (*found, *filter(_GAPS, turns))


def _hidden(session: Facts, capability: Capability, listed: bool = True) -> TrialError | None:
    kinds = _HIDDEN_BY.get(capability, set())
    for turn, gap in _gaps(session, kinds, listed and session.all_watched and "tools" in kinds):
        return _hidden_error(session, capability, turn, gap)
    return None


def _hidden_error(session: Facts, capability: Capability, turn: TurnRecord, gap: Hidden) -> TrialError:
    remedy = gap.remedy or (_remedy(session, _LIST) if capability.startswith("tool") else "")
    text = f"Sparring can't {MEANINGS[capability]} in all of turn {turn.index + 1}. {gap.why} {remedy}"
    return TrialError("eval", text.strip())


def _undeclared(session: Facts, capability: Capability, listed: bool = True) -> TrialError | None:
    """Why a session can't see what its target didn't declare. Only tool requests can be seen in other ways."""
    if capability in session.observes:
        return None
    if capability != "tool_requests":
        return _no_outcomes(session) if capability == "tool_outcomes" else unobservable(capability)
    blind = next((turn for turn in session.turns if not turn.shows_tools), None)
    if (listed and session.all_watched) or (session.turns and blind is None):
        return None
    if blind and blind.model_usage.model_calls:
        remedy = _remedy(session, f"{_LIST} If it has none, write Config(tools=[]).")
        return unobservable(capability, f"{_NONE_OFFERED.format(turn=blind.index + 1)} {remedy}")
    if blind and "model_calls" in session.observes:
        return unobservable(capability, f"No model call was seen in turn {blind.index + 1}. {_remedy(session)}")
    if session.watched and _runs_here(session):
        return unobservable(capability, _ONLY_MARKED)
    return unobservable(capability, f"No tool calls were reported and no model calls were seen. {_remedy(session)}")
