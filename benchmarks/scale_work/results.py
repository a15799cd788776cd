from evals._agent import agent

import sparring

SIZE = 1


@sparring.eval(target=agent, cases=range(SIZE))
async def mixed(t, row):
    await t.send(str(row))
    t.called_tool("lookup_order")
    t.message_includes("today" if row % 100 else "tomorrow")
