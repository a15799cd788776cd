import json

import pytest

EVALS = """
DONE = say("", "goal_met")

@sparring.eval
async def persona(t):
    talk = await t.simulate_user(
        "Get money back", profile="A regular", traits={"tone": "curt"}, known_info="Order 1042",
        unknown_info="The card", description="A late parcel", input="refund it", approvals="approve",
        model=spy(t, DONE),
    )
    assert (talk.stop_reason, talk.reason, talk.turns) == ("goal_met", "I goal_met", 1)
    t.called_tool("refund")

@sparring.eval
async def as_in_a_dataset(t):
    async def model(request):
        assert all(text in request.instructions for text in ("Get cash", "A regular", "Order 1042"))
        return DONE

    row = {"goal": "Get cash", "context": "A regular", "known_info": "Order 1042"}
    await t.simulate_user(actor_profile=row, input="Hi", model=model)
    await t.simulate_user(**row, input="Hi", model=model)

@sparring.eval
async def misspelt_profile(t):
    await t.simulate_user(actor_profile={"goal": "g", "knwon_info": "x"}, model=spy(t, DONE))

@sparring.eval
async def last_words(t):
    model = spy(t, say("yes, refund", "goal_met"))
    await t.simulate_user("g", input="Hi", approvals={"refund": "approve"}, model=model)
    t.called_tool("refund", count=1)

@sparring.eval
async def out_of_turns(t):
    await t.simulate_user("g", input={"order": 7}, max_turns=3, model=spy(t, say("More")))

@sparring.eval
async def gives_up(t):
    await t.simulate_user("g", model=spy(t, say("Hello"), say("", "gave_up")))

BAD = {"raises": OSError("down"), "mute": say(" "), "prose": "Sure!", "unknown": say("x", "done")}

@sparring.eval(cases=[{"id": id} for id in BAD])
async def model_fails(t, row):
    await t.simulate_user("g", input="Hi", model=spy(t, BAD[row["id"]]))

@sparring.eval
async def never_speaks(t):
    await t.simulate_user("g", model=spy(t, DONE))

@sparring.eval
async def no_model(t):
    await t.simulate_user("g", input="Hi")

@sparring.eval
async def agent_fails(t):
    await t.simulate_user("g", input="crash", model=spy(t, say("More")))

@sparring.eval
async def empty_reply(t):
    await t.simulate_user("g", input="hush", model=spy(t, say("Hello?"), DONE))

async def small_only(request):
    return request.input["order"] < 1000

RULES = {
    "unset": None, "other_tool": {"email": "approve"}, "deny": "deny", "rest": {"*": "approve"},
    "named_wins": {"*": "approve", "refund": "deny"}, "function": small_only, "misspelt": "aprove",
}

@sparring.eval(cases=[{"id": id} for id in RULES])
async def approvals(t, row):
    await t.simulate_user("g", input="refund it", approvals=RULES[row["id"]], model=spy(t, DONE))

@sparring.eval
async def nagged(t):
    await t.simulate_user("g", input="nag", approvals="deny", model=spy(t, DONE))

@sparring.eval(cases=[{"id": "L"}, {"id": "XL"}])
async def question(t, row):
    await t.simulate_user("g", input="size?", model=spy(t, say(row["id"]), say("XL") if row["id"] == "XL" else DONE))

@sparring.eval
async def takes_over(t):
    turn = await t.send("Hi")
    await t.simulate_user("g", session=turn.session, model=spy(t, say("Thanks", "goal_met")))
    t.judge("Is polite", model=spy(t, True))
"""


@pytest.fixture(scope="module")
def run(play):
    return play(EVALS)


def ending(result):
    return result["metadata"].get("stop_reason"), result["verdict"], result["error_source"]


def said(result):
    return [event["data"]["input"] for event in result["sessions"][0]["events"] if event["type"] == "turn.started"]


def test_it_is_told_who_it_is_and_sees_only_the_agents_words(run):
    (request,) = run.sent("persona")
    for fact in ("Get money back", "A regular", "curt", "Order 1042", "The card", "A late parcel"):
        assert fact in request["instructions"]
    assert request["role"] == "simulator"
    assert request["state"] == [{"you": "refund it"}, {"agent": "Let me look.\n\nRefunded."}]
    assert "lookup_order" not in json.dumps(request)
    assert ending(run["persona"]) == ("goal_met", "passed", None)


