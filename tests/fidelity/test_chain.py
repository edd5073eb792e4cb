import numpy as np
import pytest
from scipy.optimize import approx_fprime

from fidelity.chain.links import Chain, Rows
from fidelity.chain.projection import heading, projected
from fidelity.chain.proposals import REACH, ascend, spaced, spread_out
from fidelity.chain.ranges import RungErrors
from fidelity.chain.regression import (
    CoefficientPrior,
    Kernel,
    Points,
    Regression,
    Sample,
    negative_log_likelihood,
    plain_kernel,
    tune,
)
from fidelity.chain.scale import RankedScale
from fidelity.chain.side_models import CostModel, ViabilityModel
from fidelity.gp import GaussianProcess
from fidelity.scores import HUGE, normal_scores, rank_correlation


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def plain(columns):
    return Points(columns, columns[:, :0])


def sample_of(points, targets):
    return Sample(
        points, np.ones((len(points), 1)), targets, CoefficientPrior(np.zeros(1), np.ones(1))
    )


def rows_of(genes, values, proxies=None):
    count = len(values)
    proxies = np.zeros((count, 0)) if proxies is None else proxies
    return Rows(plain(genes), proxies, values)


def chain_of(rows):
    training = [np.flatnonzero(np.isfinite(rung)) for rung in rows.values.T]
    return Chain(rows, training, [None] * len(training))


def test_the_likelihoods_gradient_matches_finite_differences(rng):
    points = Points(rng.random((20, 3)), rng.random((20, 4)))
    sample, logs = sample_of(points, rng.normal(size=20)), rng.normal(size=6) - 1
    distances = points.graph_distances(points)
    numeric = approx_fprime(
        logs, lambda logs: negative_log_likelihood(sample, Kernel(logs), distances)[0]
    )
    assert negative_log_likelihood(sample, Kernel(logs), distances)[1] == pytest.approx(
        numeric, abs=1e-4
    )


def test_leave_one_out_errors_are_those_of_refitting(rng):
    points, targets = plain(rng.random((12, 2))), rng.normal(size=12)
    kernel = plain_kernel(points)
    rest = Regression(sample_of(points[np.arange(1, 12)], targets[1:]), kernel)
    (mean,), _ = rest.predict(points[np.arange(1)], np.ones((1, 1)))
    errors = Regression(sample_of(points, targets), kernel).leave_one_out_errors()
    assert errors[0] == pytest.approx(targets[0] - mean)


def test_tuning_finds_the_one_gene_that_matters(rng):
    points = plain(rng.random((60, 5)))
    kernel, _ = tune(sample_of(points, np.sin(6 * points.columns[:, 2])), plain_kernel(points))
    assert kernel.logs[2] > np.delete(kernel.logs[:5], 2).max() + 2


def test_full_runs_teach_where_short_runs_mislead(rng):
    genes = rng.random((200, 2))
    short, final = genes.sum(axis=1), genes[:, 0] - genes[:, 1]
    values = np.column_stack([short, np.where(np.arange(200) < 20, final, np.nan)])
    rows = rows_of(genes, values)
    assert rank_correlation(chain_of(rows).predict(rows).means[20:], final[20:]) > 0.85


def test_doubt_shrinks_with_each_rung_climbed(rng):
    genes = rng.random((40, 2))
    values = genes[:, :1] + rng.normal(0, 0.1, (40, 3)).cumsum(axis=1)
    genes[:4] = genes[0]
    for climbed in range(3):
        values[climbed, climbed:] = np.nan
    rows = rows_of(genes, values)
    variances = chain_of(rows).predict(rows).variances[:4]
    assert (np.diff(variances) < 0).all() and variances[3] == 0


def test_trust_follows_each_proxys_worth_and_sign(rng):
    truth = rng.normal(size=80)
    noisy = np.outer(truth, [1, -1, 0]) + rng.normal(0, 0.5, (80, 3))
    rows = rows_of(rng.random((80, 2)), truth[:, None], proxies=normal_scores(noisy))
    honest, contrary, junk = chain_of(rows).earned()
    assert honest > 0.25 and contrary < -0.25 and abs(junk) < 0.12


@pytest.mark.parametrize(
    "values",
    [[3.0], [2.0, 2.0, 2.0], [1.0, 2.0], [-HUGE, 0.0, 1e-300, 1.0, HUGE], [0, 0, 0, 1.0]],
)
def test_scales_keep_the_order_of_awkward_values_and_invert(values):
    values = np.array(values)
    scale = RankedScale(values)
    scores = scale.scores(values)
    assert (np.sign(np.diff(scores)) == np.sign(np.diff(values))).all()
    assert np.abs(scores).max() < 3
    assert scale.values(scores) == pytest.approx(values)


def test_a_batch_avoids_twins_of_pending_and_picked_rows():
    twins = np.kron(np.eye(3), np.ones((2, 2)))
    promise = np.array([0.3, 0.3, 0.2, 0.2, 0.1, 0.1])
    picks = spread_out(promise, np.ones(6), twins, noise=0.01, pending=1, count=3, optimism=1.0)
    assert picks.tolist() == [2, 4, 1]


def test_viability_finds_a_failing_region_but_none_in_random_failures(rng):
    points, probes = plain(2 * rng.random((120, 2))), plain(np.array([[0.6, 1.0], [1.8, 1.0]]))
    safe, doomed = ViabilityModel(points, points.columns[:, 0] < 1.4, None).chances(probes)
    assert safe > 0.95 and doomed < 0.05
    assert ViabilityModel(points, rng.random(120) < 0.8, None).chances(probes).min() > 0.55


