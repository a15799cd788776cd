"""One streamed model call, with a retry and then a second model behind it."""

import os

import openai
from openai.types.chat import ChatCompletionMessage

MODEL = os.environ.get("SUPPORT_MODEL", "smollm2")
FALLBACK_MODEL = os.environ.get("SUPPORT_FALLBACK_MODEL", "gpt-4.1-mini")
ATTEMPTS = (MODEL, MODEL, FALLBACK_MODEL)

PASSING_TROUBLE = (openai.APIConnectionError, openai.InternalServerError, openai.RateLimitError)

client = openai.AsyncOpenAI(max_retries=0)


async def complete(messages: list[dict], tools: list[dict]) -> ChatCompletionMessage:
    for model in ATTEMPTS[:-1]:
        try:
            return await _stream(model, messages, tools)
        except PASSING_TROUBLE:
            continue
    return await _stream(ATTEMPTS[-1], messages, tools)


async def _stream(model: str, messages: list[dict], tools: list[dict]) -> ChatCompletionMessage:
    async with client.chat.completions.stream(
        model=model,
        messages=messages,
        tools=tools,
        temperature=0,
        max_tokens=200,
        stream_options={"include_usage": True},
    ) as stream:
        return (await stream.get_final_completion()).choices[0].message
