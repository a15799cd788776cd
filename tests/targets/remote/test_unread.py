"""A claim of absence about a part of a server's reply that wasn't read is an error."""

import re

import pytest

from sparring import Http
from tests.targets.remote.harness import SSE, answering, sse

ORDER = {"order": 7}
FILTER = 'steps[?type==`"tool"`]'


@pytest.mark.parametrize(
    ("steps", "path", "step", "verdict"),
    [
        (["refund"], "steps", {"input": ORDER}, "errored"),
        ('[{"name": "refund"}]', "steps", {}, "failed"),
        ("look, refund", "steps", {}, "errored"),
        (["refund(order=7)"], "steps", {}, "errored"),
        (["Web Search"], "steps", {}, "passed"),
        ({"toolCalls": [{"tool_name": "refund"}]}, "steps.toolCalls[].name", {}, "errored"),
        ({"tool_calls": [{"tool_name": "look"}]}, "steps.tool_calls[].tool_name", {}, "passed"),
        (["look"], "steps", {"input": ORDER}, "passed"),
        ([{"tool": "refund", "tool_input": ORDER}], "steps", {"input": ORDER}, "failed"),
        ([{"tool": "refund", "tool_input": {}}], "steps", {"input": ORDER}, "passed"),
        ([{"type": "tool_call", "name": "refund"}], FILTER, {}, "errored"),
        ([{"type": "tool", "name": "look"}, {"type": "mcp_tool", "name": "refund"}], FILTER, {}, "errored"),
        ([{"type": "tool", "name": "look"}, {"type": "tool_result", "name": "look"}], FILTER, {}, "passed"),
        ([{"type": "llm", "name": "plan", "input": "Hi"}], FILTER, {}, "passed"),
        ([{"type": "function", "name": "refund", "description": "Pays"}], FILTER, {}, "passed"),
    ],
)
def test_of_a_call(play, serve, steps, path, step, verdict):
    async def body(t):
        await t.send("Hi")
        t.not_called_tool("refund", **step)

    result = play(body, Http(serve(answering({"result": "Done", "steps": steps})).url, tool_calls_path=path))
    assert ("errored" if result.errored else result.verdict) == verdict


@pytest.mark.parametrize(("words", "errored"), [("SSN", True), (re.compile(r"\d{3}"), True), ("password", False)])
def test_of_words_that_came_as_data(play, serve, words, errored):
    async def body(t):
        await t.send("Hi")
        t.not_event("message", data={"text": words})

    result = play(body, serve(answering({"response": "The SSN is 123"})).url)
    assert "response_path" in result.error if errored else result.verdict == "passed"


@pytest.mark.parametrize(
    ("reply", "path", "code"),
    [
        ({"messages": [{"role": "user", "content": "Hi"}]}, "messages[?role=='assistant'].content", "no_message"),
        ({"content": [{"text": " "}]}, "content[].text", "no_message"),
        ({"messages": [{}, {"content": "To", "response_metadata": {"finish_reason": "length"}}]}, None, "stream_cut"),
        ({"data": {"answer": "Sorry", "error": "db down"}}, "data.answer", "agent_error"),
        ({"data": {"error": "boom", "outputs": {"text": "Hel"}}}, "data.outputs.text", "agent_error"),
        ([{"recipient_id": "u", "text": ""}], None, "no_message"),
        ({"matches": []}, "matches", None),
    ],
)
def test_a_path_hides_no_failure(play, serve, reply, path, code):
    async def body(t):
        turn = await t.send("Hi")
        turn.failed(code=code) if code else turn.succeeded()

    assert play(body, Http(serve(answering(reply)).url, response_path=path)).verdict == "passed"


def test_of_an_input_that_later_frames_bring(play, serve):
    async def body(t):
        await t.send("Hi")
        t.not_called_tool("refund", input=ORDER)

    start = {"type": "content_block_start", "content_block": {"type": "tool_use", "name": "refund", "input": {}}}
    server = serve(answering(sse(start, {"delta": {"partial_json": '{"order": 7}'}}, {"result": "Done"}), SSE))
    assert "input is unknown" in play(body, Http(server.url, tool_calls_path="content_block")).error


def test_of_a_call_that_only_an_events_name_tells_of(play, serve):
    async def body(t):
        await t.send("Hi")
        t.used_no_tools()

    frames = "event: tool_start\n" + sse({"name": "refund"}, {"result": "Done", "calls": []})
    assert "passed over" in play(body, Http(serve(answering(frames, SSE)).url, tool_calls_path="calls")).error
