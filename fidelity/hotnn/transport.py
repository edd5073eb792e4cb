"""The full form of HOTNN: iFGW between cells, and optimal transport between chains of them."""

import functools
import importlib
import os
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import ModuleType

import numpy as np

from fidelity.hotnn.graphs import POSITION_DIVISOR, Block, CellSequence, Graph, Operation, Weights

_BACKENDS = {"torch": "PYTORCH", "jax": "JAX", "cupy": "CUPY", "tensorflow": "TENSORFLOW"}
_importing = threading.Lock()


@functools.cache
def _pot() -> ModuleType:
    """Import POT without the array libraries that it would load, which may claim GPU memory.

    The switches are set only meanwhile: workers inherit the environment, and their POT is theirs.
    """
    with _importing:
        wanted = [
            f"POT_BACKEND_DISABLE_{b}" for lib, b in _BACKENDS.items() if lib not in sys.modules
        ]
        switches = [switch for switch in wanted if switch not in os.environ]
        os.environ.update(dict.fromkeys(switches, "1"))
        try:
            return importlib.import_module("ot")
        finally:
            for switch in switches:
                del os.environ[switch]


def optimal_plan(cost: np.ndarray) -> np.ndarray:
    rows, columns = cost.shape
    plan: np.ndarray = _pot().emd(
        np.full(rows, 1 / rows),
        np.full(columns, 1 / columns),
        cost,
        center_dual=False,
        check_marginals=False,
    )
    return plan


_ROUNDS = 50
_TOLERANCE = 1e-12
_CACHED_PAIRS = 2**17


@dataclass(frozen=True, order=True)
class _Nodes:
    """This is all that the distance sees of a graph, in an order that owes nothing to its
    numbering.
    """

    key: str
    operations: tuple[Operation, ...] = field(compare=False)
    positions: np.ndarray = field(compare=False)


_Cells = tuple[_Nodes | Block, ...]


def full_distances(
    first: Sequence[CellSequence], second: Sequence[CellSequence], weights: Weights
) -> np.ndarray:
    """Return HOTNN between every pair. It is exactly symmetric, and no pair is solved twice."""
    rows, columns = ([tuple(map(_canonical, chain)) for chain in side] for side in (first, second))
    # The solvers find one of several optima, so each pair is always put in one order.
    distinct = sorted({*rows, *columns})
    rank = {chain: index for index, chain in enumerate(distinct)}
    row_ranks, column_ranks = (np.array([rank[c] for c in side], int) for side in (rows, columns))
    low, high = np.minimum.outer(row_ranks, column_ranks), np.maximum.outer(row_ranks, column_ranks)
    pairs, inverse = np.unique(low * len(distinct) + high, return_inverse=True)
    solved = [
        _chain_distance(distinct[pair // len(distinct)], distinct[pair % len(distinct)], weights)
        for pair in pairs.tolist()
    ]
    return np.array(solved, float)[inverse].reshape(low.shape)


@functools.lru_cache(maxsize=2**14)
def _canonical(cell: Graph | Block) -> _Nodes | Block:
    if isinstance(cell, Block):
        return cell
    nodes = sorted(zip(cell.operations, cell.positions, strict=True))
    operations, positions = zip(*nodes, strict=True)
    return _Nodes(repr(nodes), operations, np.array(positions))


@functools.lru_cache(maxsize=_CACHED_PAIRS)
def _chain_distance(a: _Cells, b: _Cells, weights: Weights) -> float:
    if a == b:
        return 0.0
    if len(a) == len(b) == 1:
        return (1 - weights.eta) * _cell_distance(a[0], b[0], weights)
    costs = {
        (x, y): _cell_distance(x, y, weights) for x in dict.fromkeys(a) for y in dict.fromkeys(b)
    }
    content = np.array([[costs[x, y] for y in b] for x in a])
    places = np.subtract.outer(np.arange(1, len(a) + 1) / len(a), np.arange(1, len(b) + 1) / len(b))
    cost = (1 - weights.eta) * content + weights.eta * np.abs(places)
    return float(np.vdot(optimal_plan(cost), cost))


def _cell_distance(a: _Nodes | Block, b: _Nodes | Block, weights: Weights) -> float:
    if isinstance(a, Block) and isinstance(b, Block):
        return sum(abs(x - y) for x, y in zip(a.traits, b.traits, strict=True)) / len(a.traits)
    return 0.0 if a == b else _ifgw(*sorted((a, b)), weights.epsilon, weights.lam)


@functools.lru_cache(maxsize=_CACHED_PAIRS)
def _ifgw(a: _Nodes, b: _Nodes, epsilon: float, lam: float) -> float:
    """Solve iFGW by Frank-Wolfe, from the plan that is best for the nodes alone to a local optimum.

    POT's own fused solver squares the differences of pairs, where iFGW takes their absolute value.
    """
    across = _ground_cost(a, b, epsilon)
    within_a, within_b = _inner_cost(a, epsilon), _inner_cost(b, epsilon)
    gaps = np.abs(within_a[:, None, :, None] - within_b[None, :, None, :])
    linear, quadratic = lam * across.ravel(), (1 - lam) * gaps.reshape(across.size, across.size)
    plan = optimal_plan(across).ravel()
    for _ in range(_ROUNDS if lam < 1 else 0):
        gradient = linear + 2 * (quadratic @ plan)
        direction = optimal_plan(gradient.reshape(across.shape)).ravel() - plan
        slope = gradient @ direction
        if slope > -_TOLERANCE:
            break
        curvature = direction @ quadratic @ direction
        plan = plan + direction * (min(1, -slope / (2 * curvature)) if curvature > 0 else 1)
    return float(linear @ plan + plan @ quadratic @ plan)


@functools.lru_cache(maxsize=2**14)
def _inner_cost(nodes: _Nodes, epsilon: float) -> np.ndarray:
    return _ground_cost(nodes, nodes, epsilon)


def _ground_cost(a: _Nodes, b: _Nodes, epsilon: float) -> np.ndarray:
    tree = np.array([[_tree_distance(x, y) for y in b.operations] for x in a.operations])
    hops = np.abs(a.positions[:, None] - b.positions[None]).sum(axis=2) / POSITION_DIVISOR
    cost: np.ndarray = epsilon * tree + (1 - epsilon) * hops
    return cost


@functools.cache
def _tree_distance(a: Operation, b: Operation) -> float:
    up, down = a.branches(), b.branches()
    return sum(length for edge, length in (up | down).items() if (edge in up) != (edge in down))
