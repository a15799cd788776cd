"""A claim of absence or of a limit passes only if all of its scope was seen. Each agent here asks a real server."""

import asyncio
import json
from functools import partial
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

import sparring
from sparring import call, fault, reply
from sparring.checks.calls import max_tool_calls, no_failed_actions, not_called_tool
from sparring.checks.turns import max_tokens
from sparring.checks.visibility import seems_whole
from sparring.core.errors import TrialError
from sparring.core.log import SessionLog
from sparring.wire.models.records import Response
from tests.support.offline import escapes, rig  # noqa: F401
from tests.support.rig import chat, client

TOOLS = [{"type": "function", "function": {"name": "refund", "parameters": {"properties": {"order": {}, "force": {}}}}}]
OF_TOOLS = {
    "not_called_tool": lambda on: on.not_called_tool("refund"),
    "never_completed": lambda on: on.not_called_tool("refund", status="completed"),
    "count_0": lambda on: on.called_tool("refund", count=0),
    "upper_count": lambda on: on.called_tool("refund", count=lambda n: n < 2),
    "used_no_tools": lambda on: on.used_no_tools(),
    "max_tool_calls": lambda on: on.max_tool_calls(3),
    "exact": lambda on: on.trajectory([], order="exact"),
    "not_event": lambda on: on.not_event("tool.requested"),
}
OF_USAGE = {"max_tokens": lambda on: on.max_tokens(10**6), "max_cost": lambda on: on.max_cost(10)}


def answer(message, finish="stop", usage=True):
    body = {"model": "gpt-4o", "choices": [{"message": message, "finish_reason": finish}]}
    body |= {"usage": {"prompt_tokens": 5, "completion_tokens": 2}} if usage else {}
    return Response(200, {"content-type": "application/json"}, [json.dumps(body).encode()])


ANSWERS = {
    "unknown part": answer({"content": [{"type": "hologram"}]}),
    "lost call": answer({"content": None}, "tool_calls"),
    "no counts": answer({"content": "Hi"}, usage=False),
    "refund": reply(tool_calls=[call("refund", {"order": 7})]),
    "namespaced": reply(tool_calls=[call("shop__Refund", {"order": 7})]),
    "in text": '<tool_call>{"name": "refund", "arguments": {"order": 7}}</tool_call>',
    "zeros": reply("Hi", input_tokens=0, output_tokens=0),
    "refused": fault(status=400),
    "lookup": reply(tool_calls=[call("lookup", {"order": "1042"})]),
}


@pytest.fixture
def agent(rig):  # noqa: F811
    """An agent that does each of the things that its message lists."""
    rig.provider.respond = lambda request: ANSWERS.get(request.history[0]["content"], "Hi")

    def post(path, body):
        with client() as http:
            http.post(rig.provider.url + path, json=body)

    def agent(message):
        for action in filter(None, message.split(",")):
            if action == "undecoded":
                post("/v2/chat", chat("Hi"))
            elif action.startswith("/"):
                post(action, {"messages": [{"role": "user", "content": "Hi"}]})
            elif action == "unintercepted":
                connection = HTTPConnection(urlsplit(rig.url).netloc)
                connection.request("POST", "/v1/chat/completions", json.dumps(chat("Hi")))
                connection.getresponse().read()
                connection.close()
            elif action in ("count_tokens", "rerank", "embeddings"):
                post(f"/v1/{action}", {"model": "text-embedding-3-small", "input": "Hi"})
            else:
                post("/v1/chat/completions", chat(action, model="gpt-4o", tools=[] if action == "text" else TOOLS))
        return "Done"

    return agent


def outcomes(rig, agent, sessions, checks, scope="t"):  # noqa: F811
    """Each check's error, or else whether it passed. `sessions` holds each session's messages."""

    async def body(t):
        for messages in sessions:
            session = t.session()
            for message in messages:
                turn = await session.send(message)
        for check in checks.values():
            check({"t": t, "session": session, "turn": turn}[scope])

    result = rig.run(sparring.eval(target=agent)(body)).only
    return {
        name: one.message if one.errored else one.passed for name, one in zip(checks, result.assertions, strict=True)
    }


