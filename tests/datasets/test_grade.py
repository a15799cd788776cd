import json
import re
from collections import Counter

import pytest

import sparring
from sparring.core.errors import UsageError
from tests.conversations.logs import SAMPLES


def said(role, content, *calls, **more):
    requests = [{"id": "same", "function": {"name": name, "arguments": '{"n": 1}'}} for name in calls]
    return {"role": role, "content": content, "tool_calls": requests, **more}


CHAT = [
    said("system", "Be brief."),
    said("assistant", "Welcome"),
    said("user", "Hello"),
    said("user", [{"type": "text", "text": "Where is 7?"}]),
    said("assistant", "Looking", "lookup"),
    said("tool", "packed", tool_call_id="same"),
    said("assistant", None, "track"),
    said("tool", "Thursday", tool_call_id="same"),
    said("assistant", "On Thursday"),
    said("user", "Bye"),
]


def test_a_conversation_becomes_turns_and_calls(desk):
    rows = [
        {"id": "right", "messages": CHAT, "expected_response": "Thursday", "expected_trajectory": ["lookup", "track"]},
        {"id": "early", "messages": CHAT, "expected_response": "Looking"},
        {"id": "no-truth", "messages": CHAT},
    ]
    right, early, no_truth = desk.grade(rows, evaluators="contains,tool_order").results
    assert (right.verdict, early.verdict, no_truth.verdict) == ("passed", "failed", "skipped")
    assert [(call.name, call.input, call.output) for call in right.tool_calls] == [
        ("lookup", {"n": 1}, "packed"),
        ("track", {"n": 1}, "Thursday"),
    ]
    turns = right.sessions[0].facts.turns
    assert [(turn.input, turn.output) for turn in turns] == [(None, "Welcome"), ("Hello\n\nWhere is 7?", "On Thursday")]


def test_a_judge_sees_the_system_prompt_and_the_tools(desk, judge):
    tools = [{"type": "function", "function": {"name": "lookup", "description": "Finds orders"}}]
    summary = desk.grade([{"messages": CHAT, "tools": tools}], evaluators="Builtin.ToolSelectionAccuracy", judge=judge)
    assert len(summary.results[0].assertions) == 2
    assert all("Be brief." in each.prompt and "Finds orders" in each.prompt for each in judge.requests)


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ({"messages": CHAT}, "nothing to grade"),
        ({"input": "a"}, "use `sparring simulate`"),
        ({"traj": CHAT}, "--map messages=KEY"),
        ({"messages": [said("user", "a")]}, "no message from the assistant"),
        ({"messages": [said("bot", "a")]}, "item 1 needs a role"),
        ({"messages": [said("assistant", [{"type": "tool-call", "name": "a"}])]}, "unknown type of part, .tool-call"),
        ({"messages": [{"role": "assistant", "tool_calls": [{"tool": "a"}]}]}, "unknown key, 'tool'"),
    ],
)
def test_what_cannot_be_graded_is_refused(desk, row, problem):
    with pytest.raises(UsageError, match=problem):
        desk.grade([row])


def test_a_saved_run_is_graded_again_with_its_errors_and_without_its_agent(desk):
    calls = []

    def agent(message):
        calls.append(message)
        return f"It is {10 // int(message)}"

    def broken(output):
        raise ValueError

    rows = [{"id": input, "input": input, "expected_response": "5"} for input in "012"]
    first = desk.simulate(rows, agent, evaluators=["equals", broken])
    assert first.failed == 3
    (desk.root / "evals").mkdir()
    (desk.root / "evals/config.py").write_text("import sparring\nconfig = sparring.Config(target='gone:agent')")
    for source in (first.run_id, "latest"):
        crashed, wrong, right = desk.grade(source, evaluators="contains").results
        assert (crashed.verdict, wrong.verdict, right.verdict) == ("failed", "failed", "passed")
        assert (crashed.error_source, wrong.error) == ("agent", None)
    assert len(calls) == 3


