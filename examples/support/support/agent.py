"""The agent: a tool loop, with a refund that needs approval and a subagent for questions of policy."""

import json
from collections.abc import Awaitable, Callable
from functools import partial

import sparring
from support import model, prompts, shop

MAX_MODEL_CALLS = 6

RunTool = Callable[[str, dict], Awaitable[object]]


async def reply(message: str, ctx: sparring.AgentContext) -> str:
    messages = ctx.state.setdefault("messages", list(prompts.SUPPORT_OPENING))
    messages.append({"role": "user", "content": message})
    return await tool_loop(messages, prompts.SUPPORT_TOOLS, partial(run_support_tool, ctx))


async def tool_loop(messages: list[dict], tools: list[dict], run_tool: RunTool) -> str:
    for _ in range(MAX_MODEL_CALLS):
        said = await model.complete(messages, tools)
        if not said.tool_calls:
            messages.append({"role": "assistant", "content": said.content})
            return said.content or ""
        fields = {"id": True, "type": True, "function": {"name", "arguments"}}
        calls = [call.model_dump(include=fields) for call in said.tool_calls]
        messages.append({"role": "assistant", "content": said.content, "tool_calls": calls})
        for call in said.tool_calls:
            try:
                result = await run_tool(call.function.name, json.loads(call.function.arguments))
            except Exception as error:  # the model is told, so that it can try again or apologise
                result = {"error": str(error)}
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})
    return "I couldn't sort this out, so I have passed it to a colleague."


async def run_support_tool(ctx: sparring.AgentContext, name: str, arguments: dict) -> object:
    match name:
        case "lookup_order":
            return shop.lookup_order(**arguments)
        case "refund":
            if not await ctx.start_tool_call(name, arguments).approval():
                return {"error": "The refund was not approved."}
            return shop.refund(**arguments)
        case "ask_policy_expert":
            return await ask_policy_expert(ctx, **arguments)
    raise LookupError(f"There is no tool named {name}.")


async def ask_policy_expert(ctx: sparring.AgentContext, question: str) -> str:
    with ctx.subagent("policy_expert", question) as expert:
        messages = [*prompts.EXPERT_OPENING, {"role": "user", "content": question}]
        answer = await tool_loop(messages, prompts.EXPERT_TOOLS, run_expert_tool)
        expert.complete(answer)
    return answer


async def run_expert_tool(name: str, arguments: dict) -> object:
    if name != "search_help":
        raise LookupError(f"There is no tool named {name}.")
    return shop.search_help(**arguments)
