"""What advice does to `ladder`, on made-up tables. They test its logic, and not its quality."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest
from support.toy_searches import FULL, forgetful, hill, search

from evaluators.errors import InputError
from evo.core.history import EarlierSearch
from evo.core.rows import FitRow
from evo.spaces import SpaceSettings, build_space
from evo.strategies.ladder import Ladder
from fidelity.chain import priors
from fidelity.chain.links import Chain, Rows
from fidelity.chain.regression import Points
from fidelity.chain.trust import Panel, Trust
from fidelity.scores import normal_scores

TOP = {"x": 0.7, "y": 0.3}
ONE_RUNG = hill(epochs=[FULL])


def away(config):
    return np.hypot(config["x"] - TOP["x"], config["y"] - TOP["y"])


def source(name, key):
    rng = random.Random(name)
    configs = sorted(({"x": rng.random(), "y": rng.random()} for _ in range(30)), key=key)
    return EarlierSearch(name, 30, configs, normal_scores(-np.arange(30.0)).tolist())


GOOD, REVERSED = source("good", away), source("reversed", lambda config: -away(config))
SHUFFLED = source("shuffled", lambda config: 0)


def warm(columns, sources, kind=Ladder, **keys):
    class Warm(kind):
        def __init__(self, problem, history, options):
            super().__init__(replace(problem, sources=sources), history, options)

    return search("ladder", columns, subclass=Warm, **keys)


def standings(searched):
    return json.loads(searched.rows(FitRow)[-1].summary)["advisers"]


def test_a_good_source_leads_the_first_training_and_earns_trust():
    searched = warm(ONE_RUNG, [GOOD], budget=8, workers=1)
    assert away(searched.trainings[0][0].config) < 0.2
    assert standings(searched)["good"]["trust"] > 0


def test_a_reversed_source_is_found_out_within_a_few_trainings():
    searched = warm(ONE_RUNG, [REVERSED], budget=12, workers=1)
    distances = [away(candidate.config) for candidate, _, _ in searched.trainings]
    assert distances[0] > 0.6 and np.median(distances[6:]) < 0.3
    assert standings(searched)["reversed"]["trust"] < 0


def test_the_good_source_is_told_from_the_bad_ones_beside_it():
    found = standings(warm(ONE_RUNG, [SHUFFLED, REVERSED, GOOD], budget=12))
    assert found["good"]["trust"] > abs(found["shuffled"]["trust"])
    assert found["good"]["correlation"] > 0.5 > -0.5 > found["reversed"]["correlation"]


def test_a_good_source_gives_a_better_first_result():
    def first(searched):
        return away(next(r.candidate for r in searched.history.results if r.full).config)

    columns = hill(epochs=(1, FULL))
    assert first(warm(columns, [GOOD], budget=4)) < first(search("ladder", columns, budget=4))


def test_a_warm_search_decides_from_what_a_resume_would_give_it():
    stories = [warm(hill(), [GOOD], kind, budget=2).story for kind in (Ladder, forgetful(Ladder))]
    assert stories[0] == stories[1]


@pytest.mark.parametrize("near", [TOP, {"x": 0.0, "y": 0.95}])
def test_a_belief_is_tried_first_and_a_wrong_one_fades(near):
    genes = {name: {"near": value} for name, value in near.items()}
    searched = search("ladder", ONE_RUNG, tables={"space": {"genes": genes}}, budget=14, workers=1)
    assert searched.trainings[0][0].config == near
    assert away(searched.history.best.config) < 0.12


def test_a_starting_candidate_draws_the_first_trainings_towards_the_genes_that_it_gives():
    searched = search("ladder", ONE_RUNG, start=[{"x": 0.05}], budget=4, workers=4)
    advised = [
        c.config["x"] for c, _, reasons in searched.trainings if "look" not in reasons["why"]
    ]
    assert len(advised) == 3 and max(advised) <= 0.15


def test_a_few_results_overturn_the_trust_in_any_adviser_that_is_doubted():
    scores = np.array([2.0, 2.2, 1.8, 2.1, 1.9, 0.0, -0.5, 0.3])
    genes = np.random.default_rng(0).random((8, 3))

    def shares(worth, sign):
        rows = Rows(Points(genes, genes[:, :0]), scores[:, None], sign * scores[:, None])
        return Chain(rows, [np.arange(8)], [None], Trust.at_first([Panel(1, worth)])).trust.shares

    for worth in (priors.PROXIES._replace(chances=priors.DOUBTED), priors.SOURCES):
        assert shares(worth, 1) > 0.9 and shares(worth, -1) < -0.5


@pytest.fixture(scope="module")
def space():
    genes = {
        "lr": {"low": 1e-4, "high": 1e-2, "log": True},
        "Width": {"low": 16, "high": 64, "step": 16},
        "batch": {"choices": [8, 32, 64]},
        "act": {"choices": ["relu", 1.5]},
        "kernels": {"choices": [3, 5], "repeat": 2},
    }
    return build_space(SpaceSettings(name="nb201", genes=genes))


def test_a_config_of_the_space_is_encoded_as_the_space_does_it(space):
    configs = [space.sample(random.Random(seed)) for seed in range(5)]
    rows, shared = space.overlap.encode(list(map(space.overlap.genome, configs)))
    assert rows[:, shared] == pytest.approx(space.encode(configs)[:, shared])
    assert (~shared).sum() == 1  # that which says whether the list is active


def test_a_foreign_config_keeps_its_place_and_moves_to_the_nearest_candidate(space):
    foreign = {
        "lr": 0.1,
        "width": 35,
        "batch": 60,
        "act": "1.5",
        "kernels": [5],
        "arch": "?",
        "z": 1,
    }
    genome, other = space.overlap.genome(foreign), space.sample(random.Random(0))
    nearest = space.placer((), random.Random(0))(space.overlap.nearest(genome, space.genome(other)))
    expected = {
        "lr": 0.01,
        "Width": 32,
        "batch": 64,
        "act": 1.5,
        "kernels": [5, other["kernels"][1]],
    }
    assert nearest == other | expected
    (row,), shared = space.overlap.encode([space.overlap.genome({"lr": 0.1, "act": "gelu"})])
    assert row[shared] == pytest.approx([1.5])


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"genes": {"x": {"low": 1, "high": 9, "near": 10}}}, "from 1 to 9, not 10"),
        ({"genes": {"x": {"choices": [2, 8], "near": "2"}}}, "from 2 to 8, not '2'"),
        ({"genes": {"x": {"choices": ["relu"], "near": "rellu"}}}, "Did you mean 'relu'"),
        ({"genes": {"x": {"log": True, "near": 1}}}, "a gene needs either"),
        ({"genes": {"x": {"choices": [1]}}, "near": "a"}, "for a built-in architecture"),
        ({"name": "nb201", "near": "nonsense"}, "near: "),
    ],
)
def test_a_belief_outside_the_space_is_refused(given, complaint):
    with pytest.raises(ValueError, match=complaint):
        SpaceSettings(**given)


@pytest.mark.parametrize(
    ("gene", "complaint"),
    [
        ({"z": {"near": 0.5}}, "no column gene:z"),
        ({"x": {"near": 7}}, "from 0.0 to 0.95, not 7"),
        ({"x": {"low": 0, "high": 1, "near": 0.5}}, "Only its near may stay"),
    ],
)
def test_a_belief_outside_the_table_is_refused(gene, complaint):
    with pytest.raises(InputError, match=complaint):
        search("ladder", ONE_RUNG, tables={"space": {"genes": gene}}, budget=1)
