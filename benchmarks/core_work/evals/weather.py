import os

import sparring


async def agent(message, ctx):
    city = message[23:-1]
    ctx.tool_call("get_weather", {"city": city}, output={"sky": "sunny"})
    return f"It is sunny in {city}."


@sparring.eval(target=agent, cases=sparring.load(os.environ["ROWS"]))
async def weather(t, row):
    await t.send(row["input"])
    t.succeeded()
    t.called_tool("get_weather", input={"city": row["city"]})
    t.message_includes(row["city"])
