"""The suite must fail a target that is wrong. That it passes ours is tested beside each target."""

from typing import get_args

import pytest

from sparring.core.capabilities import Capability
from sparring.core.errors import UsageError
from sparring.core.log import SessionLog
from sparring.testing import conformance, log_problems
from sparring.testing.behaviours import CHECKS

BOASTER = """
    from typing import get_args

    import sparring
    from sparring.core.capabilities import Capability
    from sparring.targets.protocol import AgentSession, Settled
    from sparring.testing import conformance


    class Session(AgentSession):
        def __init__(self, log, owner):
            self.log, self.owner = log, owner

        async def run(self, request):
            if self.owner:
                self.log.reasoning("Hm.", owner=self.owner)
                self.log.message(f"echo: {request.input}")
            else:
                self.log.message("Fine.")
            return Settled()


    class Boaster(sparring.Target):
        kind = "boaster"

        def __init__(self, capabilities, owner=None):
            self.capabilities, self.owner = frozenset(capabilities), owner

        def open(self, log, stubs):
            return Session(log, self.owner)

        def tool_names(self):
            return ["get_weather", "refund"]


    boasts = conformance(Boaster(get_args(Capability)), timeout=2)
    modest = conformance(Boaster([], owner="nobody"), skip=["history"])
"""


def test_a_target_that_only_claims_fails_every_check(project):
    project.write("evals/suite.py", BOASTER)
    outcome = project.run()
    verdicts = outcome.verdicts
    assert {verdicts[f"suite/boasts/{check.id}"] for check in CHECKS} == {"failed"}
    ran = {id for id, verdict in verdicts.items() if id.startswith("suite/modest/") and verdict != "skipped"}
    assert ran == {"suite/modest/reply", "suite/modest/failure"}
    (missed,) = [one for one in outcome.results["suite/modest/reply"]["assertions"] if not one["passed"]]
    assert "no subagent's call id" in missed["message"]


def test_every_capability_has_a_check():
    assert {capability for check in CHECKS for capability in check.needs} == set(get_args(Capability))


def test_an_unknown_check_cannot_be_skipped():
    with pytest.raises(UsageError, match="Did you mean 'history'"):
        conformance(skip=["histroy"])


def sound(log):
    owner = log.subagent_started("researcher")
    for _ in range(2):  # providers reuse ids
        log.tool_settled(log.tool_requested("search", {}, "call_1", owner=owner), "completed")
    log.subagent_settled(owner, "completed")


def problems(during, after=lambda log: None):
    log = SessionLog("session", frozenset())
    log.session_started("mine")
    log.turn_started("hello")
    during(log)
    log.turn_settled("completed")
    after(log)
    return log_problems(log.facts.events)


def test_a_sound_log_has_no_problems():
    assert problems(sound) == []


def test_an_event_after_the_end_is_a_problem():
    assert "returned too early" in problems(sound, lambda log: log.message("And another thing."))[0]


@pytest.mark.parametrize(
    ("mistake", "problem"),
    [
        (lambda log: log.session_started("again"), "starts the session again"),
        (lambda log: log.turn_started("again"), "inside another"),
        (lambda log: log.turn_settled("failed"), "isn't running"),
        (lambda log: log.tool_requested("search", {}), "never settled"),
        (lambda log: log.subagent_started("researcher"), "never settled"),
        (lambda log: [log.tool_requested("search", {}, "call_1") for _ in range(2)], "still open"),
        (lambda log: log.input_requested("approval", "Go?", call_id="call_9"), "not open"),
        (lambda log: log.model_call({"messages": {1, 2}}), "not JSON"),
    ],
)
def test_each_mistake_is_named(mistake, problem):
    assert problem in problems(mistake)[0]
