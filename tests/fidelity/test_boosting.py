import numpy as np
import pytest
from ngboost import NGBRegressor

from fidelity.boosting import Booster, out_of_fold
from fidelity.normal import Normal
from fidelity.scores import rank_correlation


@pytest.fixture
def features():
    return np.random.default_rng(0).uniform(size=(80, 5))


def test_learns_from_huge_and_missing_features_repeatably(features):
    targets = features[:, 0].copy()
    features[:, 0] = 10 ** (61 * targets)
    features[::3, 1], features[1::3, 1], features[:, 2] = np.nan, np.inf, np.nan
    first, second = (Booster(features[:50], targets[:50]).predict(features[50:]) for _ in range(2))
    assert rank_correlation(first, targets[50:]) > 0.9
    assert (first == second).all()


def test_out_of_fold_error_does_not_flatter_a_fit_to_noise(features):
    noise = np.random.default_rng(1).normal(size=80)
    guessing = np.abs(noise - noise.mean()).mean()
    assert np.abs(Booster(features, noise).predict(features) - noise).mean() < 0.8 * guessing
    assert np.abs(out_of_fold(features, noise) - noise).mean() > 0.95 * guessing


def test_a_trend_extrapolates_where_trees_cannot(features):
    targets = 90 + features[:, 3] + 0.1 * features[:, 0]
    hopeless = np.array([[0.5, 0.5, 0.5, -20, 0.5]])
    assert Booster(features, targets).predict(hopeless) > 90
    assert Booster(features, targets, trend=3).predict(hopeless) == pytest.approx([70], abs=1)


@pytest.mark.parametrize("trend", [None, 0])
def test_constant_targets(features, trend):
    model = Booster(features, np.full(80, 0.1), trend=trend)
    assert model.predict(features[:2]) == pytest.approx([0.1, 0.1])


def test_a_diverged_run_overflows_nothing(features):
    features[0, 0] = 1e300
    predictions = Booster(features, features[:, 0] + features[:, 1], trend=0).predict(features)
    assert np.isfinite(predictions).all()
    assert predictions.argmax() == 0


def test_too_few_rows_for_a_tree(features):
    assert list(out_of_fold(features[:2], np.array([1.0, 3.0]))) == [3, 1]
    assert np.isnan(out_of_fold(features[:1], np.array([1.0]))).all()


def test_our_normal_distribution_boosts_as_ngboosts_own(features):
    targets = features[:, 0] + features[:, 1] * features[:, 2]
    settings = {"n_estimators": 10, "learning_rate": 0.1, "random_state": 0, "verbose": False}
    ours, stock = NGBRegressor(Dist=Normal, **settings), NGBRegressor(**settings)
    expected = stock.fit(features, targets).predict(features)
    assert ours.fit(features, targets).predict(features) == pytest.approx(expected)
