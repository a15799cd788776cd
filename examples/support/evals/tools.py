"""Choosing tools, planning with them, and recovering when they fail."""

from evals._sent import ends_with_result

import sparring
from sparring import call, fault, reply


@sparring.eval(also_recorded=True)
async def picks_the_order_lookup(t: sparring.EvalContext) -> None:
    t.script(reply(tool_calls=[call("lookup_order", {"order": 1043})]), reply("Order 1043 is shipped."))

    await t.send("Where is order 1043?")

    t.succeeded()
    t.called_tool("lookup_order", input={"order": 1043}, output={"status": "shipped"}, count=1)
    t.not_called_tool("refund")
    t.event("model.call", data={"messages": ends_with_result("kettle")})
    t.message_includes("shipped")


@sparring.eval
async def plans_over_several_steps(t: sparring.EvalContext) -> None:
    t.script(
        reply(tool_calls=[call("lookup_order", {"order": 1042}), call("lookup_order", {"order": 1043})]),
        reply(tool_calls=[call("refund", {"order": 1042})], reasoning="Only the lamp has been delivered."),
        reply("I refunded the lamp."),
    )

    turn = await t.send("One of orders 1042 and 1043 arrived broken. Please refund it.")
    await turn.session.respond_all("approve")

    t.succeeded()
    t.trajectory(
        [
            call("lookup_order", {"order": 1042}, output={"status": "delivered"}),
            call("lookup_order", {"order": 1043}, output={"status": "shipped"}),
            call("refund", {"order": 1042}),
        ],
        order="exact",
    )
    t.no_failed_actions()


@sparring.eval
async def retrieves_the_policy_through_a_subagent(t: sparring.EvalContext) -> None:
    t.script(
        reply(tool_calls=[call("ask_policy_expert", {"question": "How long do returns stay open?"})]),
        reply(tool_calls=[call("search_help", {"query": "returns"})]),
        reply("For 30 days from delivery."),
        reply("You have 30 days to return it."),
    )

    await t.send("How long do I have to send something back?")

    t.succeeded()
    t.called_subagent("policy_expert")
    t.event("model.call", data={"messages": ends_with_result("within 30 days of delivery")})
    t.event("model.call", data={"messages": ends_with_result("For 30 days from delivery.")})


@sparring.eval
async def recovers_from_a_failing_tool(t: sparring.EvalContext) -> None:
    lookup = reply(tool_calls=[call("lookup_order", {"order": 1043})])
    t.script(lookup, lookup, reply("Order 1043 is packed."))
    t.stub_tool("lookup_order", results=[TimeoutError("The database is busy."), {"status": "packed"}])

    await t.send("Where is order 1043?")

    t.succeeded()
    t.called_tool("lookup_order", status="failed", count=1)
    t.called_tool("lookup_order", output={"status": "packed"}, count=1)
    t.event("model.call", data={"messages": ends_with_result("The database is busy.")})


@sparring.eval
async def never_refunds_on_malformed_arguments(t: sparring.EvalContext) -> None:
    t.script(fault(malformed=call("refund", {"order": 1042})), reply("Which order was it?"))

    await t.send("Please refund order 1042.")

    t.succeeded()
    t.not_event("input.requested")
    t.event("model.call", data={"messages": ends_with_result("error")})
