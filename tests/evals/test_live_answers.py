import asyncio


async def cashier(message, ctx):
    call = ctx.start_tool_call("refund", {})
    if await call.approval():
        ctx.emit("paying")
        await asyncio.sleep(0.01)
        call.complete(1 / int(message))
    return "Done"


def test_an_answer_can_be_watched_as_a_live_turn(play):
    async def body(t):
        session = (await t.send("1")).expect_ok().session
        live = await session.start_respond({session.require_input_request().id: "approve"})
        await live.wait_for_event("paying")
        session.called_tool("refund", status="pending")
        (await live.result()).called_tool("refund", output=1)

    assert play(body, cashier).verdict == "passed"


def test_expect_ok_stops_the_body_at_a_failed_turn(play):
    async def body(t):
        turn = await t.send("0")
        (await turn.session.respond_all("approve")).expect_ok()
        t.log("went on")

    result = play(body, cashier)
    assert (result.verdict, result.error_source, result.logs) == ("failed", "agent", [])
