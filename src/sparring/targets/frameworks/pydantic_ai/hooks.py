"""Watches every pydantic-ai agent that runs during a turn, and answers its tools from the stubs."""

import inspect
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pydantic_ai import Agent, RunContext, ToolOutput, ToolReturn
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    NativeToolCallPart,
    NativeToolReturnPart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
)
from pydantic_ai.toolsets import (
    AbstractToolset,
    CombinedToolset,
    FunctionToolset,
    PrefixedToolset,
    RenamedToolset,
    ToolsetTool,
    WrapperToolset,
)
from pydantic_ai.toolsets.function import FunctionToolsetTool

from sparring.core.values import as_text, snapshot
from sparring.runtime.patching import Patches
from sparring.tools.dispatch import Body, resolved, run_tool
from sparring.tools.tracker import Scope, current_scope, patch_in_turns, shield_if_threaded, tool_input

_VALIDATED: ContextVar[Any] = ContextVar("sparring_validated", default=())
"""The running tool's arguments, before any of the agent's hooks had them."""


def tools(agent: Agent[Any, Any], options: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    return _function_tools([*agent.toolsets, *(options.get("toolsets") or ())])


def output_functions(output: Any) -> Iterator[tuple[str, object]]:
    """The functions of an `output_type`, each under the names that pydantic-ai may give its tool."""
    for each in output if isinstance(output, list | tuple) else [output]:
        function, name = (each.output, each.name) if isinstance(each, ToolOutput) else (each, None)
        if inspect.isroutine(function):
            names = [name] if name else ["final_result", f"final_result_{function.__name__}"]
            yield from ((name, function) for name in names)


def _function_tools(toolsets: Iterable[AbstractToolset[Any]]) -> Iterator[tuple[str, object]]:
    for toolset in toolsets:
        if isinstance(toolset, FunctionToolset):
            yield from ((name, tool.function) for name, tool in toolset.tools.items())
        elif isinstance(toolset, CombinedToolset):
            yield from _function_tools(toolset.toolsets)
        elif isinstance(toolset, WrapperToolset):
            yield from ((_as_exposed(toolset, name), function) for name, function in _function_tools([toolset.wrapped]))


def _as_exposed(toolset: WrapperToolset[Any], name: str) -> str:
    if isinstance(toolset, PrefixedToolset):
        return f"{toolset.prefix}_{name}"
    if isinstance(toolset, RenamedToolset):
        return next((new for new, old in toolset.name_map.items() if old == name), name)
    return name


def install(patches: Patches) -> None:
    patch_in_turns(patches, Agent, "iter", _iter)


@asynccontextmanager
async def _iter(
    scope: Scope, original: Any, agent: Agent[Any, Any], user_prompt: Any = None, **options: Any
) -> AsyncIterator[Any]:
    options.update(capabilities=[*(options.get("capabilities") or ()), _Responses(), _Tools()], infer_name=False)
    with scope.tracker.running_agent(scope, agent.name, user_prompt) as own:
        async with original(agent, user_prompt, **options) as run:
            yield run
        _results(own, run.all_messages())
        scope.tracker.agent_returned(own, run.result.output if run.result else None)


@dataclass
class _Responses(AbstractCapability[Any]):
    """Logs each model response. It uses no event stream, since that would make the agent stream its model."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    async def wrap_model_request(self, ctx: RunContext[Any], *, request_context: Any, handler: Any) -> ModelResponse:
        scope = current_scope()
        assert scope is not None
        _results(scope, request_context.messages)
        response: ModelResponse = await handler(request_context)
        _response(scope, response)
        return response

    async def wrap_tool_execute(self, ctx: RunContext[Any], *, args: Any, handler: Any, **_: Any) -> Any:
        token = _VALIDATED.set(snapshot(args))
        try:
            return await handler(args)
        finally:
            _VALIDATED.reset(token)


def _response(scope: Scope, response: ModelResponse) -> None:
    thoughts = [part.content for part in response.parts if isinstance(part, ThinkingPart)]
    scope.tracker.responded(scope, thoughts, response.usage.input_tokens, response.usage.output_tokens)
    # Text with no call beside it is only a draft until the output validators have passed it.
    if response.tool_calls and (text := "".join(p.content for p in response.parts if isinstance(p, TextPart))):
        scope.tracker.log.message(text, owner=scope.owner)
    for part in response.parts:
        if isinstance(part, ToolCallPart | NativeToolCallPart):
            scope.tracker.request(scope, part.tool_name, tool_input(part.args), part.tool_call_id)
        elif isinstance(part, NativeToolReturnPart):
            _result(scope, part)


def _results(scope: Scope, messages: Sequence[ModelMessage]) -> None:
    """Settles the calls that got a result with no tool running: bad arguments, a hook's answer, the output tool."""
    for message in reversed(messages):
        if isinstance(message, ModelResponse):
            break
        for part in message.parts:
            if isinstance(part, ToolReturnPart):
                _result(scope, part)


def _result(scope: Scope, part: ToolReturnPart | NativeToolReturnPart) -> None:
    call = scope.tracker.find(part.tool_call_id, part.tool_name)
    if call is None:
        return
    if part.outcome == "success":
        call.settle("completed", part.content)
    else:
        failed = part.outcome in ("failed", "retried")
        call.settle("failed" if failed else "rejected", error=as_text(snapshot(part.content)))


@dataclass
class _Tools(AbstractCapability[Any]):
    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _WatchedToolset(toolset)


class _WatchedToolset(WrapperToolset[Any]):
    """Sends each call through `run_tool`. It lies beneath the agent's own hooks, so it sees an error that they hide."""

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        scope = current_scope()
        assert scope is not None
        source = tool
        while hasattr(source, "source_tool"):
            source = source.source_tool
        function = source if isinstance(source, FunctionToolsetTool) else None

        async def watched() -> Any:
            def given(body: Body, arguments: dict[str, Any], ctx: RunContext[Any]) -> Any:
                if (validated := _VALIDATED.get()) != snapshot(arguments):  # a hook or a wrapper has changed them
                    scope.tracker.log.tool_given(call.log_id, arguments, dict(validated))
                return resolved(body(arguments, ctx))

            async def around(body: Body) -> Any:
                if function and not call.is_real and not all(map(_delegates, own_calls)):
                    result = await resolved(body(tool_args, ctx))
                elif function:
                    swapped = _with_body(tool, partial(given, body), call.is_real)
                    result = await self.wrapped.call_tool(name, tool_args, ctx, swapped)
                else:
                    result = await resolved(body(name, tool_args, ctx, tool))
                if call.mode is None:  # a wrapper answered, and may or may not have done the work
                    call.settle("completed", result, inferred=True)
                call.returned(result.return_value if isinstance(result, ToolReturn) else result)
                return result

            with scope.tracker.running(scope, name, tool_args, ctx.tool_call_id, as_asked=True) as call:
                own_calls = [] if call.is_real else list(_own_calls(self.wrapped, tool))
                if isinstance(call.input, dict) and call.input.keys() <= tool_args.keys():
                    call.arguments = {key: tool_args[key] for key in call.input}  # validated, without the defaults
                call.hooked = not own_calls
                return await run_tool(call, function.call_func if function else self.wrapped.call_tool, around)

        return await shield_if_threaded(watched(), function is not None and not function.is_async)


def _own_calls(toolset: AbstractToolset[Any], tool: Any) -> Iterator[Any]:
    """The `call_tool` of each of the user's own wrappers that lies above a tool."""
    while isinstance(toolset, WrapperToolset | CombinedToolset):
        if not (method := type(toolset).call_tool).__module__.startswith("pydantic_ai."):
            yield method
        if isinstance(toolset, WrapperToolset):
            toolset = toolset.wrapped
        else:
            toolset, tool = getattr(tool, "source_toolset", None), getattr(tool, "source_tool", None)  # type: ignore[assignment]


def _delegates(call_tool: Any) -> bool:
    """Whether a wrapper may pass a call on. One that never does would do the real work itself, so it is skipped."""
    return "call_tool" in inspect.unwrap(call_tool).__code__.co_names


def _with_body(tool: Any, body: Body, is_real: bool) -> Any:
    """A copy of a function tool that calls `body`, beneath the toolsets that wrap it and may ask for approval.

    A toolset with its own `call_tool` might run the real function by another way, so a stub replaces that method too.
    """
    if not hasattr(tool, "source_tool"):
        return replace(tool, call_func=body)
    toolset, leaves = tool.source_toolset, list[AbstractToolset[Any]]()
    if not is_real and not hasattr(tool.source_tool, "source_tool"):
        toolset.apply(leaves.append)
    if any(type(leaf).call_tool is not FunctionToolset.call_tool for leaf in leaves):
        toolset = toolset.visit_and_replace(lambda leaf: FunctionToolset())
    return replace(tool, source_toolset=toolset, source_tool=_with_body(tool.source_tool, body, is_real))
