"""The parts of AG-UI that neither real server sends. The protocol's own models check both directions."""

import asyncio
import json

import pytest
from ag_ui.core import Event, RunAgentInput
from aiohttp import web
from pydantic import TypeAdapter

from sparring.checks.visibility import why_unseen
from sparring.core.errors import UsageError
from sparring.targets import protocol
from sparring.targets.remote.spec import Http, remote_target
from tests.targets.remote.driving import driving
from tests.targets.remote.harness import begin_stream, sse

EVENT = TypeAdapter(Event)
STARTED = {"type": "RUN_STARTED", "threadId": "t", "runId": "r"}
APPROVED = {"type": "object", "properties": {"approved": {"type": "boolean"}}}


def finished(**fields):
    return {"type": "RUN_FINISHED", "threadId": "t", "runId": "r", **fields}


def say(delta, **fields):
    return {"type": "TEXT_MESSAGE_CHUNK", "delta": delta, **fields}


def call(id, name, **fields):
    return {"type": "TOOL_CALL_CHUNK", "toolCallId": id, "toolCallName": name, **fields}


def result(id, content="ok"):
    return {"type": "TOOL_CALL_RESULT", "toolCallId": id, "messageId": f"result-{id}-{content}", "content": content}


def interrupted(**fields):
    return finished(outcome={"type": "interrupt", "interrupts": [{"id": "i", "reason": "why", **fields}]})


def played(*runs, answers=(), checked=True):
    """Plays each run's events, answering where it parks. Gives the driver, and what the server was sent."""
    inputs, answers = [], iter(answers)

    async def server(request):
        inputs.append(await request.json())
        RunAgentInput.model_validate(inputs[-1])
        events = runs[len(inputs) - 1]
        for event in events * checked:
            EVENT.validate_python(event)
        body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return web.Response(text=body, content_type="text/event-stream")

    async def main():
        async with driving(server, "ag-ui") as driver:
            for _ in runs:
                answer = next(answers, None) if driver.facts.parked else None
                await (driver.answer(*answer) if answer else driver.send())
            return driver

    return asyncio.run(main()), inputs


@pytest.mark.parametrize(("name", "input"), [("refund", "{}"), ("find", '{"id": 2}')])
def test_parallel_calls_with_one_id_are_each_seen(name, input):
    def whole(name, input):
        start = {"type": "TOOL_CALL_START", "toolCallId": "0", "toolCallName": name}
        return [
            start,
            {"type": "TOOL_CALL_ARGS", "toolCallId": "0", "delta": input},
            {**start, "type": "TOOL_CALL_END"},
        ]

    second = whole(name, input)
    driver, _ = played([*whole("find", '{"id": 1}'), *second, *second, result("0"), result("0"), finished()])
    assert driver.calls == [("find", "completed"), (name, "completed")]


def test_a_flood_of_small_events_is_stopped_by_their_number(monkeypatch):
    monkeypatch.setattr(protocol, "_EVENTS_PER_MB", 1)
    driver, _ = played([*[{"type": "STEP_STARTED", "stepName": "x"}] * 100, finished()])
    assert "went past 32 events" in driver.facts.turns[0].failure.message


def test_chunks_become_whole_messages_and_calls():
    first = [
        say("Let me ", messageId="a"),
        say("look."),
        call("1", "find", parentMessageId="a", delta='{"id"'),
        {"type": "TOOL_CALL_CHUNK", "delta": ": 7}"},
        result("1", '{"found": true}'),
        say("Here.", messageId="b"),
        finished(result={"id": 7}),
    ]
    driver, inputs = played(first, [finished()])
    assert driver.facts.messages == ["Let me look.", "Here."]
    assert [(call.input, call.output) for call in driver.facts.tool_calls] == [({"id": 7}, {"found": True})]
    assert driver.facts.turns[0].data == {"id": 7}
    assert [(m["role"], len(m.get("toolCalls", ()))) for m in inputs[1]["messages"]] == [
        ("user", 0), ("assistant", 1), ("tool", 0), ("assistant", 0), ("user", 0),
    ]  # fmt: skip
    assert inputs[0]["threadId"] == inputs[1]["threadId"] == driver.log.session_id


def test_a_server_that_ignores_a_denial_is_not_believed_to_have_honoured_it():
    asks = [call("1", "refund"), interrupted(toolCallId="1", responseSchema=APPROVED)]
    driver, inputs = played(asks, [result("1", "refunded"), finished()], answers=[("deny", "No.")])
    assert inputs[1]["resume"] == [{"interruptId": "i", "status": "resolved", "payload": {"approved": False}}]
    assert [(call.status, call.inferred) for call in driver.facts.tool_calls] == [("completed", True)]


