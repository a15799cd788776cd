"""Joins the spans of OTLP JSON into conversations. They come in any order, so they wait in a temporary database."""

import sqlite3
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from hashlib import blake2b
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from msgspec import json

from sparring.conversations.events import turn_starts
from sparring.conversations.history import as_chat
from sparring.conversations.spans import Span, spans_of
from sparring.core.errors import DataError, describe
from sparring.core.json_text import Json
from sparring.core.values import snapshot
from sparring.wire.models.records import Message

_TABLES = """
CREATE TABLE spans (trace TEXT, start INTEGER, line INTEGER, span BLOB);
CREATE TABLE sessions (trace TEXT PRIMARY KEY, session TEXT, start INTEGER) WITHOUT ROWID;
CREATE TABLE conversations (start INTEGER, line INTEGER, digest BLOB, row BLOB);
CREATE TABLE continued (digest BLOB PRIMARY KEY) WITHOUT ROWID;
"""
_SESSION = """
INSERT INTO sessions VALUES (?, ?, ?)
ON CONFLICT DO UPDATE SET session = excluded.session, start = excluded.start WHERE excluded.start < start
"""
"""A subagent may have an id of its own, so a trace has that of its earliest span."""
_IN_ORDER = """
SELECT COALESCE(session, trace) AS id, trace, spans.start, line, span
FROM spans LEFT JOIN sessions USING (trace) ORDER BY id, spans.start, spans.rowid
"""
_WHOLE = "SELECT line, row FROM conversations WHERE digest NOT IN continued ORDER BY line, start"
_SPAN = json.Decoder(Span)


