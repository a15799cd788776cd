"""The targets for frameworks' own objects. A framework is imported only once its target is used."""

import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from copy import copy
from functools import cache, cached_property
from importlib import import_module
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, cast

from msgspec import UNSET

from sparring.core.capabilities import Capability
from sparring.core.errors import UsageError, describe, did_you_mean
from sparring.core.log import SessionLog
from sparring.core.stubs import Stub
from sparring.runtime.patching import Patches
from sparring.targets.frameworks.proof import hook_failure
from sparring.targets.function.limits import MAX_REPLY_MB
from sparring.targets.protocol import AgentSession, Target
from sparring.tools.agent_tools import AgentTools

if TYPE_CHECKING:
    from sparring.targets.frameworks.session import FrameworkSession

_PROVED: set[type] = set()
"""The targets whose hooks have been seen to hold in this process."""


class Adapter(Protocol):
    """The module or package that holds the code for one framework."""

    def Session(self, agent: Any, log: SessionLog, options: dict[str, Any]) -> "FrameworkSession":
        """The framework's own subclass."""

    def install(self, patches: Patches) -> None:
        """Patches the framework so that, inside a `Scope`, its agents are tracked and its tools use `run_tool`."""

    def probe(self, tools: list[Any]) -> AbstractContextManager[Any]:
        """Gives an agent that calls each of these async functions once, in order, with no model and no tracing."""

    def tools(self, agent: Any, options: Mapping[str, Any]) -> Iterable[tuple[str | None, object]]:
        """Each tool's name, as the model knows it, and its function. Other code of the agent's has no name."""


class FrameworkTarget(Target):
    """An agent object in this process. `options` go to the framework's own call that runs it."""

    capabilities: frozenset[Capability] = frozenset(
        {
            "tool_requests",
            "tool_outcomes",
            "subagents",
            "input_requests",
            "reasoning",
            "cancel",
            "files",
            "history",
            "structured_output",
            "stubs",
        }
    )
    max_reply_mb = MAX_REPLY_MB
    agent_classes: ClassVar[tuple[str, ...]]
    """The framework's classes that `agent` may be, as `module.Class`."""
    takes: ClassVar[str]
    """The same in words, for an error."""
    adapter_module: ClassVar[str]
    entry_point: ClassVar[str]
    """The framework's function that takes the options."""
    tested_with: ClassVar[str]
    reserved: ClassVar[frozenset[str]]
    """The framework's options that each turn sets."""

    def __init__(
        self, agent: Any, *, per_session: Callable[[], Mapping[str, Any]] | None = None, **options: Any
    ) -> None:
        if not self.accepts(agent):
            raise UsageError(f"sparring.{type(self).__name__} takes {self.takes}, not this {type(agent).__name__}.")
        if per_session is not None and not callable(per_session):
            raise UsageError(f"per_session is a function that returns a dict of options, not {per_session!r}.")
        self.agent: Any = agent
        self._per_session = per_session
        self._options = options

    @classmethod
    def accepts(cls, agent: object) -> bool:
        paths = (path.rpartition(".") for path in cls.agent_classes)
        return any(issubclass(type(agent), getattr(sys.modules.get(module), name, ())) for module, _, name in paths)

    @property
    def adapter(self) -> Adapter:
        return cast(Adapter, import_module(self.adapter_module))

    def identity(self) -> str:
        return f"{self.kind}:{getattr(self.agent, 'name', None) or 'agent'}"

    def open(self, log: SessionLog, stubs: Mapping[str, Stub]) -> AgentSession:
        self.tools.watch(log)
        session = self._session(log)
        session.max_reply_mb = self.max_reply_mb
        return session

    def _session(self, log: SessionLog) -> "FrameworkSession":
        return self.adapter.Session(self.agent, log, self.session_options())

    def tool_names(self) -> Collection[str]:
        return {*self._registered_tools, *self.tools}

    @cached_property
    def tools(self) -> AgentTools:
        others = [(None, part) for part in (*map(type, self._options.values()), self._per_session)]
        return AgentTools(self.agent, [*self.adapter.tools(self.agent, self._options), *self._outputs(), *others])

    def _outputs(self) -> Iterable[tuple[str, object]]:
        """The functions that a model calls to end its run. No stub can answer them."""
        return ()

    @cached_property
    def _registered_tools(self) -> set[str]:
        """The tools of the agent, and of each subagent: one in its options, or that a tool's or node's code names."""
        names: set[str | None] = set()
        seen: dict[int, object] = {}
        values = [self.agent, *self._options.values()]
        while values:
            for agent in filter(self.accepts, _items(values.pop())):
                if id(agent) not in seen:
                    seen[id(agent)] = agent
                    for name, function in self.adapter.tools(agent, self._options):
                        names.add(name)
                        values += _named_by(function)
        return set(filter(None, names))

    async def start(self) -> None:
        try:
            _parameters(self.entry_point)
            _install(self.adapter.install)
            failure = None if type(self) in _PROVED else await hook_failure(self.adapter.probe, self._bare())
        except (ImportError, AttributeError) as error:
            failure = describe(error)
        if failure:
            raise UsageError(
                f"Sparring can't watch the installed version of this framework ({failure}). It is tested "
                f"with {self.tested_with}. Install that, or call the agent from a function and make that the target."
            )
        _PROVED.add(type(self))
        self._refuse_unknown(self._options)

    def with_options(self, options: Mapping[str, Any]) -> Target:
        """This target for one session, whose `options` replace those of the same names."""
        self._refuse_unknown(options)
        one = copy(self)
        one.tools = self.tools
        one._per_session = lambda: {**self.session_options(), **options}
        return one

    def _refuse_unknown(self, options: Iterable[str]) -> None:
        known = [name for name in _parameters(self.entry_point) if name not in self.reserved]
        for name in options:
            if name in self.reserved:
                raise UsageError(f"sparring.{type(self).__name__} sets {name!r} itself on each turn. Leave it out.")
            if name not in known:
                hint = did_you_mean(name, known) or f" It takes {', '.join(known)}."
                raise UsageError(f"sparring.{type(self).__name__} has no option {name!r}.{hint}")

    def _bare(self) -> "type[FrameworkTarget]":
        """This framework's own target, whatever a subclass adds."""
        return next(kind for kind in type(self).__mro__ if "adapter_module" in vars(kind))

    def session_options(self) -> dict[str, Any]:
        return {**self._options, **(self._per_session() if self._per_session else {})}


