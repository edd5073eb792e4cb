import math

import pytest

from fidelity.mpenas import effective_range, next_rung, portions, round_up

PREDICTIONS = [89.0, 91.5, 90.0, 91.0, 85.0, 90.5, 70.0]
SIZES = (5, 12, 25, 50, 100)


@pytest.mark.parametrize(
    ("mae", "options", "expected"),
    [
        (0.25, {}, 3),  # 0.25 / 0.2 reaches down to 90.25
        (0.25, {"risk": 0.5}, 2),  # down to 91.0, which counts
        (0.25, {"preserve": 3}, 4),  # from 90.5 down to 89.25
        (0.0, {}, 1),
        (1.0, {}, 5),
        (10.0, {}, 7),
        (math.nan, {}, 7),
        (0.0, {"preserve": 9}, 7),
    ],
)
def test_effective_range(mae, options, expected):
    assert effective_range(PREDICTIONS, mae, **options) == expected


def test_ties_cannot_be_told_apart():
    assert effective_range([1.0, 1.0, 1.0, 0.0], mae=0.0) == 3


@pytest.mark.parametrize(
    ("population", "sizes"), [(100, SIZES), (25, (1, 3, 6, 12, 25)), (4, (1, 2, 4)), (1, (1,))]
)
def test_portions_scale_with_the_population(population, sizes):
    assert portions(population) == sizes


def test_ranges_round_up_to_a_portion():
    assert [round_up(count, SIZES) for count in (1, 5, 6, 51, 130)] == [5, 5, 12, 100, 130]


def test_a_generation_by_hand():
    ranges = {0: 80, 4: 41, 8: 30, 16: 26, 32: 9, 64: 7, 128: 3}
    survivors, reached, cuts = 100, -1, []
    while True:
        above = [(rung, count) for rung, count in ranges.items() if rung > reached]
        reached = next_rung(survivors, above, SIZES)
        if reached is None:
            break
        survivors = round_up(ranges[reached], SIZES)
        cuts.append((reached, survivors))
    assert cuts == [(4, 50), (32, 12), (128, 5)]


def test_no_rung_is_chosen_when_none_would_cut():
    assert next_rung(100, [(0, 90), (12, 51)], SIZES) is None
