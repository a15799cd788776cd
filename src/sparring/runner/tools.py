"""Holds the tools of the agents in this process for the length of a run."""

import asyncio
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager
from threading import Thread
from time import sleep

from sparring.checks.visibility import why_unseen
from sparring.evals.trial import Trial
from sparring.runtime.loop import call_user
from sparring.targets.protocol import Target
from sparring.tools.agent_tools import AgentTools
from sparring.tools.marked import MARKS, Watched
from sparring.tools.rules import RUNS, ToolRules, bypassed, left_threads, rules_of, wait_for_late_work

_UNUSED = (
    "The stub for {0} was never used, and nothing shows what the agent ran. Another agent has the module that marks "
    'it, so this one may have its own. List it in Config(tools=["your.module:{0}"]).'
)
_TOO_LATE = "{0} was stubbed after the last turn, when the agent had called it already. Put `stub_tool` before `send`."
_ELSEWHERE = (
    "{0} is in `record_tools`, but this {1} target runs it in another process, where it can't be recorded, so every "
    "replay would run the real tool. Make the target a Python function that calls the agent, or take {0} out of "
    "`record_tools` and give the agent test data."
)


def runs_tools_here(target: Target | None) -> bool:
    return target is not None and "stubs" in target.capabilities and not target.url and target.kind != "idle"


@asynccontextmanager
async def holding_tools(rules: ToolRules, targets: list[Target]) -> AsyncIterator[None]:
    """Watches what `Config(tools=…)` lists. At the end it waits a moment for any tool that is about to run late."""
    with ExitStack() as stack:
        if rules.listed:
            from sparring.tools.listed import watching

            agents = [target.function for target in targets if hasattr(target, "function")]
            stack.callback(_stop_watching, watches := ExitStack())
            await call_user(watches.enter_context, watching(rules.listed, agents))
        agents_tools = [tools for target in targets if isinstance(tools := getattr(target, "tools", None), AgentTools)]
        for tools in agents_tools:
            tools.others = [other for other in agents_tools if other is not tools]
        if rules.recorded:
            from sparring.targets.frameworks.targets import TARGETS

            known = {mark.name for mark in list(MARKS.values())}.union(*(t.tool_names() or () for t in targets))
            # With a framework loaded, the name may belong to an agent that this run leaves out.
            rules.refuse_unmatched(
                known, not any(kind.entry_point.partition(":")[0] in sys.modules for kind in TARGETS)
            )
        RUNS.append(rules)
        stack.callback(RUNS.remove, rules)
        older = asyncio.all_tasks()
        yield
        if any(target.tool_names() or "tool_requests" in target.capabilities for target in targets):
            await wait_for_late_work(older)


def _stop_watching(watches: ExitStack) -> None:
    """Undoes the watches, but only once no thread that an eval left behind needs them to keep off a real tool."""

    def is_needed() -> bool:
        return any(context.trial.stubs or rules_of(context.trial).recorded for context in left_threads())

    def stop() -> None:
        while is_needed():
            sleep(0.1)
        watches.close()

    if is_needed():
        Thread(target=stop, daemon=True).start()
    else:
        watches.close()


def bypassed_tools(trial: Trial) -> Iterator[str]:
    """An error for each stubbed or recorded tool that was run behind Sparring's back."""
    rules = rules_of(trial.state)
    if not (trial.state.stubs or rules.recorded):
        return
    yield from map(_TOO_LATE.format, _stubbed_too_late(trial))
    if runs_tools_here(trial.target):
        from sparring.tools.mcp.stubs import unlisted

        yield from unlisted(trial.state.stubs, trial.need_target().tool_names)
        for facts in (log.facts for log in trial.session_logs):
            yield from bypassed(trial.state, facts, trial.need_target().tool_names)
            if isinstance(watched := facts.watched, Watched) and why_unseen(facts, "tool_requests"):
                yield from map(_UNUSED.format, sorted(watched.unproved() & trial.state.stubs.keys()))
    elif trial.eval.target is None and (trial.traffic.is_recording or trial.traffic.mode != "live"):
        # An eval that names its own server may share its tools' names with the config's agent.
        for name in sorted({call.name for call in trial.facts().tool_calls if rules.records(call.name)}):
            yield _ELSEWHERE.format(name, trial.need_target().kind)


def _stubbed_too_late(trial: Trial) -> list[str]:
    logs, stubs = trial.session_logs, trial.state.stubs
    ended = max((turn.started_at + turn.seconds for log in logs for turn in log.facts.turns[-1:]), default=0.0)
    late = {name: stub.since for name, stub in stubs.items() if stub.since > ended}
    settled = (event for log in logs for event in log.facts.events if event.type == "tool.settled") if late else ()
    return sorted({event.data["name"] for event in settled if event.at < late.get(event.data["name"], 0.0)})
