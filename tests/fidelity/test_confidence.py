import numpy as np
import pytest

from fidelity.distance_regression import Hyperparameters, choose_by_bound, confidence

POOL = np.array([0.1, 5.0, 5.1, -4.0])


def choose(alpha, pending=()):
    known = np.array([0.0, 1.0, *pending])
    choices = choose_by_bound(
        np.abs(known[:, None] - known),
        np.array([1.0, 0.0]),
        np.abs(POOL[:, None] - known),
        lambda row: np.abs(POOL - POOL[row]),
        Hyperparameters(length=4.0, noise=0.001),
        alpha,
    )
    return [POOL[choice.row] for choice in choices]


def test_the_schedule_grows_as_the_supplements_does():
    assert [confidence(t) for t in (0, 10, 100)] == pytest.approx([1.18, 2.49, 3.26], abs=0.005)


def test_without_doubt_the_best_mean_comes_first():
    assert choose(alpha=0)[0] == 0.1


def test_a_choice_removes_the_doubt_around_it():
    assert choose(alpha=1000)[:2] == [5.1, -4.0]


def test_so_does_a_pending_point():
    assert choose(alpha=1000, pending=[5.05])[0] == -4.0
