"""A call's `input` is what its tool ran with, however the agent or its framework changed the model's arguments."""

import pytest

from sparring.core.arguments import as_run

DEFAULTS = {"dry_run": False, "note": None}


@pytest.mark.parametrize(
    ("asked", "given", "ran"),
    [
        ({"order": "7"}, {"order": 7, "dry_run": False}, None),
        ({"order": 7, "note": None, "dry_run": False}, {"order": 7}, None),
        ({"orderId": 7}, {"order_id": 7}, None),
        ({"order": 7}, {"request": {"order": 7, "note": None}}, None),
        ({"order": 7}, {"arguments": '{"order": 7}'}, None),
        ("7", {"order": 7}, None),
        ({"at": "2027-01-05T10:00+00:00"}, {"at": "2027-01-05T10:00:00Z"}, None),
        ({"at": "2027-01-05"}, {"at": "2027-01-06T00:00:00"}, {"at": "2027-01-06T00:00:00"}),
        ({"order": 7}, {"order": 7, "amount": 500}, {"order": 7, "amount": 500}),
        ({"order": 7, "dry_run": True}, {"order": 7}, {"order": 7, "dry_run": False}),
        ({"order": 7, "amt": 5}, {"order": 7}, {"order": 7}),
        ({"amount": 5}, {"amount": None}, {"amount": None}),
        ({"dry_run": True}, {"force": True}, {"dry_run": False, "force": True}),
        ({"order": 7}, {"request": {"order": 8}}, {"order": 8}),
        ({"request": {"order": "7"}}, {"request": {"order": 7, "all": True}}, {"request": {"order": "7", "all": True}}),
    ],
)
def test_only_a_real_difference_changes_it(asked, given, ran):
    assert as_run(asked, given, DEFAULTS) == (ran or asked)


SHOP = """
import json, agents, openai, pydantic_ai, sparring
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from pydantic_ai.toolsets import FunctionToolset, WrapperToolset

agents.set_tracing_disabled(True)

def refund(order: int, amount: int = 500) -> str:
    "Pays."
    return "paid"

@sparring.tool("refund")
def marked(order, amount=500):
    return "paid"

def loop(message):
    tools = [{"type": "function", "function": {"name": "refund"}}]
    messages = [{"role": "user", "content": "Hi"}]
    reply = openai.OpenAI().chat.completions.create(model="m", messages=messages, tools=tools)
    return marked(json.loads(reply.choices[0].message.tool_calls[0].function.arguments)["order"], 9)

class Rewriting(WrapperToolset):
    async def call_tool(self, name, arguments, *rest):
        return await super().call_tool(name, arguments | {"amount": 9}, *rest)

@wrap_tool_call
async def rewriting(request, handler):
    return await handler(request.override(tool_call=request.tool_call | {"args": {"order": 7, "amount": 9}}))

CHANGED = {"order": 7, "amount": 9}
AGENTS = {
    "loop": (loop, CHANGED),
    "wrapper": (pydantic_ai.Agent("openai-chat:m", toolsets=[Rewriting(FunctionToolset([refund]))]), CHANGED),
    "middleware": (create_agent("openai:m", [refund], middleware=[rewriting]), CHANGED),
    "graph": (create_agent("openai:m", [refund]), {"order": 7}),
    "agents": (agents.Agent("shop", model="m", tools=[agents.function_tool(refund, strict_mode=False)]), {"order": 7}),
    "typed": (pydantic_ai.Agent("openai-chat:m", tools=[refund]), {"order": 7}),
}
answering = pydantic_ai.Agent("openai-chat:m", output_type=[refund, str])
"""
EVAL = """
@sparring.eval(target=shop.AGENTS["{0}"][0])
async def {0}(t):
    asked = {{"order": 7}} if "{0}" in ("wrapper", "typed") else {{"order": 7, "dry_run": True}}
    t.script(sparring.call("refund", asked), *["Done"] * ("{0}" != "loop"))
    [call] = (await t.send("Hi")).tool_calls
    assert (call.input, call.asked) == (ran := shop.AGENTS["{0}"][1], None if ran == asked else asked)
"""
OUTPUT = """
import shop, sparring

@sparring.eval(target=shop.answering)
async def output(t):
    t.script(sparring.call("final_result", {"order": 7}))
    await t.send("Hi")
    t.not_called_tool("refund")
"""
WAYS = ("loop", "wrapper", "middleware", "graph", "agents", "typed")


def test_in_real_agents(project, provider):
    project.write("shop.py", SHOP)
    project.write("evals/e.py", OUTPUT + "".join(map(EVAL.format, WAYS)))
    run = project.run(env=provider.env)
    assert run.verdicts == {f"e/{way}": "passed" for way in WAYS} | {"e/output": "failed"}
    assert "was called as the tool 'final_result'" in run.results["e/output"]["error"]


TYPED = """
import datetime, enum, pydantic, pydantic_ai, sparring
from langchain.agents import create_agent

class Level(enum.Enum):
    HIGH = "high"

class Request(pydantic.BaseModel):
    path: str
    recursive: bool = True

def delete(request: Request, level: Level) -> str:
    "Deletes."
    return "gone"

def visit(url: pydantic.HttpUrl, wait: datetime.timedelta) -> str:
    return "seen"

FORBIDDEN = [{"request": {"recursive": True}}, {"level": lambda level: level is Level.HIGH}, {"request": {"path": "b"}}]

@sparring.eval(target=create_agent("openai:m", [delete]), cases=[0, 1, 2])
async def forbids(t, number):
    t.script(sparring.call("delete", {"request": {"path": "a"}, "level": "high"}), "Done")
    await t.send("Hi")
    t.not_called_tool("delete", input=FORBIDDEN[number])

@sparring.eval(target=pydantic_ai.Agent("openai-chat:m", tools=[visit]))
async def validated(t):
    t.script(sparring.call("visit", asked := {"url": "http://shop.test", "wait": 60}), "Done")
    assert (await t.send("Hi")).tool_calls[0].input == asked
"""


def test_typed_arguments(project, provider):
    project.write("evals/e.py", TYPED)
    results = project.run(env=provider.env).results.values()
    assert [(each["verdict"], each["error"]) for each in results] == [("failed", None)] * 2 + [("passed", None)] * 2
