import openai
from evals._provider import URL

import sparring

SIZE = 1
client = openai.AsyncOpenAI(base_url=URL, api_key="dummy")


async def agent(message):
    asked = [{"role": "user", "content": message}]
    chunks = await client.chat.completions.create(model="small", messages=asked, stream=True)
    return "".join([chunk.choices[0].delta.content async for chunk in chunks])


@sparring.eval(target=agent, cases=range(SIZE))
async def replayed(t, row):
    await t.send(f"Count for order {row}")
    t.message_includes("198 199")
