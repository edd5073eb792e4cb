import math

import numpy as np
import pytest

from benchmarks.live.__main__ import median_by, seconds_to
from benchmarks.noisy import true_ranks
from benchmarks.smooth import FUNCTIONS

HARTMANN_OPTIMUM = [0.20169, 0.150011, 0.476874, 0.275332, 0.311652, 0.6573]


def test_the_functions_have_no_regret_at_their_published_optima():
    among = np.full(20, 0.5)
    among[2::3] = HARTMANN_OPTIMUM
    optima = {
        "Branin": [(math.pi + 5) / 15, 2.275 / 15],
        "Hartmann-6": HARTMANN_OPTIMUM,
        "Hartmann-6 among 20 genes": among,
    }
    for name, point in optima.items():
        assert FUNCTIONS[name].regret(np.array(point)) == pytest.approx(0, abs=1e-5)


def test_a_loss_is_reached_when_the_median_search_has_it():
    searches = [[(1, 0.1)], [(2, 0.9), (5, 0.3)], []]
    assert (median_by(searches, 1), median_by(searches, 4)) == (math.inf, 0.9)
    assert (seconds_to(searches, 0.3), seconds_to(searches, 0.2)) == (5, math.inf)


def test_a_choice_ranks_by_its_true_worth_and_no_choice_ranks_last():
    assert true_ranks([[0, 2], [None, 1]], np.array([5.0, 9.0, 9.0, 1.0])).tolist() == [
        [3, 1],
        [4, 1],
    ]
