import datetime
import enum
import re
from dataclasses import dataclass
from itertools import combinations, permutations

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparring import UsageError, call, expect
from sparring.checks.calls import fits
from sparring.checks.matchers import difference
from sparring.checks.schemas import violation
from sparring.checks.trajectory import check_trajectory
from sparring.core.records import ToolCall
from sparring.core.values import snapshot

values = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 1.0, "1", "a"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner, max_size=2),
    max_leaves=4,
)


def leaves(value, path=()):
    """A value as the set of claims that it makes, each about one place."""
    if isinstance(value, dict):
        return {(path, "dict")}.union(*(leaves(item, (*path, key)) for key, item in value.items()))
    if isinstance(value, list):
        return {(path, "list", len(value))}.union(*(leaves(item, (*path, at)) for at, item in enumerate(value)))
    return {(path, "leaf", isinstance(value, bool), value)}


@given(values, values)
def test_a_match_is_a_subset_of_claims(wanted, seen):
    for one, other in ((wanted, seen), (wanted, wanted), ({"a": wanted}, {"a": wanted, "b": seen})):
        assert (difference(one, other) is None) == (leaves(one) <= leaves(other))
        assert (difference(one, other, exact=True) is None) == (leaves(one) == leaves(other))


class Size(enum.Enum):
    BIG = "big"


@pytest.mark.parametrize(
    ("wanted", "seen", "matches"),
    [
        ({"a": [re.compile("^x")]}, {"a": ["xy"]}, True),
        (re.compile(r'"a":1'), {"a": 1}, True),
        (re.compile(".*"), None, False),
        ({"a": lambda n: n > 1}, {"a": 1}, False),
        ({"a": None}, {}, False),
        (int, "7", False),
        (int, True, False),
        (int, 0, True),
        (Size.BIG, "big", True),
        (datetime.date(2020, 1, 2), "2020-01-02", True),
        ({1: "a"}, {"1": "a"}, True),
        (pytest.approx(0.3), 0.1 + 0.2, True),
        (expect.includes("b"), "abc", True),
        (expect.includes("z"), "abc", False),
    ],
)
def test_kinds_of_matcher(wanted, seen, matches):
    assert (difference(wanted, seen) is None) == matches


def test_an_async_predicate_is_refused_rather_than_taken_for_true():
    async def never(value):
        return False

    with pytest.raises(UsageError, match="async"):
        difference(never, 1)


inputs = st.dictionaries(st.sampled_from("xy"), st.integers(0, 1))
statuses = st.sampled_from(["completed", "completed", "rejected"])
calls = st.lists(st.tuples(st.sampled_from("aab"), inputs, statuses), max_size=5)
steps = st.lists(st.tuples(st.sampled_from("aab"), inputs, st.sampled_from([None, None, "rejected"])), max_size=4)


def as_calls(made):
    return [
        ToolCall(name, input, None, status, 0, "s", None, str(n), n) for n, (name, input, status) in enumerate(made)
    ]


@given(steps, calls, st.randoms())
def test_trajectories_agree_with_trying_every_assignment(wanted, made, random):
    def fit(chosen):
        return all(
            step[0] == one[0] and step[1].items() <= one[1].items() and (step[2] or "completed") == one[2]
            for step, one in zip(wanted, chosen, strict=True)
        )

    def verdict(order):
        return check_trajectory(as_calls(made), [call(n, i, status=s) for n, i, s in wanted], order).score == 1

    assert verdict("exact") == (len(wanted) == len(made) and fit(made))
    assert verdict("in_order") == any(map(fit, combinations(made, len(wanted))))
    anyhow = any(map(fit, permutations(made, len(wanted))))
    assert verdict("any_order") == anyhow
    random.shuffle(wanted)
    assert verdict("any_order") == anyhow


@given(st.integers(1, 5).flatmap(lambda n: st.lists(st.sets(st.integers(0, n - 1)), min_size=n, max_size=n)))
def test_any_order_finds_a_perfect_matching_of_any_graph(edges):
    made = as_calls([("a", n, "completed") for n in range(len(edges))])
    wanted = [call("a", allowed.__contains__) for allowed in edges]
    exists = any(all(map(set.__contains__, edges, order)) for order in permutations(range(len(edges))))
    assert check_trajectory(made, wanted, "any_order").score == exists


@pytest.mark.parametrize("order", ["exact", "in_order", "any_order"])
def test_a_call_expected_twice_must_be_made_twice(order):
    one = ("a", {}, "completed")
    assert check_trajectory(as_calls([one]), ["a", "a"], order).score == 0
    assert check_trajectory(as_calls([one, one]), ["a", "a"], order).score == 1


class Model(pydantic.BaseModel):
    n: int


@dataclass
class Record:
    n: int


JSON_SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


@pytest.mark.parametrize("schema", [Model, Record, dict[str, int], JSON_SCHEMA])
def test_schemas_coerce_nothing(schema):
    assert violation(schema, {"n": 7}) is None
    assert all(violation(schema, wrong) for wrong in ({"n": "7"}, {"n": True}, None, "text"))


def test_a_plain_value_is_no_json_schema():
    with pytest.raises(UsageError, match="anything would match"):
        violation({"city": "Paris"}, {"city": "Rome"})


@given(values)
def test_a_snapshot_of_json_data_is_that_data(value):
    assert leaves(snapshot(value)) == leaves(value)


def test_an_expect_value_inside_a_matcher_says_what_differs():
    found = difference({"order": expect.equals({"id": 1, "paid": 40})}, {"order": {"id": 1, "paid": 41}})
    assert found.explain("the input").endswith(": paid is 41, not 40")


@pytest.mark.parametrize("extra", [[], ["a"], [call("a", {"n": 0})]])
def test_any_order_tries_few_calls_for_each_step(monkeypatch, extra):
    tried = []
    monkeypatch.setattr("sparring.checks.trajectory.fits", lambda *args: tried.append(1) or fits(*args))
    made = as_calls([("a", {"n": n}, "completed") for n in range(400)])
    wanted = ["a"] * 200 + [call("a", {"n": n}) for n in reversed(range(200))] + extra
    assert check_trajectory(made, wanted, "any_order").score == (not extra)
    assert len(tried) < 5 * 400
