from evals._agent import agent

import sparring

SIZE = 1


@sparring.eval(target=agent, cases=range(SIZE))
async def red(t, row):
    await t.send(str(row))
    t.called_tool("lookup_order", input={"order": row})
    t.message_includes("tomorrow")
    raise KeyError(row)