def test_every_trial_of_a_saved_run_is_graded(desk):
    replies = iter(["yes", "no"])
    desk.simulate([{"input": "a", "expected_response": "yes"}], lambda _: next(replies), evaluators="equals", trials=2)
    graded = {result.id: result.verdict for result in desk.grade(evaluators="contains").results}
    assert graded == {"0000/trial-0": "passed", "0000/trial-1": "failed"}


def test_tau_bench_conversations(project, data):
    folder = data / "tau-bench"
    tasks = {row["task_id"]: row for row in map(json.loads, (folder / "tasks.jsonl").read_text().splitlines())}
    project.write("tasks.json", json.dumps(tasks))
    project.write(
        "tau.py",
        """
        import json

        TASKS = json.load(open("tasks.json"))

        def writes(name):
            return name.startswith(("book_", "cancel_", "send_", "update_"))

        def same_writes(tool_calls, metadata):
            made = [(c.name, c.input) for c in tool_calls if writes(c.name) and not c.output.startswith("Error")]
            actions = TASKS[str(metadata["task_id"])]["actions"]
            return made == [(a["name"], a["kwargs"]) for a in actions if writes(a["name"])]
        """,
    )
    outcome = project.sparring("grade", folder / "conversations.jsonl", "--evaluators", "tau:same_writes", "--json")
    results = outcome.json["results"]
    assert sum(len(result["tool_calls"]) for result in results) == 1164
    agreement = Counter((result["verdict"], result["metadata"]["reward"]) for result in results)
    assert agreement == {("passed", 1): 83, ("passed", 0): 4, ("failed", 1): 1, ("failed", 0): 112}


def test_redacted_ground_truth_doesnt_match_another_redacted_value(desk):
    (desk.root / "evals").mkdir()
    (desk.root / "evals/config.py").write_text("import sparring\nconfig = sparring.Config(redact=['ann', 'bob'])")
    rows = [{"input": "bob", "expected_response": "ann"}, {"input": "bob, hi", "expected_response": "hi"}]
    desk.simulate(rows, lambda message: message, evaluators="contains")
    wrong, right = desk.grade(evaluators="contains").results
    assert (wrong.verdict, right.verdict) == ("failed", "passed")
    assert "was redacted" in wrong.error


def test_a_rows_own_metadata_is_neither_overwritten_nor_taken_for_ground_truth(desk):
    own = {"ground_truth": {"assertions": ["Is mine"]}, "stop_reason": "end_turn"}
    rows = [{"input": "a", "expected_response": "a", "metadata": own}, {"input": "a", "metadata": own}]
    played = desk.simulate(rows, lambda message: message, evaluators="equals")
    graded = desk.grade(evaluators="equals")
    assert [result.verdict for result in graded.results] == ["passed", "skipped"]
    for result in (*played.results, *graded.results):
        assert {key: result.metadata[f"row.{key}"] for key in own} == own
        assert "stop_reason" not in result.metadata


def test_a_stub_for_every_eval_does_not_stop_a_log_being_graded(project):
    each = "def each(t):\n    t.stub_tool('cancel', returns='ok')\n    yield"
    project.write("evals/config.py", f"import sparring\n{each}\nconfig = sparring.Config(each=each)")
    project.write("checks.py", "def greets(output):\n    return output == 'Hello'")
    project.write("chats.yaml", "- messages: [{role: user, content: Hi}, {role: assistant, content: Hello}]")
    graded = project.sparring("grade", "chats.yaml", "--evaluators", "checks:greets")
    assert graded.code == 0, graded.text


