import math

import numpy as np
import pytest

from fidelity.mpenas import curve_features


def test_features_of_a_curve_that_gains_two_per_e_fold():
    curve = {epoch: 10 + 2 * math.log(epoch) for epoch in range(19, 0, -1)}
    values = [curve[epoch] for epoch in range(1, 9)]
    expected = [values[-1], np.mean(values), np.mean(values[5:]), 2]
    assert curve_features(curve, 8) == pytest.approx(expected)


def test_only_the_last_epoch_was_reported():
    assert list(curve_features({12: 80.0}, 12)) == [80, 80, 80, 0]


def test_reports_that_are_not_finite_are_left_out():
    curve = {1: 4.0, 2: math.inf, 3: math.nan, 4: 2.0}
    assert curve_features(curve, 4) == pytest.approx([2, 3, 2, -2 / math.log(4)])


@pytest.mark.parametrize("curve", [{}, {3: 1.0}])
def test_nothing_is_known_before_the_first_report(curve):
    assert np.isnan(curve_features(curve, 2)).all()
