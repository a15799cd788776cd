import csv
from collections import Counter
from math import comb

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom, binomtest, norm
from statsmodels.regression.linear_model import OLS

from sparring.stats.intervals import Z, clustered_mean, pass_rate
from sparring.stats.reliability import reliability

tallies = st.integers(1, 60).flatmap(lambda trials: st.tuples(st.integers(0, trials), st.just(trials)))


def test_tau_bench_rewards_give_its_published_figures(data):
    passes = Counter()
    with (data / "tau-bench/rewards.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            passes[row["task_id"]] += float(row["reward"]) == 1
    figures = reliability(Counter((count, 4) for count in passes.values()))
    assert [round(figure.pass_hat_k.value, 3) for figure in figures] == [0.420, 0.273, 0.220, 0.200]
    assert [round(figure.pass_at_k.value, 3) for figure in figures] == [0.420, 0.567, 0.660, 0.720]


@given(tallies)
def test_a_pass_rates_interval_is_scipys(tally):
    assert pytest.approx(norm.ppf(0.975)) == Z
    expected = pytest.approx(tuple(binomtest(*tally).proportion_ci(method="wilsoncc")))
    assert (pass_rate(*tally).low, pass_rate(*tally).high) == expected
    one_trial_each = clustered_mean({1.0: tally[0], 0.0: tally[1] - tally[0]})
    assert (one_trial_each.low, one_trial_each.high) == expected


@pytest.mark.parametrize("trials", [1, 2, 3, 5, 10, 30, 100])
def test_a_pass_rates_interval_covers_every_true_rate(trials):
    rates = np.linspace(0, 1, 1001)
    intervals = [pass_rate(passes, trials) for passes in range(trials + 1)]
    coverage = sum(
        binom.pmf(n, trials, rates) * ((i.low <= rates) & (rates <= i.high)) for n, i in enumerate(intervals)
    )
    assert coverage.min() > 0.94


def test_a_large_suites_interval_is_statsmodels_cluster_robust_one():
    rng = np.random.default_rng(0)
    outcomes = rng.random((2000, 5)) < rng.beta(1, 1, (2000, 1))
    groups = np.repeat(np.arange(2000), 5)
    fit = OLS(outcomes.ravel() * 1.0, np.ones(10_000)).fit(cov_type="cluster", cov_kwds={"groups": groups})
    ours = reliability(Counter((int(passes), 5) for passes in outcomes.sum(1)))[0].pass_hat_k
    assert (ours.low, ours.high) == pytest.approx(fit.conf_int()[0], abs=3e-4)


def test_repeating_evals_that_never_vary_adds_no_certainty():
    assert reliability({(50, 50): 6, (0, 50): 4})[0].pass_hat_k == pass_rate(6, 10)
    assert reliability({(50, 50): 10})[0].pass_hat_k == pass_rate(10, 10)


@given(st.lists(tallies, min_size=1, max_size=6))
def test_each_k_is_the_mean_over_the_evals_with_enough_trials(suite):
    figures = reliability(Counter(suite))
    assert [figure.k for figure in figures] == list(range(1, max(n for _, n in suite) + 1))
    for figure in figures:
        k, enough = figure.k, [(c, n) for c, n in suite if n >= figure.k]
        assert figure.evals == len(enough)
        assert figure.pass_hat_k.value == pytest.approx(np.mean([comb(c, k) / comb(n, k) for c, n in enough]))
        assert figure.pass_at_k.value == pytest.approx(np.mean([1 - comb(n - c, k) / comb(n, k) for c, n in enough]))
        for estimate in (figure.pass_at_k, figure.pass_hat_k):
            assert 0 <= estimate.low <= estimate.value <= estimate.high <= 1


def test_a_suite_of_one_eval_has_that_evals_interval():
    first, second = reliability({(18, 20): 1})[:2]
    rate = pass_rate(18, 20)
    assert first.pass_hat_k == rate
    assert (second.pass_hat_k.low, second.pass_hat_k.high) == (rate.low**2, rate.high**2)
