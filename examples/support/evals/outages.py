"""What the agent does when its provider fails."""

from support.model import FALLBACK_MODEL, MODEL

import sparring
from sparring import fault, reply


@sparring.eval
async def retries_after_a_provider_error(t: sparring.EvalContext) -> None:
    t.script(fault(status=429, model=MODEL), reply("Hello! How can I help?", model=MODEL))

    await t.send("Hello")

    t.succeeded()
    t.event("model.call", count=2)


@sparring.eval
async def falls_back_to_a_second_model(t: sparring.EvalContext) -> None:
    t.script(
        fault(status=503, model=MODEL),
        fault(timeout=True, model=MODEL),
        reply("Hello! How can I help?", model=FALLBACK_MODEL),
    )

    await t.send("Hello")

    t.succeeded()
    t.event("model.call", data={"model": FALLBACK_MODEL}, count=1)
