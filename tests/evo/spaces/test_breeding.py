import os
import random
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest

from evo.spaces import SpaceSettings, build_space
from evo.spaces.builtin import NAMES
from evo.strategies.breeding import Breeder, Operators

GENES = {
    "block": {"choices": ["conv", "attention"]},
    "heads": {"choices": [2, 4, 8], "when": {"block": ["attention"]}},
    "first": {"choices": ["relu", "gelu", "tanh"]},
    "second": {"choices": ["relu", "gelu", "tanh"]},
    "width": {"low": 16, "high": 512, "log": True},
    "lr": {"low": 1e-4, "high": 1e-1, "log": True},
}
SETTINGS = {name: {"name": name} for name in NAMES} | {
    "genes": {"genes": GENES},
    "both": {"name": "nb201", "genes": GENES},
}


def space_of(**settings):
    return build_space(SpaceSettings(**settings))


def generations(space, seed=0):
    rng, taken = random.Random(seed), set()
    breeder = Breeder(space, taken)
    proposals = breeder.random(20, rng)
    for breed in (breeder.offspring, breeder.mutants) * 2:
        taken.update(proposal.identity for proposal in proposals)
        proposals += breed([proposal.config for proposal in proposals[-20:]], 40, rng)
    return proposals


def drain(space, count):
    rng, taken, found = random.Random(0), set(), []
    breeder = Breeder(space, taken)
    while brood := breeder.offspring([p.config for p in found[:10]], count, rng):
        found += brood
        taken.update(proposal.identity for proposal in brood)
    assert breeder.random(1, rng) == breeder.mutants([found[0].config], 1, rng) == []
    assert len(found) == len(taken)
    return found


def test_blended_children_lie_along_the_valley_of_their_parents():
    space = space_of(genes={name: {"low": 0.0, "high": 1.0} for name in "xy"})
    parents = [{"x": x, "y": 1 - x} for x in np.linspace(0.4, 0.6, 9).tolist()]
    children = Breeder(space, set()).blended(parents, 200, random.Random(0), spread=2)
    x, y = np.transpose([(child.config["x"], child.config["y"]) for child in children])
    assert len(x) > 190 and x + y == pytest.approx(1)
    assert x.min() < 0.4 < np.median(x) < 0.5 < 0.6 < x.max()  # the best parents weigh most


@pytest.mark.parametrize("name", SETTINGS)
def test_children_are_valid_new_and_bred(name):
    space = space_of(**SETTINGS[name])
    proposals = generations(space)
    assert len({proposal.identity for proposal in proposals}) == len(proposals) == 180
    for index, proposal in enumerate(proposals):
        assert space.validate(proposal.config) == proposal.config
        assert proposal.key == space.key(proposal.config)
        assert bool(proposal.parents) == (index >= 20)
        assert set(proposal.parents) <= {earlier.key for earlier in proposals[:index]}
    rows = space.encode([proposal.config for proposal in proposals])
    assert len(np.unique(rows, axis=0)) == len(proposals)
    assert space.encode([]).shape == (0, rows.shape[1])
    assert space.graph_features([]).shape[1] == space.graph_features([proposals[0].config]).shape[1]


def test_a_child_is_not_its_parent_even_if_that_is_not_taken():
    breeder = Breeder(space_of(genes={"x": {"choices": ["a", "b"]}}), set())
    for breed in (breeder.offspring, breeder.mutants):
        assert [p.config for p in breed([{"x": "a"}], 5, random.Random(0))] == [{"x": "b"}]


def test_breeding_neither_reads_nor_moves_the_global_generator():
    random.seed(1)
    state, first = random.getstate(), generations(space_of(**SETTINGS["both"]))
    assert random.getstate() == state
    random.seed(2)
    assert generations(space_of(**SETTINGS["both"])) == first


def test_threads_and_warm_caches_change_nothing():
    alone = [generations(space_of(**SETTINGS["both"]), seed) for seed in range(4)]
    space = space_of(**SETTINGS["both"])
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda seed: generations(space, seed), [*range(4)] * 2)) == alone * 2


