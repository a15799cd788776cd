"""Sends the OpenAI Agents SDK's function tools through `run_tool`, by way of `FunctionTool.on_invoke_tool`."""

import inspect
import sys
from collections.abc import Iterator, Mapping
from copy import copy
from functools import wraps
from typing import Any

from agents import Agent, FunctionTool, Handoff
from agents import tool as sdk
from agents.function_schema import function_schema
from agents.mcp.util import MCPUtil
from agents.tool import maybe_invoke_function_tool_failure_error_function as message_for_failure
from agents.tool import set_function_tool_failure_error_function

from sparring.core.errors import describe
from sparring.runtime.patching import Patches
from sparring.tools.agent_modules import variables
from sparring.tools.dispatch import Body, resolved, run_tool
from sparring.tools.tracker import Scope, TrackedCall, current_scope, shield_if_threaded, tool_input


def tools(agent: Agent[Any], options: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    """The function tools of an agent, and of those that it can hand off to or use as a tool."""
    agents = [agent]
    for one in agents:  # which grows
        own = [tool for tool in one.tools if isinstance(tool, FunctionTool)]
        yield from ((tool.name, getattr(tool, "__wrapped__", tool.on_invoke_tool)) for tool in own)
        others = map(_agent_behind, [*own, *getattr(one, "handoffs", ())])
        agents += [other for other in others if other and all(other is not known for known in agents)]


def _agent_behind(link: Any) -> Any:
    """The agent of an `as_tool` or a handoff, for which the SDK has no public name."""
    if isinstance(link, Handoff):
        return link._agent_ref and link._agent_ref()
    return link._agent_instance if isinstance(link, FunctionTool) else link


def watch_function_tools(patches: Patches) -> None:
    """Patches the attribute itself, since the SDK tells tools apart by identity and so can't be handed copies."""
    patches.replace(FunctionTool, "on_invoke_tool", property(_get_invoker, _set_invoker))
    for module in [name for name in list(sys.modules) if name.startswith("agents.")]:
        for alias in [name for name, value in variables(module).items() if value is message_for_failure]:
            patches.wrap(sys.modules[module], alias, _log_inner_failure)  # any of them may have imported it by name
    patches.wrap(MCPUtil, "_extract_custom_data", _log_mcp_result)


def _set_invoker(tool: FunctionTool, invoker: Body) -> None:
    vars(tool)["on_invoke_tool"] = invoker


def _get_invoker(tool: FunctionTool) -> Any:
    """The tool's own invoker, or in a turn a watched one. The SDK checks that it stays the same during a call."""
    invoker, scope = vars(tool)["on_invoke_tool"], current_scope()
    if scope is None or _is_part_of_a_call(scope, tool):
        return invoker
    key = id(tool), id(invoker)
    if key not in scope.tracker.wrappers:
        scope.tracker.wrappers[key] = _watched(tool, invoker)
    return scope.tracker.wrappers[key]


def _is_part_of_a_call(scope: Scope, tool: FunctionTool) -> bool:
    """Whether the running tool only wraps this one. If it runs another of the agent's tools, that is a call too."""
    return scope.call is not None and (tool.name == scope.call.name or tool.name not in scope.tracker.offered)


def _watched(tool: FunctionTool, invoker: Any) -> Any:
    def invoke(context: Any, arguments: str) -> Any:
        scope = current_scope()
        if scope is None or _is_part_of_a_call(scope, tool):
            return invoker(context, arguments)
        function = getattr(tool, "__wrapped__", None)
        threaded = function is not None and not any(map(inspect.iscoroutinefunction, (function, function.__call__)))
        return shield_if_threaded(_run(scope, tool, invoker, context, arguments), threaded)

    if not _is_the_sdks(invoker):
        return wraps(invoker, updated=())(invoke)  # the SDK picks the kind of context from the annotation
    watched = copy(invoker)  # of a subclass, since the SDK's approvals look at the class
    watched.__class__ = type("Watched", (type(invoker),), {"__call__": lambda self, *args: invoke(*args)})
    return watched


def _is_the_sdks(invoker: object) -> bool:
    """Whether the SDK made this invoker, which then turns the tool's exception into a message for the model."""
    return type(invoker).__module__ == sdk.__name__


async def _run(scope: Scope, tool: FunctionTool, invoker: Body, context: Any, arguments: str) -> Any:
    def failed(context: Any, error: Exception) -> Any:
        call.settle("failed", error=describe(error))
        return message_for_failure(function_tool=tool, context=context, error=error)

    def real() -> Any:
        if not _is_the_sdks(invoker):
            return invoker(context, arguments)
        on_failure = failed if call.is_real else None  # a recording needs the exception itself
        return set_function_tool_failure_error_function(copy(tool), on_failure).on_invoke_tool(context, arguments)

    async def around(body: Body) -> Any:
        try:
            if call.is_stubbed and (function := getattr(tool, "__wrapped__", None)):
                schema = function_schema(
                    function, name_override=tool.name, use_docstring_info=False, strict_json_schema=False
                )
                schema.params_pydantic_model.model_validate_json(arguments or "{}")
            result = await resolved(body())
        except Exception as error:
            if call.is_real or not _is_the_sdks(invoker) or (result := await failed(context, error)) is None:
                raise
        if call.subagent_parked and _agent_behind(tool):
            call.pause()
        return result

    id = None if scope.call else getattr(context, "tool_call_id", None)
    with scope.tracker.running(scope, tool.name, tool_input(arguments), id) as call:
        if inspect.isfunction(function := getattr(tool, "__wrapped__", None)) and isinstance(call.run_with, dict):
            _note_dropped(call, inspect.signature(function).parameters, tool.params_json_schema)
        return await run_tool(call, real, around)


def _note_dropped(call: TrackedCall, parameters: Mapping[str, inspect.Parameter], schema: Mapping[str, Any]) -> None:
    """The SDK silently drops an argument that the function doesn't take."""
    if all(each.kind is not each.VAR_KEYWORD for each in parameters.values()):
        taken = {key: each for key, each in call.run_with.items() if key in schema.get("properties", ())}
        call.tracker.log.tool_given(call.log_id, taken, {})


async def _log_inner_failure(original: Any, *, error: BaseException, **rest: Any) -> Any:
    """Logs an error that the SDK hides beneath a user's own `on_invoke_tool`, where no copy of the tool reaches."""
    if (scope := current_scope()) and scope.call:
        scope.call.settle("failed", error=describe(error))
    return await original(error=error, **rest)


def _log_mcp_result(original: Any, *_: Any, result: Any, **rest: Any) -> Any:
    """Logs an MCP server's own result, which the SDK turns into parts for the model, dropping its `isError`."""
    from sparring.tools.mcp.messages import as_data, settle

    if (scope := current_scope()) and scope.call:
        settle(scope.call, as_data(result))
    return original(result=result, **rest)
