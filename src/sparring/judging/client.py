"""Sends a request to a provider's model or to the user's own function, and returns the answer as JSON data."""

import asyncio
import inspect
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import msgspec

from sparring.core.ambient import acting_as
from sparring.core.errors import TrialError, describe, missing_extra
from sparring.core.secrets import Redactor
from sparring.core.values import shorten, snapshot
from sparring.judging.request import JudgeRequest
from sparring.judging.settings import Judge

_SDK_OF_EXTRA = {"openai": "openai", "anthropic": "anthropic", "google": "google.genai", "bedrock": "boto3"}


async def complete(judge: Judge, request: JudgeRequest) -> Any:
    """Whatever goes wrong is a `TrialError` whose source is the request's role."""
    try:
        with acting_as(request.role):
            return _decoded(await _send(judge, request))
    except (Exception, SystemExit) as error:
        who = "judge" if request.role == "judge" else "simulated user's model"
        problem = shorten(Redactor([judge.api_key or ""]).text(describe(error)), 2000)
        raise TrialError(request.role, f"The {who} ({judge.name}) failed: {problem}") from None


def check_usable(judge: Judge) -> None:
    """Raises a `UsageError` for what can be known to be wrong without calling the model."""
    if _own_function(judge.model) is None:
        _providers(judge).check(judge)


async def _send(judge: Judge, request: JudgeRequest) -> Any:
    if function := _own_function(judge.model):
        return await _call_own(function, request)
    # Importing an SDK takes a second or two, which would count against the timeouts of other evals.
    providers = await asyncio.to_thread(_providers, judge)
    return await providers.send(judge, request)


def _own_function(model: Any) -> Callable[[JudgeRequest], Any] | None:
    if isinstance(model, str):
        return _named_function(model)
    return model if callable(model) else None


@cache
def _named_function(name: str) -> Callable[[JudgeRequest], Any] | None:
    """A "module:attr" looks like a "provider:model", so it is a function only if there is one of that name."""
    module, _, attribute = name.partition(":")
    if _extra(name) or not all(part.isidentifier() for part in (*module.split("."), attribute)):
        return None
    found = getattr(import_module(module), attribute, None) if _installed(module) else None
    return found if callable(found) else None


def _extra(name: str) -> str | None:
    family = name.partition(":")[0].partition("-")[0]
    return family if family in _SDK_OF_EXTRA else None


def _installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def _providers(judge: Judge) -> Any:
    extra = _extra(judge.name)
    if not _installed("pydantic_ai") or (extra and not _installed(_SDK_OF_EXTRA[extra])):
        raise missing_extra(f"The model {judge.name!r}", extra or "openai")
    return import_module("sparring.judging.providers")


async def _call_own(function: Callable[[JudgeRequest], Any], request: JudgeRequest) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(request)
    answer = await asyncio.to_thread(function, request)
    return await answer if inspect.isawaitable(answer) else answer


def _decoded(reply: Any) -> Any:
    """Text that holds a JSON object, bare or in a code fence, becomes that object."""
    reply = snapshot(reply)
    if not isinstance(reply, str):
        return reply
    try:
        return msgspec.json.decode(reply.strip().strip("`").removeprefix("json"), type=dict)
    except msgspec.DecodeError:
        return reply
