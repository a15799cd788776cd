"""A row of a log, as an example whose conversation has already taken place."""

from functools import partial
from itertools import pairwise
from math import inf

from sparring.conversations.events import as_log, turn_starts
from sparring.conversations.messages import linked, mark_if_cut
from sparring.conversations.rows import calls_apart, is_only_words, take_conversation, take_tools
from sparring.core.errors import ErrorSource, UsageError
from sparring.core.finish_reasons import finish_reason
from sparring.core.json_text import Json
from sparring.core.log import SessionLog
from sparring.core.regex import regex
from sparring.core.thoughts import without_thoughts
from sparring.core.values import preview, shorten
from sparring.datasets.example import Example, Past
from sparring.datasets.fields import Fields
from sparring.datasets.mapping import MappedWords
from sparring.datasets.parse import described, history_of, truth
from sparring.files.keys import fold
from sparring.targets.reported_errors import is_a_failure, is_set
from sparring.wire.models.records import Message

_TWO_COLUMNS = (
    "For a question and a reply in two columns, pass"
    """ --map "messages=[{role: 'user', content: QUESTION}, {role: 'assistant', content: REPLY}]"."""
)

_ERRORS = ("error", "errormessage", "exception")
_FAILED_AS = {
    "status": regex(r"(?i)error|failed|failure|timeout|[45]\d\d"),
    "statuscode": regex(r"[45]\d\d"),
    "level": regex("(?i)error"),
    "success": regex("(?i)false"),
}


def to_grade(fields: Fields, index: int, location: str) -> Example:
    only_words = "messages" not in fields.given and is_only_words(fields.given.get("input"), fields.extra)
    only_words |= isinstance(fields.given.get("messages"), MappedWords)
    messages = logged_messages(fields)
    if messages is not None and not any(message["role"] == "assistant" for message in messages):
        fields.problems.append("'messages' has no message from the assistant, so there is nothing to grade.")
    reason = finish_reason(fields.given) or finish_reason(fields.extra)
    said = mark_if_cut(messages or [], reason), take_tools(fields.extra), history_of(fields)
    unlogged = "The log has only an input and an output." if only_words else None
    if key := calls_apart(fields.extra, fields.given.get("metadata"), said[0]):
        unlogged = f"The row's {key!r} seems to hold calls that its messages lack. If it doesn't, rename it."
    logs = partial(_logs, index, *said, _turn_seconds(fields, messages), unlogged)
    failure = _failed_turn(said[0]) or _logged_error(fields.extra)
    return described(fields, index, location, truth(fields), past=Past(logs, failure, said=said))


def _failed_turn(messages: list[Message]) -> tuple[ErrorSource, str] | None:
    """The error of the first turn in which the agent gave no whole answer, which would fail if it were played."""
    for number, (start, end) in enumerate(pairwise([*turn_starts(messages), len(messages)]), 1):
        replies = [message for message in messages[start:end] if message["role"] == "assistant"]
        if reason := replies[-1].get("finish_reason"):
            return "agent", f"Turn {number} failed: the logged reply isn't whole, as its finish reason is {reason!r}."
        has_words = any(without_thoughts(each["content"]).strip() for each in replies)
        if not (has_words or any("tool_calls" in each or "attachments" in each for each in replies)):
            return "agent", f"Turn {number} failed: the logged reply is empty, and has no tool call."
        if is_a_failure(last := replies[-1]["content"]):
            return "agent", f"Turn {number} failed: the logged reply reports an error: {shorten(last)}"
    return None


def _logged_error(row: Json) -> tuple[ErrorSource, str] | None:
    for key, value in row.items():
        name = fold(key)
        if is_set(value) if name in _ERRORS else name in _FAILED_AS and _FAILED_AS[name].fullmatch(str(value)):
            fix = f"If that is a label of your own, pass --map metadata.{key}={key}."
            return "agent", f"The log says that the agent failed: its {key} is {preview(value)}. {fix}"
    return None


def _turn_seconds(fields: Fields, messages: list[Message] | None) -> list[float]:
    if (seconds := fields.extra.pop("turn_seconds", None)) is None or messages is None:
        return []
    turns = len(turn_starts(messages))
    is_list = isinstance(seconds, list) and len(seconds) == turns
    if is_list and all(type(each) in (int, float) and 0 <= each < inf for each in seconds):
        return list(seconds)
    fields.problems.append(f"'turn_seconds' is a list with a number for each turn, of which there are {turns}.")
    return []


def logged_messages(fields: Fields) -> list[Message] | None:
    """The row's conversation, or None if a problem was noted."""
    given, row = fields.given, fields.extra
    playable = given.keys() & {"input", "turns", "actor_profile"}
    if "messages" in given and "turns" in given:
        fields.problems.append("a row can't have both 'messages' and 'turns'. Its expected_response is the last reply.")
    if "input" in given:
        row["input"] = given.pop("input")
    try:
        if (messages := take_conversation(given.pop("messages", None), row)) is not None:
            return linked(messages)
    except UsageError as error:
        fields.problems.append(f"'messages' {error}")
        return None
    fix = "To play it, use `sparring simulate`." if playable else "If they have another key, pass --map messages=KEY."
    fields.problems.append(f"this row has no 'messages'. {fix} {_TWO_COLUMNS}")
    return None


def _logs(
    index: int,
    messages: list[Message],
    tools: list[Json],
    history: list[Message],
    seconds: list[float],
    unlogged: str | None,
) -> list[SessionLog]:
    return [as_log(f"conversation-{index}", messages, tools, history, seconds, unlogged)]