def test_a_logged_request_that_got_no_reply_fails(desk):
    asked = [said("user", "France?"), said("assistant", "Paris"), said("user", "And Italy?")]
    rows = [
        {"input": asked, "output": None},
        {"messages": [*asked, said("assistant", " ")]},
        {"input": "France?", "output": ""},
        {"input": "France?", "output": "Paris"},
        {"input": "How many?", "output": 0},
        {"messages": [*asked, said("assistant", None, "lookup")]},
        {"messages": [*asked, said("assistant", [{"type": "image_url", "image_url": {"url": "data:,"}}])]},
    ]
    results = desk.grade(rows, evaluators="none").results
    assert [result.verdict for result in results] == ["failed"] * 3 + ["passed"] * 4
    assert results[0].error == "Turn 2 failed: the logged reply is empty, and has no tool call."


def test_a_plain_input_and_output_show_no_absence_of_tools(desk):
    rows = [
        {"input": "Hi", "output": output, "expected_trajectory": []} for output in ("Done", [said("assistant", "Done")])
    ]
    plain, messages = desk.grade(rows, evaluators="Builtin.TrajectoryExactOrderMatch").results
    assert "only an input and an output" in plain.error and messages.verdict == "passed"


def test_a_graded_conversation_is_never_called_live(desk, capsys):
    for source in (desk.write([{"messages": CHAT}]), "latest"):
        sparring.grade(source, root=desk.root, evaluators="none")
        out = capsys.readouterr().out
        assert "(agent not called, " in out and out.endswith("; agent not called\n") and " live" not in out


def test_latest_passes_over_a_run_with_other_evaluators(desk):
    rows = [{"input": "France?", "output": "It is Paris", "expected_response": "Paris"}]
    alike = desk.grade(rows, evaluators="contains,similarity=0")
    desk.grade(rows, evaluators="equals")
    assert desk.grade(rows, evaluators="similarity=0,contains", baseline="latest").comparison.base_run == alike.run_id
    with pytest.raises(UsageError, match=r"no earlier run of .* --evaluators contains`"):
        desk.grade(rows, evaluators="contains", baseline="latest")


@pytest.mark.parametrize(("answer", "verdict"), [("correct", "passed"), ("INCORRECT", "failed")])
def test_a_judge_may_give_an_option_in_another_letter_case(desk, answer, verdict):
    rows = [{"input": "France?", "output": "Paris", "expected_response": "Paris"}]
    [result] = desk.grade(rows, judge=lambda request: {"answer": answer}).results
    assert (result.verdict, result.error) == (verdict, None)


@pytest.mark.parametrize(
    "sample", [path for path in SAMPLES if re.search("finish_?[rR]eason", path.read_text("utf-8"))]
)
def test_a_logged_reply_that_was_cut_fails(desk, sample):
    cut = desk.root / "cut.jsonl"
    cut.write_text(re.sub(r'"(stop|STOP|end_turn)(\\*)"(?!:)', r'"length\2"', sample.read_text("utf-8")), "utf-8")
    assert {result.verdict for result in desk.grade(sample, evaluators="none").results} == {"passed"}
    assert all("finish reason is 'length'" in result.error for result in desk.grade(cut, evaluators="none").results)


def test_only_the_last_reply_of_a_turn_must_be_whole(desk):
    asked, half = said("user", "France?"), said("assistant", "Par", stop_reason="max_tokens")
    rows = [
        {"messages": [asked], "choices": [{"message": said("assistant", "Par"), "finish_reason": "length"}]},
        {"messages": [asked, half, asked, said("assistant", "Paris")]},
        {"messages": [asked, half, said("assistant", "Paris")]},
    ]
    assert [result.verdict for result in desk.grade(rows, evaluators="none").results] == ["failed", "failed", "passed"]


def test_a_row_with_two_replies_is_refused(desk):
    row = {"input": "France?", "output": "Paris", "response": "Rome", "expected_response": "Paris"}
    with pytest.raises(UsageError, match=r"'output' and 'response'.*--map metadata\.output=output"):
        desk.grade([row], evaluators="contains")
    assert desk.grade([row], evaluators="contains", map="metadata.output=output").results[0].verdict == "failed"
    assert desk.grade([row | {"response": "Paris"}], evaluators="contains").results[0].verdict == "passed"
    assert desk.grade([row | {"response": "Paris\n"}], evaluators="contains").results[0].verdict == "passed"


