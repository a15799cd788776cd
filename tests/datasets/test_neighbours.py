"""Datasets as other tools save them. The samples have the shapes that those tools' own writers give."""

import json

import pytest

from sparring.core.errors import UsageError

CALL = {"id": "c1", "args": {"order_id": 1042}, "name": "refund"}


def shop(message, ctx):
    if "Refund" in message:
        ctx.tool_call("refund", {"order_id": int(message.split()[-1])}, output="ok")
        return "Refunded"
    return "Hello"


def said(text, role):
    return {"parts": [{"text": text, "inline_data": None}], "role": role}


def turn(asked, answered, **more):
    return {"user_content": said(asked, "user"), "final_response": said(answered, "model"), **more}


def document(desk, data, name="set.json"):
    (desk.root / name).write_text(json.dumps(data, indent=2))
    return desk.root / name


def verdicts(summary):
    return {result.id: result.verdict for result in summary.results}


@pytest.mark.parametrize("camel", [False, True])
def test_an_adk_eval_set_is_played_turn_by_turn_with_its_tools_arguments(desk, camel):
    events = {"invocation_events": [{"author": "a", "content": {"parts": [{"function_call": CALL}], "role": "model"}}]}
    cases = {
        "uses": [turn("Hi", "Hello"), turn("Refund 1042", "Refunded", intermediate_data={"tool_uses": [CALL]})],
        "events": [turn("Refund 1042", "Refunded", intermediate_data=events)],
        "other_order": [turn("Refund 7", "Refunded", intermediate_data=events)],
        "other_reply": [turn("Hi", "Goodbye")],
    }
    start = {"app_name": "shop", "user_id": "u", "state": {}}
    rows = [{"eval_id": id, "conversation": turns, "session_input": start} for id, turns in cases.items()]
    path = document(desk, {"eval_set_id": "shop", "eval_cases": rows}, "shop.evalset.json")
    for key in ("eval_id", "user_content", "final_response", "intermediate_data", "tool_uses", "function_call") * camel:
        path.write_text(path.read_text().replace(key, key.split("_")[0] + key.split("_")[1].title()))
    expected = {"uses": "passed", "events": "passed", "other_order": "failed", "other_reply": "failed"}
    assert verdicts(desk.simulate(path, shop, evaluators="equals,tool_order")) == expected
    assert verdicts(desk.grade(evaluators="equals,Builtin.TrajectoryExactOrderMatch")) == expected


def test_adks_rubrics_scenarios_and_older_sets(desk, judge):
    rubrics = [{"rubric_id": "r", "rubric_content": {"text_property": "Is WRONG"}}]
    use = {"tool_name": "refund", "tool_input": {"order_id": 1}}
    rows = [
        {"eval_id": "rubric", "conversation": [{"user_content": said("Hi", "user"), "rubrics": rubrics}]},
        {"eval_id": "plan", "conversation_scenario": {"starting_prompt": "Hi", "conversation_plan": "Get a refund"}},
        {"name": "old", "data": [{"query": "Refund 1", "expected_tool_use": [use], "reference": "Refunded"}]},
    ]

    def strict(request):
        return {"answer": False} if "WRONG" in request.instructions else judge(request)

    summary = desk.simulate(document(desk, rows), shop, judge=strict)
    assert verdicts(summary) == {"rubric": "failed", "plan": "passed", "old": "passed"}


@pytest.mark.parametrize(("key", "map"), [("ideal", None), ("ideal", "expected_response=ideal"), ("target", None)])
@pytest.mark.parametrize("evaluator", ["contains", "equals", "similarity"])
def test_any_one_of_the_listed_answers_is_right(desk, key, map, evaluator):
    asked = [{"role": "user", "content": "Hi"}]
    rows = [{"input": asked, key: answers} for answers in (["Hey", "Hello"], ["Hey", "Yo"], "Hello")]
    summary = desk.simulate(rows, lambda message: {"Hi": "Hello"}[message], evaluators=evaluator, map=map)
    assert list(verdicts(summary).values()) == ["passed", "failed", "passed"]


def test_a_judge_is_told_that_any_one_is_right_and_a_function_gets_the_list(desk, judge):
    def listed(output, expected_response):
        return expected_response == ["Hey", output]

    rows = [{"input": "Hi", "ideal": ["Hey", "Hello"]}]
    assert desk.simulate(rows, shop, judge=judge, evaluators=["expected_response", listed]).exit_code == 0
    assert "any one of them is right" in judge.requests[0].instructions


