"""Reaches every provider through pydantic-ai. Slow to import, so it is loaded at the first call."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, cast

from pydantic_ai.direct import model_request
from pydantic_ai.messages import ModelRequest
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.providers import infer_provider, infer_provider_class
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from sparring.core.errors import SparringError, UsageError, did_you_mean
from sparring.judging.request import JudgeRequest
from sparring.judging.settings import Judge

RETRIES = 5
"""The provider's SDK makes them: it backs off, and waits as long as a rate limit asks."""

_MAIN_PROVIDERS = ("openai", "anthropic", "google", "bedrock")
_NO_KEY = "no-key"

_Key = tuple[asyncio.AbstractEventLoop, str, str | None, str | None]
_open: dict[_Key, tuple[AsyncIterator[Model], asyncio.Future[Model]]] = {}


async def send(judge: Judge, request: JudgeRequest) -> Any:
    """The model's structured answer, as a dict or as JSON text."""
    model = await _shared_model(judge) if isinstance(judge.model, str) else judge.model
    response = await model_request(
        model,
        [ModelRequest.user_text_prompt(request.prompt, instructions=request.instructions)],
        model_settings=cast(ModelSettings, {"max_retries": RETRIES, **request.options}),
        model_request_parameters=_structured(request.schema),
        instrument=False,
    )
    if response.finish_reason == "length":
        raise SparringError("its answer was cut short by the token limit. Raise max_tokens in its options.")
    calls = response.tool_calls
    if len(calls) > 1:
        raise SparringError(f"it gave {len(calls)} answers where one was asked for.")
    return calls[0].args if calls else response.text or ""


def check(judge: Judge) -> None:
    if not isinstance(judge.model, str):
        return
    provider = judge.model.partition(":")[0]
    try:
        infer_provider_class(provider)
    except ValueError:
        raise UsageError(
            f"{judge.model!r} is neither a model of a known provider, such as {', '.join(_MAIN_PROVIDERS)}, nor a "
            f"function that can be imported.{did_you_mean(provider, _MAIN_PROVIDERS)}"
        ) from None
    except ImportError as error:
        raise UsageError(f"The model {judge.model!r} needs a package that isn't installed. {error}") from None


def _structured(schema: dict[str, Any]) -> ModelRequestParameters:
    """Offers the schema both ways, and pydantic-ai keeps the one that the model's profile prefers."""
    return ModelRequestParameters(
        output_mode="auto",
        output_object=OutputObjectDefinition(schema, name="answer"),
        output_tools=[
            ToolDefinition(
                name="answer", description="Gives your answer.", parameters_json_schema=schema, kind="output"
            )
        ],
    )


async def _shared_model(judge: Judge) -> Model:
    """One client for each model and event loop, since making one costs far more than a call does."""
    key = (asyncio.get_running_loop(), judge.model, judge.base_url, judge.api_key)
    if key not in _open:
        keeper = _kept_open(judge, key)
        _open[key] = keeper, asyncio.ensure_future(anext(keeper))
    return await asyncio.shield(_open[key][1])


async def _kept_open(judge: Judge, key: _Key) -> AsyncIterator[Model]:
    """An event loop closes its generators as it shuts down, and this one closes the client."""
    try:
        async with await asyncio.to_thread(_build, judge) as model:
            yield model
    finally:
        del _open[key]


def _build(judge: Judge) -> Model:
    check(judge)
    provider, _, name = judge.model.partition(":")
    # Every OpenAI-compatible server speaks Chat Completions. Choosing by address would make a recording depend on it.
    model = f"openai-chat:{name}" if provider == "openai" else judge.model
    # The key in the environment is for the provider's own service, so it isn't sent to another address.
    given = {"base_url": judge.base_url, "api_key": judge.api_key or _NO_KEY} if judge.base_url else {}
    if judge.api_key:
        given["api_key"] = judge.api_key
    return infer_model(model, (lambda name: infer_provider_class(name)(**given)) if given else infer_provider)
