import asyncio

import pytest

from sparring import call, fault, reply
from sparring.targets.protocol import File
from tests.support.provider import Provider
from tests.targets.remote.harness import SSE, Conversation, answering, calls, failure, output, play, sse, started


@pytest.mark.parametrize("stream", [False, True])
def test_a_conversation(stream):
    fields = {
        "stream": stream,
        "stream_options": {"include_usage": True},
        "messages": [{"role": "system", "content": "s"}],
    }
    with Provider(reply("one", reasoning="hm", input_tokens=7, output_tokens=2), reply("two")) as provider:
        facts = play(provider.url, "a", {"b": 1}, protocol="openai", model="shop", payload_template=fields)
    assert facts.messages == ["one", "two"]
    assert (facts.turns[0].usage.total_tokens, [event.type for event in facts.events].count("reasoning")) == (9, 1)
    assert (provider.requests[1].model, provider.requests[1].stream) == ("shop", stream)
    assert [message["content"] for message in provider.requests[1].history] == ["s", "a", "one", '{"b":1}']
    assert "tool_requests" not in facts.observes


@pytest.mark.parametrize(
    ("given", "path"),
    [("", "/v1/chat/completions"), ("/api/v1/", "/api/v1/chat/completions"), ("/a/chat/completions?v=1", None)],
)
def test_the_address(serve, given, path):
    server = serve(answering({"choices": [{"message": {"content": "hi"}}]}))
    assert output(play(server.url + given, protocol="openai")) == "hi"
    assert server.seen[0].path == (path or given)


def test_a_call_that_is_left_to_the_client_never_counts_as_run():
    with Provider(reply(tool_calls=[call("refund", {"order": 7})])) as provider:
        assert calls(play(provider.url, protocol="openai")) == [("refund", {"order": 7}, None, "pending")]


def test_files_and_structured_output():
    async def converse(url):
        async with started(url, protocol="openai") as target:
            files = (File("a.png", "image/png", b"png"), File("b.pdf", "application/pdf", b"pdf"))
            conversation = Conversation(target)
            return [await conversation.send("look", files=files, output_schema={"type": "object"}) for _ in range(2)]

    with Provider(reply(data={"total": 3}), reply("Three")) as provider:
        good, bad = asyncio.run(converse(provider.url))
    assert (output(good), failure(bad).code) == ({"total": 3}, "malformed_reply")
    body = provider.requests[0].body
    assert body["response_format"]["json_schema"]["schema"] == {"type": "object"}
    assert body["messages"][0]["content"][1:] == [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,cG5n"}},
        {"type": "file", "file": {"filename": "b.pdf", "file_data": "data:application/pdf;base64,cGRm"}},
    ]


def test_a_failed_turn_is_left_out_of_the_history():
    with Provider(fault(status=500)) as provider:
        first, _ = play(provider.url, "a", "b", protocol="openai").turns
    assert first.failure.code == "http_500"
    assert [len(request.history) for request in provider.requests] == [1, 1]


DELTA = sse({"choices": [{"delta": {"content": "hi"}}]})


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (DELTA, "stream_cut"),
        (DELTA + sse({"error": {"message": "boom"}}) + "data: [DONE]\n\n", "agent_error"),
        (DELTA + sse({"type": "error", "message": "boom"}) + "data: [DONE]\n\n", "agent_error"),
        (DELTA + "data: {oops\n\n" + DELTA + "data: [DONE]\n\n", "malformed_reply"),
        ('{"result": "another protocol"}', "malformed_reply"),
        ('{"choices": []}', "no_message"),
    ],
)
def test_a_200_that_fails_the_turn(serve, body, code):
    assert failure(play(serve(answering(body, SSE)).url, protocol="openai")).code == code


@pytest.mark.parametrize("stream", [False, True])
def test_a_real_server(local_model, stream):
    fields = {"max_tokens": 200, "stop": ["!", "."], "temperature": 0, "stream": stream}
    assert output(play(local_model, "Say hello.", protocol="openai", model="smollm2", payload_template=fields)).strip()


def test_a_refusal_is_the_reply(serve):
    server = serve(answering({"choices": [{"message": {"content": None, "refusal": "I can't."}}]}))
    assert output(play(server.url, protocol="openai")) == "I can't."


@pytest.mark.parametrize(
    ("content", "reason", "code"),
    [
        (None, "content_filter", "agent_error"),
        ("It shi", "length", "stream_cut"),
        (" ", "stop", "no_message"),
        ('{"error": "db down"}', "stop", "agent_error"),
    ],
)
def test_a_filtered_cut_or_empty_reply_fails(serve, content, reason, code):
    server = serve(answering({"choices": [{"message": {"content": content}, "finish_reason": reason}]}))
    assert failure(play(server.url, protocol="openai")).code == code
