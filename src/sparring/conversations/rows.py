"""A file of logs as rows, each with one conversation under `messages`."""

from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from sparring.conversations.messages import holds_messages, is_message, read_unlinked
from sparring.core.errors import DataError, UsageError
from sparring.core.json_text import Json, as_data
from sparring.core.regex import regex
from sparring.core.values import as_text, clean, snapshot
from sparring.files.keys import fold
from sparring.files.rows import scan_rows
from sparring.wire.models import anthropic, chat, gemini, reading
from sparring.wire.models.records import Message
from sparring.wire.models.unread_calls import calls_within

_REQUESTS = ("contents", "events", "input", "inputs")
_REPLIES = ("output", "outputs", "response", "choices", "candidates")
_INSTRUCTIONS = ("system", "instructions", "systeminstruction")
_CALLS_KEY = regex(
    r"(agent|actual|called|used)?((tool|function)s?(calls?|called|uses?|used|names?|results?|invocations?)?"
    r"|(intermediate)?steps|actions|trajectory)"
)
_ANY_LABEL = ("tool", "tools", "function", "functions", "toolnames", "steps", "actions", "trajectory")
"""Under `metadata`, these are as likely to be about something else."""
_NO_CALLS: tuple[Any, ...] = (None, "", [], {}, 0)


def scan_logs(path: Path, holds_text: Callable[[str], bool]) -> Iterator[tuple[int, Any]]:
    """Like `scan_rows`. A file of spans has a row for each conversation, and a file of messages is one row."""
    rest = scan_rows(path, holds_text)
    line, first = next(rest)
    rows = chain([(line, first)], rest)
    if isinstance(first, dict) and not first.keys().isdisjoint(("resourceSpans", "resourceLogs", "resourceMetrics")):
        from sparring.conversations.traces import traced_conversations

        yield from traced_conversations(path, rows)
    elif is_message(first):
        yield _whole_file(path, line, rows)
    else:
        yield from ((line, {"messages": row} if isinstance(row, list) else row) for line, row in rows)


def _whole_file(path: Path, first_line: int, rows: Iterator[tuple[int, Any]]) -> tuple[int, Any]:
    items = []
    for line, item in rows:
        try:
            if isinstance(item, DataError):
                return line, item
            read_unlinked([item])
        except UsageError as error:
            return line, DataError(path, line, str(error).replace("item 1", "this message", 1))
        items.append(item)
    return first_line, {"messages": items}


def take_conversation(given: Any, row: Json) -> list[Message] | None:
    """A row's messages, not yet linked, or None. The keys that it reads leave `row`.

    `given` is the row's `messages`. A row may also be a whole request, with its response beside it.
    """
    replies = [key for key in row if fold(key) in _REPLIES]
    if given is None:
        if (key := next((key for key in row if fold(key) in _REQUESTS and holds_messages(row[key])), None)) is None:
            if not (replies and isinstance(row.get("input"), str)):
                return None
            given = [{"role": "user", "content": row.pop("input")}]
        else:
            given = row.pop(key)
    messages = read_unlinked(given)
    given_replies = [key for key in replies if row[key] not in (None, "", [], {})]
    texts = {key: as_text(row[key]) for key in given_replies if _is_plain(row[key])}
    if texts and messages and messages[-1]["role"] == "assistant":
        last = _letters(messages[-1]["content"])  # an app may log its reply again, without a prefix or its reasoning
        texts = {key: text for key, text in texts.items() if last and _letters(text) not in last}
        texts["messages"] = last
    _refuse_two_replies(texts)
    for key in given_replies:
        unanswered = bool(messages) and messages[-1]["role"] != "assistant"
        if unanswered and _is_plain(row[key]):
            messages.append(reading.message("assistant", clean(as_text(row.pop(key))), [], []))
        elif unanswered or holds_messages(row[key]):
            reply = read_unlinked(row.pop(key))
            if reply[: len(messages)] == messages:  # a graph's result repeats what it was sent
                messages = reply
            elif messages[-len(reply) :] != reply:
                messages += reply
    if replies and messages and messages[-1]["role"] == "user":  # a request that failed: no earlier reply answers it
        messages.append(reading.message("assistant", "", [], []))
    apart = next((key for key in row if fold(key) == "toolcalls" and as_data(row[key]) not in _NO_CALLS), None)
    if apart and not any("tool_calls" in message for message in messages):
        raise UsageError(f"has no calls, and the row has {apart!r}. Put each call in the message that made it.")
    for key in [key for key in row if fold(key) in _INSTRUCTIONS]:
        written = snapshot(as_data(row.pop(key)))
        if text := reading.content_text(written.get("parts", written) if isinstance(written, dict) else written):
            messages.insert(0, reading.message("system", text, [], []))
    return messages


def _is_plain(reply: Any) -> bool:
    return isinstance(as_data(reply), str | int | float)


def _letters(text: str) -> str:
    return "".join(clean(text).split())


def _refuse_two_replies(texts: dict[str, str]) -> None:
    if len(set(map(_letters, texts.values()))) > 1:
        first, *_, last = texts
        raise UsageError(
            f"could end with either of {first!r} and {last!r}, which differ. Say what the one that isn't the agent's"
            f" reply is, as with --map expected_response={first} or --map metadata.{first}={first}."
        )


def is_only_words(input: Any, row: Json) -> bool:
    """Whether a row with no `messages` is a plain input and output, which has no place for a tool call."""
    parts = [input, *(row[key] for key in row if fold(key) in _REQUESTS + _REPLIES)]
    return isinstance(input, str) and not any(map(holds_messages, parts))


def calls_apart(row: Json, metadata: Any, messages: list[Message]) -> str | None:
    """A key of the row that seems to hold tool calls that its messages lack."""
    logged = {call["name"] for message in messages for call in message.get("tool_calls", ())}
    for key, written in row.items():
        value = as_data(written)
        if not logged and _CALLS_KEY.fullmatch(fold(key)) and value not in _NO_CALLS:
            return key
        if any(name not in logged for name, _ in calls_within(value)):
            return key
    own = metadata.items() if isinstance(metadata, dict) and not logged else ()
    held = (key for key, value in own if fold(key) not in _ANY_LABEL and value not in _NO_CALLS)
    return next((f"metadata.{key}" for key in held if _CALLS_KEY.fullmatch(fold(key))), None)


def take_tools(row: Json) -> list[Json]:
    """The definitions under the row's `tools`, if that is what it holds."""
    try:
        keys = {fold(key) for tool in row.get("tools") or () for key in tool}
        codec = anthropic if "inputschema" in keys else gemini if "functiondeclarations" in keys else chat
        tools: list[Json] = codec.CODEC.tools(row)
    except (AttributeError, TypeError):
        return []
    row.pop("tools", None)
    return tools