class PydanticAI(FrameworkTarget):
    """A pydantic-ai agent. The options are those of `agent.run`: `PydanticAI(agent, deps=...)`."""

    kind = "pydantic-ai"
    agent_classes = ("pydantic_ai.agent.AbstractAgent",)
    takes = "a pydantic_ai.Agent"
    adapter_module = "sparring.targets.frameworks.pydantic_ai"
    entry_point = "pydantic_ai:Agent.run"
    tested_with = "pydantic-ai 2.85"
    reserved = frozenset({"user_prompt", "message_history", "conversation", "deferred_tool_results", "infer_name"})

    def _outputs(self) -> Iterable[tuple[str, object]]:
        from sparring.targets.frameworks.pydantic_ai.hooks import output_functions

        return output_functions(self._options.get("output_type") or self.agent.output_type)


class OpenAIAgents(FrameworkTarget):
    """An agent of the OpenAI Agents SDK. The options are those of `Runner.run`: `OpenAIAgents(agent, context=...)`."""

    kind = "openai-agents"
    agent_classes = ("agents.agent.AgentBase",)
    takes = "an agents.Agent"
    adapter_module = "sparring.targets.frameworks.openai_agents"
    entry_point = "agents:Runner.run"
    tested_with = "openai-agents 0.30"
    reserved = frozenset({"starting_agent", "input", "previous_response_id"})


