"""What a row is graded against besides its expected response: its context, and the state that it leaves."""

from sparring.wire.steps import reply
from tests.support.provider import Provider

POLICY = "Returns are taken for 30 days."


def test_a_rows_context_reaches_its_judges_and_not_the_agent(desk, judge):
    row = {"input": "How long?", "context": [POLICY], "expected_response": "30 days", "assertions": ["Is right"]}
    names = "Builtin.Faithfulness,Builtin.GoalSuccessRate,expected_response,assertions"
    played = desk.simulate([row], lambda message: f"Heard {message}", judge=judge, evaluators=names)
    desk.grade(judge=judge, evaluators=names)
    assert [request.state["context"] for request in judge.requests] == [[POLICY]] * 8
    assert all(request.prompt.count(POLICY) == 1 and '"context"' in request.instructions for request in judge.requests)
    assert played.results[0].metadata["context"] == [POLICY]


def test_it_may_have_another_tools_name(desk, judge):
    rows = [{"input": "How long?", "retrieved_contexts": [POLICY]}]
    desk.simulate(rows, lambda message: "90 days", judge=judge, evaluators="Builtin.Faithfulness")
    assert judge.requests[0].state["context"] == [POLICY]


def test_faithfulness_with_no_context_is_errored(desk, judge):
    summary = desk.simulate(
        [{"input": "How long?"}], lambda message: "90 days", judge=judge, evaluators="Builtin.Faithfulness"
    )
    [assertion] = summary.results[0].assertions
    assert (summary.exit_code, assertion.errored, judge.requests) == (1, True, [])
    assert "no context" in assertion.message


def test_faithfulness_sees_what_the_agent_put_in_its_own_user_message(desk, judge):
    from openai import OpenAI

    with Provider(respond=lambda request: reply("90 days")) as provider:

        def agent(message):
            asked = [{"role": "user", "content": f"{POLICY}\n{message}"}]
            with OpenAI(base_url=f"{provider.url}/v1", api_key="dummy") as client:
                return client.chat.completions.create(model="m", messages=asked).choices[0].message.content

        desk.simulate([{"input": "How long?"}], agent, judge=judge, evaluators="Builtin.Faithfulness")
    assert judge.requests[0].state["agent_prompts"] == [f"{POLICY}\nHow long?"]


SHOP = """
import contextvars, sqlite3

DB = contextvars.ContextVar("db")

async def refund(order):
    DB.get().execute("INSERT INTO refunds VALUES (?)", [order])

async def agent(message):
    await refund(int(message))
    return "Done"

def each(t):
    DB.set(db := sqlite3.connect(":memory:"))
    db.execute("CREATE TABLE refunds (id)")
    yield db
    db.close()

def refunded(state, expected_response):
    return state.execute("SELECT id FROM refunds").fetchall() == [(int(expected_response),)]
"""
EVALS = """
import sparring, shop

rows = sparring.dataset("rows.csv", evaluators=shop.refunded)

@sparring.eval
async def untouched(t):
    db = t.state
    await t.send("1")
    assert len(db.execute("SELECT id FROM refunds").fetchall()) < 2
"""


def test_a_task_is_graded_by_its_state_unless_a_tool_was_replayed_or_the_run_is_over(project):
    config = (
        "import sparring, shop\nconfig = sparring.Config(target=shop.agent, each=shop.each, tools=['shop:refund'], {})"
    )
    project.write("shop.py", SHOP)
    project.write("evals/config.py", config.format(""))
    project.write("evals/rows.csv", "id,input,expected_response\nright,1,1\nwrong,2,3\n")
    project.write("evals/e.py", EVALS)
    assert project.run().verdicts == {"e/rows/right": "passed", "e/rows/wrong": "failed", "e/untouched": "passed"}
    assert "has no `state`" in project.sparring("grade", "latest", "--evaluators", "shop:refunded").text

    project.write("evals/config.py", config.format("record_tools=['refund']"))
    assert project.run("--record", "e/untouched").code == 0
    assert "replayed a tool" in project.run("--replay", "e/untouched").results["e/untouched"]["error"]


def test_an_evaluator_of_text_is_not_passed_by_the_keys_of_data(desk):
    def no_apology(output: str):
        return "Sorry" not in output

    def has_a_reply(output):
        return "reply" in output

    def has_no_error(output: dict):
        return "error" not in output

    def grade(reply, evaluator):
        return desk.simulate([{"input": "hi"}], lambda message: reply, evaluators=[evaluator]).results[0]

    assert "takes `output: str`, but the agent gave data" in grade({"reply": "Sorry"}, no_apology).error
    assert "looks only at its keys" in grade({"reply": "Sorry"}, lambda output: "sorry" not in output).error
    assert grade({"reply": "Hello"}, lambda output: "sorry" not in output).verdict == "passed"
    assert grade({"reply": "No error"}, has_no_error).verdict == "passed"
    assert grade("Hello", no_apology).verdict == grade({"reply": "Sorry"}, has_a_reply).verdict == "passed"