def test_the_hash_seed_changes_nothing():
    code = (
        "from test_breeding import *\n"
        "for settings in SETTINGS.values():\n"
        "    space = space_of(**settings)\n"
        "    configs = [proposal.config for proposal in generations(space)]\n"
        "    print(configs, space.encode(configs[-3:]).tolist())\n"
        "    print(space.graph_features(configs[-3:]).tolist())"
    )
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", code],
            env=os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": os.path.dirname(__file__)},
        )
        for seed in "12"
    )
    assert first == second


def test_selection_weighs_each_rank_nine_tenths_of_the_one_before():
    counts = Counter(islice(Operators(random.Random(0)).ranks(5), 20_000))
    weights = 0.9 ** np.arange(5)
    shares = [counts[rank] / 20_000 for rank in range(5)]
    assert shares == pytest.approx(weights / weights.sum(), abs=0.01)


def test_most_offspring_only_recombine_their_parents():
    space = space_of(genes={f"g{i}": {"low": 0, "high": 1000 + i} for i in range(10)})
    parents = [dict.fromkeys(space.sample(random.Random(0)), value) for value in (0, 1)]
    brood = Breeder(space, set()).offspring(parents, 200, random.Random(0))
    recombined = sum(set(child.config.values()) == {0, 1} for child in brood)
    assert 90 < recombined < 160


def test_swaps_stay_within_genes_of_one_kind():
    space = space_of(genes=GENES)
    before = {"block": "conv", "first": "relu", "second": "tanh", "width": 16, "lr": 0.01}
    swapped = space.genome(before | {"first": "tanh", "second": "relu"})
    outcomes = set()
    for seed in range(20):
        genome = space.genome(before)
        Operators(random.Random(seed)).swap(genome, space.swappable)
        outcomes.add(tuple(genome))
    assert outcomes == {tuple(space.genome(before)), tuple(swapped)}


@pytest.mark.parametrize(("edits", "changed"), [(1, {1}), (3, {1, 2, 3})])
def test_a_mutant_changes_few_genes(edits, changed):
    space = space_of(genes={name: {"low": 0.0, "high": 1.0} for name in "abcde"})
    parent = dict.fromkeys("abcde", 0.5)
    brood = Breeder(space, set()).mutants([parent], 100, random.Random(0), edits)
    assert {sum(value != 0.5 for value in p.config.values()) for p in brood} == changed


def test_a_float_mostly_moves_a_little_and_sometimes_far():
    breeder = Breeder(space_of(genes={"x": {"low": 0.0, "high": 1.0}}), set())
    moves = [p.config["x"] for p in breeder.mutants([{"x": 0.0}], 500, random.Random(0))]
    assert 0 < np.median(moves) < 0.08
    assert max(moves) > 0.9


def test_an_nb101_mutant_can_gain_a_node():
    breeder = Breeder(space_of(name="nb101"), set())
    brood = breeder.mutants([{"arch": "010001000:input+maxpool3x3+output"}], 8, random.Random(0))
    assert any(child.parents and child.key.count("+") == 3 for child in brood)


def test_a_built_in_space_is_exhausted_up_to_equivalence():
    space = space_of(name="transnas-micro")
    assert {p.identity for p in drain(space, 200)} == set(map(space.identity, space.configs()))


def test_exhaustion_finds_candidates_that_sampling_would_miss():
    genes = {
        "a": {"low": 1, "high": 300, "log": True},
        "b": {"low": 1, "high": 50, "when": {"a": 300}},
    }
    assert len(drain(space_of(genes=genes), 25)) == 299 + 50


def test_a_float_range_with_few_numbers_in_it_is_exhausted():
    genes = {"x": {"low": 1.0, "high": 1.0 + 2**-51}, "y": {"low": 2.5, "high": 2.5}}
    assert len(drain(space_of(genes=genes), 2)) == 3


def test_an_endless_space_behind_a_rare_condition_is_never_exhausted():
    genes = {
        "a": {"low": 1, "high": 999, "log": True},
        "x": {"low": 0.0, "high": 1.0, "when": {"a": 999}},
    }
    space = space_of(genes=genes)
    taken = {space.identity({"a": a}) for a in range(1, 999)}
    assert [p.config["a"] for p in Breeder(space, taken).random(5, random.Random(0))] == [999] * 5