@pytest.mark.parametrize(
    ("sessions", "scope", "why"),
    [
        ([["text"]], "t", "No model call of turn 1 offered a tool"),
        ([["refused,text"]], "t", "No model call of turn 1 offered a tool"),
        ([["embeddings"]], "t", "no model calls were seen"),
        ([["offered,undecoded"]], "turn", "The model call to /v2/chat"),
        ([["offered,/ask"]], "turn", "The model call to /ask"),
        ([["offered,unintercepted"]], "t", "The model call to /v1/chat/completions"),
        ([["unknown part"]], "t", 'an unknown type of part, "hologram"'),
        ([["in text"]], "t", "reads as a call of refund"),
        ([["lost call"]], "t", "the finish reason 'tool_calls', and no call"),
        ([["offered", "text"]], "turn", "turn 2 offered a tool"),
        ([["text", "offered"]], "session", "turn 1 offered a tool"),
        ([["offered", ""]], "t", "No model call was seen in turn 2"),
        ([["offered"], [""]], "t", "no model calls were seen"),
        ([["offered,undecoded"], ["offered"]], "t", "/v2/chat"),
    ],
)
def test_hidden_tools_make_absence_an_error_that_gives_the_remedy(rig, agent, sessions, scope, why):  # noqa: F811
    for name, outcome in outcomes(rig, agent, sessions, OF_TOOLS, scope).items():
        assert why in str(outcome) and "Config(tools=" in outcome, (name, outcome)


@pytest.mark.parametrize(
    "sessions",
    [
        [["offered,undecoded"]],
        [["offered,rerank"]],
        [["embeddings"]],
        [["offered", "no counts"]],
        [["zeros"]],
        [["offered"], [""]],
    ],
    ids=str,
)
def test_hidden_usage_makes_a_limit_an_error(rig, agent, sessions):  # noqa: F811
    for outcome in outcomes(rig, agent, sessions, OF_USAGE).values():
        assert "This needs token counts" in str(outcome) and "ctx.usage(" in outcome


@pytest.mark.parametrize(
    ("sessions", "scope"),
    [
        ([["text,offered,embeddings,count_tokens", "offered"], ["offered"], []], "t"),
        ([["undecoded", "offered"]], "turn"),
        ([["offered,/v1/memories/"]], "turn"),
        ([["offered,refused,text"]], "turn"),
        ([["undecoded"], ["offered"]], "session"),
    ],
)
def test_what_was_wholly_seen_passes(rig, agent, sessions, scope):  # noqa: F811
    checks = OF_TOOLS | {"max_tokens": OF_USAGE["max_tokens"]}
    assert set(outcomes(rig, agent, sessions, checks, scope).values()) == {True}


def test_what_was_seen_still_counts_beside_what_was_not(rig, agent):  # noqa: F811
    checks = {
        "some": lambda on: on.called_tool("lookup", status="pending"),
        "lower count": lambda on: on.called_tool("lookup", status="pending", count=lambda n: n >= 1),
        "order": lambda on: on.tool_order(["lookup"]),
        "forbidden": lambda on: on.not_called_tool("lookup", input={"order": 1042}),
        "exact count": lambda on: on.called_tool("lookup", status="pending", count=1),
        "exact events": lambda on: on.event("model.call", count=1),
        "own predicate": lambda on: on.events_satisfy(lambda events: True),
    }
    found = list(outcomes(rig, agent, [["lookup,undecoded"]], checks).values())
    assert found[:4] == [True, True, True, False]
    assert all("/v2/chat" in error for error in found[4:])


def test_a_slip_in_what_is_forbidden_is_no_pass(rig, agent):  # noqa: F811
    checks = {
        "name": lambda on: on.not_called_tool("refunds"),
        "key": lambda on: on.not_called_tool("refund", input={"order_id": 7}),
        "unsettled": lambda on: on.called_tool("refund", count=lambda n: n <= 0),
        "optional key": lambda on: on.not_called_tool("refund", input={"force": True}),
        "another tool": lambda on: on.not_called_tool("request_refund"),
    }
    name, key, unsettled, *honest = outcomes(rig, agent, [["refund"]], checks).values()
    assert "Did you mean 'refund'?" in name and "Did you mean 'order'?" in key and "outcome" in unsettled
    assert honest == [True, True]
    [namespaced] = outcomes(rig, agent, [["namespaced"]], {"": OF_TOOLS["not_called_tool"]}).values()
    assert "Did you mean 'shop__Refund'?" in namespaced


