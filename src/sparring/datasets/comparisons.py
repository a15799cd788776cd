"""Compares a reply with an expected response, with no model."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any

from sparring.checks import expect
from sparring.checks.score import HELD, Score, as_score
from sparring.checks.whole_text import has_whole, plain_marks
from sparring.core.errors import UsageError
from sparring.core.json_text import as_data, ending_data, from_json
from sparring.core.regex import regex
from sparring.core.thoughts import without_thoughts
from sparring.core.values import as_text, preview, shorten
from sparring.datasets.numbers import last_number
from sparring.judging.ground_truth import right_answers
from sparring.targets.reply_parts import (
    as_state,
    enveloped,
    last_message,
    model_message,
    named_replies,
    without_question,
    without_reasoning,
    without_support,
)
from sparring.wire.models.reading import content_text

_JSON_MARKS = frozenset("[]{}")
_FENCED = regex(r"\s*```(?:json)?\s*(\{.*\})\s*```\s*", re.S | re.I)
_ANSWER_KEY = regex(r"(answer|response|reply|result|output)$")


def best(compare: Callable[[Any, Any], Score], wanted: Any, output: Any, asked: Any = None) -> Score:
    """The score against the expected response, or against the nearest of several right answers."""
    if not (answers := right_answers(wanted)):
        return _against_reply(compare, wanted, output, asked)
    if compare is numeric:  # "six" may be listed beside "6"
        answers = [answer for answer in answers if last_number(_text(answer))] or answers
    return max((_against_reply(compare, answer, output, asked) for answer in answers), key=lambda score: score.score)


def _against_reply(compare: Callable[[Any, Any], Score], wanted: Any, output: Any, asked: Any) -> Score:
    """Expected words are compared with what the agent said, and not with the sources, ids or question beside that."""
    if is_json(wanted) or without_thoughts(text := _text(wanted)) != text:
        return compare(wanted, output)
    data = as_data(output)
    reply = _reply_in(output if (said := without_reasoning(data)) == data else said, asked)
    # `contains` may find its words in any field. The others need the reply alone.
    if compare is not contains and isinstance(data := as_data(reply), dict) and len(held := enveloped(data)) == 1:
        reply = held[0]
    if reply is output:
        return compare(wanted, output)
    score = compare(wanted, reply)
    if not score.score and compare(wanted, output).score:
        fix = (
            "To grade another field, return only that, name it with a server's --response-path, or write an evaluator."
        )
        return Score(0.0, f"{score.message}\nOnly what is beside the reply matches: {preview(output, 400)}\n{fix}")
    return score


def is_json(wanted: Any) -> bool:
    """Whether it is data, or a piece of JSON such as `"status":"paid"`."""
    return not isinstance(as_data(wanted), str) or '":' in wanted


def _reply_in(output: Any, asked: Any) -> Any:
    """The reply that an output holds, as `{"answer": …, "sources": […]}` does, or else the output itself."""
    if isinstance(output, str) and not isinstance(as_data(output), dict | list):
        if fenced := _FENCED.fullmatch(output):
            return output if (inner := _reply_in(text := fenced[1], asked)) is text else inner
        if isinstance(last := ending_data(output), dict):
            if last.get("type") == "result" and "result" in last:  # a program's last event
                return _reply_in(last["result"], asked)
            if named_replies(last):
                return _reply_in(last, asked)
        return output if (said := without_thoughts(output)) == output else _reply_in(said, asked)
    data = as_state(as_data(output))
    if isinstance(data, dict):
        if len(named := named_replies(data)) == 1 and model_message(data) is None:
            return _reply_in(named[0], asked)
        if (message := _last_message(data)) is not None:
            return _reply_in(content_text(message["content"]) if "content" in message else message, asked)
        if (rest := without_question(data, asked)) is not data:
            return _reply_in(rest, asked)
        if len(kept := without_support(data)) < len(data) and len(held := enveloped(kept)) == 1:
            return _reply_in(held[0], asked)
    # A wrapper, such as `{"data": …}` or a list of one, is opened only if such a reply is inside.
    held = enveloped(data) if isinstance(data, dict) else data if isinstance(data, list) else []
    return inner if len(held) == 1 and (inner := _reply_in(held[0], asked)) is not held[0] else output


def _last_message(data: dict[Any, Any]) -> dict[Any, Any] | None:
    """The assistant's message in a model's response. Of a graph's state, its answer or else its last message."""
    if (last := last_message(data)) is None:
        return model_message(data)
    return {key: each for key, each in data.items() if each and _ANSWER_KEY.search(str(key))} or last


def _stated(data: Any) -> Iterator[str]:
    """The values in some data, unescaped, and its keys but for those that it denies, as in `{"approved": false}`."""
    if isinstance(data, dict):
        for key, value in data.items():
            if value not in (None, "", [], {}) and value is not False:
                yield str(key)
            yield from _stated(value)
    elif isinstance(data, list):
        for item in data:
            yield from _stated(item)
    else:
        yield as_text(data)


def shown(name: str, wanted: Any) -> str:
    """The expected response in a result's name. Of a worked solution, `numeric` wants only the last number."""
    if answers := right_answers(wanted):
        return shorten(" or ".join(shown(name, answer) for answer in answers), 80)
    number = name == "numeric" and last_number(_text(wanted))
    return shorten(number[1], 60) if number else preview(wanted, 60)


def _text(value: Any) -> str:
    text = "" if value is None else as_text(value).strip()
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def _plain(value: Any) -> str:
    """The value as text, without the differences that no reader can see."""
    return plain_marks(_text(value))


def contains(wanted: Any, output: Any) -> Score:
    """Whether the output holds the wanted text, and not only as part of another number or word."""
    needle, text = _plain(wanted), _text(output)
    if isinstance(data := as_data(output), dict) and not is_json(wanted) and not _JSON_MARKS.intersection(needle):
        if not has_whole(_text("\n".join(_stated(data))), needle):
            return Score(0.0, f"wanted data that states {preview(needle)}\nsaw: {preview(text, 400)}")
        return HELD
    if not needle or needle not in plain_marks(text):
        return as_score(expect.includes(needle).score(text))
    if has_whole(text, needle):
        return HELD
    return Score(0.0, f"{preview(needle)} is there only as part of another number or word\nsaw: {preview(text, 400)}")


def equals(wanted: Any, output: Any) -> Score:
    wanted = as_data(wanted)  # a CSV cell can hold data only as text
    if isinstance(wanted, str):
        return as_score(expect.equals(_plain(wanted)).score(_plain(output)))
    return as_score(expect.equals(wanted).score(from_json(output)))


def numeric(wanted: Any, output: Any) -> Score:
    """Whether the last numbers of the output and of the expected response have the same value."""
    if not (expected := last_number(_text(wanted))):
        raise UsageError(f"The expected response has no number to compare: {preview(wanted)}.")
    seen = last_number(text := _text(output))
    if seen and seen[0] == expected[0]:
        return HELD
    found = f"the reply's last number is {seen[1]}" if seen else "the reply has no number"
    ending = text if len(text) <= 300 else f"…{text[-300:]}"
    return Score(0.0, f"wanted {expected[1]}, and {found}\nsaw: {preview(ending, 400)}")


def similarity(wanted: Any, output: Any) -> Score:
    return as_score(expect.similarity(_plain(wanted)).score(_plain(output)))
