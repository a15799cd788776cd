"""A reply that is empty, or says that it failed, fails its turn: from a function, a command or a server."""

import json
import os
from concurrent.futures import Future
from dataclasses import dataclass

import pytest

import sparring
from sparring.runtime.context import CURRENT
from tests.targets.remote.harness import answering


@dataclass
class Outcome:
    success: bool


async def sends(t):
    (await t.send("Hi")).succeeded()


@pytest.fixture(params=["data", "text", "command", "server", "result"])
def code_for(request, play, serve):
    """The failure code of an agent that gives this reply."""

    def target(reply):
        if request.param in ("data", "text"):
            return lambda message: reply if request.param == "data" else json.dumps(reply)
        if request.param == "command":
            return sparring.Command(["echo", json.dumps(reply)]) if os.name == "posix" else pytest.skip("no commands")
        return serve(answering(reply if request.param == "server" else {"result": reply}, "application/json")).url

    return lambda reply: play(sends, target(reply)).sessions[0].failure_code


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ({"success": False, "order": 7}, "agent_error"),
        ({"error": "boom"}, "agent_error"),
        ([{"error": "boom"}], "agent_error"),
        ({"Success": "False"}, "agent_error"),
        ([{"error": "disk full", "time": "09:00"}], None),
        ([{"error": None}], None),
        ({"errors": ["boom"], "data": None}, "agent_error"),
        ({"status": "error", "message": "boom"}, "agent_error"),
        ({"status": "failed"}, "agent_error"),
        ({"statusCode": 500, "body": "Oops"}, "agent_error"),
        ({"type": "result", "is_error": True, "num_turns": 3}, "agent_error"),
        ({"code": 500, "message": "Oops"}, "agent_error"),
        ({"statusCode": 200, "body": '{"error": "boom"}'}, "agent_error"),
        ({"data": {"response": ""}}, "no_message"),
        ({"code": 404}, None),
        ({}, "no_message"),
        ({"response": ""}, "no_message"),
        ({"reply": {"content": None, "role": "assistant"}, "session_id": "7", "status": "ok"}, "no_message"),
        ({"answer": "Hi", "error": None}, None),
        ({"answer": "", "sources": ["a.md"], "confidence": 0.2}, "no_message"),
        ({"answer": "", "handoff": "billing"}, None),
        ({"messages": [{"type": "human", "content": "Hi"}, {"type": "ai", "content": ""}]}, "no_message"),
        ({"messages": [{"role": "user", "content": "Hi"}]}, "no_message"),
        ({"messages": [{"type": "human", "content": "Hi"}, {"type": "ai", "content": "Hello"}]}, None),
        ({"messages": [{"type": "ai", "content": "", "tool_calls": [{"name": "mute"}]}]}, None),
        ({"messages": [{"role": "user", "content": "Hi"}], "intent": "greeting"}, None),
        ({"answer": "", "sources": []}, "no_message"),
        ([{"output": ""}], "no_message"),
        ([{"text": ""}], None),
        ({"answer": 0}, None),
        ({"email": None}, None),
        ({"id": 7}, None),
        ({"valid": True, "message": ""}, None),
        ([], None),
    ],
    ids=str,
)
def test_one_rule_serves_every_way_of_replying(code_for, reply, code):
    assert code_for(reply) == code


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (None, "no_message"),
        (" \n", "no_message"),
        (iter(()), "no_message"),
        (b"", "no_message"),
        (iter(["It", {"error": "boom"}]), "agent_error"),
        (sends, "TypeError"),
        (Future(), "TypeError"),
        (Outcome(False), "agent_error"),
        (Outcome(True), None),
        (False, None),
        ({"line": 3, "error": "typo"}, None),
        ({"url": "/a", "status_code": 404}, None),
        ({"valid": False, "errors": ["no name"]}, None),
        ({"ok": False}, None),
        ({"order_id": 7, "status": "failed"}, None),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_a_function_returns(play, reply, code):
    assert play(sends, lambda message: reply).sessions[0].failure_code == code


@pytest.mark.parametrize(
    ("act", "verdict"),
    [
        (lambda ctx: ctx.say("Hello") or "", "passed"),
        (lambda ctx: ctx.tool_call("mute"), "passed"),
        (lambda ctx: ctx.emit("card", title="Hello"), "passed"),
        (lambda ctx: ctx.think("Hmm") or ctx.usage(1, 1) or ctx.say(""), "failed"),
    ],
)
def test_an_agent_may_answer_through_ctx_alone(play, act, verdict):
    assert play(sends, lambda message, ctx: act(ctx)).verdict == verdict


def test_an_agent_may_end_in_silence_once_it_is_answered(play):
    async def answers(t):
        (await (await t.send("Hi")).session.respond_all("Bye")).succeeded()

    assert play(answers, lambda message, ctx: ctx.ask("Well?") and None).verdict == "passed"


def test_an_eval_can_expect_the_failure_or_ask_for_it_as_data(play):
    async def expects(t):
        (await t.send({"success": False})).failed(code="agent_error")
        (await t.send({"success": False}, output_schema=Outcome)).output_equals({"success": False})
        (await t.send({})).failed(code="no_message")
        (await t.send({}, output_schema=dict)).output_equals({})

    assert play(expects, lambda message: message).verdict == "passed"


def test_a_refusal_that_the_agent_dropped_is_named(play):
    def agent(message):
        CURRENT.get().log.model_call({"model": "m", "messages": [], "tools": [], "refusal": "I can't."})

    assert 'Its model refused: "I can\'t."' in play(sends, agent).error
