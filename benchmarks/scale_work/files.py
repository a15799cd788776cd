from evals._agent import agent

import sparring


@sparring.eval(target=agent)
async def one(t):
    turn = await t.send("7")
    assert "today" in turn.message
    t.called_tool("lookup_order")
