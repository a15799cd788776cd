"""Turns a reply into events, in the way that its content type calls for."""

import re
from contextlib import suppress
from io import StringIO
from itertools import chain
from typing import Any

from sparring.core.finish_reasons import finish_reason
from sparring.core.json_text import as_data
from sparring.core.log import SessionLog
from sparring.core.values import preview
from sparring.targets.protocol import Settled, TurnFailed
from sparring.targets.remote.http.answers import NO_DATA, checked_answer, settle_with, unmatched
from sparring.targets.remote.http.calls import ReportedCalls
from sparring.targets.remote.http.paths import Paths, search
from sparring.targets.remote.http.strands import refuse_internals
from sparring.targets.remote.http.stream import DATA_STREAM, Stream
from sparring.targets.remote.reply import HttpReply, parse_json
from sparring.targets.reported_errors import (
    is_about_a_tool,
    raise_failed_answer,
    raise_failed_outcome,
    raise_if_cut,
    raise_reported_error,
)

_NDJSON = ("ndjson", "jsonl", "jsonlines", "json-lines", "stream+json", "json-stream")
_TWO_OBJECTS = re.compile(r"(\{.*)\n\s*\{")
_PAGE = re.compile(r"\s*<(!doctype )?html", re.I)


async def read_turn(reply: HttpReply, paths: Paths, log: SessionLog) -> Settled:
    if reply.status == 202 and not paths.response:
        raise TurnFailed(
            "no_message",
            "The agent answered HTTP 202, so it has only accepted the request. Use an address that waits for the"
            " answer. If this reply holds the answer, name its place with --response-path.",
        )
    settled = await _read(reply, paths, log)
    message = log.facts.turns[-1].message or ""
    refuse_internals(message)
    if not paths.take_all:
        raise_failed_answer(message)
    return settled


async def _read(reply: HttpReply, paths: Paths, log: SessionLog) -> Settled:
    kind = reply.content_type
    if kind == "text/event-stream" or kind.endswith(_NDJSON) or DATA_STREAM in reply.headers:
        return await Stream(paths, log).read(reply)
    if kind.endswith("json"):
        data = await reply.read()
        return _json(data, paths, log) if data or paths.response else _whole("", paths, log)
    text = await reply.text()
    if paths.response or paths.tool_calls:  # the user says that it is JSON, whatever its label
        return _json(text, paths, log)
    if isinstance(body := as_data(text), dict):  # many servers label nothing, and an error must not pass for a message
        if "result" in body:
            return _whole(body, paths, log)
        raise_reported_error(body)
        raise_failed_outcome(body)
        raise_if_cut(finish_reason(body))
    elif (lines := _TWO_OBJECTS.match(text)) and isinstance(first := as_data(lines[1]), dict) and "result" in first:
        return _json(text, paths, log)
    elif lines:  # JSON lines, which stay the message
        for frame in map(as_data, text.splitlines()):
            if not is_about_a_tool(frame):
                raise_reported_error(frame)
        raise_failed_outcome(frame, is_frame=True)
    elif kind != "text/plain" and text.startswith('"'):
        with suppress(TurnFailed):
            text = parse_json(text)
    if kind == "text/html" and _PAGE.match(text):  # the label alone means little: Flask gives it to any string
        raise TurnFailed(
            "malformed_reply",
            f"The agent's address gave a web page: {preview(text)}. Check the URL, and whether it wants a login."
            " If the page is the agent's answer, have it sent as text/plain.",
        )
    if text.startswith(("data:", "event:")) and "\n\n" in text.replace("\r", ""):
        raise TurnFailed(
            "malformed_reply", f"The agent sent server-sent events as {kind!r}. Have it send text/event-stream."
        )
    log.message(text)
    return NO_DATA


def _json(data: bytes | str, paths: Paths, log: SessionLog) -> Settled:
    """One value, or one on each line: NDJSON is often sent under another label."""
    try:
        body = parse_json(data, "reply")
    except TurnFailed as malformed:
        lines = filter(str.strip, StringIO(data if isinstance(data, str) else data.decode("utf-8", "replace")))
        try:
            first = parse_json(next(lines, ""))
        except TurnFailed:
            raise malformed from None
        stream = Stream(paths, log)
        for frame in chain([first], map(parse_json, lines)):
            stream.add(frame)
        return stream.finish()
    return _whole(body, paths, log)


def _whole(body: Any, paths: Paths, log: SessionLog) -> Settled:
    calls = paths.tool_calls and ReportedCalls(log, paths.max_reply_mb)
    if calls:
        calls.add(search(paths.tool_calls, body), body)
    answer = checked_answer(body, paths)
    if not paths.take_all:
        raise_failed_outcome(body, answer)
        raise_if_cut(finish_reason(body))
    if calls:
        calls.finish()
    if not paths.response:
        answer = body.get("result", body) if isinstance(body, dict) else body
    elif answer is None:
        raise unmatched(paths, body)
    return settle_with(answer, log)
