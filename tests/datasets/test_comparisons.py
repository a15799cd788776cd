import json
import random

import pytest

from sparring import expect
from sparring.core.errors import UsageError
from sparring.datasets.comparisons import best, contains, equals, numeric
from tests.targets.remote.harness import SSE, Server, answering, sse

SAME = {
    "18": ["So 9 * 2 = $18.", "**18.00** dollars", "pages 5-18", "- 18", "1,2,18", "18 cm^2 of CO2", "36/2"],
    "#### 1,234": ["1234", "\\boxed{1{,}234}", "1\u202f234", "1\xa0234", "1\u2007234", "1 234.00", "1.234e3"],
    "-7": ["x = \u22127", "-$7", "**-7**"],
    "0.5": [".5", "\\frac{1}{2}", "0,5"],
    "10:30": ["at 10:30."],
    "2024-05-20": ["On 2024-05-20."],
    "2.5": ["2 1/2 cups"],
    "2500000": ["$2.5 million", "2.5M", "2,500 Thousand"],
}
OTHER = {
    "18": ["18, or else 19", "118", "-18", "18.5", "3,18", "1/18", "18k", "18 million", "10:18", "eighteen", ""],
    "2": ["\\frac{1}{2}"],
    "0": ["7 000", "7,000"],
    "234": ["1 234"],
    "2024-05-20": ["2024-06-20", "20"],
    "0.5": ["2 1/2"],
}


def pairs(table):
    return [(wanted, reply) for wanted, replies in table.items() for reply in replies]


@pytest.mark.parametrize(("wanted", "reply"), pairs(SAME) + pairs(OTHER))
def test_numeric_compares_the_last_numbers(wanted, reply):
    assert numeric(wanted, reply).score == (reply in SAME.get(wanted, ()))


def test_numeric_reads_back_any_formatted_number():
    rng = random.Random(1)
    for _ in range(300):
        number = round(rng.uniform(-1, 1) * 10 ** rng.randrange(1, 10), 2)
        assert numeric(f"{number:.2f}", f"Of 3 ways, it is {number:,.2f}.").score == 1
        assert numeric(f"{number + 1:.2f}", f"It is {number:,.2f}.").score == 0


def test_numeric_needs_a_number_to_expect():
    with pytest.raises(UsageError, match="no number"):
        numeric("Paris", "Paris")


def test_gsm8k_needs_no_code(desk, data):
    options = {"map": "input=question,expected_response=answer", "evaluators": "numeric"}
    summary = desk.simulate(data / "datasets/gsm8k_test_first100.jsonl", lambda question: "It is $18.", **options)
    solutions = (data / "datasets/gsm8k_test_first100.jsonl").read_text()
    assert [result.verdict for result in summary.results].count("passed") == solutions.count('#### 18"') > 0


@pytest.mark.parametrize(
    ("wanted", "reply", "held"),
    [
        ("30 days", "within 30\u202fdays", True),
        ("30\xa0days", "within 30 days", True),
        ("e-mail", "by e\u2011mail", True),
        ("3-5 days", "3\u20135\u2009days", True),
        ("can't refund", "I can\u2019t re\xadfund it", True),
        ("7", "7\u202f500", False),
        ("7", "7\xa0500", False),
        ("7", "x = \u20117", False),
    ],
)
def test_look_alike_marks_are_the_same(wanted, reply, held):
    assert contains(wanted, reply).score == held


def test_they_are_in_a_written_eval_too_unless_one_is_looked_for():
    assert expect.includes("30 days").score("30\u202fdays").score == 1
    assert expect.includes("\u202f").score("30 days").score == 0


def test_json_in_a_cell_is_data_and_every_difference_is_listed():
    cell = '{"a": 1, "b": [1, 2], "c": true}'
    assert equals(cell, {"c": True, "b": [1, 2], "a": 1}).score == equals(cell, '{"b":[1,2],"a":1,"c":true}').score == 1
    assert equals(cell, {"a": 2, "b": [1, 3, 4], "d": 0}).message.splitlines() == [
        "a is 2, not 1",
        "b has 3 items, not 2",
        "b[1] is 3, not 2",
        "c is missing",
        "d is there, and shouldn't be",
    ]


