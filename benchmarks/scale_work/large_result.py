import re

import sparring

SIZE = 1


def agent(message, ctx):
    ctx.tool_call("read_file", {}, output="x" * SIZE + "the end")
    ctx.tool_call("list_rows", {}, output=[{"number": n, "text": "y" * 80} for n in range(SIZE // 100)])
    return "Done"


@sparring.eval(target=agent)
async def large(t):
    await t.send("Go")
    t.called_tool("read_file", output=re.compile("the end"))
