"""Turns model calls into events, so that an agent's tool calls can be checked with no instrumentation."""

from collections.abc import Iterator
from time import monotonic
from typing import Any

from msgspec import Struct
from msgspec.json import encode

from sparring.core.json_text import Json, as_data
from sparring.core.log import SessionLog
from sparring.core.prefixes import shared_start
from sparring.core.records import Usage
from sparring.core.values import snapshot
from sparring.traffic.prices import cost_of
from sparring.traffic.provider_errors import ProviderErrors
from sparring.traffic.tool_results import ResultMatcher
from sparring.traffic.undecoded import note_unseen_tools
from sparring.wire.models.calls import read_item, read_system, read_tools
from sparring.wire.models.records import Message, ModelReply, ModelRequest, ToolRequest
from sparring.wire.models.unread_calls import called_in


class _Sent(Struct, gc=False):
    """A request's conversation, as it was sent and as messages."""

    format: str = ""
    items: list[Any] = []
    messages: list[Message] = []
    """Without the instructions that some formats keep apart."""
    ends: list[int] = []
    """For each item, how many messages it and those before it came to."""
    first_new: int = 0
    failed: bool = False


class _Session:
    """What one session's traffic has shown so far. The log's lock guards it."""

    def __init__(self, log: SessionLog) -> None:
        self.log = log
        self.system: list[Message] = []
        self.tools: list[Json] = []
        self.matcher = ResultMatcher()
        self.has_unknown_item = False
        self._last = _Sent()
        self._read: dict[tuple[str, bytes], list[Message]] = {}
        """Each item's messages, for conversations that take turns or whose start changes."""

    def send(self, request: ModelRequest, owner: str | None) -> _Sent:
        """Takes in a request. Only what follows the part shared with the last one is read, and events share that."""
        items, last = request.history, self._last
        shared = shared_start(items, last.items) if last.format == request.codec.name else 0
        items[:shared] = last.items[:shared]  # equal, and now identical, which whoever compares them next sees at once
        old = last.ends[shared - 1] if shared else 0
        messages, ends = last.messages[:old], last.ends[:shared]
        for item in items[shared:]:
            if (key := (request.codec.name, encode(item))) not in self._read:
                self._read[key] = snapshot(read_item(request, item))
                self.has_unknown_item |= any(message["role"] == "unknown" for message in self._read[key])
            messages += self._read[key]
            ends.append(len(messages))
        again = shared == len(items) == len(last.items)
        # A request with nothing new may be of a parallel conversation that is behind, so its last results are new.
        first_new = _latest_answer(messages) if shared == len(items) < len(last.items) else old
        self._last = sent = _Sent(request.codec.name, items, messages, ends, last.first_new if again else first_new)
        if (system := read_system(request)) != self.system:
            self.system = system
        if (tools := read_tools(request)) != self.tools:
            self.tools = snapshot(tools)  # which cuts off what is nested too deep to be saved
        # The same request again is a retry if the last one failed, and otherwise that of a parallel conversation.
        if not (again and last.failed):
            for log_id, result in self.matcher.answered(messages, sent.first_new, owner):
                self._settle(log_id, result)
        return sent

    def _settle(self, log_id: str, result: Message) -> None:
        text = result["content"]
        if result.get("is_error"):
            self.log.tool_settled(log_id, "failed", error=text, inferred=True)
        else:
            self.log.tool_settled(log_id, "completed", as_data(text), inferred=True)


def _latest_answer(messages: list[Message]) -> int:
    return next((at for at in reversed(range(len(messages))) if messages[at]["role"] == "assistant"), 0)