def test_a_covariance_that_lapack_cannot_factor_is_repaired():
    indefinite = np.array([[1.0, 2.0], [2.0, 1.0]])
    process = GaussianProcess(indefinite, 0.01, np.ones(2))
    means, _ = process.predict(indefinite, 1.0)
    assert means == pytest.approx([3 / 3.01] * 2)
    assert process.log_determinant == pytest.approx(np.log(3.01 * 0.01))


def test_only_a_smooth_function_leaves_the_ranked_scale(rng):
    genes = rng.random((30, 2))
    bowl = -((genes - 0.4) ** 2).sum(axis=1, keepdims=True)
    smooth, rough = (
        chain_of(rows_of(2 * genes, bowl + rng.normal(0, noise, (30, 1)))).links[0]
        for noise in (0, 0.05)
    )
    assert smooth.tuning.scale != "ranked" == rough.tuning.scale
    assert smooth.scale.values(smooth.scale.scores(bowl)) == pytest.approx(bowl)


def test_ascent_reaches_a_near_peak_and_stops_short_of_a_far_one():
    found = ascend(lambda x: -((x - 0.6) ** 2).sum(axis=-1), np.array([[0.5, 0.7], [0.1, 0.6]]))
    assert found == pytest.approx(np.array([[0.6, 0.6], [0.1 + REACH, 0.6]]), abs=1e-3)


def test_a_heading_is_the_slope_that_jitter_cannot_explain(rng):
    rising = {epoch: 2 * np.log(epoch) for epoch in range(1, 40)}
    assert heading(rising, 20, 1.0) == (pytest.approx(2), False)
    assert heading(rising, 20, -1.0) == (pytest.approx(-2), True)
    assert heading(rising, 2, 1.0) == (0, False)
    jittery = {epoch: (-1) ** epoch for epoch in range(1, 40)}
    assert heading(jittery, 20, 1.0) == (pytest.approx(0, abs=0.05), False)


def test_a_projection_puts_a_riser_before_a_leader_that_falls():
    values = np.array([[0.9, np.nan], [0.6, np.nan], [0.1, np.nan], [0.7, 0.8]])
    slopes = np.array([[-0.1, 0], [0.2, 0], [1e6, 0], [0, 5]])
    ahead = projected(values, slopes, (3, 9))
    assert ahead[0, 0] < ahead[1, 0] < ahead[2, 0] <= 1.1 + 1e-9
    assert ahead[3].tolist() == [0.7, 0.8]


def errors_of(rng, *noises):
    """Each rung's value is the one below plus its own noise, and the genes say nothing."""
    values = np.cumsum(rng.normal(size=(150, 1 + len(noises))) * [1, *noises], axis=1)
    return RungErrors.of(chain_of(rows_of(rng.random((150, 2)), values)), values.shape[1]), values


def test_a_rungs_mae_is_that_of_predictions_for_unseen_candidates(rng):
    errors, values = errors_of(rng, 0.7, 0.3)
    chain = chain_of(rows_of(rng.random((150, 2)), values))
    unseen = np.cumsum(rng.normal(size=(2000, 3)) * [1, 0.7, 0.3], axis=1)
    for level in (-1, 0, 1):
        known = np.where(np.arange(3) <= level, unseen, np.nan)
        means = chain.predict(rows_of(rng.random((2000, 2)), known)).means
        truth = np.abs(means - chain.scores(unseen[:, -1])).mean()
        assert errors.mae(level) == pytest.approx(truth, rel=0.2)


def test_a_rung_that_says_little_of_the_next_is_passed_over(rng):
    costs = [1 / 9, 1 / 3, 1]
    assert errors_of(rng, 0.5, 0.5)[0].stops(costs, 0.045) == (0, 1, 2)
    assert errors_of(rng, 20, 5)[0].stops(costs, 0.045) == (1, 2)


def test_the_most_promising_of_each_crowd_is_kept():
    points, none = np.array([[0.05], [0.5], [0.55], [0.9], [0.3]]), np.zeros(5, bool)
    assert spaced(points, none, np.zeros((1, 1)), gap=0.1, count=2) == [1, 3]
    assert spaced(points, none, np.zeros((0, 1)), gap=0.1, count=9) == [0, 1, 3, 4]


@pytest.mark.parametrize(
    ("third", "last", "kept"), [(-0.06, False, [1, 2, 3]), (-0.5, True, [2, 3])]
)
def test_the_gap_yields_only_where_it_would_leave_no_promising_candidate(third, last, kept):
    points, is_promising = np.array([[0.01], [0.05], [third], [0.9]]), np.array([1, 1, 1, last])
    assert spaced(points, is_promising, np.zeros((1, 1)), gap=0.1, count=9) == kept


@pytest.mark.parametrize("power", [1, 0.5])
def test_prices_are_learnt_from_short_jobs(rng, power):
    genes, shares = 2 * rng.random((40, 2)), rng.choice([1 / 27, 2 / 27, 2 / 9], 40)
    prices = CostModel(plain(genes), shares, 10 ** genes[:, 0] * shares**power)
    assert prices.power == pytest.approx(power, abs=0.1)
    probes = plain(np.array([[0.2, 1], [1.8, 1]]))
    assert prices.of_full_training(probes) == pytest.approx([10**0.2, 10**1.8], rel=0.35)
