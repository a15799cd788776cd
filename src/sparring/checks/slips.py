"""A claim that no such call was made is always true if it misspells the call. These are the slips that can be told."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from sparring.checks.definitions import default_arguments, offered_tools, tool_functions
from sparring.checks.generous import resembles
from sparring.checks.steps import CallSpec
from sparring.core.call_matching import has_prefix
from sparring.core.errors import TrialError, did_you_mean, nearest
from sparring.core.facts import Facts
from sparring.core.regex import regex

_NAMESPACE = regex(r".*(__|[./:])")
_WORD = regex(r"[A-Z]?[a-z]+")
_LONG_WORD = 5
_PATTERN_MARKS = frozenset("*|,")


def refuse_slips(facts: Facts, step: CallSpec) -> None:
    """Raises if `step` comes near a call that was made, by a name or a key that the agent's tools don't have."""
    called = {call.name for call in facts.tool_calls}
    if not _PATTERN_MARKS.isdisjoint(step.name):
        raise TrialError("eval", f"A tool's name is matched whole, so {step.name!r} is never called. Name each tool.")
    if not called or (step.name in called and not isinstance(step.input, Mapping)):
        return
    offered = offered_tools(facts)
    if step.name in called:
        _refuse_keys(facts, step, offered.get(step.name))
        return
    if other := next((name for name in sorted(called) if _is_one_mcp_tool(facts, offered, name, step.name)), None):
        raise TrialError("eval", f"The MCP tool {step.name} was called as {other!r}. Forbid it under both names.")
    guess = next(
        (name for name in sorted(called) if _bare(name) == _bare(step.name) and _is_alias(name, step.name)), None
    )
    if step.name in offered or any(step.name in session.watched for session in facts.sessions or (facts,)):
        if not (guess and guess not in offered):
            return
    elif renamed := _called_as(facts, step.name, called):
        raise TrialError("eval", f"The function {step.name} was called as the tool {renamed!r}. Use that name.")
    elif offered:
        guess = guess or nearest(step.name, called, cutoff=0.88)
    else:
        guess = guess or next((name for name in sorted(called) if _is_typo(step.name, name)), None)
    if guess:
        raise TrialError(
            "eval", f"Nothing called {step.name!r}, but a tool of nearly that name. Did you mean {guess!r}?"
        )


def _called_as(facts: Facts, function: str, called: set[str]) -> str | None:
    names = (name for name, each in tool_functions(facts) if getattr(each, "__name__", name) == function)
    return min(called.intersection(names), default=None)


def _is_one_mcp_tool(facts: Facts, offered: Collection[str], *names: str) -> bool:
    """Whether one is a server's name for a tool, and the other is that with a client's prefix."""
    own, shown = sorted(names, key=len)
    on_servers = {name for session in facts.sessions or (facts,) for name in session.server_tools}
    return has_prefix(shown, own) and shown in offered and shown not in on_servers and own in on_servers - {*offered}


def _refuse_keys(facts: Facts, step: CallSpec, schema: Any) -> None:
    declared = schema.get("properties") if isinstance(schema, dict) and not schema.get("additionalProperties") else None
    inputs = [call.input for call in facts.tool_calls if call.name == step.name and isinstance(call.input, dict)]
    # One argument may hold all the others.
    inputs += [inner for input in inputs if len(input) == 1 for inner in input.values() if isinstance(inner, dict)]
    known = set(declared if isinstance(declared, dict) else ()).union(*inputs, default_arguments(facts, step.name))
    for key, value in ((str(key), value) for key, value in step.input.items()):
        if key not in known and (isinstance(declared, dict) or _is_under_a_like_key(key, value, inputs)):
            hint = did_you_mean(key, known) or f" It has {', '.join(sorted(known)) or 'none'}."
            raise TrialError("eval", f"{step.name} has no argument {key!r}, so this could never match.{hint}")


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", _NAMESPACE.sub("", name)).casefold()


def _is_alias(one: str, other: str) -> bool:
    """Whether two names that end alike may be of one tool. Those of two namespaces aren't."""
    return not (_NAMESPACE.match(one) and _NAMESPACE.match(other)) or one.casefold() == other.casefold()


def _is_typo(written: str, name: str) -> bool:
    """Whether they differ by one slip inside a long word, as two real names, like `get_user` and `set_users`, don't."""
    from rapidfuzz.distance import OSA

    if OSA.distance(written, name, score_cutoff=1) != 1:
        return False
    words = zip(_WORD.findall(written), _WORD.findall(name), strict=False)
    return any(a != b and (a[0], a[-1]) == (b[0], b[-1]) and max(len(a), len(b)) >= _LONG_WORD for a, b in words)


def _is_under_a_like_key(key: str, value: Any, inputs: list[dict[str, Any]]) -> bool:
    """Whether a call has the forbidden value under nearly that key. With no schema, any other key may be optional."""
    like = ((name, seen) for input in inputs for name, seen in input.items())
    return any(nearest(_bare(key), [_bare(name)], cutoff=0.8) and resembles(value, seen) for name, seen in like)
