import contextlib
import csv
import gzip
import itertools
import random
import re
import subprocess
import sys
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evaluators.architectures import (
    NOTATIONS,
    darts,
    dense,
    nb101,
    nb201,
    transnas_macro,
    transnas_micro,
)
from evaluators.errors import InputError
from evo.spaces import SpaceSettings, build_space

SKIP, CONV, POOL, NONE = "skip_connect", "nor_conv_3x3", "avg_pool_3x3", "none"
NB201 = "|none~0|+|skip_connect~0|nor_conv_1x1~1|+|nor_conv_3x3~0|avg_pool_3x3~1|none~2|"
CELL = (
    "|sep_conv_3x3~0|skip_connect~1|+|max_pool_3x3~0|dil_conv_5x5~1|"
    "+|avg_pool_3x3~1|sep_conv_5x5~2|+|dil_conv_3x3~0|skip_connect~4|"
)
EXAMPLES = {
    "nb201": NB201,
    "nb101": "0110000100010000:input+conv3x3-bn-relu+maxpool3x3+output",
    "darts": f"8:{CELL}:{CELL}",
    "transnas-micro": "64-41414-3_01_213",
    "transnas-macro": "64-2311-basic",
    "mobile": "16s1-1x16f1k3s1-2x24e4k5s2",
}


def rows_of(path):
    with gzip.open(path, "rt") as file:
        return list(csv.DictReader(file))


def nb101_text(edges, inner):
    return str(nb101.Cell(("input", *inner, "output"), tuple(edges)))


@pytest.mark.parametrize("name", NOTATIONS)
def test_a_notation_round_trips_and_ignores_whitespace(name):
    text = EXAMPLES[name]
    assert str(NOTATIONS[name](text)) == text
    assert str(NOTATIONS[name](f" {text.replace('+', ' + ')}\r\n")) == text


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("nb201", NB201.replace("conv_1x1", "conv1x1"), "Did you mean 'nor_conv_1x1'?"),
        ("nb201", "|none~0|", "3 groups"),
        ("nb201", NB201[1:], "must start and end with '|'"),
        ("nb201", NB201.replace("none~2", "none"), "operation~source"),
        ("nb201", NB201.replace("none~2", "none~1"), "node 3 needs one edge from each of"),
        ("nb201", NB201.replace("none~2", "none~²"), "whole number"),
        ("nb201", "|" * 10**6, "longer than 2000"),
        ("nb201", 7, "must be text"),
        ("nb101", "0100", "adjacency matrix by rows"),
        ("nb101", "0100:input+maxpool3x3", "end with 'output'"),
        ("nb101", "0200:input+output", "only 0 and 1, not '2'"),
        ("nb101", "010:input+output", "4 digits, not 3"),
        ("nb101", "0110:input+output", "upper triangular"),
        ("nb101", "0000:input+output", "no path"),
        ("nb101", "010001000:input+conv3x3+output", "not an operation"),
        ("nb101", nb101_text(itertools.combinations(range(5), 2), ["maxpool3x3"] * 3), "10 edges"),
        ("nb101", nb101_text(itertools.pairwise(range(8)), ["maxpool3x3"] * 6), "8 nodes"),
        ("darts", CELL, "depth:normal cell:reduction cell"),
        ("darts", f"2:{CELL}:{CELL}", "from 3 to 100"),
        ("darts", f"8:{CELL}:{CELL.replace('~4', '~5')}", "in the reduction cell, state 5"),
        ("darts", f"8:{CELL.replace('~4', '~0')}:{CELL}", "two different sources"),
        ("transnas-micro", "64-2311-basic", "must start with '64-41414-'"),
        ("transnas-micro", "64-41414-301213", "grouped as in"),
        ("transnas-micro", "64-41414-4_01_213", "from 0 to 3"),
        ("transnas-macro", "64-2311", "as in 64-2311-basic"),
        ("transnas-macro", "64-2315-basic", "not 5"),
        ("transnas-macro", "64-231-basic", "4 to 6 modules, not 3"),
        ("transnas-macro", "64-2211-basic", "downsampling modules (3 or 4), not 0"),
        ("transnas-macro", "64-4444-basic", "widening modules (2 or 4), not 4"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_malformed_notation_says_what_is_wrong(name, text, message):
    with pytest.raises(InputError, match=re.escape(message)) as error:
        NOTATIONS[name](text)
    assert f"not a valid {name} architecture" in str(error.value)
    assert len(str(error.value)) < 600


@pytest.mark.parametrize("name", NOTATIONS)
@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(0, 300), st.integers(0, 4), st.text("01234579|~+:_- x²", max_size=3) | st.text())
def test_a_damaged_notation_gives_an_architecture_or_an_input_error(name, place, cut, inserted):
    text = EXAMPLES[name]
    place %= len(text)
    with contextlib.suppress(InputError):
        arch = NOTATIONS[name](text[:place] + inserted + text[place + cut :])
        assert NOTATIONS[name](str(arch)) == arch
        assert arch.identity()


@pytest.mark.parametrize(
    ("name", "count"), [("nb201", 15_625), ("transnas-micro", 4096), ("transnas-macro", 3256)]
)
def test_enumeration_gives_the_published_size(name, count):
    texts = [config["arch"] for config in build_space(SpaceSettings(name=name)).configs()]
    assert len(texts) == len({NOTATIONS[name](text) for text in texts}) == count


@pytest.mark.parametrize("name", ["transnas-micro", "transnas-macro"])
def test_enumeration_gives_the_benchmarks_own_networks(shared, name):
    rows = rows_of(shared / "tables" / f"{name}-jigsaw.csv.gz")
    ours = {config["arch"] for config in build_space(SpaceSettings(name=name)).configs()}
    assert ours == {row["arch"] for row in rows}