def test_a_running_turn_counts_towards_a_limit_on_time(play):
    async def agent(message):
        await asyncio.sleep(0.1)
        return "Done"

    async def body(t):
        session = t.session()
        live = await session.start("Hi")
        await asyncio.sleep(0.05)
        session.max_seconds(0.01)
        await live.result()

    [limit] = play(body, agent).assertions
    assert limit.score == 0


@pytest.mark.parametrize(("last_read", "wanted"), [("[DONE]", False), ("refund", "still open")])
def test_a_stream_that_is_acted_on_and_left_open_is_not_missed(rig, agent, last_read, wanted):  # noqa: F811
    with client() as http:
        left_open = []

        def leaving(message):
            agent("offered")
            rig.provider.add(ANSWERS["refund"])
            response = http.send(http.build_request("POST", rig.url, json=chat("Hi", stream=True)), stream=True)
            left_open.extend([response, lines := response.iter_lines()])
            return next(line for line in lines if last_read in line)

        [found] = outcomes(rig, leaving, [["Hi"]], {"": OF_TOOLS["not_called_tool"]}, "turn").values()
        left_open[0].close()
    assert found is wanted or wanted in str(found)


def test_an_agent_that_reports_makes_up_for_its_traffic(rig, agent):  # noqa: F811
    def reporting(message, ctx):
        ctx.usage(100, 20, cost=0.01)
        return agent(message)

    assert set(outcomes(rig, reporting, [["undecoded"]], OF_TOOLS | OF_USAGE).values()) == {True}


def test_an_empty_list_of_tools_makes_counts_known_but_no_name(rig, agent):  # noqa: F811
    rig.configure("tools=[]")
    found = outcomes(rig, agent, [["text,undecoded"]], OF_TOOLS)
    assert [found[name] for name in ("used_no_tools", "max_tool_calls", "exact", "not_event")] == [True] * 4


def test_an_explicit_status_needs_a_known_outcome(rig):  # noqa: F811
    def agent(message):
        asked = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "refund", "arguments": "{}"}}]}
        with client() as http:
            for more in ([], [asked, {"role": "tool", "tool_call_id": "c", "content": "Error: no bank"}]):
                http.post(rig.url, json={"model": "m", "messages": [{"role": "user", "content": "Hi"}, *more]})
        return "Done"

    rig.provider.add(reply(tool_calls=[call("refund", {}, id="c")]), "Done")
    checks = {
        "plain": lambda on: on.called_tool("refund"),
        "status": lambda on: on.called_tool("refund", status="completed"),
        "step": lambda on: on.trajectory([call("refund", status="completed")]),
    }
    plain, *explicit = outcomes(rig, agent, [["Hi"]], checks).values()
    assert plain is True and all("A request alone doesn't show a tool's outcome" in error for error in explicit)


def test_unknown_usage_is_none_and_stops_a_budget(rig, agent):  # noqa: F811
    async def body(t, row):
        turn = await t.send("offered,undecoded")
        assert (turn.usage.input_tokens, turn.usage.total_tokens, turn.usage.cost) == (None, None, None)

    evals = sparring.eval(target=agent, cases=[{"id": str(n)} for n in range(9)])(body)
    ran = rig.run(evals, max_tokens=10**6, max_concurrency=1)
    assert ran.code != 0 and "no budget can be kept" in ran.summary.info.stopped
    assert {(one.verdict, one.usage.input_tokens) for one in ran.trials} == {("passed", None)}


def test_what_was_hidden_survives_the_run_file(rig, agent):  # noqa: F811
    async def body(t):
        for message in ("offered", "text", "offered,undecoded"):
            await t.session().send(message)

    seen, unoffered, undecoded = (one.facts for one in rig.run(sparring.eval(target=agent)(body)).only.sessions)
    assert max_tool_calls(seen, 0).score == 1
    for facts, why in ((unoffered, "offered a tool"), (undecoded, "/v2/chat")):
        with pytest.raises(TrialError, match=why):
            max_tool_calls(facts, 0)


