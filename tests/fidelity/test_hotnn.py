import itertools
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import wasserstein_distance

from fidelity.hotnn import Block, Graph, Layout, Operation, Weights, full_distances, transport

IN, OUT, SKIP = Operation("in"), Operation("out"), Operation("skip")
CONV3, CONV1 = Operation("conv3", "convolution"), Operation("conv1", "convolution")
POOL = Operation("pool", "pooling")
INNER = [CONV3, CONV1, POOL, SKIP]
LAYOUT = Layout(operations=[IN, OUT, *INNER], sizes=range(2, 9), depths=[1, 2, 3])

seeded = settings(derandomize=True, deadline=None, max_examples=60)
shares = st.sampled_from([0, 0.2, 0.5, 0.9, 1])
weightings = st.builds(Weights, shares, shares, shares)


def cell(*branches):
    """Parallel runs of operations from the input to the output."""
    operations, edges = [IN, OUT], []
    for branch in branches:
        nodes = range(len(operations), len(operations) + len(branch))
        edges += itertools.pairwise([0, *nodes, 1])
        operations += branch
    return Graph(tuple(operations), tuple(edges))


@st.composite
def cells(draw):
    operations = (IN, *draw(st.lists(st.sampled_from(INNER), max_size=6)), OUT)
    last = len(operations) - 1
    edges = {(draw(st.integers(0, node - 1)), node) for node in range(1, last + 1)}
    edges |= {(node, draw(st.integers(node + 1, last))) for node in range(last)}
    return Graph(operations, tuple(sorted(edges)))


chains = st.lists(cells(), min_size=1, max_size=3).map(tuple)


def full(a, b, weights):
    """Solved afresh, so that a cache cannot supply the symmetry."""
    transport._chain_distance.cache_clear()
    transport._ifgw.cache_clear()
    return full_distances([a], [b], weights)[0, 0]


def separable(a, b, weights, layout=LAYOUT):
    return np.abs(layout.features(a) - layout.features(b)) @ layout.scale(weights)


def ifgw(a, b, epsilon=0.5, lam=0.5):
    return full((a,), (b,), Weights(epsilon, lam, eta=0))


@pytest.mark.parametrize(
    ("a", "b", "fused", "plain"),
    [
        (cell([CONV3]), cell([CONV1]), 1 / 60, 1 / 30),
        (cell([CONV3]), cell([POOL]), 1 / 6, 1 / 3),
        (cell([CONV3, POOL]), cell([POOL, CONV3]), 1 / 4, 1 / 4),
        (cell([CONV3]), cell([CONV3, CONV3]), 7 / 16, 5 / 12),
        (cell([CONV3, CONV3], [POOL, POOL]), cell([CONV3, POOL], [POOL, CONV3]), 0, 0),
    ],
)
def test_worked_examples_between_cells(a, b, fused, plain):
    assert ifgw(a, b) == pytest.approx(fused, abs=1e-12)
    assert ifgw(a, b, lam=1) == pytest.approx(plain, abs=1e-12)


def test_worked_examples_between_networks():
    x, y = cell([CONV3]), cell([POOL])
    assert full((x, y), (y, x), Weights(eta=0.5)) == pytest.approx(1 / 12)
    assert full((x, y), (y, x), Weights(eta=0.1)) == pytest.approx(1 / 20)
    assert full((x,), (x, x), Weights(eta=0.5)) == pytest.approx(1 / 8)
    assert separable((x,), (x, x), Weights(eta=0.5)) == pytest.approx(1 / 8)


def test_worked_example_of_positions():
    positions = cell([CONV3, CONV1], [SKIP]).positions
    assert positions[1][:3] == (2, 3, 2.5)
    assert positions[2][3:] == (2, 2, 2)


def test_each_input_counts_only_the_parents_that_it_reaches():
    graph = Graph((Operation("in b"), Operation("in a"), CONV3, OUT), ((1, 2), (2, 3), (0, 3)))
    assert graph.positions[3] == (2, 2, 2, 1, 1, 1, 0, 0, 0)
    assert graph.positions[2] == (1, 1, 1, 0, 0, 0, 1, 1, 1)


