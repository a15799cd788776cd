"""Turns a streamed reply into events: SSE, NDJSON, or the data stream of the AI SDK."""

import asyncio
import re
from contextlib import aclosing, suppress
from io import StringIO
from typing import Any

from sparring.core.finish_reasons import finish_reason
from sparring.core.json_text import as_data
from sparring.core.log import SessionLog
from sparring.core.values import shorten
from sparring.targets.protocol import Settled, TurnFailed, limit_events
from sparring.targets.remote.http.answers import NO_DATA, checked_answer, read_strands, settle_with, unmatched
from sparring.targets.remote.http.calls import ReportedCalls
from sparring.targets.remote.http.paths import Paths, search
from sparring.targets.remote.http.strands import is_message, is_nested
from sparring.targets.remote.http.strands_stream import StrandsStream, is_strands
from sparring.targets.remote.reply import AFTER_END_SECONDS, DONE, HttpReply, parse_json
from sparring.targets.reported_errors import (
    is_a_failed_event,
    is_about_a_tool,
    names_a_failure,
    raise_failed_outcome,
    raise_if_cut,
    raise_reported_error,
    reported,
)

DATA_STREAM = "X-Vercel-AI-Data-Stream"
"""The header of the AI SDK's data stream, each of whose lines is a code, a colon and some JSON."""
_SIGNALS = ("ping", "heartbeat", "keepalive", "done", "end")
_FAILED = ("failed", "error")
_FIRST_TOKEN = re.compile(r'\s*\{?\s*("\w*)?')
"""How raw text starts if it opens with a quotation, or is JSON that a model writes token by token."""
_NOT_THE_REPLY = re.compile(
    r"(on_|agent_)?(think|thought|reasoning|source|citation|metadata|tool|context|document|retriev|observation|human)",
    re.I,
)
"""How the name of an event or the type of a frame starts, if its text is no part of the reply."""
_ABOUT_THE_RUN = re.compile(
    r"(?i:status|session|conversation|thread|start(ed)?|init|open|connected|progress|step|log|debug|info|usage)|\w+([_-]id|Id)"
)
_ENDS = (DONE, "[END]")
_OPENING = ("message_start", "text-start", "response.created")
_CLOSING = ("message_stop", "finish", "response.completed", "done", "end")
_UNFINISHED = (
    "The agent's stream ended before the mark that its format ends with. If it was whole, have the server pass the"
    " last frame on, or end with `data: [DONE]`."
)


def _data_stream_frame(line: str) -> Any:
    """A part's text, error or finish reason, as a frame of NDJSON would give it. Other parts aren't the reply."""
    code, _, text = line.partition(":")
    value = parse_json(text)
    if code == "3":
        raise reported(value)
    return value if code in ("0", "d", "e") else {}


def _owes_an_end(frame: Any) -> bool | None:
    """Whether a frame says that more must follow, or that nothing need. None if it says neither."""
    match frame:
        case {"type": str(kind)} if kind in _OPENING or kind in _CLOSING:
            return kind in _OPENING
        case {"done": bool(done)}:
            return not done
        case {"choices": [{"delta": _, "finish_reason": None}, *_]}:
            return True
    return None


