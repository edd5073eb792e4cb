import itertools
import random
import re

import numpy as np
import pytest

from evaluators.architectures import nb101
from evaluators.errors import InputError
from evo.spaces import SpaceSettings, build_space, table_space
from evo.spaces.builtin import NAMES
from evo.spaces.table import SEARCHED_ROWS
from evo.strategies.breeding import Breeder

MACRO = SpaceSettings(name="transnas-macro")
SWEEP = {
    "block": ["conv", "conv", "attention", "attention"],
    "heads": [None, None, 2, 8],
    "lr": [1e-6, 1.0, 1e-3, 1e-3],
}


def some_archs(name, count):
    breeder = Breeder(build_space(SpaceSettings(name=name)), set())
    return [proposal.key for proposal in breeder.random(count, random.Random(1))]


def search(space, rounds, count):
    rng, taken = random.Random(0), set()
    breeder = Breeder(space, taken)
    found = breeder.random(2, rng)
    for breed in itertools.islice(itertools.cycle([breeder.offspring, breeder.mutants]), rounds):
        taken.update(proposal.identity for proposal in found)
        found += breed([proposal.config for proposal in found[:10]], count, rng)
    return found


@pytest.mark.parametrize("name", NAMES)
def test_a_partial_table_gives_each_allowed_row_once(name):
    archs, allowed = some_archs(name, 90), np.arange(90) % 3 > 0
    space = table_space(SpaceSettings(name=name), archs, {}, allowed)
    found = search(space, 8, 10)
    assert sorted(space.row(p.key) for p in found) == np.flatnonzero(allowed).tolist()
    assert all(p.config == {"arch": archs[space.row(p.key)]} for p in found)
    assert sum(bool(p.parents) for p in found) > 50
    assert np.isfinite(space.graph_features([p.config for p in found])).all()


def test_twins_are_separate_rows():
    space = table_space(
        SpaceSettings(name="transnas-micro"), ["64-41414-3_00_010", "64-41414-0_00_300"], {}
    )
    assert len(Breeder(space, set()).random(5, random.Random(0))) == 2


def test_an_nb101_row_is_found_under_any_numbering():
    text = "0110000100010000:input+conv3x3-bn-relu+maxpool3x3+output"
    space = table_space(SpaceSettings(name="nb101"), [text], {})
    twins = [space.validate(str(twin)) for twin in nb101.parse(text).renumberings()]
    assert twins == [{"arch": text}] * 2


def test_a_row_written_with_a_dead_node_has_the_key_of_the_pruned_cell():
    dead_end = "0110000000010000:input+conv3x3-bn-relu+maxpool3x3+output"
    space = table_space(SpaceSettings(name="nb101"), [dead_end], {})
    assert space.row("010001000:input+maxpool3x3+output") == 0


def test_gene_columns_are_ranked_and_blank_where_inactive():
    space = table_space(None, None, SWEEP)
    configs = list(space.configs())
    assert configs[0] == {"block": "conv", "lr": 1e-6}
    assert [space.row(space.key(space.validate(config))) for config in configs] == [0, 1, 2, 3]
    assert space.encode(configs)[:, -1].tolist() == [0, 1, 0.5, 0.5]
    assert len(search(space, 4, 1)) == 4


def test_true_and_one_are_different_rows():
    space = table_space(None, None, {"x": [True, 1]})
    assert [space.row('{"x":true}'), space.row('{"x":1}')] == [0, 1]


def test_an_arch_column_may_stand_beside_genes():
    space = table_space(
        MACRO, ["64-2311-basic", "64-2311-basic ", "64-4111-basic"], {"lr": [1, 2, 2]}
    )
    assert space.row('{"arch":"64-2311-basic","lr":2}') == 1
    assert len(search(space, 3, 1)) == 3
    with pytest.raises(KeyError):
        space.row('{"arch":"64-4111-basic","lr":3}')


def test_a_child_that_the_table_lacks_moves_to_the_nearest_free_row():
    space = table_space(None, None, {"x": [0, 1, 2, 3, 4], "y": [0, 1, 2, 3, 4]})
    missing = space.genome({"x": 0, "y": 1})
    place = space.placer({'{"x":0,"y":0}', '{"x":1,"y":1}'}, random.Random(0))
    assert [place(missing) for _ in range(4)] == [*list(space.configs())[2:], None]


def test_a_table_longer_than_the_search_is_bred_alike_from_warm_and_cold():
    x, y = np.random.default_rng(0).random((2, 3 * SEARCHED_ROWS)).tolist()
    space = table_space(None, None, {"x": x, "y": y})
    cold = search(space, 4, 10)
    assert search(space, 4, 10) == cold
    brood = Breeder(space, set()).mutants([cold[0].config], 50, random.Random(0))
    gaps = np.abs(space.encode([p.config for p in brood]) - space.encode([cold[0].config]))
    assert np.median(gaps.sum(axis=1)) < 0.15


def test_a_long_table_is_parsed_lazily_and_still_names_a_malformed_row():
    cells = itertools.islice(build_space(SpaceSettings(name="nb101")).configs(), 40_000)
    archs = [config["arch"] for config in cells]
    archs[1] = "0000:input+output"
    space = table_space(SpaceSettings(name="nb101"), archs, {})
    with pytest.raises(InputError, match=r"Row 2 of the table: .*no path"):
        space.config(1)


def test_a_typed_candidate_must_be_an_allowed_row():
    space = table_space(None, None, SWEEP, np.array([True, False, True, True]))
    with pytest.raises(InputError, match="breaks a constraint"):
        space.validate({"block": "conv", "lr": 1})
    with pytest.raises(InputError, match="has no row"):
        space.validate({"block": "conv", "lr": 1e-3})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((MACRO, ["64-2311-basic", "64-2315-basic"], {}), "Row 2 of the table: '64-2315-basic'"),
        ((MACRO, ["64-2311-basic", " 64-2311-basic"], {}), "Rows 1 and 2"),
        ((MACRO, ["64-2311-basic"], {}, np.array([False])), "meets the constraints"),
        ((MACRO, ["64-2311-basic"], {"arch": [1]}), "Rename the gene"),
        ((None, ["64-2311-basic"], {}), "set [space] name"),
        ((MACRO, None, SWEEP), "no arch column"),
        ((SpaceSettings(genes={"lr": {"choices": [1]}}), None, SWEEP), "remove 'lr'"),
        ((None, None, {}), "needs an arch column or gene: columns"),
        ((None, None, {"x": [1, 2], "y": [None, None]}), "gene:y is empty"),
        ((None, None, {"x": [*range(10_000), "n/a"]}), "not all are numbers ('n/a')"),
    ],
)
def test_a_table_that_is_no_space_is_refused(arguments, message):
    with pytest.raises(InputError, match=re.escape(message)):
        table_space(*arguments)