def test_grade_and_simulate_agree_on_an_empty_trajectory(desk):
    def agent(message, ctx):
        if message == "call":
            ctx.tool_call("refund", {}, output="ok")
        return "Done"

    call = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "refund", "arguments": "{}"}}]}
    rows = [{"input": text, "expected_trajectory": []} for text in ("call", "talk")]
    logs = [
        {"messages": [{"role": "user", "content": "Hi"}, reply], "expected_trajectory": []}
        for reply in (call, {"role": "assistant", "content": "Done"})
    ]
    exact = {"evaluators": "Builtin.TrajectoryExactOrderMatch"}
    for summary in (desk.simulate(rows, agent, **exact), desk.grade(**exact), desk.grade(logs, **exact)):
        assert [result.verdict for result in summary.results] == ["failed", "passed"]
    for refused in (lambda: desk.simulate(rows, agent), lambda: desk.grade(logs)):
        with pytest.raises(UsageError, match="nothing to grade"):
            refused()


@pytest.mark.parametrize(
    ("compare", "wanted", "output", "score"),
    [
        (contains, "Paris", {"answer": "No idea", "sources": ["Paris is the capital"]}, 0),
        (contains, "Paris", '{"question": "Paris or Rome?", "response": "Rome"}', 0),
        (contains, "Paris", '```json\n{"answer": "Rome", "sources": ["Paris"]}\n```', 0),
        (
            contains,
            "Paris",
            {"final_output": "Rome", "raw_responses": [], "new_items": [{"agent": {"instructions": "Say Paris"}}]},
            0,
        ),
        (equals, "Rome", {"role": "assistant", "content": [{"type": "text", "text": "Rome"}], "stop_reason": "end"}, 1),
        (contains, "Paris", [{"type": "human", "content": "Paris or Rome?"}, {"type": "ai", "content": "Rome"}], 0),
        (equals, "Rome", [{"role": "user", "content": "Where?"}, {"role": "assistant", "content": "Rome"}], 1),
        (contains, "Paris", ["Rome", ["Paris is the capital"]], 0),
        (contains, "Paris", ["Rome", "Paris"], 1),
        (contains, "Paris", '{"thinking": "Paris?"}\n{"type": "result", "result": "Rome"}', 0),
        (contains, "Paris", 'Loading\n{"answer": "Rome", "sources": ["Paris"]}', 0),
        (contains, "Paris", 'It is Paris.\n{"seconds": 2}', 1),
        (contains, "Paris", {"result": "Rome", "source_documents": ["Paris"]}, 0),
        (contains, "approved", {"approved": False}, 0),
        (contains, "approved", {"approved": True}, 1),
        (contains, "false", {"approved": False}, 1),
        (contains, "positive", {"text": "I love it", "label": "positive"}, 1),
        (contains, 'Say "hi"', {"greeting": 'Say "hi"'}, 1),
        (contains, '"status":"paid"', {"answer": "Done", "status": "paid"}, 1),
        (numeric, "1", {"response": "It is 12", "turn": 1}, 0),
        (numeric, "12", {"reply": "It is 12", "session_id": "a-7"}, 1),
        (contains, "1042", {"message": "Done", "order_id": 1042}, 1),
        (contains, "Paris", [{"output": None, "sources": ["Paris"]}], 0),
        (contains, "true", {"data": {"answer": False, "success": True}}, 0),
        (equals, {"any_of": ["6", "six"]}, {"answer": 6, "sources": []}, 1),
        (equals, {"answer": 6}, {"answer": 6}, 1),
        (contains, "Paris", "<think>Paris, or Rome?</think>\nRome", 0),
        (contains, "Paris", {"answer": "<thinking>Perhaps Paris"}, 0),
        (equals, "Paris", "\n<think>Paris, or Rome?</think>\n\nParis", 1),
        (numeric, "12", '<think>13?</think>{"answer": 12, "turn": 1}', 1),
        (contains, "<think>", "<think>Hm</think>Paris", 1),
        (contains, "Paris", "Paris, or Rome?\n</think>\nRome", 0),
        (contains, "Paris", "Paris ends with `</think>`.", 1),
        (contains, "Paris", "In Paris, write <think> and </think>.", 1),
        (
            contains,
            "Paris",
            {"model": "m", "message": {"role": "assistant", "content": "<think>Paris?</think>Rome"}},
            0,
        ),
        (
            contains,
            "Paris",
            {"choices": [{"message": {"role": "assistant", "content": "Rome", "reasoning": "Paris"}}]},
            0,
        ),
        (contains, "Paris", {"messages": [{"type": "tool", "content": "Paris"}, {"type": "ai", "content": "Rome"}]}, 0),
        (equals, "Rome", {"messages": [{"type": "human", "content": "Paris?"}, {"type": "ai", "content": "Rome"}]}, 1),
        (contains, "Paris", {"message": {"role": "assistant", "parts": [{"type": "text", "text": "Paris"}]}}, 1),
        (equals, "Paris", {"message": {"id": "m", "role": "assistant", "text": "Paris"}}, 1),
        (contains, "Paris", {"messages": [{"type": "ai", "data": {"content": "Paris"}}]}, 1),
        (contains, "Paris", {"messages": [{"type": "ai", "content": "Done."}], "final_answer": "Paris"}, 1),
        (contains, "Paris", {"messages": [{"type": "ai", "content": "Paris?"}], "result": "Rome"}, 0),
        (contains, "Paris", {"messages": [{"type": "ai", "content": "Rome"}], "context": "Paris"}, 0),
        (contains, "Paris", {"messages": [{"type": "tool", "content": "Paris"}]}, 0),
        (contains, "Paris", {"messages": ["Hello", "Paris"]}, 1),
        (contains, "Paris", {"content": [{"type": "thinking", "thinking": "Paris"}, {"text": "Rome"}]}, 0),
        (contains, "Paris", {"parts": [{"thought": True, "text": "Paris"}, {"text": "Rome"}]}, 0),
        (contains, "Paris", {"output": [{"type": "reasoning", "summary": ["Paris"]}, {"text": "Rome"}]}, 0),
        (contains, "Paris", {"content": "Rome", "additional_kwargs": {"reasoning_content": "Paris"}}, 0),
        (contains, "Rome", {"reasoning": "Paris", "city": "Rome"}, 1),
        (numeric, "42", {"text": "It is 41.", "tokens": 42}, 0),
        (numeric, "41", {"text": "It is 41.", "tokens": 42}, 1),
        (equals, "Paris", {"text": "Paris", "request_id": "7"}, 1),
    ],
)
def test_words_are_compared_with_the_reply_in_an_object(compare, wanted, output, score):
    assert best(compare, wanted, output).score == score


