"""A framework inside a function shows only its traffic, in which its fixed words for a failure can be told."""

EVALS = """
import agents, sparring

agents.set_tracing_disabled(True)

def refund(order: int) -> str:
    raise RuntimeError("down")

async def reply(message):
    shop = agents.Agent("shop", model="m", tools=[agents.function_tool(refund)])
    return (await agents.Runner.run(shop, "Hi")).final_output

@sparring.eval(target=reply)
async def raises(t):
    t.script(sparring.call("refund", {"order": 7}), "Done")
    assert [call.status for call in (await t.send("Hi")).tool_calls] == ["failed"]
"""


def test_a_call_that_the_framework_says_failed_has_failed(project, provider):
    project.write("evals/e.py", EVALS)
    assert list(project.run(env=provider.env).verdicts.values()) == ["passed"]
