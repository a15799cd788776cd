"""Each framework's own MCP client, against a real server."""

from importlib.util import find_spec

import pytest

AGENTS = {
    "agents": """
    from agents import Agent, OpenAIChatCompletionsModel, Runner
    from agents.mcp import MCPServerStdio
    from openai import AsyncOpenAI

    server = MCPServerStdio({"command": sys.executable, "args": ["server.py"]}, client_session_timeout_seconds=60)
    target = Agent("desk", model=OpenAIChatCompletionsModel("m", AsyncOpenAI()), mcp_servers=[server])
    setup, teardown = server.connect, lambda _: server.cleanup()

    async def function(message):
        return (await Runner.run(target, message)).final_output
    """,
    "pydantic_ai": """
    from fastmcp.client.transports import StdioTransport
    from pydantic_ai import Agent
    from pydantic_ai.mcp import MCPToolset

    toolset = MCPToolset(StdioTransport(sys.executable, ["server.py"]), init_timeout=60)
    target, PREFIX = Agent("openai-chat:m", toolsets=[toolset.prefixed("desk")]), "desk_"

    async def function(message):
        return (await target.run(message)).output
    """,
    "strands": """
    from mcp import StdioServerParameters, stdio_client
    from strands import Agent
    from strands.models.openai import OpenAIModel
    from strands.tools.mcp import MCPClient

    def function(message):
        with MCPClient(lambda: stdio_client(StdioServerParameters(command=sys.executable, args=["server.py"]))) as desk:
            return str(Agent(OpenAIModel(model_id="m"), tools=desk.list_tools_sync(), callback_handler=None)(message))
    """,
    "google.adk": """
    from google.adk import Agent
    from google.adk.runners import InMemoryRunner
    from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams
    from mcp import StdioServerParameters

    async def function(message):
        server = StdioServerParameters(command=sys.executable, args=["server.py"])
        toolset = McpToolset(connection_params=StdioConnectionParams(server_params=server, timeout=60))
        async with InMemoryRunner(Agent(name="desk", model="gemini-2.5-flash", tools=[toolset])) as runner:
            return (await runner.run_debug(message, quiet=True))[-1].content.parts[0].text
    """,
}
CONFIG = "import agent, sparring\nconfig = sparring.Config(setup=agent.setup, teardown=agent.teardown)"
EVALS = """
    import sparring
    import pytest
    from contextlib import nullcontext
    from sparring.checks.slips import refuse_slips
    from agent import PREFIX, function, target
    from sparring import call
    GET, CLOSE = PREFIX + "get_ticket", PREFIX + "close_ticket"

    def evals(target):
        @sparring.eval(target=target)
        async def recorded(t):
            t.script(call(GET, {"id": 7}), call(GET, {"id": 404}), call(CLOSE, {"id": 7}), "Closed.")
            turn = await t.send("Close 7")
            seen = [(call.name, call.status) for call in turn.tool_calls]
            assert seen == [(GET, "completed"), (GET, "failed"), (CLOSE, "completed")]
            t.called_tool(GET, output={"id": 7, "title": "Printer on fire"})
            t.called_tool(CLOSE, output="closed")
            with pytest.raises(Exception, match="both names") if PREFIX else nullcontext():
                refuse_slips(turn._facts, call("close_ticket"))

        @sparring.eval(target=target, cases=sorted({CLOSE, "close_ticket"}))
        async def stubbed(t, name):
            t.script(call(CLOSE, {"id": 8}), "Closed.")
            t.stub_tool(name, returns="kept")
            turn = await t.send("Close 8")
            assert [(call.name, call.status, call.output) for call in turn.tool_calls] == [(CLOSE, "completed", "kept")]
        return recorded, stubbed

    recorded, stubbed = evals(function)
    if target:
        recorded_as_target, stubbed_as_target = evals(target)
"""


@pytest.mark.parametrize("framework", AGENTS)
def test_its_calls_are_logged_once_stubbed_and_replayed(desk, provider, framework):
    if not find_spec(framework.partition(".")[0]) or not find_spec(framework):
        pytest.skip(f"{framework} is not installed")
    start = "\n    import sys\n    PREFIX, target, setup, teardown = '', None, None, None\n"
    desk.write("agent.py", start + AGENTS[framework])
    desk.write("evals/config.py", CONFIG)
    desk.write("evals/e.py", EVALS)
    recorded = desk.run("--record", env=provider.env)
    assert recorded.code == 0, recorded.err
    assert set(desk.effects()) == {"start", "get 7", "get 404", "close 7"}
    recording = (desk.root / "evals/recordings/e/recorded.recording.json").read_text()
    assert '"server": "python server.py"' in recording
    replayed = desk.run("--replay", env=provider.env)
    assert (replayed.code, len(replayed.results)) == (0, len(recorded.results)), replayed.err
    assert desk.effects() == []


def test_an_agent_that_is_built_in_its_evals_decorator_takes_a_stub(desk):
    pytest.importorskip("pydantic_ai")
    desk.write(
        "evals/e.py",
        """
    import sparring
    from pydantic_ai import Agent
    from pydantic_ai.mcp import MCPToolset
    from fastmcp.client.transports import PythonStdioTransport

    @sparring.eval(target=Agent("openai:m", toolsets=[MCPToolset(PythonStdioTransport("server.py"), init_timeout=60)]))
    async def stubbed(t):
        t.script(sparring.call("close_ticket", {"id": 8}), "Closed.")
        t.stub_tool("close_ticket", returns="kept")
        await t.send("Close 8")
        t.called_tool("close_ticket", output="kept")
    """,
    )
    outcome = desk.run("--replay")
    assert (outcome.code, desk.effects()) == (0, ["start"]), outcome.err
