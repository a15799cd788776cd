"""A Python function, plain or async, as the agent."""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from sparring.core.capabilities import Capability
from sparring.core.errors import UsageError, describe
from sparring.core.finish_reasons import finish_reason
from sparring.core.log import SessionLog
from sparring.core.records import Failure
from sparring.core.stubs import Stub
from sparring.core.tracebacks import user_traceback
from sparring.core.values import is_opaque, snapshot
from sparring.runtime.context import CURRENT
from sparring.runtime.threads import in_thread
from sparring.targets.function.context import AgentContext, Invocation, SessionMemory
from sparring.targets.function.limits import MAX_REPLY_MB, check_size, collected, collected_async, size_of
from sparring.targets.protocol import AgentSession, Answer, Settled, Target, TurnFailed, TurnRequest
from sparring.targets.reported_errors import is_a_failure, raise_if_cut, reported
from sparring.tools.agent_tools import AgentTools

PLAIN: frozenset[Capability] = frozenset({"cancel", "structured_output", "stubs"})
WITH_CTX: frozenset[Capability] = PLAIN | {
    "tool_requests",
    "tool_outcomes",
    "subagents",
    "input_requests",
    "reasoning",
    "files",
    "headers",
    "history",
}
_QUIET_SECONDS = 0.005
_SURELY_SMALL = 256  # characters
_ENDED = Settled()


class FunctionTarget(Target):
    kind = "local"
    max_reply_mb = MAX_REPLY_MB

    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        named = function if hasattr(function, "__qualname__") else type(function)
        self.name = name or f"{getattr(named, '__module__', 'builtins')}:{named.__qualname__}"
        self.function = function
        self.tools = AgentTools(function)
        self.is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        try:
            signature = inspect.signature(function)
        except ValueError:  # some builtins have none
            signature = inspect.signature(lambda message: None)
        parameters = list(signature.parameters)
        self.takes_ctx = "ctx" in parameters
        first = next((name for name in parameters if name != "ctx"), None)
        by_name = first and (
            first != parameters[0] or signature.parameters[first].kind is inspect.Parameter.KEYWORD_ONLY
        )
        self.message_name = first if by_name else None
        self.capabilities = WITH_CTX if self.takes_ctx else PLAIN
        try:
            self.call(signature.bind, "", None)
        except TypeError as error:
            raise UsageError(
                f"The target {self.name}{signature} can't be called with a message ({error})."
                " It should look like `def reply(message)` or `def reply(message, ctx)`."
            ) from None

    def call(self, function: Callable[..., Any], message: Any, ctx: AgentContext | None) -> Any:
        if self.message_name:
            return function(**{self.message_name: message}, **({"ctx": ctx} if self.takes_ctx else {}))
        return function(message, ctx=ctx) if self.takes_ctx else function(message)

    def open(self, log: SessionLog, stubs: Mapping[str, Stub]) -> AgentSession:
        self.tools.watch(log)
        return FunctionSession(self, log)

    def identity(self) -> str:
        return self.name

    def tool_names(self) -> Collection[str]:
        return self.tools


