"""A function may return an SDK's own result. That is as empty as the model's reply in it."""

SHOP = """
import os

ASKED = [{"role": "user", "content": "Hi"}]

def chat(_):
    import openai
    return openai.OpenAI().chat.completions.create(model="m", messages=ASKED)

def responses(_):
    import openai
    return openai.OpenAI().responses.create(model="m", input="Hi")

def anthropic(_):
    import anthropic
    return anthropic.Anthropic().messages.create(model="m", max_tokens=9, messages=ASKED)

def gemini(_):
    from google import genai
    with genai.Client() as client:
        return client.models.generate_content(model="m", contents="Hi")

async def agents(_):
    import agents
    agents.set_tracing_disabled(True)
    return await agents.Runner.run(agents.Agent("shop"), "Hi")

async def typed(_):
    import pydantic_ai
    return await pydantic_ai.Agent("openai-chat:m").run("Hi")

def langchain(_):
    from langchain_openai import ChatOpenAI
    return ChatOpenAI(model="m").invoke("Hi")

def graph(_):
    from langchain.agents import create_agent
    return create_agent("openai:m").invoke({"messages": ASKED})
"""
EVALS = """
import shop, sparring

@sparring.eval(cases=[{{"id": "empty", "text": " "}}, {{"id": "whole", "text": "Hello"}}], target=shop.{0})
async def {0}(t, row):
    t.script(row["text"])
    turn = await t.send("Hi")
    turn.succeeded() if row["id"] == "whole" else turn.failed(code="no_message")
"""
WAYS = ("chat", "responses", "anthropic", "gemini", "agents", "typed", "langchain", "graph")


def test_an_empty_one_fails_its_turn(project, provider):
    project.write("shop.py", SHOP)
    project.write("evals/e.py", "".join(map(EVALS.format, WAYS)))
    verdicts = project.run(env=provider.env).verdicts
    assert verdicts == {f"e/{way}/{id}": "passed" for way in WAYS for id in ("empty", "whole")}


def test_a_thought_is_no_part_of_the_message(play):
    async def body(t):
        await t.send("Hi")
        t.message_includes("30 days")
        t.message_includes("No idea")
        t.message_includes("<think>It")

    result = play(body, lambda message: "<think>It is 30 days</think>No idea")
    assert [each.passed for each in result.assertions] == [False, True, True]