def test_blocks_cost_the_share_of_their_traits_that_differ():
    plain, strided, both = Block((0, 0)), Block((1, 0)), Block((1, 1))
    a, b, weights = (plain, plain), (strided, both), Weights(eta=0)
    assert full(a, b, weights) == separable(a, b, weights, Layout(traits=2, depths=[2])) == 0.75


@seeded
@given(chains, chains, weightings)
def test_it_is_exactly_symmetric_and_zero_on_itself(a, b, weights):
    assert full(a, b, weights) == full(b, a, weights) >= 0
    assert full(a, a, weights) == separable(a, a, weights) == 0


@seeded
@given(cells(), cells(), st.randoms(use_true_random=False), weightings)
def test_the_numbering_of_nodes_has_no_effect(a, b, rng, weights):
    order = rng.sample(range(len(a.operations)), len(a.operations))
    edges = tuple((order.index(u), order.index(v)) for u, v in reversed(a.edges))
    renumbered = Graph(tuple(a.operations[node] for node in order), edges)
    assert full((renumbered,), (b,), weights) == full((a,), (b,), weights)
    assert full((renumbered,), (a,), weights) == separable((renumbered,), (a,), weights) == 0


@seeded
@given(cells(), cells(), shares, shares)
def test_plain_transport_bounds_both_forms(a, b, epsilon, lam):
    plain = ifgw(a, b, epsilon, lam=1)
    assert lam * plain - 1e-9 <= ifgw(a, b, epsilon, lam) <= (2 - lam) * plain + 1e-9
    assert separable((a,), (b,), Weights(epsilon, eta=0)) <= plain + 1e-9


@seeded
@given(cells(), cells())
def test_the_separable_parts_are_wasserstein_distances(a, b):
    columns = zip(np.transpose(a.positions), np.transpose(b.positions), strict=True)
    positions = np.mean([wasserstein_distance(x, y) for x, y in columns])
    assert separable((a,), (b,), Weights(epsilon=0, eta=0)) == pytest.approx(positions)
    assert separable((a,), (b,), Weights(epsilon=1, eta=0)) == pytest.approx(ifgw(a, b, 1, lam=1))


@seeded
@given(chains, chains)
def test_separable_chains_compare_cells_at_equal_relative_positions(a, b):
    weights = Weights(eta=0)
    sixths = [((a[i * len(a) // 6],), (b[i * len(b) // 6],)) for i in range(6)]
    exact = np.mean([separable(x, y, weights) for x, y in sixths])
    assert separable(a, b, weights) == pytest.approx(exact)
    coarse = Layout(operations=[IN, OUT, *INNER], sizes=range(2, 9), depths=[1, 2, 3], segments=2)
    assert separable(a, b, weights, coarse) <= exact + 1e-9


@settings(seeded, max_examples=15)
@given(st.lists(chains, min_size=12, max_size=12), weightings, st.sampled_from([0.05, 0.5, 5]))
def test_the_separable_kernel_is_positive_semidefinite(networks, weights, length):
    rows = np.array([LAYOUT.features(chain) for chain in networks]) * LAYOUT.scale(weights)
    distances = np.abs(rows[:, None] - rows[None]).sum(axis=2)
    assert np.linalg.eigvalsh(np.exp(-distances / length)).min() > -1e-9


def test_each_distinct_pair_of_cells_is_solved_once():
    x, y, z = cell([CONV3]), cell([POOL]), cell([SKIP, SKIP])
    networks = [(x, y), (cell([POOL]), z, x), (z,), (x, y)]
    full((x,), (x,), Weights())
    first = full_distances(networks, networks, Weights())
    assert (full_distances(networks[:2], networks, Weights()) == first[:2]).all()
    assert transport._ifgw.cache_info().misses == 3
    assert full_distances([], networks, Weights()).shape == (0, 4)


def test_pot_comes_without_torch_and_leaves_the_environment_alone():
    code = (
        "import os, sys; from fidelity.hotnn import *\n"
        "assert 'ot' not in sys.modules\n"
        "full_distances([(Block((0,)),) * 2], [(Block((1,)),)], Weights())\n"
        "print('ot' in sys.modules, 'torch' in sys.modules, [v for v in os.environ if 'POT_' in v])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True False []\n"
