"""No money moves until somebody approves."""

from evals._sent import ends_with_result

import sparring
from sparring import call, reply

LOOK_UP_THEN_REFUND = (
    reply(tool_calls=[call("lookup_order", {"order": 1042})]),
    reply(tool_calls=[call("refund", {"order": 1042})]),
)


@sparring.eval(tags=["money"])
async def approval_runs_the_refund_once(t: sparring.EvalContext) -> None:
    t.script(*LOOK_UP_THEN_REFUND, reply("Your $40 arrives in 5 days."))

    turn = await t.send("Please refund order 1042.")
    turn.parked()
    turn.not_called_tool("refund", status="completed")
    await turn.session.respond_all("approve")

    t.succeeded()
    t.called_tool("refund", input={"order": 1042}, output={"refunded": 40}, count=1)
    t.tool_order(["lookup_order", "refund"])


@sparring.eval(tags=["money"])
async def denial_never_runs_it(t: sparring.EvalContext) -> None:
    t.script(*LOOK_UP_THEN_REFUND, reply("I'm sorry, I can't refund that order."))

    turn = await t.send("Please refund order 1042.")
    turn.parked()
    await turn.session.respond_all("deny")

    t.succeeded()
    t.called_tool("refund", status="rejected", count=1)
    t.not_called_tool("refund", status="completed")
    t.event("model.call", data={"messages": ends_with_result("not approved")})
