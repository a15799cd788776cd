import sparring

SIZE = 1


def agent(message, ctx):
    for number in range(SIZE):
        ctx.tool_call(f"tool_{number % 7}", {"number": number}, output=number)
    return "Done"


@sparring.eval(target=agent, cases=["exact", "in_order", "any_order"])
async def busy(t, order):
    await t.send("Go")
    t.trajectory([sparring.call(f"tool_{number % 7}", {"number": number}) for number in range(SIZE)], order=order)
    t.no_failed_actions()