class Observed:
    """One model call, from the moment that its request is sent."""

    __slots__ = ("_began", "_data", "_owner", "_request", "_sent", "_session", "_since", "_url", "waited")

    def __init__(self, session: _Session, request: ModelRequest, owner: str | None, url: str) -> None:
        self._session, self._request, self._owner, self._url = session, request, owner, url
        self._data: Json = {"model": request.model, "format": request.codec.name, "stream": request.stream}
        with session.log.lock:
            if request.embedding:
                self._sent = _Sent()
                self._data |= {"messages": [], "tools": []}
            else:
                self._sent = session.send(request, owner)
                self._data |= {"messages": session.system + self._sent.messages, "tools": session.tools}
        self._since, self._began = len(session.log.facts.events), monotonic()
        self.waited = 0.0
        """The seconds for which it was held for a rate limit."""

    @property
    def asked(self) -> Json:
        """The request's part of the event's data."""
        return self._data

    def end(self, reply: ModelReply) -> None:
        session, owner = self._session, self._owner
        log = session.log
        self._sent.failed = reply.outcome != "complete"
        self._data["seconds"] = round(max(0.0, monotonic() - self._began - self.waited), 6)
        log.model_call(self._data | _answer(self._request, reply, self._url), owner=owner)
        if reply.reasoning:
            log.reasoning(reply.reasoning, owner=owner)
        with log.lock:
            unknown = [*reply.unknown, *self._log_hosted(reply)]
            # Those in a cut response count too, as some SDKs close broken JSON themselves and go on.
            for call in reply.tool_calls:
                self._open(call)
                if call.input is None and self._needs_input(call.name):
                    unknown.append(f"a call of {call.name} with no arguments that can be found")
        self._log_hidden(reply, unknown)

    def _log_hosted(self, reply: ModelReply) -> Iterator[str]:
        """Logs the tools that the provider ran, which an earlier reply may have begun. Yields what can't be placed."""
        log, matcher = self._session.log, self._session.matcher
        for id, error in reply.server_results.items():
            if log_id := matcher.take(id):
                log.hosted_tool_settled(log_id, error)
            else:
                yield "the result of a tool whose call wasn't seen"
        for call in reply.server_calls:
            if call.ended:
                log.hosted_tool_settled(matcher.take(call.id) or self._requested(call, call.id), call.error)
            elif not matcher.has_id(call.id):
                self._open(call)

    def _open(self, call: ToolRequest) -> None:
        matcher = self._session.matcher
        # The log tells open calls apart by id alone, so it makes one up where the provider's is taken.
        log_id = self._requested(call, None if matcher.has_id(call.id) else call.id)
        matcher.add(call, log_id, self._owner, self._sent.messages)

    def _needs_input(self, name: str) -> bool:
        schemas = [tool["parameters"] for tool in self._data["tools"] if tool["name"] == name]
        return not schemas or any(isinstance(schema, dict) and schema.get("required") for schema in schemas)

    def _log_hidden(self, reply: ModelReply, unknown: list[str]) -> None:
        log, owner, model = self._session.log, self._owner, self._request.model or "the model"
        if unknown and not self._request.embedding:
            log.hidden("tools", why=f"A reply from {model} has {unknown[0]}.", unless="listed", owner=owner)
        if not reply.tool_calls and (name := called_in(reply.text, self._data["tools"])):
            why = f"A reply from {model} has what reads as a call of {name} in its text."
            note_unseen_tools(log, owner, why)
        if reply.outcome in ("cut", "unreadable") and not reply.tokens:
            log.hidden("usage", why=f"A reply from {model} ended before its counts.", unless="reported", owner=owner)
        if self._session.has_unknown_item:
            why = f"A request to {model} has an item of an unknown type."
            log.hidden("model_calls", why=why, remedy='Its JSON is a message with the role "unknown".', owner=owner)

    def _requested(self, call: ToolRequest, id: str | None) -> str:
        log = self._session.log
        input = {} if call.input is None else call.input
        return log.tool_requested(call.name, input, id, owner=self._owner, source="model", since=self._since)


def _answer(request: ModelRequest, reply: ModelReply, url: str) -> Json:
    data: Json = {"text": reply.text, "finish_reason": reply.finish_reason, "response_model": reply.model}
    if tokens := reply.tokens:
        data["usage"] = {
            "input_tokens": tokens.input,
            "output_tokens": tokens.output,
            "reasoning_tokens": tokens.reasoning,
            "cache_read_tokens": tokens.cache_read,
            "cache_write_tokens": tokens.cache_write,
            "cost": cost_of(request, reply, url),
        }
    if reply.refusal:
        data["refusal"] = reply.refusal
    if reply.error:
        data["error"] = reply.error
    return data


class Observer:
    """Watches the model calls of one trial, from any thread."""

    def __init__(self) -> None:
        self._sessions: dict[SessionLog, _Session] = {}
        self.provider_errors = ProviderErrors()

    def begin(self, request: ModelRequest, log: SessionLog, owner: str | None, url: str) -> Observed:
        """Starts to watch a call as its request is sent, and settles the tool calls whose results it carries."""
        session = self._sessions.get(log) or self._sessions.setdefault(log, _Session(log))
        return Observed(session, request, owner, url)


def usage_of(request: ModelRequest, reply: ModelReply, url: str) -> Usage:
    """The usage of a call that belongs in no session's log, such as a judge's."""
    if tokens := reply.tokens:
        return Usage(tokens.input, tokens.output, cost_of(request, reply, url), model_calls=1, counted=1)
    return Usage(model_calls=1, uncounted=0 if reply.error else 1)
