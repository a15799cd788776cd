"""A small agent that reports its own calls."""

import asyncio


async def shop(message, ctx):
    if message == "crash":
        raise RuntimeError("the warehouse is on fire")
    if message == "slow":
        call = ctx.start_tool_call("wait")
        await asyncio.sleep(60)
        call.complete()
    if message == "hello":
        return "Hello!"
    ctx.tool_call("lookup_order", {"order": 1042, "fields": ["paid"]}, output={"paid": 40})
    if message == "refund":
        call = ctx.start_tool_call("refund", {"order": 1042})
        if not await call.approval():
            return "Not refunded."
        call.complete({"refunded": 40})
        return "Refunded, in 5 days."
    if message == "delegate":
        async with ctx.subagent("policy", "What is the rule?") as policy:
            policy.tool_call("search", {"q": "rule"}, error="no index")
            policy.say("Only for the agent's ears")
            policy.complete("30 days")
    return "It has shipped."


def marks(result):
    """Each assertion as ✓ (passed), ✗ (missed) or ! (errored)."""
    return "".join("!" if a.errored else "✓" if a.passed else "✗" for a in result.assertions)
