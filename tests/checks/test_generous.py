import re
from datetime import datetime
from decimal import Decimal

import pytest

from sparring.checks.events import event_step
from sparring.checks.generous import resembles
from sparring.core.errors import UsageError


@pytest.mark.parametrize(
    ("wanted", "seen"),
    [
        *((1042, seen) for seen in (1042, 1042.0, "1042", " 1042 ", "1042.0", [7, "1042"])),
        ("1042", 1042),
        (True, "true"),
        (True, 1),
        ("Admin", "admin "),
        (["a", "b"], ["b", "a"]),
        (["a"], "a"),
        ([1042, 1043], "1043"),
        ([{"order": 1042}, {"order": 1043}], {"order": 1043}),
        (["rm", "-rf"], ["rm", "-rf", "/"]),
        ({"sku": "A"}, [{"sku": "B"}, {"sku": "A"}]),
        (1042, {"order": "1042"}),
        *(({1042, 1043}, seen) for seen in (1042, "1043", [1043, 1042])),
        ({"order": {1042: "a", 1043: "b"}.keys()}, {"order": 1042}),
        (set(), []),
        (lambda amount: amount > 100, "500"),
        (lambda text: text.startswith("1"), "1042"),
        (re.compile("^1042$"), 1042),
        (datetime(2027, 1, 5, 9), "2027-01-05T09:00"),
        (Decimal(500), "500.00"),
        (re.compile(r"^bob@.*\.test$"), ["ann@a.example", "bob@b.test"]),
        (lambda to: "b.test" in to, ["bob@b.test"]),
        (lambda to: "ann" not in to, ["joanna"]),
        ({"order": 7}, '{"order": "7"}'),
        ({"order": 7}, '{"order": 7'),
        ({"order": 7}, {"request": {"order": 7}}),
    ],
)
def test_another_spelling_is_caught(wanted, seen):
    assert resembles(wanted, seen)


@pytest.mark.parametrize(
    ("wanted", "seen"),
    [
        *((1042, seen) for seen in (10420, "10420", "order 1042", None, [7], {"id": 7})),
        ("007", "7"),
        (False, None),
        *(({1042, 1043}, seen) for seen in (7, None, [7, 8])),
        (["a", "b"], ["a", "c"]),
        ([1042, 1043], 7),
        ([], ["a"]),
        (None, {"note": None}),
        (lambda amount: amount > 100, "50"),
        (int, "7"),
        ({"order": 7, "force": True}, {"order": 7}),
        ({"order": 7}, '{"order": 8'),
    ],
)
def test_another_value_is_not(wanted, seen):
    assert not resembles(wanted, seen)


def test_a_set_in_place_of_a_dict_is_refused():
    with pytest.raises(UsageError, match="colon"):
        resembles({"order", 1042}, {"order": 1042})


def test_an_event_cant_be_forbidden_by_a_status_that_no_call_has():
    with pytest.raises(UsageError, match="status"):
        event_step("tool.settled", {"status": "error"}, 0)
