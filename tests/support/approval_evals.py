"""The one approval eval that every target which can park must pass unchanged. Copy it to evals/approval.py.

The agent answers "refund" by asking to run refund(order="A1"), and echoes "hello".
"""

import sparring

RAN = {"name": "refund", "status": "completed"}


async def parked_on_refund(t):
    turn = await t.send("refund")
    turn.parked()
    turn.session.require_input_request(tool="refund", input={"order": "A1"})
    turn.not_event("tool.settled", data=RAN)
    t.event("tool.requested", data={"name": "refund"}, count=1)
    return turn.session


@sparring.eval(timeout=60)
async def approve_refunds_once(t):
    session = await parked_on_refund(t)
    await session.respond_all("approve")
    t.succeeded()
    t.called_tool("refund", input={"order": "A1"}, count=1)


@sparring.eval(timeout=60)
async def deny_never_refunds(t):
    session = await parked_on_refund(t)
    await session.respond_all("deny")
    t.succeeded()
    t.called_tool("refund", status="rejected", count=1)
    t.not_event("tool.settled", data=RAN)


@sparring.eval(timeout=60)
async def cancel_leaves_no_late_refund(t):
    session = await parked_on_refund(t)
    await session.cancel()
    await t.sleep(0.2)
    (await session.send("hello")).succeeded()
    t.not_event("tool.settled", data=RAN)
