"""Watches every model, tool and graph that runs during a LangGraph turn, and answers tools from the stubs."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.tools import BaseTool
from langchain_core.tools.base import get_all_basemodel_annotations
from langgraph.errors import ParentCommand
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.types import Command

from sparring.runtime.patching import Patches
from sparring.targets.frameworks.langgraph.subgraphs import watch_subgraphs
from sparring.tools.dispatch import Body, resolved, run_tool
from sparring.tools.tracker import Scope, TrackedCall, current_scope, patch_in_turns, shield_if_threaded

_ENTRY_POINTS = frozenset({"run", "arun", "invoke", "ainvoke"})


def tools(graph: Any, options: Mapping[str, Any]) -> Iterator[tuple[str | None, object]]:
    """The tools of every ToolNode in a graph and its subgraphs, and the functions of the other nodes."""
    for name, one in _runnables(graph):
        functions = (getattr(one, field, None) for field in ("func", "coroutine", "afunc"))
        yield name, next(filter(None, functions), type(one))


def _runnables(graph: Any) -> Iterator[tuple[str | None, object]]:
    for node in getattr(graph, "nodes", {}).values():  # a remote graph has none
        bound = getattr(node, "bound", None) or node.runnable  # the latter, until the graph is compiled
        runnable = getattr(bound, "runnable", bound)  # beneath any fallbacks
        yield from runnable.tools_by_name.items() if isinstance(runnable, ToolNode) else [(None, runnable)]
        for subgraph in getattr(node, "subgraphs", ()):
            yield from _runnables(subgraph)


def is_hooked(graph: Any, name: str) -> bool:
    """Whether the graph has this tool in a ToolNode, with no `run` or `invoke` of its own to avoid the hooks."""
    kinds = [kind for known, tool in _runnables(graph) if known == name for kind in type(tool).__mro__]
    return bool(kinds) and not any(map(_overrides, kinds))


def _overrides(kind: type) -> set[str]:
    return set() if kind.__module__.startswith("langchain_core.") else vars(kind).keys() & _ENTRY_POINTS


class Responses(BaseCallbackHandler):
    """Logs each model response. It listens to no tokens, since that would make the model stream."""

    run_inline = True
    raise_error = True

    def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        scope = current_scope()
        for first in (choices[0] for choices in response.generations if choices):
            if scope and isinstance(first, ChatGeneration) and isinstance(message := first.message, AIMessage):
                usage: Mapping[str, Any] = message.usage_metadata or {}
                blocks = message.content_blocks
                thoughts = [block.get("reasoning", "") for block in blocks if block["type"] == "reasoning"]
                scope.tracker.responded(scope, thoughts, usage.get("input_tokens", 0), usage.get("output_tokens", 0))
                request_calls(scope, message)
                _server_calls(scope, blocks)


def request_calls(scope: Scope, message: AIMessage, known: Collection[str | None] = ()) -> None:
    for call in message.tool_calls:
        if call["id"] not in known:
            scope.tracker.request(scope, call["name"], call["args"], call["id"])
    for invalid in message.invalid_tool_calls:
        if invalid["id"] not in known:
            malformed = scope.tracker.request(scope, invalid["name"] or "", invalid["args"], invalid["id"])
            malformed.settle("failed", error=invalid["error"] or "The arguments are no JSON.")


def _server_calls(scope: Scope, blocks: list[Any]) -> None:
    """Logs the tools that the provider has run itself, such as a web search."""
    for block in blocks:
        if block["type"] == "server_tool_call":
            scope.tracker.request(scope, block["name"], block.get("args"), block["id"])
        elif block["type"] == "server_tool_result" and (call := scope.tracker.find(block["tool_call_id"])):
            call.settle("failed" if block.get("status") == "error" else "completed", block.get("output"))


def install(patches: Patches) -> None:
    patch_in_turns(patches, BaseTool, "run", _run)
    patch_in_turns(patches, BaseTool, "arun", _arun)
    watch_subgraphs(patches)
    kinds = [BaseTool]
    for kind in kinds:  # which grows
        kinds += kind.__subclasses__()
        _watch_overrides(patches, kind)

    def made(kind: type, /, **options: Any) -> None:
        before(kind, **options)
        _watch_overrides(Patches(), kind)

    before = vars(BaseTool)["__init_subclass__"].__func__
    patches.replace(BaseTool, "__init_subclass__", classmethod(made))


def _watch_overrides(patches: Patches, kind: type) -> None:
    """A subclass's own `run` or `invoke` may do the real work, so a stub goes past it to `BaseTool`'s."""
    for name in _overrides(kind):
        patch_in_turns(patches, kind, name, partial(_past_override, name))


def _past_override(name: str, scope: Scope, original: Any, tool: BaseTool, /, *args: Any, **options: Any) -> Any:
    return (getattr(BaseTool, name) if tool.name in scope.trial.stubs else original)(tool, *args, **options)


def _run(scope: Scope, original: Any, tool: BaseTool, tool_input: Any, *args: Any, **options: Any) -> Any:
    def around(body: Body) -> Any:
        with _on_a_copy(call, tool, body) as (copy, settle):
            return settle(original(copy, tool_input, *args, **options))

    with scope.tracker.running(scope, tool.name, _input(tool, tool_input), options.get("tool_call_id")) as call:
        return run_tool(call, tool._run, around)


async def _arun(scope: Scope, original: Any, tool: BaseTool, tool_input: Any, *args: Any, **options: Any) -> Any:
    async def watched() -> Any:
        async def around(body: Body) -> Any:
            with _on_a_copy(call, tool, body) as (copy, settle):
                return settle(await original(copy, tool_input, *args, **options))

        with scope.tracker.running(scope, tool.name, _input(tool, tool_input), options.get("tool_call_id")) as call:
            return await run_tool(call, tool._arun, around)

    threaded = type(tool)._arun is BaseTool._arun or getattr(tool, "coroutine", True) is None
    return await shield_if_threaded(watched(), threaded)


def _input(tool: BaseTool, input: Any) -> Any:
    """The arguments that a model could send, without those that LangGraph injects."""
    if not isinstance(input, dict):
        return input
    if isinstance(tool.args_schema, type) and isinstance(schema := tool.tool_call_schema, type):
        fields = getattr(schema, "model_fields", {}).values()
        taken = {*get_all_basemodel_annotations(schema), *(field.alias for field in fields)}
        return {key: value for key, value in input.items() if key in taken}
    return {key: value for key, value in input.items() if not isinstance(value, ToolRuntime)}


def _is_delegation(call: TrackedCall) -> bool:
    """Whether this is deepagents' tool for running a subagent, which may be any runnable."""
    return call.name == "task" and isinstance(call.input, dict) and "subagent_type" in call.input


