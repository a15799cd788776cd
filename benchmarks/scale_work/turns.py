from evals._agent import agent

import sparring

SIZE = 1


@sparring.eval(target=agent, cases=range(10))
async def long(t, row):
    session = t.session()
    for number in range(SIZE):
        turn = await session.send(str(number))
        turn.called_tool("lookup_order", input={"order": str(number)})
    t.called_tool("lookup_order", count=SIZE)
