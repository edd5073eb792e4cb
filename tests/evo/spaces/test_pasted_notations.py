import json
import random
from collections import namedtuple

import numpy as np
import pytest

from evaluators.errors import InputError
from evo.spaces import SpaceSettings, build_space

Genotype = namedtuple("Genotype", "normal normal_concat reduce reduce_concat")
NORMAL = [("sep_conv_3x3", 1), ("skip_connect", 0), *[("dil_conv_5x5", 0), ("sep_conv_5x5", 2)] * 3]
REDUCE = [("max_pool_3x3", 0), ("avg_pool_3x3", 1)] * 4
GENOTYPE = Genotype(NORMAL, range(2, 6), REDUCE, [2, 3, 4, 5])
CELLS = (
    "+".join(["|skip_connect~0|sep_conv_3x3~1|", *["|dil_conv_5x5~0|sep_conv_5x5~2|"] * 3])
    + ":"
    + "+".join(["|max_pool_3x3~0|avg_pool_3x3~1|"] * 4)
)
NB201 = "|nor_conv_3x3~0|+|none~0|skip_connect~1|+|avg_pool_3x3~0|none~1|nor_conv_1x1~2|"
NB201_LISTS = [
    (("nor_conv_3x3", 0),),
    (("none", 0), ("skip_connect", 1)),
    (("avg_pool_3x3", 0), ("none", 1), ("nor_conv_1x1", 2)),
]
NB101 = "011001000:input+conv1x1-bn-relu+output"
MATRIX, OPS = [[0, 1, 1], [0, 0, 1], [0, 0, 0]], ["input", "conv1x1-bn-relu", "output"]
MODEL_SPEC = """api.ModelSpec(
    matrix=[[0, 1, 1],  # the input [0]
            [0, 0, 1],  # a 1x1 convolution
            [0, 0, 0]],
    ops=[INPUT, CONV1X1, OUTPUT])"""


def read(given, name, **options):
    return build_space(SpaceSettings(name=name, **options)).validate({"arch": given})["arch"]


def by_state(edges):
    return [edges[start : start + 2] for start in range(0, 8, 2)]


@pytest.mark.parametrize(
    "given",
    [
        GENOTYPE,
        str(GENOTYPE),
        f"genotype = {GENOTYPE}",
        f"8:{GENOTYPE}",
        str(GENOTYPE).replace("), ", "),\n    ").replace("'", '"'),
        str(Genotype(by_state(NORMAL), range(2, 6), by_state(REDUCE), range(2, 6))),
        json.dumps({"reduce": REDUCE, "normal": NORMAL}),
        {"normal": NORMAL, "reduce": REDUCE},
        CELLS,
    ],
)
def test_a_genotype_is_read_however_it_was_printed(given):
    assert read(given, "darts", depth=8) == f"8:{CELLS}"


def test_a_genotype_without_a_depth_is_asked_for_one_or_given_one():
    space = build_space(SpaceSettings(name="darts"))
    with pytest.raises(InputError, match="no depth"):
        space.validate(str(GENOTYPE))
    depth, cells = space.complete(str(GENOTYPE), random.Random(0))["arch"].split(":", 1)
    assert 5 <= int(depth) <= 20 and cells == CELLS


def test_a_held_cell_may_be_pasted_too():
    space = build_space(SpaceSettings(name="darts", depth=8, normal=NORMAL, reduction=GENOTYPE))
    assert space.sample(random.Random(0)) == {"arch": f"8:{CELLS}"}


@pytest.mark.parametrize(
    ("name", "given", "meant"),
    [
        ("nb201", f"Structure(4 nodes with {NB201})", NB201),
        ("nb201", f"'{NB201}'", NB201),
        ("nb201", "`" + NB201.replace("|", "\\|") + "`", NB201),
        ("nb201", NB201_LISTS, NB201),
        ("nb101", MODEL_SPEC, NB101),
        ("nb101", {"ops": OPS, "matrix": MATRIX}, NB101),
        ("nb101", {"matrix": np.array(MATRIX, np.int8), "ops": OPS}, NB101),
        ("nb101", {"matrix": np.array(MATRIX, float).tolist(), "ops": OPS}, NB101),
        ("nb101", f"module_adjacency: {np.array(MATRIX, float)}\nmodule_operations: {OPS}", NB101),
        ("transnas-macro", '"64-2311-basic"', "64-2311-basic"),
    ],
)
def test_the_benchmarks_own_printouts_are_read(name, given, meant):
    assert read(given, name) == meant


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("darts", GENOTYPE._replace(normal_concat=[4, 5]), r"normal_concat is \[4, 5\]"),
        ("darts", GENOTYPE._replace(reduce=REDUCE[:6]), "reduction cell needs 8 pairs"),
        ("darts", f"8:{GENOTYPE}".replace("skip_connect", "none"), "'none' is not an operation"),
        ("nb201", "(2, 1, 4, 0, 1, 3)", "ambiguous.*NASLib's, write .nor_conv_3x3~0"),
        ("nb201", NB201_LISTS[:2], "not a valid nb201"),
        ("nb101", MODEL_SPEC.replace("CONV1X1", "CONV5X5"), "'conv5x5' is not an operation"),
    ],
)
def test_what_the_space_cannot_hold_is_named(name, given, message):
    with pytest.raises(InputError, match=message):
        read(given, name)