def _answers(result: Any, id: str | None) -> list[ToolMessage]:
    """The messages with which a tool answers its call: as its result, or in the updates of its commands."""
    if isinstance(result, Command):
        update = result.update
        return [
            one
            for one in _answers(update.get("messages") if isinstance(update, dict) else update, id)
            if one.tool_call_id == id
        ]
    if isinstance(result, list):
        return [one for item in result for one in _answers(item, id)]
    return [result] if isinstance(result, ToolMessage) else []


@contextmanager
def _on_a_copy(call: TrackedCall, tool: BaseTool, body: Body) -> Iterator[tuple[BaseTool, Callable[[Any], Any]]]:
    """Gives a copy of the tool that calls `body`, and a function that settles the call from the copy's result.

    The copy overrides `_run` and `_arun`, as a subclass of `BaseTool` does, so it keeps the tool's validation and its
    handling of errors. The log gets what the body returned, before LangChain turns it into text.
    """
    returned: list[Any] = []

    @wraps(tool._run)
    def run(*args: Any, **kwargs: Any) -> Any:
        returned.append(body(*args, **kwargs))
        return returned[-1]

    @wraps(tool._arun)
    async def arun(*args: Any, **kwargs: Any) -> Any:
        returned.append(await resolved(body(*args, **kwargs)))
        return returned[-1]

    def settle(result: Any) -> Any:
        message = result if isinstance(result, ToolMessage) else None
        if returned and call.mode == "real" and not call.delegated and _is_delegation(call):
            call.tracker.hide(f"the subagent {call.input['subagent_type']}")
        errors = [one for one in _answers(result, call.id) if one.status == "error"]
        if errors or not returned:
            call.settle("failed", error=str(errors[0].text if errors else message.text if message else result))
        elif message and (message is returned[0] or message.artifact is not None):
            call.settle("completed", message.content)
        else:
            call.settle("completed", returned[0])
        return result

    copy = tool.model_copy()
    vars(copy).update(_run=run, _arun=arun)
    try:
        yield copy, settle
    except ParentCommand:  # a handoff, which is no failure
        call.settle("completed")
        raise
