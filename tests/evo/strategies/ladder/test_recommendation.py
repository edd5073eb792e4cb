"""Made-up noise, which tests the logic and says nothing of quality."""

import random
from collections import Counter

import numpy as np
import pytest
from support.toy_searches import FULL, hill, search

import evo
from evo.strategies.recommendation import recommend
from fidelity.chain.regression import Points
from fidelity.selection import TrueValuePosterior, settled

EPOCHS = range(1, FULL + 1)


def test_where_curves_are_smooth_it_is_the_best():
    columns = hill(6, EPOCHS)
    history = search("random", columns, budget=36).history
    advice = recommend(history)
    assert (advice.candidate, advice.expected) == (history.best, pytest.approx(history.best.value))
    assert (advice.noise, advice.chance, advice.trainings) == (0, 1, 1)


@pytest.mark.parametrize(("sign", "direction"), [(1, "maximize"), (-1, "minimize")])
def test_a_lucky_last_epoch_does_not_win(sign, direction):
    columns, rng = hill(6, EPOCHS), np.random.default_rng(0)
    for epoch in EPOCHS:
        columns[f"score@{epoch}"] += rng.normal(0, 0.03, 36)
    columns[f"score@{FULL}"][14] = columns[f"score@{FULL}"].max() + 0.01
    columns = {name: sign * c if "@" in name else c for name, c in columns.items()}
    history = search("random", columns, budget=36, direction=direction).history
    advice = recommend(history)
    assert history.best.config == pytest.approx({"x": 2 / 6, "y": 2 / 6})
    assert advice.candidate.config == pytest.approx({"x": 4 / 6, "y": 2 / 6})
    assert sign * advice.expected == pytest.approx(0.95, abs=0.1)


def test_jitter_is_measured_and_a_smooth_curve_has_none():
    smooth = [1 / np.arange(10, 30) + level for level in range(20)]
    noisy = smooth + np.random.default_rng(0).normal(0, 0.1, (20, 20))
    assert settled(np.arange(20.0), smooth)[1] == 0
    assert settled(noisy[:, -1], list(noisy))[1] == pytest.approx(0.1, rel=0.25)


def test_repeats_overrule_one_lucky_result_and_make_the_winner_surer():
    points = Points(np.eye(4), np.zeros((4, 0)))

    def contest(first, second):
        results = [np.array(values) for values in (first, second, [0.5], [0.4])]
        return TrueValuePosterior(points, results, 0.05, np.zeros(0))

    once, often = contest([0.92], [0.9]), contest([0.92, 0.8, 0.78], [0.9, 0.91, 0.89])
    assert (once.winner, often.winner) == (0, 1)
    assert 0.5 < once.chance() < 0.7 and often.chance() > 0.9
    assert set(once.worth_repeating()) == {0, 1}


@pytest.mark.parametrize("noise", [0, 0.05])
def test_ladder_pays_for_repeats_only_where_it_sees_noise(tmp_path, noise):
    trained = Counter()

    async def train(job):
        trained[job.key] += 1
        return (job.config["x"] - 0.3) ** 2 + random.Random(job.seed).gauss(0, noise)

    genes = {"x": {"low": 0.0, "high": 1.0}}
    settings = {"direction": "minimize", "budget": 40, "workers": 1, "seed": 0}
    evo.search(genes, train, **settings, dir=tmp_path, progress=False)
    assert trained.total() == 40
    assert 40 - len(trained) in ((1, 2) if noise else (0,))
