"""How replies of text, JSON, SSE and NDJSON are read."""

import asyncio
import gzip
import json
import tracemalloc
import zlib
from pathlib import Path

import pytest
from aiohttp import web

from sparring.checks.visibility import why_unseen
from tests.targets.remote.harness import NDJSON, SSE, answering, begin_stream, calls, failure, output, play, sse

JSON = "application/json"
STREAMS = Path(__file__).parents[1] / "streams"


@pytest.fixture
def read(serve):
    return lambda body, kind=JSON, **options: play(serve(answering(body, kind)).url, **options)


@pytest.mark.parametrize(
    ("kind", "body", "expected"),
    [
        ("text/plain", "Zoë says {hi}", "Zoë says {hi}"),
        ("text/html; charset=latin-1", "Zoë".encode("latin-1"), "Zoë"),
        ("text/plain", '{"result": "unlabelled"}', "unlabelled"),
        (JSON, '"hi"', "hi"),
        (JSON, '\ufeff{"result": "hi", "error": null, "score": NaN}', "hi"),
        (JSON, r'"a \ud800"', r"a \ud800"),
        ("application/vnd.api+json; charset=utf-8", {"result": "hi"}, "hi"),
        (JSON, [], []),
        (JSON, {"error_code": "E42", "meaning": "disk full"}, {"error_code": "E42", "meaning": "disk full"}),
        (JSON, {"result": "hi", "errorCode": 0, "success": True}, "hi"),
        (JSON, {"error_count": 3}, {"error_count": 3}),
        (JSON, {"result": {"total": 3}}, {"total": 3}),
        (JSON, {"result": 0}, 0),
        (JSON, {"total": 3}, {"total": 3}),
        (JSON, {"result": {"role": "assistant", "content": [{"text": "hi"}]}}, "hi"),
        (SSE, sse("It ", "ships", "\n"), "It ships\n"),
        (SSE, ": ping\r\n\r\ndata: It\r\n\r\ndata:  costs \n\ndata: 42\n\ndata: [DONE]\n\n", "It costs 42"),
        (SSE, "event: ping\ndata: 1\n\n" + sse("hi") + "event: done\ndata: bye\n\n", "hi"),
        (SSE, sse("h", "i", {"result": "hi"}), "hi"),
        (SSE, sse({"status": "thinking"}, {"result": {"total": 3}}), {"total": 3}),
        (SSE, 'data: "no blank line"', "no blank line"),
        (NDJSON, '"It "\n\n"ships"', "It ships"),
        ("application/jsonl", '{"result": "It "}\n{"result": "ships"}\n', "It ships"),
        (JSON, '"It "\r\n"ships"\r\n', "It ships"),
        ("text/plain", '{"result": "It "}\n\n{"result": "ships"}\n', "It ships"),
        ("text/plain", '{"a": 1}\n{"a": 2}', '{"a": 1}\n{"a": 2}'),
        ("text/plain", '{"result": 1}\nis the JSON', '{"result": 1}\nis the JSON'),
        (SSE, sse({"type": "tool_result", "result": "packed"}, "It ships"), "It ships"),
        ("text/plain", '"Quoted"', '"Quoted"'),
        ("text/html", '"It \\"ships\\""', 'It "ships"'),
        (JSON, {"result": "It bounced", "status": "failed", "errors": ["card declined"]}, "It bounced"),
        (JSON, {"result": "hi", "error": {"code": 0, "message": ""}}, "hi"),
        (JSON, {"result": "hi", "error": "None"}, "hi"),
        (JSON, {"result": "hi", "error": 0.03}, "hi"),
        (JSON, {"result": "hi", "error": "cache miss", "status": "OK"}, "hi"),
        (JSON, {"result": "hi", "error": "cache miss", "success": True}, "hi"),
        (SSE, sse({"result": "It bounced", "status": "failed"}), "It bounced"),
        (SSE, sse({"type": "tool_result", "error": "not found"}, "Sorry"), "Sorry"),
    ],
)
def test_the_answer(read, kind, body, expected):
    assert output(read(body, kind)) == expected


