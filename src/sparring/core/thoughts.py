"""A model's reasoning, where it comes as a part of the reply's text."""

import re

from sparring.core.regex import regex

_THOUGHTS = regex(r"\s*<(think|thinking)>.*?(</\1>|\Z)", re.S)


def without_thoughts(text: str) -> str:
    """The text after a model's reasoning. Some chat templates open the tag themselves, so the model only closes it."""
    if "think" not in text:
        return text
    if thoughts := _THOUGHTS.match(text):
        return text[thoughts.end() :]
    before, tag, after = text.partition("</think>")
    return after if tag and "<think>" not in before and not before.endswith("`") else text