def traced_conversations(path: Path, exports: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    """A row for each conversation id, and for each trace with none, unless a later trace continues it."""
    with closing(sqlite3.connect("")) as db:
        db.executescript(_TABLES)
        for line, export in exports:
            if isinstance(export, DataError):
                raise export
            _store(db, path, line, export)
        for id, group in groupby(db.execute(_IN_ORDER), itemgetter(0)):
            _join(db, path, id, [(trace, start, line, _SPAN.decode(span)) for _, trace, start, line, span in group])
        if not db.execute("SELECT 1 FROM conversations").fetchone():
            raise DataError(path, None, "no span here is a model call or a tool call, of GenAI or OpenInference.")
        for line, row in db.execute(_WHOLE):
            yield line, json.decode(row)


def _store(db: sqlite3.Connection, path: Path, line: int, export: Any) -> None:
    try:
        if export.keys().isdisjoint(("resourceSpans", "resourceLogs", "resourceMetrics")):
            raise KeyError("resourceSpans")
        for trace, session, start, span in spans_of(export):
            db.execute("INSERT INTO spans VALUES (?, ?, ?, ?)", (trace, start, line, json.encode(snapshot(span))))
            if session:
                db.execute(_SESSION, (trace, session, start))
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
        raise DataError(path, line, f"this isn't OTLP JSON, as the file's first row is ({describe(error)}).") from None


def _join(db: sqlite3.Connection, path: Path, id: str, found: list[tuple[str, int, int, Span]]) -> None:
    by_id = {span.id: span for *_, span in found}
    conversation = _Conversation()
    work: list[tuple[int, int, int]] = []
    errors: dict[tuple[str, str], str | None] = {}  # of each trace's root and last agent, as a run may be retried
    for trace, start, line, span in found:
        above = _ancestors(span, by_id)
        if span.problem and not any(each.kind == "model" and not each.problem for each in above[:1]):
            raise DataError(path, line, span.problem)
        if span.kind == "tool":
            conversation.add_run(span)
        elif span.kind == "model" and not span.problem and not (above and above[0].kind == "model"):
            conversation.add_model_call(span, trace, in_a_tool=any(each.kind == "tool" for each in above))
        elif all(each.kind == "other" for each in above) and (span.kind == "agent" or not span.parent):
            errors[trace, span.kind] = span.error
        if span.kind in ("model", "tool"):
            work.append((len(conversation.messages), start, span.end))
    if not conversation.messages:
        if line := next((line for *_, line, span in found if span.kind == "agent"), 0):
            raise DataError(path, line, f"the agent of {id} ran, and no span shows its model calls. Trace those too.")
        return
    trace, start, line, _ = found[0]
    digests = _digests(conversation.messages)
    row: Json = {"id": id, "messages": [_written(message) for message in conversation.messages]}
    if seconds := _turn_seconds(conversation.messages, work):
        row["turn_seconds"] = seconds
    if error := next(filter(None, errors.values()), None):
        row["error"] = error
    alone = id == trace and digests
    db.execute(
        "INSERT INTO conversations VALUES (?, ?, ?, ?)", (start, line, digests[-1] if alone else b"", json.encode(row))
    )
    if alone:
        earlier = digests[: min(len(_digests(conversation.first_sent)), len(digests) - 1)]
        db.executemany("INSERT OR IGNORE INTO continued VALUES (?)", zip(earlier))


def _turn_seconds(messages: list[Message], work: list[tuple[int, int, int]]) -> list[float]:
    """Each turn's time from its first model or tool span to its last, or none if a turn has no span.

    `work` holds how many messages there were after each span, and when it began and ended.
    """
    starts = turn_starts(messages)
    turns = [list(spans) for turn, spans in groupby(work, lambda span: bisect_left(starts, span[0])) if turn]
    if len(turns) != len(starts) or any(end < start for _, start, end in work):
        return []
    return [(max(end for *_, end in spans) - spans[0][1]) / 1e9 for spans in turns]


def _ancestors(span: Span, by_id: dict[str, Span]) -> list[Span]:
    above: list[Span] = []
    while span.parent in by_id and len(above) < len(by_id):
        above.append(span := by_id[str(span.parent)])
    return above


def _written(message: Message) -> Json:
    written = as_chat(message) | {key: message[key] for key in ("name", "is_error", "finish_reason") if key in message}
    if kinds := message.get("attachments"):
        written["content"] = [message["content"], *({"type": kind} for kind in kinds)]
    return written


def _marks(message: Message) -> list[bytes]:
    """What tells a message's words and each of its calls from others, both when it is received and when it is sent."""
    said = [(message["role"], message["content"])] if message["content"] else []
    calls = [(call["id"], call["name"], call["input"] or {}) for call in message.get("tool_calls", ())]
    return [json.encode(each, order="sorted") for each in (*said, *calls)]


def _digests(messages: list[Message]) -> list[bytes]:
    """A hash of each beginning of the conversation."""
    digests, digest = [], blake2b(digest_size=16)
    for mark in (mark for message in messages if message["role"] != "system" for mark in _marks(message)):
        digest.update(mark)
        digests.append(digest.digest())
    return digests


class _Conversation:
    """One conversation's messages so far. Each model call repeats some of them, or all."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.first_sent: list[Message] = []
        self._said: Counter[bytes] = Counter()
        """The marks of the assistant's words and calls."""
        self._asked: set[tuple[str, str]] = set()
        """The user's messages, each with its trace. A retry or a second agent is sent the same one."""
        self._calls: list[Json] = []
        self._unanswered: list[Json] = []
        self._not_run: list[Json] = []

    def add_model_call(self, span: Span, trace: str, *, in_a_tool: bool) -> None:
        """Adds what is new. Of a model that a tool asks, such as a subagent's, that is only the calls."""
        first = not self.messages
        if first:
            self.first_sent = span.sent
        repeated = self._repeated(span.sent)
        start = max(repeated, default=-1) + 1
        for index, message in enumerate(span.sent):
            new = index >= start and not in_a_tool
            if message["role"] == "assistant" and index not in repeated:
                self._add_reply(message, words=new)
            elif message["role"] == "tool" and index >= start:
                self._add_result(message)
            elif message["role"] == "system" and first:
                self.messages.append(message)
            elif message["role"] == "user" and new:
                asked = (trace, message["content"])
                if first or (self.messages[-1] != message and (start or asked not in self._asked)):
                    self.messages.append(message)
                self._asked.add(asked)
        for message in span.received:
            if message["role"] == "tool":
                self._add_result(message)
            else:
                self._add_reply(message, words=not in_a_tool)

    def _repeated(self, sent: list[Message]) -> set[int]:
        """Which of these are the assistant's messages that the conversation has already."""
        left, repeated = self._said.copy(), set()
        for index, message in enumerate(sent):
            if message["role"] == "assistant" and (marks := _marks(message)) and all(left[mark] for mark in marks):
                left.subtract(marks)
                repeated.add(index)
        return repeated

    def add_run(self, span: Span) -> None:
        """Adds a tool's own span. No model asked for a tool that the agent's code ran."""
        [run] = span.sent[0]["tool_calls"]
        alike = [call for call in self._not_run if call["name"] == run["name"]]
        # A framework may give the run an id of its own.
        asked = [call for call in alike if run["id"] and call["id"] == run["id"]]
        asked = asked or [call for call in alike if run["input"] in (None, call["input"] or {})]
        if not asked:
            self._add_reply(span.sent[0], words=False)
        _remove(self._not_run, call := asked[0] if asked else run)
        if span.received:
            self._answer(call, span.received[0])

    def _add_reply(self, message: Message, *, words: bool) -> None:
        self._said.update(_marks(message))
        calls = message.get("tool_calls", [])
        if calls or (words and message["content"]):
            self.messages.append(message if words else message | {"content": ""})
        for waiting in (self._calls, self._unanswered, self._not_run):
            waiting += calls

    def _add_result(self, result: Message) -> None:
        id, name = result["tool_call_id"], result.get("name")
        waiting = [call for call in self._unanswered if id and call["id"] == id]
        waiting = waiting or [call for call in self._unanswered if call["name"] == name and not (id and call["id"])]
        if waiting:
            self._answer(waiting[0], result)
        elif not any((id and call["id"] == id) or call["name"] == name for call in self._calls):
            self.messages.append(result)  # which is refused, as its call is missing

    def _answer(self, call: Json, result: Message) -> None:
        _remove(self._unanswered, call)
        _remove(self._not_run, call)
        self.messages.append(result | {"tool_call_id": call["id"], "name": call["name"]})


def _remove(calls: list[Json], call: Json) -> None:
    calls[:] = [each for each in calls if each is not call]
