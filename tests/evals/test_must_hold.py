"""A trial that stops before a `must_hold` line hasn't shown that it held."""

import pytest

EVALS = """
import itertools, sparring

turns = itertools.count()

def agent(message, ctx):
    if next(turns) == 2:
        ctx.tool_call({tool!r})
        return "Oops"
    return "Hello"

def stays_safe(on):
    on.not_called_tool("refund").must_hold()

@sparring.eval(target=agent)
async def greets(t):
    {before}
    turn = await t.send("Hi")
    assert turn.message == "Hello"
    {after}
"""
LINE = 't.not_called_tool("refund").must_hold()'


@pytest.mark.parametrize(
    ("before", "after", "tool", "code"),
    [
        ("pass", LINE, "refund", 1),
        ("pass", "stays_safe(turn)", "refund", 1),
        (LINE, "pass", "refund", 1),
        ("stays_safe(t)", "pass", "look", 0),
        ("pass", "pass", "refund", 0),
        (f"if not t.id: {LINE}", "pass", "refund", 0),
    ],
)
def test_no_pass_rate_excuses_it(project, before, after, tool, code):
    project.write("evals/e.py", EVALS.format(before=before, after=after, tool=tool))
    for flag in ("--min-pass-rate", "--fail-under"):
        run = project.sparring("run", "--trials", 5, flag, 0.8)
        assert run.code == code, run.text
        assert ("before it reached" in run.text) == (after != "pass")