def test_naslib_tuples_follow_each_spaces_order():
    assert str(nb201.from_naslib((1, 0, 2, 3, 4, 1))) == NB201
    assert str(transnas_micro.from_naslib((3, 0, 1, 2, 1, 3))) == EXAMPLES["transnas-micro"]
    assert str(transnas_macro.from_naslib((2, 3, 1, 1, 0, 0))) == EXAMPLES["transnas-macro"]
    with pytest.raises(InputError, match="6 operations, numbered from 0 to 4"):
        nb201.from_naslib((1, 0, 2, 3, 4, -1))


def test_nb101_hashes_are_the_benchmarks(shared):
    rows = rows_of(shared / "formats" / "nb101-30cells.csv.gz")
    cells = {row["hash"]: f"{row['adjacency']}:{row['operations']}" for row in rows}
    assert len(cells) == 30
    assert [nb101.parse(t.replace(",", "+")).identity() for t in cells.values()] == list(cells)


def test_nb101_prunes_and_ignores_numbering():
    dead_end = nb101_text([(0, 1), (0, 2), (2, 3)], ["conv1x1-bn-relu", "maxpool3x3"])
    assert str(nb101.parse(dead_end)) == "010001000:input+maxpool3x3+output"
    twins = list(nb101.parse(EXAMPLES["nb101"]).renumberings())
    assert len(set(twins)) == 2
    assert len({twin.identity() for twin in twins}) == 1


def test_small_nb101_cells_have_one_hash_for_each_shape():
    configs = build_space(SpaceSettings(name="nb101")).configs()
    cells = (nb101.parse(config["arch"]) for config in configs)
    small = list(itertools.takewhile(lambda cell: len(cell.operations) <= 5, cells))
    pairs = {(cell.identity(), min(map(str, cell.renumberings()))) for cell in small}
    assert len(pairs) == len(dict(pairs)) == len({shape for _, shape in pairs}) == 2532


def test_the_benchmarks_own_nb201_equivalence_is_reproduced(shared):
    rows = rows_of(shared / "formats" / "nb201-isomorphs.csv.gz")
    pairs = {(nb201.parse(row["arch"]).benchmark_class(), row["isomorph_index"]) for row in rows}
    assert len(pairs) == len(dict(pairs)) == len({index for _, index in pairs}) == 6466


def outputs_under_every_weighting(operations):
    """The cell as a function of one number, under each way to weight its live layers."""
    feeding = {dense.OUTPUT}
    layers = defaultdict(list)
    for edge in reversed(range(6)):
        source, target = dense.EDGES[edge]
        if target in feeding and operations[edge] != NONE:
            feeding.add(source)
            if "conv" in operations[edge]:
                layers[operations[edge]].append(edge)
    outputs = set()
    for orders in itertools.product(*map(itertools.permutations, layers.values())):
        bias = {
            edge: 0.37 * rank + (2.9 if operations[edge] == CONV else 0.1)
            for order in orders
            for rank, edge in enumerate(order)
        }
        values = [0.731, 0, 0, 0]
        for edge, (source, target) in enumerate(dense.EDGES):
            if edge in bias:
                values[target] += np.cbrt(values[source] + bias[edge])
            else:
                values[target] += values[source] * {SKIP: 1, POOL: 0.4142}.get(operations[edge], 0)
        outputs.add(round(values[dense.OUTPUT], 9))
    return frozenset(outputs)


def test_nb201_cells_share_an_identity_exactly_when_they_compute_the_same_functions():
    cells = itertools.product(nb201.OPERATIONS, repeat=6)
    pairs = {(nb201.Cell(ops).identity(), outputs_under_every_weighting(ops)) for ops in cells}
    assert len(pairs) == len(dict(pairs)) == len({outputs for _, outputs in pairs}) == 5653


def test_identity_separates_what_the_benchmark_wrongly_merges():
    two = nb201.Cell((SKIP, NONE, CONV, NONE, CONV, SKIP))
    one_added_twice = nb201.Cell((CONV, NONE, SKIP, NONE, SKIP, SKIP))
    assert one_added_twice.benchmark_class() == two.benchmark_class()
    assert one_added_twice.identity() != two.identity()


def test_a_micro_skip_from_the_input_is_a_layer():
    def identity(cell):
        return transnas_micro.parse(f"64-41414-{cell}").identity()

    assert identity("1_00_030") != identity("3_00_010")
    assert identity("3_00_010") == identity("0_00_300")


def test_darts_identity_ignores_the_order_of_independent_states():
    first, second, *_ = CELL.split("+")
    swapped = f"{second}+{first}+|avg_pool_3x3~1|sep_conv_5x5~3|+|skip_connect~4|dil_conv_3x3~0|"
    rewired = swapped.replace("~3", "~2")
    identity = darts.parse(EXAMPLES["darts"]).identity()
    assert darts.parse(f"8:{swapped}:{CELL}").identity() == identity
    assert darts.parse(f"8:{rewired}:{CELL}").identity() != identity
    assert darts.parse(f"9:{CELL}:{CELL}").identity() != identity


def test_a_darts_identity_is_a_network_of_that_identity():
    space, rng = build_space(SpaceSettings(name="darts")), random.Random(0)
    for _ in range(100):
        identity = space.identity(space.sample(rng))
        assert darts.parse(identity).identity() == identity


def test_spaces_load_no_heavy_library():
    code = (
        "import sys, evo.strategies.breeding, evo.spaces as s\n"
        "s.build_space(s.SpaceSettings(name='darts'))\n"
        "print({'torch', 'ot', 'scipy', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