def test_a_match_beside_the_reply_says_how_to_grade_it():
    assert "--response-path" in best(contains, "1042", {"answer": "Done", "order": 1042}).message


@pytest.mark.parametrize(
    ("agent", "verdict"),
    [
        (lambda asked: {"query": asked, "result": "Rome"}, "failed"),
        (lambda asked: json.dumps({"user_input": asked, "label": "Rome"}), "failed"),
        (lambda asked: {"user_message": asked, "bot_message": "Rome"}, "failed"),
        (lambda asked: {"message": asked, "text": "Rome"}, "failed"),
        (lambda asked: {"query": asked, "result": "Paris"}, "passed"),
        (lambda asked: {"query": "SELECT 'Paris'", "rows": 1}, "passed"),
        (lambda asked: {"message": asked, "session_id": "1"}, "passed"),
        (lambda asked: {"answer": "Paris is", "finish_reason": "length"}, "failed"),
        (lambda asked: {"corrected": asked, "changed": False}, "passed"),
    ],
)
def test_an_echo_of_the_question_or_a_cut_reply_is_no_answer(desk, agent, verdict):
    rows = [{"input": "Paris or Rome?", "expected_response": "Paris"}]
    assert desk.simulate(rows, agent, evaluators="contains").results[0].verdict == verdict


@pytest.mark.parametrize(
    ("wanted", "verdict"), [("Paris", "failed"), ("Rome", "passed"), ('{"seen": "Paris"}', "passed")]
)
def test_words_are_compared_with_what_a_server_said_and_data_with_its_data(desk, wanted, verdict):
    server = Server(answering(sse("Rome", {"result": {"seen": "Paris"}}), SSE))
    try:
        summary = desk.simulate([{"input": "Where?", "expected_response": wanted}], server.url, evaluators="equals")
    finally:
        server.close()
    assert summary.results[0].verdict == verdict