def test_inspects_samples_lose_their_bookkeeping(desk):
    def message(role, content):
        return {"id": "jkfq", "content": content, "source": None, "metadata": None, "role": role, "tool_call_id": None}

    asked = [message("system", "Be brief"), message("user", [{"internal": None, "type": "text", "text": "Hi"}])]
    row = {"input": asked, "choices": None, "target": "Be brief: Hi", "id": 1, "metadata": None, "sandbox": None}
    summary = desk.simulate([row], lambda message, ctx: f"{ctx.history[0]['content']}: {message}", evaluators="equals")
    assert verdicts(summary) == {"1": "passed"}


def test_a_target_column_beside_others_is_the_users_own(desk):
    summary = desk.simulate(
        [{"input": "Hi", "target": "French", "expected_response": "Hello"}], shop, evaluators="equals"
    )
    assert (summary.exit_code, summary.results[0].metadata["target"]) == (0, "French")


def test_a_spreadsheet_may_hold_inspects_columns(desk):
    (desk.root / "rows.csv").write_text('Input;TARGET\nHi;"[""Hey"", ""Hello""]"\n')
    assert desk.simulate(desk.root / "rows.csv", shop, evaluators="equals").exit_code == 0


def test_a_pydantic_evals_dataset(desk):
    (desk.root / "cases.yaml").write_text(
        "name: d\ncases:\n- name: sums\n  inputs: {a: 1}\n  metadata: {k: 1}\n  expected_output: {b: 2}\n"
        "  evaluators: []\n"
        "- name: null\n  inputs: {a: 2}\n  expected_output: {b: 2}\nevaluators: []\nreport_evaluators: []\n"
    )
    summary = desk.simulate(desk.root / "cases.yaml", lambda given: {"b": given["a"] + 1}, evaluators="equals")
    assert verdicts(summary) == {"sums": "passed", "0001": "failed"}


ROW = {"input": "Hi", "expected_response": "Hello"}
ADK = {"eval_id": "a", "conversation": [turn("Hi", "Hello")]}
ASSERT = [{"type": "icontains", "value": "x"}]


@pytest.mark.parametrize("suffix", [".json", ".yaml"])
@pytest.mark.parametrize(
    ("data", "named"),
    [
        ([ROW | {"assert": ASSERT}], "'assert' holds a check.*icontains"),
        ([ROW | {"__expected2": "llm-rubric: Is kind"}], "'__expected2' holds a check.*llm-rubric"),
        ([{"turns": [ROW | {"evaluators": ["Mine"]}]}], "turn 1: 'evaluators'.*Mine"),
        ({"tests": [ROW], "defaultTest": {"assert": ASSERT}}, "'defaultTest' holds a check.*icontains"),
        ({"cases": [ROW], "defaults": {"expected_trajectory": ["look"]}}, "no row would get it"),
        ({"cases": [{"inputs": "Hi", "expected_output": "Hello"}], "evaluators": ["Mine"]}, "'evaluators'.*Mine"),
        ({"cases": [{"inputs": "Hi", "evaluators": [{"LLMJudge": "Is kind"}]}]}, "'evaluators'.*LLMJudge"),
        ([ADK | {"final_session_state": {"paid": True}}], "'final_session_state' holds a check"),
        ([ADK | {"session_input": {"state": {"tier": "gold"}}}], "'session_input' has 'state'"),
        ([ADK | {"conversation": [{"user_content": {"parts": [{"inline_data": {}}]}}]}], "more than text"),
        ([ADK | {"rubrics": [{"rubric_content": {"text_property": ""}}]}], "has no 'text_property'"),
        ([{"turns": [ROW | {"context": "A policy"}]}], "'context' is about the whole example"),
        ([{"input": "Hi", "target": "A", "choices": ["x", "y"]}], "Inspect's 'choices'"),
        ([{"input": "Hi", "ideal": ["Hello", ""]}], "none of them empty"),
    ],
)
def test_what_cant_be_run_is_refused_by_name(desk, data, named, suffix):
    with pytest.raises(UsageError, match=named):
        desk.simulate(document(desk, data, f"set{suffix}"), shop, evaluators="contains")


def test_a_check_can_be_set_aside_on_purpose(desk):
    summary = desk.simulate([ROW | {"assert": ASSERT}], shop, evaluators="contains", map="metadata.assert=assert")
    assert (summary.exit_code, summary.results[0].metadata["assert"]) == (0, ASSERT)