def test_a_response_path(read):
    assert output(read({"choices": [{"text": "hi"}], "result": "no"}, response_path="choices[0].text")) == "hi"
    frames = sse({"role": "x"}, {"delta": {"text": "h"}}, {"delta": {"text": "i"}}) + "data: [DONE]\n\n"
    assert output(read(frames, SSE, response_path="delta.text")) == "hi"


@pytest.mark.parametrize(
    ("kind", "body", "options", "code", "words"),
    [
        (JSON, {"answer": "hi"}, {"response_path": "anwser"}, "no_message", '"answer": "hi"'),
        (SSE, sse({"answer": "hi"}), {"response_path": "anwser"}, "no_message", "'anwser' matches nothing"),
        (SSE, sse({"delta": "hi"}), {}, "no_message", "--response-path"),
        (JSON, {"result": None}, {}, "no_message", "null"),
        (JSON, {"error": "no quota"}, {}, "agent_error", "no quota"),
        ("text/plain", {"error": "no quota"}, {}, "agent_error", "no quota"),
        (JSON, {"answer": "Sorry", "error": {"code": 7}}, {"response_path": "answer"}, "agent_error", "7"),
        (JSON, '{"result": "h', {}, "malformed_reply", "Unterminated"),
        (JSON, "[" * 100_000, {}, "malformed_reply", "recursion"),
        ("text/html", "<html>Sign in", {"response_path": "answer"}, "malformed_reply", "Sign in"),
        ("text/plain", sse("hi", {"error": "boom"}), {}, "malformed_reply", "text/event-stream"),
        (SSE, sse("hi", {"error": "boom", "error_type": "ValueError"}), {}, "agent_error", "boom"),
        (SSE, sse("hi", {"error": "", "error_type": "KeyError"}), {}, "agent_error", "KeyError"),
        (SSE, sse("hi", {"type": "error", "errorText": "boom"}), {}, "agent_error", "boom"),
        (SSE, sse("hi") + "event: error\ndata: boom\n\n", {}, "agent_error", "boom"),
        (SSE, "data: hi\n\n" + sse({"error": "boom"}), {}, "agent_error", "boom"),
        (SSE, "data: hi\n\nevent: agent_error\ndata: boom\n\nevent: done\ndata: {}\n\n", {}, "agent_error", "boom"),
        (SSE, sse("hi") + "data: [DONE]\n\n" + sse({"error": "boom"}), {}, "agent_error", "boom"),
        (NDJSON, '"hi"\n{"error": "boom"}\n', {}, "agent_error", "boom"),
        ("text/plain", '{"result": "hi"}\n{"error": "boom"}\n', {}, "agent_error", "boom"),
        ("text/plain", '{"result": "hi"}\n{"resu', {}, "malformed_frame", "resu"),
        (JSON, {"status": "ok", "error": "boom"}, {}, "agent_error", "boom"),
        (JSON, {"result": "", "status": "failed"}, {}, "agent_error", "failed"),
        (SSE, sse("hi", {"type": "tool_result", "error": "boom"}), {}, "agent_error", "boom"),
        (SSE, sse("hi") + "data: {oops\n\n" + sse("there"), {}, "malformed_frame", "{oops"),
        (SSE, "data: {oops\n\n", {}, "malformed_frame", "{oops"),
        (NDJSON, '"hi"\n{"resu', {}, "malformed_frame", "resu"),
        (SSE, sse({"event": {"contentBlockDelta": 1}}), {}, "malformed_frame", "Strands"),
        (SSE, sse("hi") + 'data: "the', {}, "stream_cut", "inside a frame"),
        (SSE, "data: hi\n\ndata: the", {}, "stream_cut", "inside a frame"),
        (SSE, "", {}, "stream_cut", "first frame"),
        ("text/plain", "", {}, "no_message", "empty"),
        (JSON, "", {}, "no_message", "empty"),
        (JSON, {}, {}, "no_message", "empty"),
        (JSON, {"result": " \n"}, {}, "no_message", "empty"),
        (SSE, sse("", ""), {}, "no_message", "empty"),
        (SSE, sse({"init_event_loop": True}), {}, "no_message", "empty"),
        (SSE, sse("hi", {"errorCode": "Throttled"}), {}, "agent_error", "Throttled"),
        (NDJSON, '"hi"\n{"Exception": "boom", "step": 2}', {}, "agent_error", "boom"),
        (JSON, {"error_code": 7, "message": "boom", "requestId": "r"}, {}, "agent_error", "boom"),
        (JSON, {"result": "Sorry", "errorCode": "boom"}, {}, "agent_error", "boom"),
        (JSON, {"result": {"error": "boom"}}, {}, "agent_error", "boom"),
        (JSON, {"result": "Sorry", "success": False}, {}, "agent_error", "success"),
        (JSON, {"ok": False}, {}, "agent_error", "--response-path @"),
        (JSON, {"detail": "Not signed in"}, {}, "agent_error", "Not signed in"),
        (JSON, {"result": "GraphResult(status=<Status.COMPLETED: 'completed'>)"}, {}, "malformed_reply", "object"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_200_that_fails_the_turn(read, kind, body, options, code, words):
    found = failure(read(body, kind, **options))
    assert found.code == code
    assert words in found.message


@pytest.mark.parametrize(("kind", "first"), [(SSE, sse("It ships")), (NDJSON, '"It ships"\n'), ("text/plain", "It")])
def test_a_dropped_stream_fails_the_turn(serve, kind, first):
    async def handler(request):
        response = await begin_stream(request, first, kind)
        await asyncio.sleep(0.05)
        request.transport.close()
        return response

    assert failure(play(serve(handler).url)).code == "connection_lost"


def test_a_server_may_stay_connected_after_done(serve):
    async def handler(request):
        await begin_stream(request, sse("hi") + "data: [DONE]\n\n")
        await asyncio.sleep(60)

    assert output(play(serve(handler).url)) == "hi"


def test_a_stream_that_stalls_keeps_what_it_said(serve):
    async def handler(request):
        await begin_stream(request, sse("It ships"))
        await asyncio.sleep(60)

    facts = play(serve(handler).url, read_timeout=0.5)
    assert (failure(facts).code, facts.messages) == ("stalled", ["It ships"])


@pytest.mark.parametrize(
    ("kind", "piece"),
    [(SSE, sse("word " * 200)), (SSE, "x"), (SSE, ": ping\n\n"), (NDJSON, "[1]"), (JSON, " "), ("text/plain", "x")],
    ids=["frames", "one frame", "comments", "one line", "json", "text"],
)
def test_a_server_that_never_stops_is_cut_off_in_bounded_memory(serve, kind, piece):
    block = (piece * (2**16 // len(piece))).encode()

    async def handler(request):
        response = await begin_stream(request, piece, kind)
        while True:
            await response.write(block)

    url = serve(handler).url
    tracemalloc.start()
    try:
        found = failure(play(url, max_reply_mb=1))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (found.code, "--max-reply-mb" in found.message) == ("reply_too_large", True)
    assert peak < 16 * 2**20


def test_the_limit_counts_bytes_after_decompression(serve):
    server = serve(answering(gzip.compress(b"x" * 2**22), "text/plain", headers={"Content-Encoding": "gzip"}))
    assert failure(play(server.url, max_reply_mb=1)).code == "reply_too_large"


@pytest.mark.parametrize(("kind", "body"), [(SSE, sse("It ", "ships")), ("text/plain", "It ships")])
def test_a_compressed_reply_must_reach_its_end(serve, kind, body):
    def read(data, encoding="gzip"):
        return play(serve(answering(data, kind, headers={"Content-Encoding": encoding})).url)

    whole = body.encode()
    assert output(read(gzip.compress(whole))) == output(read(zlib.compress(whole), "deflate")) == "It ships"
    assert output(read(gzip.compress(whole[:5]) + gzip.compress(whole[5:]))) == "It ships"
    assert failure(read(gzip.compress(whole)[:-8])).code == "stream_cut"
    assert failure(read(whole, "br")).code == "malformed_reply"


def test_a_long_header_is_read(serve):
    assert output(play(serve(answering('"hi"', headers={"Content-Security-Policy": "x" * 20_000})).url)) == "hi"


def test_a_reply_of_ten_megabytes_is_within_the_default_limit(read):
    assert len(output(read({"result": "x" * 10**7}))) == 10**7


def test_events_are_limited_too(read):
    for body, kind in ((sse(*[{"calls": ["a"]}] * 3000), SSE), ({"calls": ["a"] * 3000}, JSON)):
        facts = read(body, kind, tool_calls_path="calls", max_reply_mb=1)
        assert failure(facts).code == "reply_too_large"
        assert len(facts.events) < 2010


def test_tool_calls_in_common_shapes(read):
    found = [
        "search",
        {"id": "c", "type": "function", "function": {"name": "lookup", "arguments": '{"order": 7}'}},
        {"id": "c", "tool": "lookup", "args": {"order": 8}, "result": "packed", "status": "success"},
        {"name": "refund", "input": {}, "error": "no funds"},
        {"name": "delete", "status": "denied"},
    ]
    facts = read({"result": "ok", "calls": found}, tool_calls_path="calls")
    assert calls(facts) == [
        ("search", None, None, "completed"),
        ("lookup", {"order": 7}, None, "completed"),
        ("lookup", {"order": 8}, "packed", "completed"),
        ("refund", {}, None, "failed"),
        ("delete", None, None, "rejected"),
    ]
    assert [call.inferred for call in facts.tool_calls] == [True, True, False, False, False]


def test_a_later_frame_settles_a_call(read):
    frames = sse(
        {"tool": {"id": 1, "name": "lookup", "input": {"order": 7}, "status": "running"}},
        {"tool": {"id": 2, "name": "refund"}},
        {"tool": {"id": 1, "output": "packed", "status": "ok"}},
        {"tool": {"id": 2, "name": "refund", "output": "paid"}},
        "Done",
    )
    facts = read(frames, SSE, tool_calls_path="tool")
    assert calls(facts) == [("lookup", {"order": 7}, "packed", "completed"), ("refund", None, "paid", "completed")]


def test_an_id_that_is_used_again_after_its_call_has_ended_is_a_new_call(read):
    frame = {"tool": {"id": "0", "name": "refund", "input": {"order": 7}, "output": "paid"}}
    assert len(read(sse(frame, frame, "Done"), SSE, tool_calls_path="tool").tool_calls) == 2


@pytest.mark.parametrize(
    ("body", "path", "observes"),
    [
        ({"calls": []}, None, set()),
        ({"calls": []}, "cals", set()),
        ({"calls": []}, "calls", {"tool_requests", "tool_outcomes"}),
        ({"calls": ["a"]}, "calls", {"tool_requests"}),
        ({}, "calls || `[]`", {"tool_requests", "tool_outcomes"}),
    ],
)
def test_tools_are_observable_only_where_the_path_matches(read, body, path, observes):
    assert read({"result": "ok", **body}, tool_calls_path=path).observes - {"headers"} == observes


def test_one_reply_with_its_calls_doesnt_vouch_for_another(serve):
    replies = iter([{"result": "a", "calls": []}, {"result": "b", "tools": ["refund"]}])

    async def handler(request):
        return next(replies)

    facts = play(serve(handler).url, "a", "b", tool_calls_path="calls")
    assert "matched nothing" in str(why_unseen(facts, "tool_requests"))


@pytest.mark.parametrize("found", [[3], [{"input": {}}], [{"name": "a", "status": "maybe"}]])
def test_what_is_no_tool_call_fails_the_turn(read, found):
    assert "no tool call" in failure(read({"result": "ok", "calls": found}, tool_calls_path="calls")).message


def strands(form):
    return [json.loads(line[6:]) for line in (STREAMS / f"{form}.sse").read_text().splitlines() if line]


def test_strands_text_shows_no_tools(read):
    facts = read(sse(*strands("text")), SSE)
    assert (facts.messages, facts.observes) == (["Let me check.It ships on Thursday."], {"headers"})


@pytest.mark.parametrize("form", ["events", "messages", "everything"])
def test_strands_forms(read, form):
    facts = read(sse(*strands(form)), SSE)
    assert facts.messages == ["Let me check.", "It ships on Thursday."]
    assert [event.data["text"] for event in facts.events if event.type == "reasoning"] == ["I need the order."]
    order = {"order": 1042}
    if form == "events":
        assert calls(facts) == [("lookup_order", order, None, "completed"), ("refund", order, None, "completed")]
        assert [call.inferred for call in facts.tool_calls] == [True, True]
    else:
        found = {"order": 1042, "status": "packed"}
        assert calls(facts) == [("lookup_order", order, found, "completed"), ("refund", order, None, "failed")]
        assert "the bank is down" in facts.tool_calls[1].error
    assert "tool_requests" in facts.observes
    assert ("tool_outcomes" in facts.observes) == (form != "events")
    assert (facts.usage.input_tokens, facts.usage.output_tokens) == ((None, None) if form == "messages" else (60, 15))


def test_a_strands_agent_that_raises(read):
    facts = read(sse(*strands("everything-failed")), SSE)
    assert "the model is down" in failure(facts).message
    assert (facts.messages, len(facts.tool_calls)) == (["Let me check."], 2)


def test_strands_events_that_stop_anywhere_before_the_answer_fail(serve):
    frames = strands("events")
    ends = iter(range(1, len(frames) - 1))

    async def handler(request):
        return await begin_stream(request, sse(*frames[: next(ends)]))

    facts = play(serve(handler).url, *["a"] * (len(frames) - 2))
    assert {turn.failure and turn.failure.code for turn in facts.turns} == {"stream_cut"}


@pytest.mark.parametrize(
    "keep",
    [
        lambda frame: "text" in frame.get("event", {}).get("contentBlockDelta", {}).get("delta", {}),
        lambda frame: "event" in frame and "toolUse" not in str(frame),
        lambda frame: "message" in frame and "Thursday" in str(frame),
    ],
    ids=["text deltas", "events without tools", "the last message"],
)
def test_a_stream_with_its_tools_filtered_out_doesnt_claim_that_there_were_none(read, keep):
    facts = read(sse(*(frame for frame in strands("everything") if isinstance(frame, dict) and keep(frame))), SSE)
    assert output(facts).endswith("It ships on Thursday.")
    assert why_unseen(facts, "tool_requests")


def test_a_whole_strands_stream_with_no_call_shows_that_there_was_none(read):
    facts = read(sse(*strands("events")[-6:]), SSE)
    assert (output(facts), facts.tool_calls) == ("It ships on Thursday.", [])
    assert "tool_requests" in facts.observes


@pytest.mark.parametrize(
    "error",
    [
        {"status": "error", "message": "boom"},
        {"status": "ERROR", "result": "boom"},
        {"status": "FAILED", "message": "boom"},
        {"errors": [{"message": "boom"}], "message": "Invalid"},
        {"errorMessage": "boom", "errorType": "KeyError"},
        {"statusCode": 500, "body": "boom"},
        {"event": "error", "message": "boom"},
    ],
)
def test_other_ways_to_report_an_error_under_200(read, error):
    plain = "data: So far\n\n" + sse(error, "[DONE]").replace('"[DONE]"', "[DONE]")
    for facts in (
        read(error),
        read(error, response_path="message || 'text'"),
        read(error, "text/plain"),
        read(sse("So far", error), SSE),
        read(plain, SSE),
    ):
        assert failure(facts).code == "agent_error"
        assert "boom" in failure(facts).message


def test_a_failed_step_or_an_answer_about_failure_is_no_error(read):
    declined, call = {"status": "failed", "why": "declined"}, {"name": "pay", "status": "failed"}
    assert output(read(declined, response_path="@")) == declined
    assert output(read({"result": declined, "errors": []})) == declined
    assert output(read(sse(declined, "Sorry"), SSE)) == "Sorry"
    assert output(read(sse("Sorry", call), SSE, tool_calls_path="name && @")) == "Sorry"
    assert output(read(declined, response_path="why")) == "declined"
    recovered = read(sse(call | {"error": "no funds"}, "Sorry"), SSE, tool_calls_path="name && @")
    assert (output(recovered), calls(recovered)) == ("Sorry", [("pay", None, None, "failed")])


def test_a_login_page_is_no_answer(read):
    page = "<!DOCTYPE html><title>Sign in</title>"
    assert "web page" in failure(read(page, "text/html")).message
    assert output(read(page, "text/plain")) == page


@pytest.mark.parametrize(
    ("kind", "body", "options", "said"),
    [
        ("text/plain; charset=utf8mb4", "hi", {}, "charset"),
        (JSON, 1, {"response_path": "length(@)"}, "can't be applied"),
        (JSON, {"role": "assistant", "content": [{"text": [1]}]}, {}, "malformed Strands reply"),
        (SSE, sse({"event": {"metadata": {"usage": {"inputTokens": 1e999, "outputTokens": 1}}}}), {}, "Strands frame"),
    ],
)
def test_an_unreadable_reply_says_why(read, kind, body, options, said):
    assert said in failure(read(body, kind, **options)).message


@pytest.mark.parametrize("tokens", [['"', "Paris", '" it is'], ['"Paris', '"'], ['{"', "city", '":', "7", "}"]])
def test_raw_tokens_may_start_as_json_does(read, tokens):
    assert read("".join(f"data: {token}\n\n" for token in tokens), SSE).turns[-1].message == "".join(tokens)


def test_an_error_event_with_no_data_fails_the_turn(read):
    assert failure(read(sse("So far") + "event: error\n\n", SSE)).code == "agent_error"


def completion(content, reason="stop"):
    message = {"role": "assistant", "content": content, "refusal": None, "annotations": []}
    choice = {"index": 0, "message": message, "finish_reason": reason}
    return {"id": "c", "object": "chat.completion", "created": 1, "choices": [choice]}


@pytest.mark.parametrize(
    ("kind", "body", "path"),
    [
        (JSON, completion("It sh", "length"), None),
        (JSON, completion("It sh", "content_filter"), "choices[0].message.content"),
        (JSON, {"result": "It sh", "stop_reason": "max_tokens"}, None),
        (JSON, {"candidates": [{"content": "It sh", "finishReason": "MAX_TOKENS"}]}, None),
        (JSON, {"candidates": [{"content": "It sh", "finishReason": "SAFETY"}]}, None),
        (JSON, {"output": {"content": "It sh", "response_metadata": {"finish_reason": "length"}}}, "output.content"),
        (JSON, {"result": "It sh", "metadata": {"finish_reason": "abort"}}, None),
        (JSON, {"output_text": "It sh", "incomplete_details": {"reason": "max_messages"}}, "output_text"),
        (SSE, sse({"delta": "It sh"}, {"response": {"incomplete_details": {"reason": "content_filter"}}}), "delta"),
        (NDJSON, '{"response": "It sh"}\n{"response": "", "done_reason": "length"}', "response"),
        (SSE, sse({"delta": "It sh"}, {"type": "finish", "finishReason": "content-filter"}), "delta"),
        (SSE, sse(completion("It sh", "length"), {"choices": [], "usage": {}}), "choices[0].message.content"),
    ],
)
def test_a_reply_that_says_it_stopped_short_fails(read, kind, body, path):
    assert failure(read(body, kind, response_path=path)).code == "stream_cut"


def test_a_whole_answer_about_a_cut_one_is_no_failure(read):
    assert output(read(completion("Hi"))) == completion("Hi")
    assert output(read(completion("It sh", "length"), response_path="@")) == completion("It sh", "length")
    assert output(read(sse({"finish_reason": "length"}, "Hi", {"finish_reason": "stop"}), SSE)) == "Hi"


@pytest.mark.parametrize("content", ["", None])
def test_a_chat_completion_with_no_words_is_empty(read, content):
    assert failure(read(completion(content))).code == "no_message"


def test_a_request_that_was_only_accepted_has_no_answer(serve):
    async def queue(request):
        return web.json_response({"job": 7, "state": "queued"}, status=202)

    url = serve(queue).url
    assert failure(play(url)).code == "no_message"
    assert output(play(url, response_path="state")) == "queued"


@pytest.mark.parametrize(
    "body",
    [
        {"question": "Hi", "answer": ""},
        {"query": "Hi", "answer": None, "sources": []},
        {"message": {"id": "m", "role": "assistant", "content": "", "reasoning_details": [{"text": "Hm"}]}},
        {"text": "", "total_tokens": 9, "latency_ms": 80},
        {"model": "m", "message": {"role": "assistant", "content": "<think>Let me"}, "done": True},
        {"result": "<think>Let me see.</think>\n"},
    ],
)
def test_an_echo_or_a_thought_with_no_answer_is_empty(serve, body):
    assert failure(play(serve(answering(json.dumps(body), JSON)).url, "Hi")).code == "no_message"


@pytest.mark.parametrize("event", ["thinking", "reasoning-delta", "on_tool_end", "metadata", "sources", "tool_result"])
@pytest.mark.parametrize("frame", [str, json.dumps, lambda text: json.dumps({"result": text})])
def test_an_event_that_is_named_as_something_else_is_not_the_reply(read, event, frame):
    assert output(read(f"event: {event}\ndata: {frame('Paris?')}\n\ndata: {frame('Rome')}\n\n", SSE)) == "Rome"


@pytest.mark.parametrize("state", ["failed", "canceled", "TASK_STATE_FAILED"])
def test_an_a2a_task_that_did_not_complete_fails(read, state):
    def reply(state):
        return {"jsonrpc": "2.0", "id": 1, "result": {"id": "t", "contextId": "c", "status": {"state": state}}}

    assert failure(read(reply(state))).code == "agent_error"
    assert output(read(reply("completed"))) == reply("completed")["result"]


@pytest.mark.parametrize("name", ["status", "answer_with_sources", "resource"])
@pytest.mark.parametrize("path", [None, "result"])
def test_the_reply_is_read_from_among_other_events(read, name, path):
    others = 'event: status\ndata: Searching\n\nevent: tool_result\ndata: {"result": "Paris", "error": "slow"}\n\n'
    assert output(read(f'{others}event: {name}\ndata: {{"result": "Rome"}}\n\n', SSE, response_path=path)) == "Rome"


def test_a_frame_may_give_its_own_name(read):
    assert (
        output(read(sse({"type": "thinking", "result": "Paris?"}, {"type": "text", "result": "Rome"}), SSE)) == "Rome"
    )


def test_a_last_status_may_say_in_a_word_that_the_agent_failed(read):
    assert failure(read("data: So far\n\nevent: status\ndata: failed\n\n", SSE)).code == "agent_error"


@pytest.mark.parametrize(
    "failed",
    [
        sse({"status": "error", "message": "boom"}),
        sse({"type": "run.failed", "why": "boom"}),
        sse({"type": "abort"}),
        "event: agent_error\ndata: {}\n\n",
    ],
)
@pytest.mark.parametrize("closing", [sse({"done": True}), "event: usage\ndata: {}\n\n", "event: done\ndata: {}\n\n"])
@pytest.mark.parametrize("words", ["data: So far\n\n", sse("So far")])
def test_a_failure_in_a_stream_stands_unless_the_agent_says_more(read, words, failed, closing):
    assert failure(read(words + failed + closing, SSE)).code == "agent_error"
    assert output(read(words + failed + words + closing, SSE)).endswith("So far")


def test_a_step_that_failed_before_the_answer_came_as_data_is_no_failure(read):
    assert output(read(sse({"status": "failed"}, {"result": {"total": 3}}, {"done": True}), SSE)) == {"total": 3}


def test_a_data_stream_of_the_ai_sdk_is_read_by_its_parts(serve):
    def read(*parts):
        body = "".join(f"{code}:{json.dumps(value)}\n" for code, value in parts)
        return play(serve(answering(body, "text/plain", headers={"X-Vercel-AI-Data-Stream": "v1"})).url)

    words, end = [("g", "Paris?"), ("0", "It is "), ("0", "Rome")], ("d", {"finishReason": "stop"})
    assert output(read(("a", {"toolCallId": "1", "result": "Paris"}), *words, end)) == "It is Rome"
    assert failure(read(*words, ("3", "boom"), end)).code == "agent_error"
    assert failure(read(*words, ("d", {"finishReason": "length"}))).code == "stream_cut"
    assert failure(read(("f", {"messageId": "1"}), end)).code == failure(read(end)).code == "no_message"


@pytest.mark.parametrize("holder", ["delta", "messageStop"])
def test_a_relayed_stream_that_was_cut_fails(read, holder):
    frames = sse({"delta": {"text": "To"}}, {holder: {"stop_reason": "max_tokens"}}, {"type": "message_stop"})
    assert failure(read(frames, SSE, response_path="delta.text")).code == "stream_cut"


def test_an_error_beside_its_status_code_fails(read):
    assert failure(read([{"error": "db down"}, 500])).code == "agent_error"
    assert output(read([{"name": "Bob"}, 500])) == [{"name": "Bob"}, 500]


CHUNK = {"choices": [{"delta": {"content": "To"}, "finish_reason": None}]}


@pytest.mark.parametrize(
    ("frames", "path", "ending"),
    [
        ([CHUNK], "choices[0].delta.content", "data: [DONE]\n\n"),
        ([CHUNK], "choices[0].delta.content", sse({"choices": [{"delta": {}, "finish_reason": "stop"}]})),
        ([CHUNK], "choices[0].delta.content", "event: end\ndata: ok\n\n"),
        ([{"type": "message_start"}, {"delta": {"text": "To"}}], "delta.text", sse({"type": "message_stop"})),
        ([{"type": "text-start"}, {"delta": "To"}], "delta", sse({"type": "finish"})),
        ([{"type": "response.created"}, {"delta": "To"}], "delta", sse({"type": "response.completed"})),
        ([{"response": "To", "done": False}], "response", sse({"done": True})),
    ],
)
def test_a_stream_whose_format_has_an_end_must_reach_it(read, frames, path, ending):
    assert failure(read(sse(*frames), SSE, response_path=path)).code == "stream_cut"
    assert output(read(sse(*frames) + ending, SSE, response_path=path)) == "To"


@pytest.mark.parametrize("name", ["session_id", "start", "run-id", "progress", "conversationId"])
def test_an_event_about_the_run_is_no_answer(read, name):
    first = f"event: {name}\ndata: abc\n\n"
    assert failure(read(first, SSE)).code == "stream_cut"
    assert output(read(first + "event: token\ndata: Hi\n\n", SSE)) == "Hi"


@pytest.mark.parametrize(
    "first",
    [
        *(
            sse({"type": kind, "content": "30"})
            for kind in ("tool_result", "ToolMessage", "function_result", "sources", "reasoning_delta", "human")
        ),
        *(sse({"role": role, "content": "30"}) for role in ("tool", "user")),
        sse({"type": "status", "content": "30"}),
        'event: context\ndata: {"content": "30"}\n\n',
    ],
)
def test_a_response_path_reads_only_the_frames_of_the_reply(read, first):
    assert output(read(first + sse({"type": "token", "content": "90"}), SSE, response_path="content")) == "90"


def test_a_response_path_may_name_a_tools_frame(read):
    frames = sse({"type": "tool_result", "content": "30"}, {"type": "token", "content": "90"})
    assert output(read(frames, SSE, response_path="type == 'tool_result' && content || null")) == "30"


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ('{"content": "Your"}\n{"error": "429"}\n{"done": true}\n', "text/plain"),
        ({"code": 500, "msg": "down", "data": None}, JSON),
        (sse({"result": "Your"}, {"event": "workflow_finished", "data": {"status": "failed"}}), SSE),
    ],
)
def test_more_ways_to_report_an_error(read, body, kind):
    assert failure(read(body, kind)).code == "agent_error"


def test_another_end_marker_is_no_text(read):
    assert output(read("data: Hi\n\ndata: [END]\n\n", SSE)) == "Hi"


@pytest.mark.parametrize("kind", ["status", "thinking"])
def test_a_frame_that_is_no_part_of_the_reply_makes_up_for_no_failure(read, kind):
    frames = sse({"content": "To"}, {"type": "run.failed"}, {"type": kind, "content": "Closing"})
    assert failure(read(frames, SSE, response_path="content")).code == "agent_error"
