import asyncio
import functools
import inspect
import threading
from contextlib import contextmanager

import pytest

from sparring.core.errors import TrialError, UsageError
from sparring.core.log import SessionLog
from sparring.core.stubs import Stub
from sparring.runtime.context import CURRENT, TrialContext, TrialState
from sparring.tools.agent_tools import AgentTools
from sparring.tools.marked import protect, tool


@contextmanager
def turn(**stubs):
    log = SessionLog("session", frozenset())
    log.turn_started("hello")
    trial = TrialState("evals/one", 0, stubs={name: Stub(name, [result]) for name, result in stubs.items()})
    for name in stubs:
        protect(name, trial)
    token = CURRENT.set(TrialContext(trial, "agent", log))
    try:
        yield log
    finally:
        CURRENT.reset(token)
        trial.ended = True


def calls(log):
    return [(call.name, call.input, call.status, call.error or call.output) for call in log.facts.tool_calls]


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool
    def pay(order: int, note: str = "", **extra) -> int:
        """Pays."""
        paid.append(order)
        return 10 // order

    return pay


def test_outside_an_eval_it_is_the_function(pay):
    assert pay(5) == 2
    assert (pay.__name__, pay.__doc__) == ("pay", "Pays.")
    assert str(inspect.signature(pay)) == "(order: int, note: str = '', **extra) -> int"


def test_an_exception_that_it_returns_is_a_failure():
    @tool
    def save():
        return OSError("Disk full")

    with turn() as log:
        assert isinstance(save(), OSError)
    assert calls(log) == [("save", {}, "failed", "OSError: Disk full")]


def test_it_reports_each_outcome(pay):
    with turn() as log:
        pay(5, urgent=True)
        with pytest.raises(ZeroDivisionError):
            pay(order=0)
    assert [call[:3] for call in calls(log)] == [
        ("pay", {"order": 5, "urgent": True}, "completed"),
        ("pay", {"order": 0}, "failed"),
    ]
    assert log.facts.tool_calls[0].output == 2
    assert log.facts.tool_calls[1].error.startswith("ZeroDivisionError")


def test_methods_and_names():
    class Shop:
        @tool("find_order")
        async def find(self, order):
            return order

        @classmethod
        @tool(name="open_shop")
        def open(cls, hour):
            return hour

    assert inspect.iscoroutinefunction(Shop.find)
    assert {"find_order", "open_shop", "find", "open"} & set(AgentTools(Shop)) == {"find_order", "open_shop"}
    with turn() as log:
        asyncio.run(Shop().find(7))
        Shop.open(9)
    assert calls(log) == [("find_order", {"order": 7}, "completed", 7), ("open_shop", {"hour": 9}, "completed", 9)]


@pytest.mark.parametrize("stubs", [{}, {"later": OSError("late")}])
def test_an_async_function_behind_a_plain_decorator_is_settled_when_it_ends(stubs):
    async def later():
        raise OSError("late")

    marked = tool(functools.wraps(later)(lambda: later()))
    with turn(**stubs) as log, pytest.raises(OSError, match="late"):
        asyncio.run(marked())
    assert calls(log) == [("later", {}, "failed", "OSError: late")]


def test_a_stub_answers_in_place_of_the_body(pay, paid):
    with turn(pay="stubbed") as log:
        assert pay(5) == "stubbed"
        with pytest.raises(TypeError, match="order"):
            pay()
    misfit = ("pay", {}, "failed", "TypeError: pay() missing a required argument: 'order'")
    assert calls(log) == [("pay", {"order": 5}, "completed", "stubbed"), misfit]
    assert paid == []


def test_concurrent_evals_keep_their_own_stubs():
    @tool
    async def look():
        return "real"

    async def one(**stubs):
        with turn(**stubs):
            await asyncio.sleep(0)
            return await look()

    async def all():
        return await asyncio.gather(one(look=1), one(), one(look=2))

    assert asyncio.run(all()) == [1, "real", 2]


@pytest.mark.parametrize("place", [None, TrialContext(TrialState("evals/earlier", 0, ended=True), "agent")])
def test_a_worker_of_no_running_eval_cannot_run_a_stubbed_tool(pay, paid, place):
    errors = []

    def work():
        CURRENT.set(place)
        try:
            pay(5)
        except TrialError as error:
            errors.append(str(error))

    def in_a_worker():
        (thread := threading.Thread(target=work)).start()
        thread.join()

    with turn(pay="stubbed"):
        in_a_worker()
    assert paid == []
    assert "pay is stubbed by evals/one" in errors[0]
    in_a_worker()
    assert paid == [5]


def test_a_call_that_outlives_its_eval_is_still_stubbed(pay, paid):
    with turn(pay="stubbed"):
        CURRENT.get().trial.ended = True
        assert pay(5) == "stubbed"
    assert paid == []


def test_a_call_seen_in_traffic_is_the_same_call(pay):
    with turn() as log:
        log.tool_requested("pay", {"order": "5"}, "call_1", source="model")
        pay(5)
    assert calls(log) == [("pay", {"order": "5"}, "completed", 2)]


def test_a_run_after_a_denial_is_not_hidden_by_it(pay):
    with turn() as log:
        log.tool_settled(log.tool_requested("pay", {"order": 5}), "rejected")
        pay(5)
    assert [call.status for call in log.facts.tool_calls] == ["rejected", "completed"]


def generator():
    yield


@pytest.mark.parametrize(
    ("thing", "advice"), [(generator, "generator"), (object(), "directly above"), (staticmethod(len), "directly above")]
)
def test_what_cannot_be_marked_is_refused(thing, advice):
    with pytest.raises(UsageError, match=advice):
        tool(thing)
