import sparring

SIZE = 1


@sparring.eval(target="evals._sdk_agent:agent", cases=range(SIZE))
async def replayed(t, row):
    await t.send(f"Count for order {row}")
    t.message_includes("198 199")