def test_a_denied_call_with_no_result_is_rejected():
    asks = [call("1", "refund"), interrupted(toolCallId="1", responseSchema=APPROVED)]
    driver, _ = played(asks, [finished()], answers=[("deny",)])
    assert (driver.calls, driver.facts.turns[1].status) == ([("refund", "rejected")], "completed")


@pytest.mark.parametrize(("schema", "payload"), [({"type": "object"}, {"size": 3}), ({}, '{"size": 3}')])
def test_text_is_read_as_json_only_where_the_interrupt_asks_for_data(schema, payload):
    _, inputs = played([interrupted(responseSchema=schema)], [finished()], answers=[(None, '{"size": 3}')])
    assert inputs[1]["resume"][0]["payload"] == payload


def test_a_last_call_with_no_result_parks_even_if_it_is_not_named():
    driver, _ = played([call("1", "ran"), say("Done.", messageId="a"), call("2", "confirm"), finished()])
    assert [request.tool for request in driver.facts.pending_input_requests] == ["confirm"]


def test_a_suspended_subagent_is_one_subagent():
    def helper(stage, **fields):
        return {"type": f"SUBAGENT_{stage}", "subagentRunId": "s", **fields}

    first = [
        helper("STARTED", name="cashier"),
        call("1", "refund", subagentRunId="s"),
        helper("FINISHED", outcome={"type": "suspended"}),
        interrupted(toolCallId="1", responseSchema=APPROVED),
    ]
    aside = say("Paid.", messageId="a", subagentRunId="s")
    second = [helper("STARTED", name="cashier"), result("1"), aside, helper("FINISHED", result=1), finished()]
    facts = played(first, second, answers=[("approve",)])[0].facts
    assert [(call.name, call.status, call.output) for call in facts.subagent_calls] == [("cashier", "completed", 1)]
    assert [(call.subagent, call.status) for call in facts.tool_calls] == [("cashier", "completed")]
    assert ("subagents" in facts.observes, facts.messages) == (True, [])