def test_a_message_given_with_a_stop_reaches_the_agent_which_can_act_on_it(run):
    assert said(run["last_words"]) == ["Hi", "yes, refund", None]
    assert ending(run["last_words"]) == ("goal_met", "passed", None)


def test_the_opening_counts_as_a_turn_and_no_call_follows_the_last(run):
    assert said(run["out_of_turns"]) == [{"order": 7}, "More", "More"]
    assert len(run.sent("out_of_turns")) == 2
    assert ending(run["out_of_turns"]) == ("max_turns", "passed", None)


def test_it_can_open_and_give_up_and_the_log_says_why(run):
    assert said(run["gives_up"]) == ["Hello"]
    last = run["gives_up"]["sessions"][0]["events"][-1]
    assert last["type"] == "simulation.stopped"
    assert last["data"] == {"stop_reason": "gave_up", "reason": "I gave_up", "turns": 1}


@pytest.mark.parametrize(
    "id", [*(f"model_fails/{how}" for how in ("raises", "mute", "prose", "unknown")), "never_speaks", "question/XL"]
)
def test_its_models_failure_is_the_simulators_error(run, id):
    assert ending(run[id]) == ("simulator_error", "failed", "simulator")


def test_with_no_model_the_agent_is_never_called(run):
    assert (run["no_model"]["error_source"], run["no_model"]["sessions"]) == ("simulator", [])


def test_a_failed_turn_is_the_agents_error_and_ends_it(run):
    assert ending(run["agent_fails"]) == ("agent_failed", "failed", "agent")
    assert run.sent("agent_fails") == []


def test_it_goes_on_after_a_turn_with_a_call_and_no_words(run):
    assert run.sent("empty_reply")[0]["state"][-1] == {"agent": ""}
    assert said(run["empty_reply"]) == ["hush", "Hello?"]


@pytest.mark.parametrize(
    ("rule", "status"),
    [
        ("unset", "pending"),
        ("other_tool", "pending"),
        ("deny", "rejected"),
        ("named_wins", "rejected"),
        ("function", "rejected"),
        ("rest", "completed"),
    ],
)
def test_nothing_is_approved_unless_a_rule_says_so(run, rule, status):
    result = run[f"approvals/{rule}"]
    assert result["tool_calls"][-1]["status"] == status
    if status == "pending":
        assert ending(result) == ("unanswered_approval", "failed", "eval")
        assert '{"refund": "approve"}' in result["error"]
    else:
        assert result["verdict"] == "passed"


def test_a_misspelt_rule_is_refused_before_anything_is_sent(run):
    assert "Did you mean 'approve'" in run["approvals/misspelt"]["error"]
    assert run["approvals/misspelt"]["sessions"] == []


def test_an_agent_that_asks_for_ever_fails(run):
    assert ending(run["nagged"]) == ("agent_failed", "failed", "agent")


def test_it_answers_the_agents_questions_from_their_options(run):
    asked, _ = run.sent("question/L")
    assert asked["state"][-1] == {"agent": "Which size?", "options": ["S", "L"]}
    assert asked["schema"]["properties"]["message"]["enum"] == ["S", "L"]
    assert run["question/L"]["final_message"] == "Size L it is."


def test_it_takes_over_a_session_which_a_judge_then_sees_whole(run):
    user, judge = run.sent("takes_over")
    assert user["state"] == [{"you": "Hi"}, {"agent": "Heard: Hi"}]
    assert [turn["input"] for turn in judge["state"]["conversation"]] == ["Hi", "Thanks"]


def test_it_can_be_described_as_in_a_datasets_row(run):
    assert ending(run["as_in_a_dataset"]) == ("goal_met", "passed", None)
    assert "Did you mean 'known_info'" in run["misspelt_profile"]["error"]


JUDGED = """
@sparring.eval(cases=[{"id": id} for id in ("talk", "t", "none", "target", "iterator")])
async def on(t, row):
    talk = await t.simulate_user("Get help", input="Hi", model=spy(t, say("Bye", "goal_met")))
    on = {"talk": talk, "t": t, "none": None, "target": t.target, "iterator": iter("ab")}[row["id"]]
    t.judge("Is polite", on=on, model=spy(t, True))
"""


def test_a_judge_is_shown_the_conversation_or_refuses(play):
    run = play(JUDGED)
    for id in ("talk", "t"):
        assert run.sent(f"on/{id}")[-1]["state"]["conversation"][0] == {"input": "Hi", "output": "Heard: Hi"}
    for id in ("none", "target", "iterator"):
        assert "nothing for a judge to read" in run[f"on/{id}"]["error"]
