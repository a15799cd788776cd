"""What a listed tool really ran with, and how it ended, in the tool loops that people write by hand."""

TOOLS = """
def refund(order: int, amount: float = 500, note: str | None = None):
    look(order)
    return "paid"

def look(order):
    return "packed"

def run_tool(name, arguments):
    return {"refund": refund, "look": look}[name](**arguments)

def run_last(state):
    return {"refund": refund, "look": look}[state.name](**state.arguments)
"""
AGENT = """
import json, os, urllib3
from concurrent.futures import ProcessPoolExecutor
import tools

OFFERED = [{"type": "function", "function": {"name": name}} for name in ("refund", "escalate")]

class State: pass

def by_state(name, arguments):
    state = State()
    state.name, state.arguments = name, arguments
    return tools.run_last(state)

def in_pool(name, arguments):
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(getattr(tools, name), **arguments).result()

WAYS = {"direct": lambda name, arguments: getattr(tools, name)(**arguments), "state": by_state, "pool": in_pool}
WAYS["invalid"] = lambda name, arguments: int("seven")

def reply(way):
    if way == "no model":
        return tools.run_tool("refund", {"order": 7})
    messages, offered = [{"role": "user", "content": way}], OFFERED
    while True:
        body = {"model": "m", "messages": messages, "tools": offered}
        sent = urllib3.request("POST", os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)
        messages.append(said := sent.json()["choices"][0]["message"])
        if not said.get("tool_calls") or way == "gives up":
            return said["content"] or "Sorry"
        for call in said["tool_calls"]:
            try:
                asked = call["function"]
                result = WAYS.get(way, tools.run_tool)(asked["name"], json.loads(asked["arguments"]))
            except Exception as error:
                result = repr(error)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
"""
EVALS = """
import sparring

async def refunds(t, way="direct", **arguments):
    t.script(sparring.call("refund", arguments or {"order": 7}), "Done")
    await t.send(way)

@sparring.eval(cases=[{"id": "name"}, {"id": "state"}])
async def dispatched(t, row):
    await refunds(t, row["id"])
    t.called_tool("refund", status="completed", count=1)
    t.not_called_tool("look")

@sparring.eval
async def fails_dispatched_with_no_model(t):
    await t.send("no model")
    t.not_called_tool("refund")

@sparring.eval
async def bad_arguments(t):
    t.stub_tool("refund", returns="stub")
    await refunds(t, order_id=7)
    t.called_tool("refund", input={"order_id": 7}, status="failed", count=1)

@sparring.eval
async def fails_on_a_default(t):
    await refunds(t)
    t.not_called_tool("refund", input={"amount": lambda amount: amount > 100})

@sparring.eval
async def other_values_than_the_defaults(t):
    await refunds(t)
    t.not_called_tool("refund", input={"amount": 900})
    t.not_called_tool("refund", input={"note": lambda note: "secret" in note})

@sparring.eval
async def fails_in_a_pool(t):
    await refunds(t, "pool")
    t.not_called_tool("refund", status="completed")

@sparring.eval
async def fails_before_its_tool(t):
    await refunds(t, "invalid")
    t.no_failed_actions()

@sparring.eval
async def fails_with_no_such_tool(t):
    t.script(sparring.call("escalate"), "Done")
    await t.send("direct")
    t.called_tool("escalate")

@sparring.eval
async def fails_with_a_call_that_was_dropped(t):
    t.script(sparring.call("refund", {"order": 7}))
    await t.send("gives up")
    t.no_failed_actions()

def small(order, amount):
    assert amount < 100
    return "stub"

async def small_later(order, amount):
    return small(order, amount)

STUBS = {"plain": small, "async": small_later, "signature": lambda order: "stub"}

@sparring.eval(cases=[{"id": name} for name in STUBS])
async def fails_in_its_stub(t, row):
    t.stub_tool("refund", calls=STUBS[row["id"]])
    await refunds(t, order=7, amount=900)

@sparring.eval
async def a_stub_may_raise_for_the_tool(t):
    t.stub_tool("refund", calls=lambda order: {}[order])
    await refunds(t)
    t.called_tool("refund", status="failed")

@sparring.eval
async def fails_with_a_stub_that_came_too_late(t):
    await refunds(t)
    t.stub_tool("refund", returns="stub")
    t.called_tool("refund")
"""
WHY = {
    "e/fails_with_a_call_that_was_dropped": "refused or failed",
    "e/fails_before_its_tool": "refused or failed",
    "e/fails_with_no_such_tool": "it is failed",
    "e/fails_dispatched_with_no_model": "wanted no such call",
    "e/fails_on_a_default": "amount=500",
    "e/fails_in_a_pool": "another process",
    "e/fails_in_its_stub/plain": "amount is 900",
    "e/fails_in_its_stub/async": "amount is 900",
    "e/fails_in_its_stub/signature": "can't take",
    "e/fails_with_a_stub_that_came_too_late": "after the last turn",
}


def test_evals(project, provider):
    config = "import sparring\nconfig = sparring.Config(target='shop:reply', tools=['tools'])"
    for name, text in {"tools": TOOLS, "shop": AGENT, "evals/config": config, "evals/e": EVALS}.items():
        project.write(f"{name}.py", text)
    results = project.run(env=provider.env).results
    assert {id for id, result in results.items() if result["verdict"] != "passed"} == set(WHY)
    for id, why in WHY.items():
        assert why in str([results[id]["error"], *(each["message"] for each in results[id]["assertions"])])