class FunctionSession(AgentSession):
    _task: asyncio.Task[Settled]

    def __init__(self, target: FunctionTarget, log: SessionLog) -> None:
        self._target = target
        self._log = log
        self._invocation: Invocation | None = None
        self._memory = SessionMemory()
        self._working: list[asyncio.Future[Any]] = []

    async def run(self, request: TurnRequest) -> Settled:
        loop = asyncio.get_running_loop()
        if request.answers is None or self._invocation is None:
            self._abandon()
            first_event, limit = self._log.facts.turns[-1].event_index, self._target.max_reply_mb
            invocation = self._invocation = Invocation(
                self._log, request, self._memory, first_event, threading.get_ident(), limit, CURRENT.get()
            )
            self._task = loop.create_task(self._invoke(invocation))
            self._working.append(self._task)
        else:
            invocation = self._invocation
            self._answer(invocation, request.answers)

        invocation.wake = loop.create_future()
        if not invocation.waiting and not self._task.done():
            await invocation.wake
        seen = None
        while not invocation.cancelled and not self._task.done():
            if seen == (seen := len(self._log.facts.events)):
                return _ENDED
            await asyncio.sleep(_QUIET_SECONDS)  # parallel calls ask one by one, and the turn should park on them all
        if invocation.cancelled:
            return Settled(cancelled=True)
        self._invocation = None
        self._drop_requests(invocation)
        settled = self._task.result()
        schema = invocation.request.output_schema
        return settled if schema is None or settled.failure else self._check_schema(settled, schema)

    def _check_schema(self, settled: Settled, schema: Any) -> Settled:
        """Fails a reply that doesn't fit the output schema, as a server or a framework would."""
        from sparring.checks.schemas import violation

        said = self._log.facts.turns[-1].message
        problem = violation(schema, said if settled.data is None else settled.data)
        if problem is None or (said is not None and violation(schema, said) is None):
            return settled
        return Settled(settled.data, Failure("output_schema", f"The reply doesn't fit the output schema: {problem}"))

    def _answer(self, invocation: Invocation, answers: Mapping[str, Answer]) -> None:
        for request in self._log.facts.pending_input_requests.copy():
            if answer := answers.get(request.request_id):
                self._log.input_resolved(request.request_id, answer.option_id, answer.text)
                if request.call_id and answer.option_id != "approve":
                    self._log.tool_settled(request.call_id, "rejected", error=answer.text)
                waiting = invocation.waiting.pop(request.request_id)
                if not waiting.cancelled():  # the agent may have given up on the answer
                    waiting.set_result(answer)

    async def _invoke(self, invocation: Invocation) -> Settled:
        target, request = self._target, invocation.request
        ctx = AgentContext(invocation) if target.takes_ctx else None
        try:
            if target.is_async:
                reply = await target.call(target.function, request.input, ctx)
            else:
                reply = await self._in_thread(partial(target.call, target.function, request.input, ctx))
                if inspect.isawaitable(reply):
                    reply = await reply
            if type(reply) is not str:
                reply = await self._joined(reply)
            if invocation.cancelled:
                return _ENDED
            if type(reply) is not str or len(reply) > _SURELY_SMALL:
                check_size(size_of(reply), target.max_reply_mb)
            if is_text := isinstance(reply, str):
                self._log.message(reply)
            answer = reply if is_text else _as_data(reply)
            if request.output_schema is None:
                if is_a_failure(answer):
                    raise reported(reply)
                raise_if_cut(finish_reason(answer))
            if not is_text:
                return Settled(answer if request.output_schema is None else reply)
            return _ENDED if request.output_schema is None else Settled(_json_in(reply))
        except BaseException as error:
            if invocation.cancelled:
                return _ENDED
            return self._failed(invocation, error)
        finally:
            invocation.wake_turn()

    async def _in_thread(self, function: Callable[[], Any]) -> Any:
        # A thread can't be stopped, so `close` must still be able to wait for it after a cancel.
        self._working.append(thread := in_thread(function))
        return await asyncio.shield(thread)

    async def _joined(self, reply: Any) -> Any:
        """A generator's pieces of text as one reply. Any other data is left as it is."""
        if isinstance(reply, AsyncIterator):
            pieces = await collected_async(reply, self._target.max_reply_mb)
        elif isinstance(reply, Iterator):
            pieces = await self._in_thread(partial(collected, reply, self._target.max_reply_mb))
        elif inspect.iscoroutine(reply):
            reply.close()
            raise TypeError(f"The agent returned {reply.__qualname__}(…) without awaiting it.")
        elif isinstance(reply, Exception):
            raise reply
        else:
            return reply
        if pieces and isinstance(last := pieces[-1], dict) and is_a_failure(snapshot(last)):
            raise reported(last)
        return "".join(pieces) if all(isinstance(piece, str) for piece in pieces) else pieces

    def _failed(self, invocation: Invocation, error: BaseException) -> Settled:
        exited = isinstance(error, SystemExit)
        message = f"The agent called sys.exit({error.args[0] if error.args else ''})." if exited else describe(error)
        self._drop_requests(invocation)
        for call in self._log.facts.tool_calls.copy():
            if call.status == "pending" and not call.inferred:
                self._log.tool_settled(call.call_id, "failed", error=message)
        if isinstance(error, TurnFailed):
            return Settled(failure=Failure(error.code, message))
        return Settled(failure=Failure(type(error).__name__, message, user_traceback(error)))

    def _drop_requests(self, invocation: Invocation) -> None:
        if invocation.waiting:
            self._log.withdraw_requests()
            while invocation.waiting:
                waiting = invocation.waiting.popitem()[1]
                if not waiting.done():
                    waiting.set_exception(asyncio.CancelledError())

    async def cancel(self) -> None:
        self._abandon()

    def _abandon(self) -> None:
        if invocation := self._invocation:
            self._invocation = None
            with self._log.lock:
                invocation.cancelled = True
            self._task.cancel()
            self._drop_requests(invocation)
            invocation.wake_turn()

    async def close(self) -> None:
        self._abandon()
        for work in self._working:
            if not work.done():
                await asyncio.wait([work])
            if not work.cancelled():
                work.exception()  # what a cancelled agent raises on its way out is ignored


def _as_data(reply: Any) -> Any:
    """A reply that isn't text, as the log will hold it. One that shows only its address is a slip, and no answer."""
    if is_opaque(data := snapshot(reply)):
        raise TypeError(f"The agent returned a {type(reply).__name__}, which is neither text nor data.")
    return data


def _json_in(text: str) -> Any:
    with suppress(ValueError):
        return msgspec.json.decode(text)
    return None