def test_a_reply_beside_messages_that_end_with_another_is_refused(desk):
    row = {"messages": [said("user", "France?"), said("assistant", "Paris")], "expected_response": "Paris"}
    with pytest.raises(UsageError, match=r"'output' and 'messages'.*--map metadata\.output=output"):
        desk.grade([row | {"output": "Rome"}], evaluators="contains")
    assert desk.grade([row | {"output": "Paris"}], evaluators="contains").results[0].verdict == "passed"


@pytest.mark.parametrize(
    ("more", "verdict"),
    [
        ({"finish_reason": "length"}, "failed"),
        ({"metadata": {"stop_reason": "max_tokens"}}, "failed"),
        ({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}, "failed"),
        ({"error": "TimeoutError()"}, "failed"),
        ({"finish_reason": "stop", "error": None, "incomplete_details": None}, "passed"),
        ({"level": "ERROR"}, "failed"),
        ({"error_message": "boom"}, "failed"),
        ({"status_code": 500}, "failed"),
        ({"status": 500}, "failed"),
        ({"status_code": 200, "exception": None}, "passed"),
        ({"error": "N/A", "status": "success"}, "passed"),
        ({"metadata": {"error": "wrong tone"}}, "passed"),
    ],
)
def test_a_row_may_say_that_its_reply_was_cut(desk, more, verdict):
    rows = [{"input": "France?", "output": "Par"}, {"messages": [said("user", "France?"), said("assistant", "Par")]}]
    assert {result.verdict for result in desk.grade([row | more for row in rows], evaluators="none").results} == {
        verdict
    }


def test_a_model_span_that_failed_after_some_words_fails(desk):
    def export(code):
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.input.messages": json.dumps([said("user", "France?")]),
            "gen_ai.output.messages": json.dumps([said("assistant", "Par")]),
        }
        span = {"traceId": f"t{code}", "spanId": "s", "name": "chat", "startTimeUnixNano": 1, "status": {"code": code}}
        span["attributes"] = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
        return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}

    assert [desk.grade([export(code)], evaluators="none").results[0].verdict for code in (1, 2)] == ["passed", "failed"]


def test_the_advice_for_a_log_of_two_columns_works(desk):
    rows = [{"prompt": "France?", "generated": "Paris", "expected_response": "Paris"}]
    with pytest.raises(UsageError) as refused:
        desk.grade(rows, evaluators="equals")
    advice = (
        re.search('--map "(.*)"', str(refused.value))[1].replace("QUESTION", "prompt").replace("REPLY", "generated")
    )
    assert desk.grade(rows, evaluators="equals", map=advice).results[0].verdict == "passed"


@pytest.mark.parametrize("last", ["<think>Hm</think>\n\nIt is Paris", "Final Answer: It is\nParis"])
def test_a_reply_beside_the_messages_may_be_a_tidied_one(desk, last):
    row = {"messages": [said("user", "France?"), said("assistant", last)], "response": "It is Paris"}
    assert desk.grade([row], evaluators="none").results[0].verdict == "passed"


def test_a_logged_thought_with_no_answer_is_empty(desk):
    [result] = desk.grade([{"input": "France?", "output": "<think>Paris?</think>"}], evaluators="none").results
    assert "the logged reply is empty" in result.error


ASKED = {"role": "user", "content": "Refund it"}


