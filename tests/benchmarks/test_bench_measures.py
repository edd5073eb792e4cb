import math

import numpy as np
import pytest

from benchmarks.runs import Trace
from benchmarks.suites.functions import FUNCTIONS
from benchmarks.suites.live import median_by, seconds_to
from benchmarks.suites.tables import NO_CHOICE, true_ranks

HARTMANN_OPTIMUM = [0.20169, 0.150011, 0.476874, 0.275332, 0.311652, 0.6573]


def test_the_functions_have_no_regret_at_their_published_optima():
    among = np.full(20, 0.5)
    among[2::3] = HARTMANN_OPTIMUM
    optima = {
        "branin": [(math.pi + 5) / 15, 2.275 / 15],
        "hartmann6": HARTMANN_OPTIMUM,
        "hartmann6-in-20": among,
    }
    for name, point in optima.items():
        assert FUNCTIONS[name].regret(np.array(point)) == pytest.approx(0, abs=1e-5)


def test_a_loss_is_reached_when_the_median_search_has_it():
    searches = [Trace([1], [0.1]), Trace([2, 5], [0.9, 0.3]), Trace([], [])]
    assert (median_by(searches, 1), median_by(searches, 4)) == (math.inf, 0.9)
    assert (seconds_to(searches, 0.3), seconds_to(searches, 0.2)) == (5, math.inf)


def test_a_choice_ranks_by_its_true_worth_and_no_choice_ranks_last():
    assert true_ranks([[0, 2], [NO_CHOICE, 1]], np.array([5.0, 9.0, 9.0, 1.0])).tolist() == [
        [3, 1],
        [4, 1],
    ]
