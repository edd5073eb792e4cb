import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

from fidelity.distance_regression import DistanceRegression, Hyperparameters, choose_hyperparameters

GIVEN = Hyperparameters(length=2.0, noise=0.05)


def apart(a, b):
    return np.abs(np.subtract.outer(a, b))


@pytest.fixture
def wave():
    points = np.random.default_rng(0).uniform(0, 6, 30)
    return points, 90 + 3 * np.sin(points)


def test_posterior_matches_scikit_learn(wave):
    points, targets = wave
    new = np.linspace(-1, 7, 17)
    peer = GaussianProcessRegressor(
        Matern(GIVEN.length, nu=0.5), alpha=GIVEN.noise, optimizer=None, normalize_y=True
    ).fit(points[:, None], targets)
    peer_mean, peer_deviation = peer.predict(new[:, None], return_std=True)

    model = DistanceRegression(apart(points, points), targets, GIVEN)
    mean, deviation = model.predict(apart(new, points))

    assert mean == pytest.approx(peer_mean)
    # We also learn the signal's variance, which scales all deviations alike.
    assert deviation / deviation[0] == pytest.approx(peer_deviation / peer_deviation[0], rel=1e-5)


def test_marginal_likelihood_tells_signal_from_noise(wave):
    points, targets = wave
    noise = np.random.default_rng(1).normal(size=len(points))
    smooth = choose_hyperparameters(apart(points, points), targets)
    rough = choose_hyperparameters(apart(points, points), noise)
    assert smooth.noise < rough.noise


@pytest.mark.parametrize("length", [0.2, 1.0, 5.0])
def test_marginal_likelihood_recovers_the_length(length):
    rng = np.random.default_rng(3)
    points = rng.uniform(0, 60, 200)
    distances = apart(points, points)
    draw = np.linalg.cholesky(np.exp(-distances / length)) @ rng.normal(size=200)
    assert choose_hyperparameters(distances, draw, [0.2, 1.0, 5.0]).length == length


def test_intervals_cover_draws_from_the_prior():
    rng = np.random.default_rng(2)
    points = rng.uniform(0, 60, 600)
    values = 7 * np.linalg.cholesky(np.exp(-apart(points, points) / 2)) @ rng.normal(size=600)
    seen, new = points[:150], points[150:]
    model = DistanceRegression(apart(seen, seen), values[:150], Hyperparameters(2.0, 0.001))
    mean, deviation = model.predict(apart(new, seen))
    assert 0.83 < np.mean(np.abs(values[150:] - mean) < 1.645 * deviation) < 0.96


def test_an_indefinite_kernel_is_repaired(wave):
    points, targets = wave
    distances = apart(points, points) ** 3
    values, vectors = np.linalg.eigh(np.exp(-distances / GIVEN.length))
    assert values.min() < -GIVEN.noise
    clipped = (vectors * np.maximum(values, 0)) @ vectors.T
    weights = np.linalg.solve(clipped + GIVEN.noise * np.eye(30), targets - targets.mean())

    mean, deviation = DistanceRegression(distances, targets, GIVEN).predict(distances)

    assert mean == pytest.approx(targets.mean() + clipped @ weights)
    assert (deviation > 0).all()


@pytest.mark.parametrize("constant", [0.0, 0.1, 1e30])
def test_constant_targets_are_predicted_with_doubt_that_grows_with_distance(constant):
    points = np.arange(7.0)
    model = DistanceRegression(apart(points, points), np.full(7, constant))
    mean, deviation = model.predict(apart(np.array([6.0, 7.0, 20.0]), points))
    assert (mean == constant).all()
    assert 0 < deviation[0] < deviation[1] < deviation[2]


def test_duplicates_that_disagree_are_averaged():
    mean, deviation = DistanceRegression(np.zeros((4, 4)), [1, 2, 3, 6]).predict(np.zeros((1, 4)))
    assert mean == pytest.approx([3])
    assert np.isfinite(deviation).all()


@pytest.mark.parametrize("scale", [1.0, 1e200])
def test_two_rows_keep_their_order(scale):
    distances = np.array([[0.0, 1.0], [1.0, 0.0]])
    mean, deviation = DistanceRegression(distances, scale * np.array([1.0, 2.0])).predict(distances)
    assert scale <= mean[0] < mean[1] <= 2 * scale
    assert np.isfinite(deviation).all()


def test_one_row_is_enough():
    mean, _ = DistanceRegression(np.zeros((1, 1)), [5.0]).predict(np.array([[0.0], [3.0]]))
    assert list(mean) == [5, 5]


@pytest.mark.parametrize("targets", [[], [1.0, np.nan]])
def test_absent_targets_are_refused(targets):
    with pytest.raises(ValueError, match="finite"):
        DistanceRegression(np.zeros((len(targets),) * 2), targets)
