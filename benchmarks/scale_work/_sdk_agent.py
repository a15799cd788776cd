import openai
from evals._provider import URL

client = openai.AsyncOpenAI(base_url=URL, api_key="dummy")


async def agent(message):
    asked = [{"role": "user", "content": message}]
    chunks = await client.chat.completions.create(model="small", messages=asked, stream=True)
    return "".join([chunk.choices[0].delta.content async for chunk in chunks])