class Stream:
    """The frames of one turn."""

    def __init__(self, paths: Paths, log: SessionLog) -> None:
        self._paths, self._log = paths, log
        self._calls = ReportedCalls(log, paths.max_reply_mb)
        self._strands: StrandsStream | None = None
        self._strings: StringIO | None = None
        """The frames that are bare text."""
        self._results: StringIO | None = None
        """The text that objects hold, under `result` or at the response path."""
        self._data: Any = None
        self._plain: bool | None = None
        """Whether the frames are raw text rather than JSON. The first one decides."""
        self._sample: Any = None
        self._unread: Any = None
        """The first frame that has parts of its own, and from which nothing was read."""
        self._outcome: Any = None
        """The last frame, unless it is itself a tool call."""
        self._failure: TurnFailed | None = None
        """What an earlier frame reported. It was only a step that failed if more of the answer follows."""
        self._finish_reason: str | None = None
        """The last that any frame gave."""
        self._unfinished = False
        """Its format marks its end, and that mark has yet to come."""

    async def read(self, reply: HttpReply) -> Settled:
        try:
            if reply.content_type == "text/event-stream" and DATA_STREAM not in reply.headers:
                await self._read_events(reply)
            else:
                parse = _data_stream_frame if DATA_STREAM in reply.headers else parse_json
                async with aclosing(reply.lines()) as lines:
                    async for line in lines:
                        self.add(parse(line))
            return self.finish()
        except BaseException:
            if self._strands:
                self._strands.broke_off()
            if partial := self._results or (None if self._strands else self._strings):
                self._log.message(shorten(partial.getvalue(), 2000))
            raise

    async def _read_events(self, reply: HttpReply) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as wait, aclosing(reply.frames()) as frames:
                async for frame in frames:
                    if frame.event.lower() == "error":
                        raise reported(frame.data)
                    self._unfinished &= frame.data not in _ENDS and frame.event not in _CLOSING
                    if frame.data in _ENDS:
                        wait.reschedule(wait.when() or asyncio.get_running_loop().time() + AFTER_END_SECONDS)
                    elif frame.event not in _SIGNALS or "{" in frame.data:
                        self._add_event(frame.event, frame.data)
                        if names_a_failure(frame.event) or (frame.event == "status" and frame.data in _FAILED):
                            self._failure = reported(f"{frame.event}: {frame.data}")

    def _add_event(self, name: str, data: str) -> None:
        if (is_other := _NOT_THE_REPLY.match(name)) or _ABOUT_THE_RUN.fullmatch(name):  # whose JSON may hold the result
            if isinstance(frame := as_data(data), dict | list):
                self.add(frame, is_reply=not is_other)
                if self._paths.tool_calls and isinstance(frame, dict):
                    self._calls.add(None, {"type": name} | frame)
            return
        if self._plain is None and data:
            is_json = data.lstrip().startswith(("{", '"')) and not _FIRST_TOKEN.fullmatch(data)
            self._plain = not (is_json or self._paths.response or self._paths.tool_calls)
        if self._plain is False:
            if data:
                self.add(parse_json(data))
        elif self._plain and data.startswith("{") and isinstance(frame := as_data(data), dict):
            raise_reported_error(frame)
            self.add(frame, is_reply=False)
            if name in ("", "message") and frame.get("done") is not True:  # it may be JSON that the agent wrote
                self._add_text(data)
        elif self._plain:
            self.add(data)

    def add(self, frame: Any, *, is_reply: bool = True) -> None:
        paths = self._paths
        calls = paths.tool_calls and search(paths.tool_calls, frame)
        if paths.tool_calls:
            self._calls.add(calls, frame)
        if (owes := _owes_an_end(frame)) is not None:
            self._unfinished = owes
        previous = self._outcome
        self._sample, self._outcome = frame, None if calls in (frame, [frame]) else frame
        if not is_reply:
            answer = None
        elif is_about_a_tool(frame):  # its `result` and its `error` are the tool's, unless the path asks for them
            answer = search(paths.response, frame) if paths.response and "tool" in paths.response.expression else None
        elif self._outcome is None:
            answer = paths.response and search(paths.response, frame)
        else:
            answer = checked_answer(frame, paths)
            self._finish_reason = finish_reason(frame) or self._finish_reason
        of_strands = is_strands(frame) and not paths.response
        is_beside = self._is_beside_the_reply(frame)
        if (answer and not is_beside) or of_strands or (frame and isinstance(frame, str)):
            self._failure = None
        elif not (self._failure or is_about_a_tool(previous)):
            self._failure = self._failure_in(previous)
        if of_strands:
            self._strands = self._strands or StrandsStream(self._log)
            read_strands(self._strands.add, frame)
            limit_events(self._log, paths.max_reply_mb)
        elif paths.response or isinstance(frame, dict):
            if not is_beside:
                self._add_result(answer)
            self._unread = self._unread or (answer is None and not calls and is_nested(frame) and frame)
        elif isinstance(frame, str) and not (self._strands and self._strands.unfiltered):
            self._add_text(frame)

    def _is_beside_the_reply(self, frame: Any) -> bool:
        """Whether a frame's type or role says so. A `status` may hold the `result`, or be named by the path."""
        if not isinstance(frame, dict) or is_about_a_tool(frame):
            return False
        kind, path = str(frame.get("type")), self._paths.response
        is_status = bool(path) and kind in ("status", "progress") and kind not in path.expression
        return is_status or frame.get("role") in ("user", "system") or bool(_NOT_THE_REPLY.match(kind))

    def _add_text(self, text: str) -> None:
        self._strings = self._strings or StringIO()
        self._strings.write(text)

    def _add_result(self, result: Any) -> None:
        if isinstance(result, str):
            self._results = self._results or StringIO()
            self._results.write(result)
        elif result is not None:
            self._data = result

    def _failure_in(self, frame: Any) -> TurnFailed | None:
        if not isinstance(frame, dict):
            return None
        try:
            answer = checked_answer(frame, self._paths)
            if not self._paths.take_all:
                raise_failed_outcome(frame, answer, is_frame=True)
        except TurnFailed as failure:
            return failure
        return reported(frame) if is_a_failed_event(frame) else None

    def finish(self) -> Settled:
        if failure := self._failure or self._failure_in(self._outcome):
            raise failure
        if not self._paths.take_all:
            raise_if_cut(self._finish_reason)
            if self._unfinished and not self._finish_reason:
                raise TurnFailed("stream_cut", _UNFINISHED)
        if self._paths.tool_calls:
            self._calls.finish()
        if strands := self._strands:
            read_strands(lambda _: strands.finish(), self._sample)
            if self._unread:
                strands.agent.hide("a frame", self._unread)
            if strands.agent.last_text or (strands.unfiltered and not self._results):
                return NO_DATA if self._data is None or is_message(self._data) else Settled(self._data)
        if text := self._results or self._strings:
            self._log.message(text.getvalue())
            return Settled(self._data)
        if self._data is not None:
            return settle_with(self._data, self._log)
        if self._sample is None:
            raise TurnFailed("stream_cut", "The agent's stream ended before its first frame.")
        raise unmatched(self._paths, self._sample)