def test_a_snapshot_corrects_the_right_call_where_ids_are_reused():
    def exchange(n, **fields):
        body = {"id": "1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
        return [
            {"id": f"a{n}", "role": "assistant", "toolCalls": [body]},
            {"id": f"t{n}", "role": "tool", "toolCallId": "1", "content": "x", **fields},
        ]

    snapshot = {"type": "MESSAGES_SNAPSHOT", "messages": [*exchange(1, error="bad"), *exchange(2)]}
    streamed = [call("1", "find"), result("1", "bad"), call("1", "find"), result("1", "good")]
    assert played([*streamed, snapshot, snapshot, finished()])[0].calls == [("find", "failed"), ("find", "completed")]


def test_a_message_seen_only_in_a_snapshot_is_logged_and_is_not_taken_for_the_reply():
    messages = [{"id": text, "role": "assistant", "content": text} for text in ("Hi.", "Bye.")]
    snapshot = {"type": "MESSAGES_SNAPSHOT", "messages": messages}
    facts = played([say("Bye.", messageId="b"), snapshot, finished()], [snapshot, finished()])[0].facts
    assert "Hi." in facts.messages
    assert [turn.message for turn in facts.turns] == ["Bye.", None]


@pytest.mark.parametrize(
    ("events", "status", "code"),
    [
        ([finished(outcome={"type": "cancelled"})], "cancelled", None),
        ([{"type": "RUN_ERROR", "message": "No.", "code": "QUOTA"}], "failed", "QUOTA"),
        ([say("Hi", messageId="m"), finished(), {"type": "RUN_ERROR", "message": "No."}], "failed", "run_error"),
        ([{"type": "RUN_ERROR", "message": "No."}, say("Hi", messageId="m"), finished()], "failed", "run_error"),
        ([say("Hi", messageId="m"), finished(), STARTED], "failed", "stream_cut"),
        ([say("Half")], "failed", "stream_cut"),
        ([finished(outcome={"type": "a-newer-outcome"})], "failed", "malformed_frame"),
        ([finished(outcome={"type": "interrupt", "interrupts": []})], "failed", "malformed_frame"),
        ([finished(outcome={"type": "success", "pendingToolCallIds": ["x"]})], "failed", "malformed_frame"),
        ([{"type": "TOOL_CALL_ARGS", "toolCallId": "x", "delta": "{"}, finished()], "failed", "malformed_frame"),
        ([{"type": "STATE_DELTA", "delta": [{"op": "remove", "path": "/x"}]}], "failed", "malformed_frame"),
        ([say(7), finished()], "failed", "malformed_frame"),
        ([{"type": "message"}, finished()], "failed", "malformed_frame"),
        ([[], finished()], "failed", "malformed_frame"),
    ],
)
def test_what_is_not_a_completed_turn(events, status, code):
    facts = played(events, checked=False)[0].facts
    assert (facts.turns[0].status, facts.failure_code) == (status, code)


def test_a_second_run_in_one_stream_is_part_of_the_turn():
    second = [STARTED, call("1", "refund"), result("1"), say("Refunded.", messageId="b"), finished()]
    facts = played([say("One moment.", messageId="a"), finished(), *second])[0].facts
    assert ([call.name for call in facts.tool_calls], facts.turns[0].message) == (["refund"], "Refunded.")


@pytest.mark.parametrize(
    ("after", "status"),
    [
        ("", "completed"),
        ("data: [DONE]\n\n", "completed"),
        ("event: end\ndata: {}\n\n", "completed"),
        ('data: done\n\ndata: {"type": "ping"}\n\n', "completed"),
        ('data: {"success": false}\n\n', "failed"),
        ('event: run_error\ndata: {"message": "No."}\n\n', "failed"),
        ("event: error\ndata: It was not saved.\n\n", "failed"),
        ('data: {"error": "It was not saved."}\n\n', "failed"),
    ],
)
def test_what_a_server_may_send_after_its_run(after, status):
    async def server(request):
        await begin_stream(request, sse(say("Hi", messageId="m"), finished()) + after)
        await asyncio.Event().wait()

    async def main():
        async with driving(server, "ag-ui") as driver:
            await driver.send()
            return driver.facts.turns[0]

    turn = asyncio.run(main())
    assert (turn.status, turn.message) == (status, "Hi")


def test_a_call_that_a_failed_run_left_open_may_have_run():
    driver, inputs = played([call("1", "refund"), {"type": "RUN_ERROR", "message": "No."}], [finished()])
    assert [(call.status, call.inferred) for call in driver.facts.tool_calls] == [("failed", True)]
    assert [message["role"] for message in inputs[1]["messages"]] == ["user", "assistant", "tool", "user"]


@pytest.mark.parametrize("template", ['{"prompt": "{input}"}', "not JSON", {"forwardedProps": 7}])
def test_a_template_that_is_no_run_input_is_refused(template):
    with pytest.raises(UsageError, match="forwardedProps"):
        remote_target(Http("http://agent.invalid/", protocol="ag-ui", payload_template=template))


def started(id, name):
    return {"type": "SUBAGENT_STARTED", "subagentRunId": id, "name": name}


def ended(id):
    return {"type": "SUBAGENT_FINISHED", "subagentRunId": id}


@pytest.mark.parametrize("second_id", ["1", "2"])
def test_each_subagent_has_its_own_chunks(second_id):
    driver, _ = played(
        [
            *(started("a", "billing"), started("b", "search")),
            call("1", "refund", delta='{"order":', subagentRunId="a"),
            call(second_id, "find", delta='{"q":', subagentRunId="b"),
            {"type": "TOOL_CALL_CHUNK", "delta": "7}", "subagentRunId": "a"},
            {"type": "TOOL_CALL_CHUNK", "delta": '"x"}', "subagentRunId": "b"},
            *(result("1", "paid") | {"subagentRunId": "a"}, result(second_id, "found") | {"subagentRunId": "b"}),
            *(ended("a"), ended("b"), say("Done", messageId="m"), finished()),
        ]
    )
    assert [(one.subagent, one.name, one.input, one.output) for one in driver.facts.tool_calls] == [
        ("billing", "refund", {"order": 7}, "paid"),
        ("search", "find", {"q": "x"}, "found"),
    ]
    assert why_unseen(driver.facts, "tool_requests") is None


@pytest.mark.parametrize("events", [[started("a", "billing"), ended("a")], [result("1")], [{"type": "TOOL_RAN"}]])
def test_what_may_hold_a_call_makes_its_absence_unknown(events):
    driver, _ = played([*events, say("Done", messageId="m"), finished()], checked=False)
    assert why_unseen(driver.facts, "tool_requests")


def test_a_run_with_nothing_in_it_fails():
    assert played([finished()])[0].facts.failure_code == "no_message"


@pytest.mark.parametrize(
    ("events", "code"),
    [
        (
            [{"type": "STATE_SNAPSHOT", "snapshot": {"messages": ["Hi"], "ag-ui": {"tools": []}}}, finished()],
            "no_message",
        ),
        ([{"type": "STATE_SNAPSHOT", "snapshot": {"cart": {"items": 0}}}, finished()], None),
        ([finished(result={"error": "db down"})], "agent_error"),
        ([say('{"error": "db down"}', messageId="m"), finished()], "agent_error"),
    ],
)
def test_only_a_new_state_or_an_answer_is_a_reply(events, code):
    assert played(events)[0].facts.failure_code == code