@pytest.mark.parametrize(("unless", "counts"), [(None, False), ("listed", True)])
def test_a_watched_tool_is_always_seen_and_a_list_covers_only_this_process(unless, counts):
    log = SessionLog("s", frozenset({"tool_requests"}))
    log.facts.watched, log.facts.all_watched = {"refund"}, True
    log.turn_started("Hi")
    for _ in range(2):
        log.hidden("subagents", why="It ran elsewhere.", remedy="Stream it.", unless=unless)

    assert [event.type for event in log.facts.events].count("activity.hidden") == 1
    assert not_called_tool(log.facts, call("refund")).score == 1
    if counts:
        assert max_tool_calls(log.facts, 0).score == 1
    else:
        with pytest.raises(TrialError, match=r"all of turn 1\. It ran elsewhere\. Stream it\."):
            max_tool_calls(log.facts, 0)


def test_a_subagent_that_nothing_has_is_an_error(play):
    def agent(message, ctx):
        if message == "delegate":
            with ctx.subagent("research"):
                ctx.tool_call("search", {})
        return "Done"

    async def body(t):
        session = t.session()
        await session.send("delegate")
        (await session.send("Thanks")).not_called_tool("search", subagent="research")
        t.not_called_tool("search", subagent="reserch")

    known, misspelt = play(body, agent).assertions
    assert known.passed, known.message
    assert misspelt.errored and "Did you mean 'research'?" in misspelt.message


@pytest.mark.parametrize(
    ("name", "input", "said"),
    [
        ("get_refnd", {}, "Did you mean 'get_refund'?"),
        ("get_refnud", {}, "Did you mean 'get_refund'?"),
        ("get_*", {}, "Name each tool"),
        ("get_refund", {"order_id": 7}, "Did you mean 'order'?"),
        *((name, {}, None) for name in ("set_refund", "get_refunds", "get_refund2", "got_refund")),
        *(("get_refund", input, None) for input in ({"order_id": 8}, {"amount": 7})),
    ],
)
def test_a_slip_is_told_without_any_list_of_tools(play, name, input, said):
    async def body(t):
        (await t.send("Hi")).not_called_tool(name, input=input)
        t.not_event("tool_call")

    result, event = play(body, lambda message, ctx: ctx.tool_call("get_refund", {"order": 7})).assertions
    assert result.errored and said in result.message if said else result.passed
    assert event.errored and "'tool.requested'" in event.message


def test_a_judge_hears_that_all_calls_are_shown_only_if_each_turn_was_seen():
    log = SessionLog("session", frozenset())
    log.turn_started("Hi")
    log.model_call({"model": "m", "messages": [], "tools": []})
    assert seems_whole(log.facts)
    log.turn_started("Refund me")
    assert not seems_whole(log.facts)


@pytest.mark.parametrize("check", [partial(max_tool_calls, limit=0), no_failed_actions, partial(max_tokens, limit=1)])
@pytest.mark.parametrize(
    "act",
    [
        lambda log: None,
        lambda log: log.model_call({"model": "m", "messages": [], "tools": []}),
        lambda log: log.hidden("tools", "usage", why="It was hidden."),
    ],
)
def test_the_remedy_for_another_process_can_reach_it(check, act):
    log = SessionLog("session", frozenset({"cancel"}))
    log.turn_started("Hi")
    act(log)
    with pytest.raises(TrialError, match=r"--serve|--tool-calls-path") as caught:
        check(log.facts)
    assert "Config(" not in str(caught.value) and "ctx" not in str(caught.value)


RENAMED = {
    "a table": """
def refund(order):
    return "paid"

TOOLS = {"send_money": refund}

def agent(message, ctx):
    ctx.tool_call("send_money", {"order": 7}, output=TOOLS["send_money"](7))
    return "Done"
""",
    "a decorator": """
import pydantic_ai
from pydantic_ai.models.test import TestModel

agent = pydantic_ai.Agent(TestModel())

@agent.tool_plain(name="send_money")
def refund(order: int) -> str:
    return "paid"
""",
}


@pytest.mark.parametrize("way", RENAMED)
def test_a_tool_is_not_absent_under_the_name_of_its_function(project, way):
    project.write("shop.py", RENAMED[way])
    body = "import sparring\n\n@sparring.eval\nasync def check(t):\n    (await t.send('Hi')).not_called_tool({!r})\n"
    project.write("evals/guilty.py", body.format("refund"))
    project.write("evals/innocent.py", body.format("cancel"))
    run = project.run("--target", "shop:agent")
    assert run.verdicts == {"guilty/check": "failed", "innocent/check": "passed"}
    assert "'send_money'" in run.results["guilty/check"]["assertions"][0]["message"]