class LangGraph(FrameworkTarget):
    """A LangGraph graph. The options are those of `graph.astream`: `LangGraph(graph, context=...)`.

    `approve` and `deny` are the values with which to resume a bare `interrupt()`.
    """

    kind = "langgraph"
    agent_classes = ("langgraph.pregel.Pregel", "langgraph.graph.StateGraph")
    takes = "a LangGraph graph"
    adapter_module = "sparring.targets.frameworks.langgraph"
    entry_point = "langgraph.pregel:Pregel.astream"
    tested_with = "langgraph 1.3"
    reserved = frozenset({"input", "stream_mode", "subgraphs", "output_keys", "version"})

    def __init__(
        self,
        graph: Any,
        *,
        approve: Any = UNSET,
        deny: Any = UNSET,
        per_session: Callable[[], Mapping[str, Any]] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(graph, per_session=per_session, **options)
        if (approve is UNSET) != (deny is UNSET):
            raise UsageError("sparring.LangGraph takes both approve= and deny=, or neither.")
        if approve is not UNSET and approve == deny:
            raise UsageError(f"approve= and deny= are both {deny!r}, so the graph could not tell them apart.")
        self._resume_values = {} if approve is UNSET else {"approve": approve, "deny": deny}

    @cached_property
    def _graph(self) -> Any:
        from sparring.targets.frameworks.langgraph.session import with_checkpointer

        return with_checkpointer(self.agent)

    def _session(self, log: SessionLog) -> "FrameworkSession":
        from sparring.targets.frameworks.langgraph.session import Session

        return Session(self._graph, log, self.session_options(), self._resume_values)


class Strands(FrameworkTarget):
    """A Strands agent, graph or swarm. The options are those of `invoke_async`: `Strands(agent, invocation_state=...)`.

    `approve` and `deny` are the responses that an interrupt gets.
    """

    kind = "strands"
    agent_classes = ("strands.agent.agent.Agent", "strands.multiagent.graph.Graph", "strands.multiagent.swarm.Swarm")
    takes = "a Strands agent, graph or swarm"
    adapter_module = "sparring.targets.frameworks.strands"
    entry_point = "strands:Agent.invoke_async"
    tested_with = "strands-agents 1.72"
    reserved = frozenset({"prompt"})

    def __init__(
        self,
        agent: Any,
        *,
        approve: Any = True,
        deny: Any = False,
        per_session: Callable[[], Mapping[str, Any]] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(agent, per_session=per_session, **options)
        if approve == deny:
            raise UsageError(f"approve= and deny= are both {deny!r}, so the agent could not tell them apart.")
        if getattr(agent, "_session_manager", None) or getattr(agent, "session_manager", None):
            raise UsageError(
                "This Strands agent has a session_manager, so every session would go on from one stored conversation."
                " Build it with none for the evals."
            )
        self._responses = {"approve": approve, "deny": deny}

    def session_options(self) -> dict[str, Any]:
        return {**self._responses, **super().session_options()}


class ADK(FrameworkTarget):
    """An agent, workflow or app of Google's Agent Development Kit, with its first state: `ADK(agent, state=...)`."""

    kind = "adk"
    agent_classes = (
        "google.adk.agents.base_agent.BaseAgent",
        "google.adk.workflow.Workflow",
        "google.adk.apps.app.App",
    )
    takes = "an ADK agent, workflow or app"
    adapter_module = "sparring.targets.frameworks.adk"
    entry_point = "sparring.targets.frameworks.adk:Options"
    tested_with = "google-adk 2.17"
    reserved = frozenset()

    async def stop(self) -> None:
        """Closes the toolsets and plugins, which all sessions share."""
        if adk := sys.modules.get(self.adapter_module):
            await adk.runner_for(self.agent, adk.Options()).close()


TARGETS: tuple[type[FrameworkTarget], ...] = (PydanticAI, LangGraph, OpenAIAgents, Strands, ADK)


def framework_target(agent: object) -> Target | None:
    """The target for a framework's own object, or None for anything else."""
    return next((target(agent) for target in TARGETS if target.accepts(agent)), None)


@cache
def _parameters(path: str) -> list[str]:
    parameters = inspect.signature(resolve_name(path)).parameters.values()
    return [one.name for one in parameters if one.name != "self" and one.kind is not one.VAR_KEYWORD]


@cache
def _install(install: Callable[[Patches], None]) -> None:
    """Patches a framework, wholly or not at all. The patches stay, so a thread that outlives a run keeps its stubs."""
    with Patches() as patches:
        install(patches)
        patches.pop_all()


def _items(value: Any) -> list[object]:
    """A plain container's values, or else the value itself."""
    if type(value) is dict:
        return list(value.values())
    return list(value) if type(value) in (list, tuple) else [value]


def _named_by(function: Any) -> list[object]:
    """The globals and the closure's variables that a function uses."""
    try:
        used = inspect.getclosurevars(inspect.unwrap(function))
    except (TypeError, ValueError):  # it is no function, or has a variable with no value yet
        return []
    return [*used.globals.values(), *used.nonlocals.values()]
