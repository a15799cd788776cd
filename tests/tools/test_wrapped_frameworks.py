"""A framework inside a function shows only its traffic, in which its fixed words for a failure can be told."""

EVALS = """
import agents, pydantic_ai, sparring
from pydantic_ai.toolsets import FunctionToolset, WrapperToolset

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

@sparring.eval(target=lambda message: pydantic_ai.Agent("openai-chat:m", tools=[refund]).run_sync(message).output)
async def invalid(t):
    t.script(sparring.call("refund", {"order": "x"}), "Done")
    assert [call.status for call in (await t.send("Hi")).tool_calls] == ["failed"]

class Guard(WrapperToolset):
    async def call_tool(self, name, *rest):
        return "Not allowed" if name == "refund" else await super().call_tool(name, *rest)

@sparring.eval(target=pydantic_ai.Agent("openai-chat:m", toolsets=[Guard(FunctionToolset([refund]))]))
async def guarded(t):
    t.script(sparring.call("refund", {"order": 7}), "Done")
    assert [call.inferred for call in (await t.send("Hi")).tool_calls] == [True]
"""


def test_a_call_that_the_framework_says_failed_has_failed(project, provider):
    project.write("evals/e.py", EVALS)
    assert list(project.run(env=provider.env).verdicts.values()) == ["passed"] * 3
