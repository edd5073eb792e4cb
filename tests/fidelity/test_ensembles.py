import numpy as np
import pytest

from fidelity.ensembles import cross_validated, select

ROWS = 600


def squared(predictions):
    """The truth is zero everywhere."""
    return float(np.mean(predictions**2))


def test_weights_near_the_inverse_variances_of_independent_errors():
    rng = np.random.default_rng(0)
    models = [scale * rng.normal(size=20_000) for scale in (1, 2**0.5, 30)]
    chosen = select(models, squared)
    assert chosen.weights == {0: pytest.approx(2 / 3, abs=0.03), 1: pytest.approx(1 / 3, abs=0.03)}


@pytest.mark.parametrize("partial", [0, 25])
def test_the_estimate_is_no_better_than_what_the_members_do_on_new_rows(partial):
    gaps = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        errors = rng.normal(size=(30, 20 * ROWS)) + rng.normal(size=20 * ROWS)
        errors[30 - partial :] *= 1.1
        models = [own[: ROWS // 5 if n >= 30 - partial else ROWS] for n, own in enumerate(errors)]
        weights = select(models, squared).weights
        blend = sum(weight * errors[index] for index, weight in weights.items())
        # What all the models share is as hard for any of them, on the old rows and on the new.
        luck = squared(errors[:, :ROWS].mean(axis=0)) - squared(errors[:, ROWS:].mean(axis=0))
        expected, _ = cross_validated(models, squared, np.arange(ROWS))
        gaps.append(expected - luck - squared(blend[ROWS:]))
    assert -0.03 < np.mean(gaps) < 0.1
