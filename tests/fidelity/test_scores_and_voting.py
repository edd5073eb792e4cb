import numpy as np
import pytest
from scipy.stats import spearmanr

from fidelity.mpenas import vote
from fidelity.scores import normal_scores, quantiles, rank_correlation


def test_normal_scores_see_only_order():
    scores = normal_scores([1e61, np.nan, -3.0, np.inf, 2.0])
    assert scores == pytest.approx([0.6745, 0, -0.6745, 0, 0], abs=1e-4)


def test_columns_are_scored_apart_and_ties_share_a_place():
    places = quantiles([[1.0, np.nan], [1.0, np.nan], [5.0, np.nan]])
    assert list(places[:, 0]) == [0.375, 0.375, 0.75]
    assert np.isnan(places[:, 1]).all()


def test_new_values_are_placed_among_the_reference():
    assert list(quantiles([-9, 2, 2.5, 1e61], reference=[1, 2, 3])) == [0.125, 0.5, 0.625, 0.875]


def test_rank_correlation_is_spearmans_over_finite_pairs():
    first, second = np.random.default_rng(0).integers(0, 6, (2, 40)).astype(float)
    expected = spearmanr(first[1:], second[1:]).statistic
    first[0] = np.nan
    assert rank_correlation(first, second) == pytest.approx(expected)
    assert rank_correlation(np.ones(40), second) == 0


def test_the_majority_outvotes_one_extreme_proxy():
    assert list(vote([[2, 2, 0], [1, 1, 1e61], [3, 3, 1]])) == [2, 0, 1]


def test_a_cycle_falls_back_on_mean_rank_and_then_row():
    assert list(vote([[1, 2, 3], [2, 3, 1], [3, 1, 2]])) == [0, 1, 2]
    assert list(vote([[1, 2], [2, 1], [3, 0], [0, 3.5], [2.5, 2.5]])) == [4, 2, 3, 0, 1]


def test_missing_scores_lose():
    assert list(vote([[np.nan], [-1e9], [0.0]])) == [2, 1, 0]


def test_without_proxies_the_order_stands():
    assert list(vote(np.empty((3, 0)))) == [0, 1, 2]