@pytest.mark.parametrize(
    ("said", "beside", "verdict"),
    [
        ("No.", {"steps": [], "tool_count": 0}, "passed"),
        ('<tool_call>{"name": "refund", "arguments": {}}</tool_call>', {}, "failed"),
        ("Done", {"tools_called": ["refund"]}, "failed"),
        ("Done", {"intermediate_steps": [[{"tool": "refund"}, "paid"]]}, "failed"),
        ("Done", {"observations": [{"type": "TOOL", "name": "refund"}]}, "failed"),
        ("Done", {"child_runs": [{"child_runs": [{"run_type": "tool", "name": "refund"}]}]}, "failed"),
        ("Done", {"metadata": {"tool_calls": ["refund"]}}, "failed"),
        ("Done", {"metadata": {"tools_used": ["refund"]}}, "failed"),
        ("No.", {"metadata": {"tools": ["refund"], "steps": 3}}, "passed"),
        ("No.", {"child_runs": [{"run_type": "llm", "name": "chat"}]}, "passed"),
        ('{"error": "boom"}', {}, "failed"),
        ("No.", {"status": "failed"}, "failed"),
        ("No.", {"success": False}, "failed"),
    ],
)
def test_a_log_shows_that_nothing_was_called_only_if_all_of_it_was_read(desk, said, beside, verdict):
    row = {"messages": [ASKED, {"role": "assistant", "content": said}], "expected_trajectory": [], **beside}
    assert desk.grade([row], evaluators="Builtin.TrajectoryExactOrderMatch").results[0].verdict == verdict


def test_an_evaluator_finds_no_name_among_records(desk):
    def agent(message, ctx):
        ctx.tool_call("refund")

    summary = desk.simulate([{"input": "Hi"}], agent, evaluators=[lambda tool_calls: "refund" not in tool_calls])
    assert "holds records" in summary.results[0].error


def test_messages_that_are_mapped_from_two_texts_show_no_tools(desk):
    pair = "messages=[{role: 'user', content: q}, {role: 'assistant', content: a}]"
    summary = desk.grade([{"q": "Hi", "a": "Done"}], map=pair, evaluators=[lambda tool_calls: not tool_calls])
    assert "only an input and an output" in summary.results[0].error


@pytest.mark.parametrize(
    ("root", "runs", "verdict"), [(0, [2], "failed"), (2, [0], "failed"), (0, [2, 0], "passed"), (0, [0], "passed")]
)
def test_a_trace_fails_with_its_root_or_its_agents_last_run(desk, root, runs, verdict):
    def span(id, parent, code, **attributes):
        pairs = [
            {"key": "gen_ai." + key.replace("_", "."), "value": {"stringValue": each}}
            for key, each in attributes.items()
        ]
        ids = {"traceId": "t", "spanId": str(id), "parentSpanId": parent, "startTimeUnixNano": id}
        return {**ids, "name": "span", "status": {"code": code}, "attributes": pairs}

    chat = {"input_messages": json.dumps([ASKED]), "output_messages": json.dumps([said("assistant", "Let me see.")])}
    spans = [span(1, None, root), span(9, "2", 0, operation_name="chat", **chat)]
    spans += [span(id, "1", code, operation_name="invoke_agent") for id, code in enumerate(runs, 2)]
    export = {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}
    assert desk.grade([export], evaluators="none").results[0].verdict == verdict


def test_an_evaluator_finds_no_words_in_a_list_by_its_items(desk):
    summary = desk.simulate(
        [{"input": "Hi"}], lambda _: ("a SECRET", []), evaluators=[lambda output: "SECRET" not in output]
    )
    assert "The agent gave data" in summary.results[0].error


def test_a_span_that_names_a_tool_is_its_call(desk):
    def span(id, attributes):
        pairs = [{"key": key, "value": {"stringValue": each}} for key, each in attributes.items()]
        return {"traceId": "t", "spanId": str(id), "name": "span", "startTimeUnixNano": id, "attributes": pairs}

    chat = {
        "gen_ai.input.messages": json.dumps([ASKED]),
        "gen_ai.output.messages": json.dumps([said("assistant", "Hi")]),
    }
    export = {"resourceSpans": [{"scopeSpans": [{"spans": [span(1, chat), span(2, {"gen_ai.tool.name": "refund"})]}]}]}
    assert [call.name for call in desk.grade([export], evaluators="none").results[0].tool_calls] == ["refund"]
