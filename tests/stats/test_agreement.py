import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.inter_rater import cohens_kappa

from sparring.stats.agreement import Confusion, agreement, best_threshold, confusion, kappa

cells = st.integers(1, 200)


def read(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def test_llmbar_verdicts_give_the_counts_and_kappas_of_its_sources_page(data):
    pairs = {row["id"]: row for row in read(data / "llmbar/llmbar.jsonl")}
    verdicts = read(data / "llmbar/recorded_verdicts.jsonl")
    table = re.findall(r"^\| (\w+) \| (\S+/\S+) \| (.+) \|$", (data / "llmbar/SOURCES.md").read_text("utf-8"), re.M)
    assert len(table) == 11
    for subset, judge, figures in table:
        n, correct, _, same, _, with_label, _, between_orders, _ = figures.split(" | ")
        rows = [row for row in verdicts if row["judge"] == judge and pairs[row["id"]]["subset"].endswith(subset)]
        labelled = confusion((pairs[row["id"]]["label"] == 1, row["winner"] == "1") for row in rows)
        orders = confusion((row["winner"] == "1", row["winner_swapped"] == "1") for row in rows)
        assert (labelled.total, labelled.agreed, orders.agreed) == (int(n), int(correct), int(same))
        assert (f"{kappa(labelled).value:.3f}", f"{kappa(orders).value:.3f}") == (with_label, between_orders)


@given(cells, cells, cells, cells)
def test_kappa_and_its_interval_agree_with_statsmodels(tp, fp, fn, tn):
    plain, padded = (cohens_kappa([[tp + pad, fp + pad], [fn + pad, tn + pad]]) for pad in (0, 1))
    ours = kappa(Confusion(tp, fp, fn, tn))
    assert ours.value == pytest.approx(plain.kappa)
    assert ours.low == pytest.approx(max(min(plain.kappa_low, padded.kappa_low), -1))
    assert ours.high == pytest.approx(min(max(plain.kappa_upp, padded.kappa_upp), 1))


def test_a_judge_that_passes_a_bad_case_is_a_false_positive():
    assert confusion([(False, True), (True, False), (True, False)]) == Confusion(false_positives=1, false_negatives=2)


def test_perfect_agreement_on_a_few_cases_is_not_certain():
    perfect = kappa(Confusion(5, 0, 0, 5))
    assert (perfect.value, perfect.high) == (1, 1)
    assert perfect.low < 0.5


def test_undefined_figures_are_none():
    assert kappa(Confusion()) is kappa(Confusion(true_positives=9)) is kappa(Confusion(true_negatives=9)) is None
    assert agreement(Confusion()) is None
    assert best_threshold([(True, 0.1), (True, 0.9)]) is best_threshold([(True, 0.5), (False, 0.5)]) is None


def test_a_judge_that_passes_everything_is_no_better_than_chance():
    matrix = Confusion(90, 10, 0, 0)
    assert (agreement(matrix).value, kappa(matrix).value) == (0.9, 0)


@given(st.lists(st.tuples(st.booleans(), st.floats(0, 1)), max_size=20))
def test_no_threshold_between_scores_beats_the_best(cases):
    cases += [(True, 0.75), (False, 0.25)]

    def at(threshold):
        return confusion((label, score >= threshold) for label, score in cases)

    threshold, matrix = best_threshold(cases)
    assert matrix == at(threshold)
    assert kappa(matrix).value == max(kappa(at(score)).value for score in sorted({s for _, s in cases})[1:])
